#pragma once

#include "math/gated_unit.h"

// The operands come in the order of Inner and InnerGrad, which serve the other plain gates.
namespace pullback::math {

struct Swiglu : Activated<Silu, Formula<2, 1>> {
  template <class V>
  static PULLBACK_MATH auto start(const ConstantsOf<V>& c, V /*up*/, V gate) {
    return Silu::start(gate, c.precision);
  }
  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& /*c*/, V up, V /*gate*/,
                                          auto started) {
    return {Silu::value(started) * up};
  }
};

struct SwigluGrad : Activated<Silu, Formula<3, 2>> {
  template <class V>
  static PULLBACK_MATH auto start(const ConstantsOf<V>& c, V /*g*/, V up, V gate) {
    return Swiglu::start(c, up, gate);
  }
  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& /*c*/, V g, V up, V /*gate*/,
                                          auto started) {
    return {Silu::value(started) * g, Silu::slope(started) * (g * up)};
  }
};

template <class U>
struct Gated : Activated<U, Formula<2, 1>> {
  template <class V>
  static PULLBACK_MATH auto start(const ConstantsOf<V>& c, V /*up*/, V gate) {
    return GatedUnit<U>::start(c.gated, gate, c.precision);
  }
  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V up, V /*gate*/, auto started) {
    return {GatedUnit<U>::value(c.gated, up, started)};
  }
};

template <class U>
struct GatedGrad : Activated<U, Formula<3, 2>> {
  template <class V>
  static PULLBACK_MATH auto start(const ConstantsOf<V>& c, V /*g*/, V up, V gate) {
    return Gated<U>::start(c, up, gate);
  }
  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V g, V up, V gate,
                                          auto started) {
    Values<V, 2> gradients = GatedUnit<U>::grad(c.gated, gate, up, g, started);
    return {gradients.at[1], gradients.at[0]};
  }
};

namespace families {
using gated = decltype(List<Swiglu, SwigluGrad>() + Nonlinearities::Map<Gated>() +
                       Nonlinearities::Map<GatedGrad>());
}

}  // namespace pullback::math
