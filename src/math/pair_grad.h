#pragma once

#include "math/p_norms.h"

namespace pullback::math {

/// Norm::grad for loops that use one distance for many coordinates: what depends on the
/// distance alone is done once, ahead, and the rest ends in a multiply-add.
template <class Norm, class V>
struct PairGrad {
  V scale;
  V gain;

  /// A norm with a slope is multiplied by its reciprocal, so both must be normal, or it
  /// must be 0 or not finite. The other distances, which are rare, need Norm::grad itself.
  static PULLBACK_MATH typename V::Mask takes(V norm) {
    return ((Format<V>::kSmallest < norm) & (norm < 1 / Format<V>::kSmallest)) | (norm == 0) |
           (norm == Format<V>::kInfinity) | is_nan(norm);
  }

  static PULLBACK_MATH PairGrad prepare(const ConstantsOf<V>& c, V norm, V g) {
    if constexpr (Norm::kHasSlope) {
      const V base = takes_roots_apart(c) ? sqrt(norm) : norm;
      return {zero_where((norm == 0) | (g == 0), is_half(c) ? base : 1 / base), g};
    } else if constexpr (std::is_same_v<Norm, Extreme>) {
      return {norm, zero_where(norm == 0, g)};
    } else {
      return {norm, g};
    }
  }

  PULLBACK_MATH V add_to(const ConstantsOf<V>& c, V total, V v) const {
    if constexpr (Norm::kHasSlope) {
      if (!takes_roots_apart(c)) return fma(Norm::slope(c, v * scale), gain, total);
      const V root = copy_sign(sqrt(abs(v)), v);
      return fma(is_half(c) ? zero_where(v == 0, scale / root) : scale * root, gain, total);
    } else if constexpr (std::is_same_v<Norm, Manhattan>) {
      return fma(sign(v), gain, total);
    } else if constexpr (std::is_same_v<Norm, Extreme>) {
      return fma(Extreme::direction(v, scale), gain, total);
    } else {
      return total + Norm::grad(c, v, scale, gain);
    }
  }

  /// For p = 1, 2 and inf there is a shorter way, if the gain times this stays in range.
  PULLBACK_MATH V factor() const { return std::is_same_v<Norm, Euclidean> ? scale : V(0.5); }

  /// With that factor in the gain. v must not be -0.
  PULLBACK_MATH V add_merged_to(V total, V v) const {
    if constexpr (std::is_same_v<Norm, Euclidean>) {
      return fma(v, gain, total);
    } else if constexpr (std::is_same_v<Norm, Manhattan>) {
      return fma(twice_sign(v), gain, total);
    } else {
      static_assert(std::is_same_v<Norm, Extreme>);
      return fma(keep_where(abs(v) == scale, twice_sign(v)), gain, total);
    }
  }

 private:
  /// For p = 1/2 and 3/2: the quotient of two square roots does not underflow.
  static PULLBACK_MATH bool takes_roots_apart(const ConstantsOf<V>& c) {
    return std::is_same_v<Norm, HalfPower> && c.integer_p < 2;
  }
  static PULLBACK_MATH bool is_half(const ConstantsOf<V>& c) {
    return std::is_same_v<Norm, HalfPower> && c.integer_p == 0;
  }
};

}  // namespace pullback::math
