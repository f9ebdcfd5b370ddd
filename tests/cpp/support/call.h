#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pullback/registry.h"
#include "support/array.h"

namespace pullback::test {

/// A call as data, so that one loop can put every op through the same trial. Inputs and attributes
/// have the order and the names of the Python function.
struct Call {
  std::string op;
  std::vector<Array> inputs{};
  Attributes attributes{};

  const Array& input(std::size_t index) const;  ///< Absent if it was left off the end.
  bool has(const char* name) const { return attributes.contains(name); }
  Scalar scalar(const char* name, const Scalar& otherwise) const;
  double number(const char* name, double otherwise) const;
  Index integer(const char* name, Index otherwise) const;
  const Dims& dims(const char* name) const;
  std::string text(const char* name, const char* otherwise) const;
  std::string functors() const;
  std::optional<DType> dtype() const;

  bool is_backward() const { return op.ends_with("_grad"); }
  std::string forward_op() const { return op.substr(0, op.find("_grad")); }
  bool is_normalization() const {
    return op.find("rms_norm") != op.npos || op.starts_with("layer");
  }
  bool is_optional(std::size_t input) const;
  std::size_t output_count() const;
  /// Of a backward's outputs, those that can be added to.
  std::size_t gradient_count() const { return op == "cross_entropy_grad" ? 1 : output_count(); }
};

std::string describe(const Call& call);

/// Calls the op's own C++ function, not the registry.
void invoke(const Context& ctx, const Call& call, const std::vector<Tensor>& inputs,
            const std::vector<Tensor*>& outputs);

/// x + y, rounded to their dtype.
Array rounded_sum(const Array& x, const Array& y);

bool has_backward(const Call& forward);

/// The backward of a call, with its inputs saved. `results` are the forward's outputs. Only nearest
/// needs them; a p-norm also saves its result if it is given, and cross_entropy its stats.
Call backward_of(const Call& forward, const Array& grad, const std::vector<Array>& results = {});

}  // namespace pullback::test
