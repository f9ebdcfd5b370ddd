#pragma once

#include <concepts>
#include <initializer_list>
#include <optional>

#include "pullback/shape.h"

namespace pullback {

/// Says which of a backward's gradients are added to what their outputs hold, and rounded once.
/// Such an output must be supplied, unless it is not wanted, and may have the wide type.
class Accumulate {
 public:
  Accumulate() = default;
  /// A pointer or a number is not taken for a flag.
  Accumulate(std::same_as<bool> auto all) : all_(all) {}

  /// One flag for each gradient, in order.
  Accumulate(std::initializer_list<bool> flags) : flags_(Dims(flags)) {}
  explicit Accumulate(const Dims& flags) : flags_(flags) {}

  bool operator[](int gradient) const {
    return flags_ ? gradient < flags_->size() && (*flags_)[gradient] != 0 : all_;
  }
  /// How many flags there are, unless one stands for all.
  std::optional<int> size() const { return flags_ ? std::optional(flags_->size()) : std::nullopt; }

 private:
  std::optional<Dims> flags_;
  bool all_ = false;
};

}  // namespace pullback
