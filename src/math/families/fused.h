#pragma once

#include "math/activations.h"
#include "math/formula.h"

// An activation U beside a binary function. Which function it is, and which values were saved, are
// run-time flags: a branch that always goes one way costs far less than another set of loops.
namespace pullback::math {

template <class V>
PULLBACK_MATH V binary(const ConstantsOf<V>& c, V x, V y) {
  return c.multiply ? x * y : x + y;
}

/// U(x op y), then x op y.
template <class U>
struct Outer : Activated<U, Formula<2, 2>> {
  static constexpr bool kIsFused = true;

  template <class V>
  static PULLBACK_MATH auto start(const ConstantsOf<V>& c, V x, V y) {
    return U::start(binary(c, x, y), c.precision);
  }
  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V x, V y, auto started) {
    return {activation<U>(c).value(started), binary(c, x, y)};
  }
};

/// x op U(y), then U(y).
template <class U>
struct Inner : Activated<U, Formula<2, 2>> {
  static constexpr bool kIsFused = true;

  template <class V>
  static PULLBACK_MATH auto start(const ConstantsOf<V>& c, V /*x*/, V y) {
    return U::start(y, c.precision);
  }
  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V x, V /*y*/, auto started) {
    const V u = activation<U>(c).value(started);
    return {binary(c, x, u), u};
  }
};

/// dx, dy and the gradient at x op y. A saved x + y or result comes as x, with y absent.
template <class U>
struct OuterGrad : Activated<U, Backward<3, 3>> {
  static constexpr bool kIsFusedGrad = true;
  static constexpr bool kReadsFromOutput = U::kSlopeFromOutput;

  template <class V>
  static PULLBACK_MATH auto start(const ConstantsOf<V>& c, V /*g*/, V x, V y) {
    return Outer<U>::start(c, x, y);
  }
  template <class V>
  static PULLBACK_MATH Values<V, 3> apply(const ConstantsOf<V>& c, V g, V x, V y, auto started) {
    const U u = activation<U>(c);
    if constexpr (U::kSlopeFromOutput) {
      if (c.from_output) return chain(c, u.slope_from_output(x), g, x, y);
    }
    return chain(c, u.slope(started), g, x, y);
  }

  template <class V, class Slope>
  static PULLBACK_MATH Values<V, 3> chain(const ConstantsOf<V>& c, Slope slope, V g, V x, V y) {
    const V dz = slope * g;
    if (c.multiply) return {slope * (g * y), slope * (g * x), dz};
    return {dz, dz, dz};
  }
};

/// dx, dy and the gradient at U(y). A saved U(y) comes as y.
template <class U>
struct InnerGrad : Activated<U, Backward<3, 3>> {
  static constexpr bool kIsFusedGrad = true;
  static constexpr bool kReadsFromOutput = U::kSlopeFromOutput;
  static constexpr bool kOftenReducesRows = false;  // A broadcast U(y) is hoisted.
  static constexpr bool kOftenSumsColumns = false;

  template <class V>
  static PULLBACK_MATH auto start(const ConstantsOf<V>& c, V /*g*/, V x, V y) {
    return Inner<U>::start(c, x, y);
  }
  template <class V>
  static PULLBACK_MATH Values<V, 3> apply(const ConstantsOf<V>& c, V g, V x, V y, auto started) {
    const U u = activation<U>(c);
    if constexpr (U::kSlopeFromOutput) {
      if (c.from_output) return chain(c, y, u.slope_from_output(y), g, x);
    }
    return chain(c, u.value(started), u.slope(started), g, x);
  }

  template <class V, class Slope>
  static PULLBACK_MATH Values<V, 3> chain(const ConstantsOf<V>& c, V value, Slope slope, V g, V x) {
    if (c.multiply) return {g * value, slope * (g * x), g * x};
    return {g, slope * g, g};
  }
};

/// x op u, for a broadcast U(y) that was computed once, ahead.
struct Hoisted : Formula<2, 1> {
  static constexpr int kWideInputs = 1;
  static constexpr bool kOftenOnSmallImages = true;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V x, V u) {
    return {binary(c, x, u)};
  }
};

/// dx and du.
struct HoistedGrad : Backward<3, 2> {
  static constexpr int kWideInputs = 1;
  static constexpr bool kOftenOnSmallImages = true;

  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V g, V x, V u) {
    if (c.multiply) return {g * u, g * x};
    return {g, g};
  }
};

namespace families {
using fused =
    decltype(List<Hoisted, HoistedGrad>() + Activations::Map<Outer>() + Activations::Map<Inner>() +
             Activations::Map<OuterGrad>() + Activations::Map<InnerGrad>());
}

}  // namespace pullback::math
