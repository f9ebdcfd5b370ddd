#pragma once

#include "math/formula.h"

namespace pullback::math {

struct Summand : Backward<1, 1> {
  static constexpr bool kLightReduction = true;
  static constexpr Domain kDomain = Domain::Numbers;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& /*c*/, V x) {
    return {x};
  }
};

/// The bits of any element, and a mask.
struct Masked : Formula<2, 1> {
  static constexpr Domain kDomain = Domain::Integers;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& /*c*/, V bits, V mask) {
    return {bits & mask};
  }
};

/// x + y or x - y, as the scale is 1 or -1.
struct SignedSum : Formula<2, 1> {
  static constexpr Domain kDomain = Domain::Numbers;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V x, V y) {
    return {fma(y, c.scale, x)};
  }
};

struct Affine : Formula<1, 1> {
  static constexpr Domain kDomain = Domain::Numbers;

  template <class V>
  static PULLBACK_MATH Values<V, 1> apply(const ConstantsOf<V>& c, V x) {
    return {c.bias_first ? (x + c.bias) * c.scale : fma(x, c.scale, c.bias)};
  }
};

struct ComplexAffine : Formula<2, 2> {
  static constexpr Domain kDomain = Domain::WideFloats;

  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V real, V imag) {
    if (c.bias_first) return times_scale(c, real + c.bias, imag + c.bias_imag);
    const Values<V, 2> product = times_scale(c, real, imag);
    return {product.at[0] + c.bias, product.at[1] + c.bias_imag};
  }

  /// A real scale keeps the parts apart, so that an infinity in one does not make the other NaN.
  template <class V>
  static PULLBACK_MATH Values<V, 2> times_scale(const ConstantsOf<V>& c, V real, V imag) {
    if (c.scale_imag == 0) return {real * c.scale, imag * c.scale};
    return {fma(real, c.scale, -(imag * c.scale_imag)), fma(imag, c.scale, real * c.scale_imag)};
  }
};

namespace families {
using basic = List<Summand, Masked, SignedSum, Affine, ComplexAffine>;
}

}  // namespace pullback::math
