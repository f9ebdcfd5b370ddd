#pragma once

#include <string_view>

#include "support/array.h"

namespace pullback::test {

/// A function and its first two derivatives at a point.
struct Taylor {
  Real value = 0;
  Real slope = 0;
  Real curvature = 0;
};

/// At an infinity it gives the limits. `scale` is the factor of the activation of that name.
using Activation = Taylor (*)(Real v, Real scale);

Activation activation_named(std::string_view name);

/// The derivative of scale, relu, tanh or sigmoid as a function of its output.
Activation slope_from_output(std::string_view name);

}  // namespace pullback::test
