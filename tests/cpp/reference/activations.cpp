#include "reference/activations.h"

#include <cmath>
#include <numbers>
#include <stdexcept>
#include <string>

namespace pullback::test {
namespace {

constexpr Real kSqrt2 = std::numbers::sqrt2_v<Real>;
constexpr Real kSqrt2OverPi = kSqrt2 * std::numbers::inv_sqrtpi_v<Real>;

Taylor scaled(Real v, Real scale) { return {scale * v, scale, 0}; }

Taylor relu(Real v, Real /*scale*/) { return v <= 0 ? Taylor{} : Taylor{v, 1, 0}; }

Taylor sigmoid(Real v, Real /*scale*/) {
  const Real e = std::exp(-std::abs(v));
  const Real p = (v < 0 ? e : 1) / (1 + e);
  const Real q = (v < 0 ? 1 : e) / (1 + e);
  return {p, p * q, p * q * (q - p)};
}

Taylor tanh(Real v, Real /*scale*/) {
  const Real value = std::tanh(v);
  const Real slope = 4 * sigmoid(2 * v, 0).slope;
  return {value, slope, -2 * value * slope};
}

/// v times a gate that goes from 0 to 1.
Taylor gated(Real v, const Taylor& gate) {
  if (std::isinf(v)) return relu(v, 0);
  return {v * gate.value, gate.value + v * gate.slope, 2 * gate.slope + v * gate.curvature};
}

Taylor silu(Real v, Real /*scale*/) { return gated(v, sigmoid(v, 0)); }

Taylor gelu_tanh(Real v, Real /*scale*/) {
  // (1 + tanh(z)) / 2 is sigmoid(2 z), which does not cancel.
  constexpr Real kLinear = 2 * kSqrt2OverPi;
  constexpr Real kCubic = kLinear * 0.044715L;
  const Taylor z{kLinear * v + kCubic * v * v * v, kLinear + 3 * kCubic * v * v, 6 * kCubic * v};
  const Taylor s = sigmoid(z.value, 0);
  return gated(
      v, {s.value, s.slope * z.slope, s.curvature * z.slope * z.slope + s.slope * z.curvature});
}

Taylor gelu_erf(Real v, Real /*scale*/) {
  const Real density = std::exp(-v * v / 2) * kSqrt2OverPi / 2;
  return gated(v, {std::erfc(-v / kSqrt2) / 2, density, -v * density});
}

}  // namespace

Activation activation_named(std::string_view name) {
  if (name == "scale") return scaled;
  if (name == "relu") return relu;
  if (name == "tanh") return tanh;
  if (name == "sigmoid") return sigmoid;
  if (name == "silu") return silu;
  if (name == "gelu_tanh") return gelu_tanh;
  if (name == "gelu_erf") return gelu_erf;
  throw std::logic_error("no reference for the activation " + std::string(name));
}

Activation slope_from_output(std::string_view name) {
  if (name == "scale") return [](Real /*u*/, Real scale) { return Taylor{scale}; };
  if (name == "relu") return [](Real u, Real /*scale*/) { return Taylor{u > 0 ? 1.0L : 0.0L}; };
  if (name == "tanh") return [](Real u, Real /*scale*/) { return Taylor{1 - u * u, -2 * u}; };
  if (name == "sigmoid") {
    return [](Real u, Real /*scale*/) { return Taylor{u * (1 - u), 1 - 2 * u}; };
  }
  return nullptr;
}

}  // namespace pullback::test
