#pragma once

#include "math/gated_unit.h"

// The operands come in the order of Inner and InnerGrad, which serve the other plain gates.
namespace pullback::math {

struct Swiglu : Formula<2, 1> {
  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& /*c*/, V up, V gate) {
    return {Silu::value(gate) * up};
  }
};

struct SwigluGrad : Formula<3, 2> {
  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& /*c*/, V g, V up, V gate) {
    return {Silu::value(gate) * g, Silu::slope(gate) * (g * up)};
  }
};

template <class U>
struct Gated : Formula<2, 1> {
  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V up, V gate) {
    return {GatedUnit<U>::value(c.gated, gate, up)};
  }
};

template <class U>
struct GatedGrad : Formula<3, 2> {
  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V g, V up, V gate) {
    Values<V, 2> gradients = GatedUnit<U>::grad(c.gated, gate, up, g);
    return {gradients.at[1], gradients.at[0]};
  }
};

namespace families {
using gated = decltype(List<Swiglu, SwigluGrad>() + Nonlinearities::Map<Gated>() +
                       Nonlinearities::Map<GatedGrad>());
}

}  // namespace pullback::math
