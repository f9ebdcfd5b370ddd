#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "view.h"

namespace pullback::test {

/// The operands of a call, laid out at random. Some share a block of memory, where they may overlap
/// in any way. A block ends where its last operand does, so that a sanitizer sees a step past it.
class Scene {
 public:
  struct Operand {
    View view;
    std::size_t block;
    bool nested;  ///< Its strides are ones that must be accepted for an output.
  };

  explicit Scene(Random& random);

  Operand add_input(const Array& array);
  Operand add_output(DType dtype, const Shape& shape);

  /// Makes the blocks, and writes each input in turn, maybe over an earlier one.
  void build();

  Tensor tensor(const Operand& operand) const;

  /// Whether any byte outside these operands has changed since `build`.
  bool changed_outside(const std::vector<Operand>& written) const;

  std::string describe() const;

 private:
  Operand add(DType dtype, const Shape& shape, bool wild);
  std::byte* start_of(std::size_t block) const;

  Random& random_;
  int odds_of_sharing_;
  std::vector<Operand> operands_;
  std::vector<const Array*> contents_;  // Of the inputs, which come first.
  std::vector<std::vector<std::byte>> images_;
  std::vector<std::shared_ptr<void>> blocks_;
};

}  // namespace pullback::test
