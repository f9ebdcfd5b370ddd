// Calls of the ops of a training step, which work on rows.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "support/random.h"

namespace pullback::test {

inline constexpr std::array kNormalizations = {"rms_norm", "add_rms_norm", "layer_norm"};
inline constexpr std::array kRowOps = {"rms_norm", "add_rms_norm", "layer_norm",
                                       "gated",    "rope",         "cross_entropy"};
inline constexpr std::array kGates = {"relu", "tanh", "sigmoid", "silu", "gelu_tanh", "gelu_erf"};
inline constexpr Index kIgnored = -100;

inline bool is_row_op(std::string_view op) { return std::ranges::count(kRowOps, op) > 0; }

/// The axes before the last.
Shape leading_axes(Shape shape);

/// A norm of exactly this x, with a weight of its wide type, and a bias if the op has one.
Call normalization_call(const std::string& op, const Array& x, double eps);

/// With random values, attributes and optional inputs. A packed x has twice the shape's last axis.
Call random_row_call(const std::string& op, DType dtype, const Shape& shape, Random& random);

/// One call for each of the forwards' loops. Pairs have rows twice as long.
std::vector<Call> row_samples(DType dtype, const Shape& shape, Random& random);

}  // namespace pullback::test
