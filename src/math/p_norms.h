#pragma once

#include "math/powers.h"
#include "math/reduce_ops.h"
#include "math/type_list.h"

// One struct for each way to compute a p-norm:
//   accumulate(c, total, v)  takes an element into the total
//   root(c, total)           the norm, if the total is safe
//   grad(c, v, norm, g)      an element's gradient. Where g is 0 it is 0, even at an infinite norm
// If a norm has a slope, its gradient is also (g / divisor(c, norm)) |v|^(p - 1) with the sign of
// v:
//   times_slope(c, factor, v)  multiplies up from the factor, so no step is out of range unless an
//   end is
namespace pullback::math {

struct PNormTraits {
  using ReduceOp = Sum;
  static constexpr bool kSumsPowers = false;  ///< The total can overflow or underflow.
  static constexpr bool kGradUsesNorm = true;
  static constexpr bool kHasSlope = false;  ///< grad is g * slope(v / norm), a cheap power.
};

template <class V>
PULLBACK_MATH V times_power(V product, V base, int exponent) {
  PULLBACK_FEW_TURNS
  for (; exponent > 0; --exponent) {
    PULLBACK_OFF_MAIN_PATH;
    product = product * base;
  }
  return product;
}

/// p = 0. It has no `grad`, since its gradient is a fill with zeros.
struct Count : PNormTraits {
  template <class V>
  static PULLBACK_MATH V accumulate(const ConstantsOf<V>& /*c*/, V total, V v) {
    return total + zero_where(v == 0, V(1));
  }
  template <class V>
  static PULLBACK_MATH V root(const ConstantsOf<V>& /*c*/, V total) {
    return total;
  }
};

/// p = 1
struct Manhattan : PNormTraits {
  static constexpr bool kGradUsesNorm = false;

  template <class V>
  static PULLBACK_MATH V accumulate(const ConstantsOf<V>& /*c*/, V total, V v) {
    return total + abs(v);
  }
  template <class V>
  static PULLBACK_MATH V root(const ConstantsOf<V>& /*c*/, V total) {
    return total;
  }
  template <class V>
  static PULLBACK_MATH V grad(const ConstantsOf<V>& /*c*/, V v, V /*norm*/, V g) {
    return sign(v) * g;
  }
};

/// p = 2
struct Euclidean : PNormTraits {
  static constexpr bool kSumsPowers = true;
  static constexpr bool kHasSlope = true;

  /// With this for the norm, `grad` is the gradient of the square: 2 g v.
  static constexpr double kNormForSquare = 0.5;

  template <class V>
  static PULLBACK_MATH V accumulate(const ConstantsOf<V>& /*c*/, V total, V v) {
    return fma(v, v, total);
  }
  template <class V>
  static PULLBACK_MATH V root(const ConstantsOf<V>& c, V total) {
    return c.squared ? total : sqrt(total);
  }
  template <class V>
  static PULLBACK_MATH V slope(const ConstantsOf<V>& /*c*/, V ratio) {
    return ratio;
  }
  template <class V>
  static PULLBACK_MATH V grad(const ConstantsOf<V>& /*c*/, V v, V norm, V g) {
    return zero_where((norm == 0) | (g == 0), g * approx_divide(v, norm));
  }
  template <class V>
  static PULLBACK_MATH V divisor(const ConstantsOf<V>& /*c*/, V norm) {
    return norm;
  }
  template <class V>
  static PULLBACK_MATH V times_slope(const ConstantsOf<V>& /*c*/, V factor, V v) {
    return factor * v;
  }
};

/// p = 3 to kLargest, by multiplication.
struct IntegerPower : PNormTraits {
  static constexpr int kLargest = 8;
  static constexpr bool kSumsPowers = true;
  static constexpr bool kHasSlope = true;

  template <class V>
  static PULLBACK_MATH V accumulate(const ConstantsOf<V>& c, V total, V v) {
    return fma(slope(c, v), v, total);
  }
  template <class V>
  static PULLBACK_MATH V root(const ConstantsOf<V>& c, V total) {
    return power_of_normal(total, c.inverse_p);
  }
  template <class V>
  static PULLBACK_MATH V slope(const ConstantsOf<V>& c, V ratio) {
    return times_power(ratio * abs(ratio), abs(ratio), c.integer_p - 3);
  }
  template <class V>
  static PULLBACK_MATH V grad(const ConstantsOf<V>& c, V v, V norm, V g) {
    return zero_where((norm == 0) | (g == 0), g * slope(c, approx_divide(v, norm)));
  }
  template <class V>
  static PULLBACK_MATH V divisor(const ConstantsOf<V>& c, V norm) {
    return slope(c, norm);
  }
  template <class V>
  static PULLBACK_MATH V times_slope(const ConstantsOf<V>& c, V factor, V v) {
    return times_power(factor * v * abs(v), abs(v), c.integer_p - 3);
  }
};

/// p = 1/2, 3/2 and so on up to IntegerPower::kLargest, by a square root and multiplication.
struct HalfPower : PNormTraits {
  static constexpr bool kSumsPowers = true;
  static constexpr bool kHasSlope = true;

  /// size^(integer + 1/2). Only at 1/2 does a subnormal size give more than 0.
  template <class V>
  static PULLBACK_MATH V raise(V size, int integer) {
    return times_power(integer == 0 ? sqrt(size) : approx_sqrt(size), size, integer);
  }

  template <class V>
  static PULLBACK_MATH V accumulate(const ConstantsOf<V>& c, V total, V v) {
    if constexpr (HasSfu<V>) {
      if (c.integer_p == 1) return fma(approx_sqrt(abs(v)), abs(v), total);
    }
    PULLBACK_OFF_MAIN_PATH;
    return total + raise(abs(v), c.integer_p);
  }
  template <class V>
  static PULLBACK_MATH V root(const ConstantsOf<V>& c, V total) {
    return power_of_normal(total, c.inverse_p);
  }
  /// From p = 5/2 on. Below that a slope is still in range when the ratio is not.
  template <class V>
  static PULLBACK_MATH V slope(const ConstantsOf<V>& c, V ratio) {
    return copy_sign(raise(abs(ratio), c.integer_p - 1), ratio);
  }
  template <class V>
  static PULLBACK_MATH V grad(const ConstantsOf<V>& c, V v, V norm, V g) {
    if constexpr (HasSfu<V>) {
      if (c.integer_p == 1) {  // With the roots taken apart, nothing underflows early.
        const V root = approx_full_sqrt(abs(v)) * approx_reciprocal_root(norm);
        return zero_where((norm == 0) | (g == 0), from_root(c, v, root, g));
      }
    }
    PULLBACK_OFF_MAIN_PATH;
    if (c.integer_p > 1) {
      return zero_where((norm == 0) | (g == 0), g * slope(c, approx_divide(v, norm)));
    }
    const Ratio<V> ratio{abs(v), norm};
    if (all(ratio.is_ordinary())) return from_root(c, v, sqrt(ratio.plain), g);
    const V result = from_root(c, v, ratio.square_root(), g);
    return zero_where((norm == 0) | ((g == 0) & is_nan(result)), result);
  }
  template <class V>
  static PULLBACK_MATH V from_root(const ConstantsOf<V>& c, V v, V root_of_ratio, V g) {
    const V root = copy_sign(root_of_ratio, v);
    return c.integer_p == 1 ? g * root : zero_where(v == 0, g / root);
  }
  template <class V>
  static PULLBACK_MATH V divisor(const ConstantsOf<V>& c, V norm) {
    return c.integer_p == 0 ? 1 / sqrt(norm) : slope(c, norm);
  }
  template <class V>
  static PULLBACK_MATH V times_slope(const ConstantsOf<V>& c, V factor, V v) {
    const V root = copy_sign(sqrt(abs(v)), v);
    if (c.integer_p == 0) return zero_where(v == 0, factor / root);
    return times_power(factor * root, abs(v), c.integer_p - 1);
  }
};

/// The smaller of |v| and its norm over the larger. The norm is the smaller if p is negative.
template <class V>
PULLBACK_MATH Ratio<V> share_of(const ConstantsOf<V>& c, V v, V norm) {
  const bool positive = c.p.value > 0;
  return {positive ? abs(v) : norm, positive ? norm : abs(v)};
}

/// Any other finite p. If it is steep, `grad` takes Rescaled's unit and gain for the norm and g.
struct AnyPower : PNormTraits {
  static constexpr bool kSumsPowers = true;

  template <class V>
  static PULLBACK_MATH V accumulate(const ConstantsOf<V>& c, V total, V v) {
    return total + flushed_power(abs(v), c.p);
  }
  template <class V>
  static PULLBACK_MATH V root(const ConstantsOf<V>& c, V total) {
    return power_of_normal(total, c.inverse_p);
  }
  template <class V>
  static PULLBACK_MATH V grad(const ConstantsOf<V>& c, V v, V norm, V g) {
    const V gain = g * copy_sign(V(1), v);
    return zero_where(
        (v == 0) | (norm == 0) | (g == 0),
        power_of_ratio<Underflow::Gradual>(share_of(c, v, norm), c.slope_power, gain));
  }
};

/// p = inf and -inf: the smallest |v| is the largest -|v|. Its g is already split among the ties.
struct Extreme : PNormTraits {
  using ReduceOp = Max;

  template <class V>
  static PULLBACK_MATH V accumulate(const ConstantsOf<V>& c, V total, V v) {
    return c.p.value > 0 ? larger_size(total, abs(v)) : larger(-abs(v), total);
  }
  template <class V>
  static PULLBACK_MATH V root(const ConstantsOf<V>& /*c*/, V total) {
    return abs(total);
  }
  template <class V>
  static PULLBACK_MATH V tie(V v, V norm) {
    return keep_where(abs(v) == norm, V(1));
  }
  template <class V>
  static PULLBACK_MATH V split(V g, V ties) {
    return zero_where(g == 0, g / ties);
  }
  template <class V>
  static PULLBACK_MATH V direction(V v, V norm) {
    return keep_where(abs(v) == norm, copy_sign(V(1), v));
  }
  template <class V>
  static PULLBACK_MATH V grad(const ConstantsOf<V>& /*c*/, V v, V norm, V g) {
    return direction(v, norm) * zero_where(norm == 0, g);
  }
};

using PNormsWithGrad = List<Manhattan, Euclidean, IntegerPower, HalfPower, AnyPower, Extreme>;
using PNorms = decltype(List<Count>() + PNormsWithGrad());

/// The root of a plain sum of powers, or NaN where that sum cannot be trusted and the norm has to
/// be rescaled.
template <class Norm, class V>
PULLBACK_MATH V root_or_nan(const ConstantsOf<V>& c, V total) {
  const V norm = Norm::root(c, total);
  if constexpr (Norm::kSumsPowers) {
    const auto safe = (c.smallest_safe_total < total) & (total < Format<V>::kInfinity);
    return select(safe, norm, Format<V>::kNan);
  } else {
    return norm;
  }
}

/// What `times_slope` takes, or NaN where that is out of range and `grad` has to serve.
template <class Norm, class V>
PULLBACK_MATH V factor_or_nan(const ConstantsOf<V>& c, V norm, V g) {
  const V divisor = Norm::divisor(c, norm);
  const V factor = g / divisor;
  // Below half of the largest number, a gradient cannot round up to infinity.
  const auto fits =
      (Format<V>::kSmallest < divisor) &
      (larger_size(larger_size(abs(g), abs(factor)), divisor) < Format<V>::kLargest / 2);
  const auto keeps_digits = Format<V>::kSmallest < abs(factor);
  if (all(fits & keeps_digits)) return factor;
  // A true norm that fits says that every v is finite, so a factor of 0 gives 0.
  const auto serves = fits & (c.squared ? keeps_digits : keeps_digits | (g == 0));
  return zero_where(norm == 0, select(serves, factor, Format<V>::kNan));
}

/// A norm in units of the element that weighs most: the Extreme with the same sign of p. Every term
/// is then at most 1, and one is 1.
struct Rescaled {
  template <class V>
  static PULLBACK_MATH V term(const ConstantsOf<V>& c, V v, V unit) {
    if (c.p.value == 2) return (v / unit) * (v / unit);
    return zero_where(v == 0,
                      power_of_ratio<Underflow::Flushed>(share_of(c, v, unit), c.size_of_p, V(1)));
  }
  template <class V>
  static PULLBACK_MATH V norm(const ConstantsOf<V>& c, V total, V unit) {
    const auto decided = (unit == 0) | (unit == Format<V>::kInfinity);
    const V root = c.squared        ? unit * total
                   : c.p.value == 2 ? sqrt(total)
                                    : power_of_normal(total, c.inverse_p);
    return select(decided, unit, unit * root);
  }
  /// g (unit / norm)^(p - 1). A steep p rounds the norm to the unit, so only the total tells.
  template <class V>
  static PULLBACK_MATH V gain(const ConstantsOf<V>& c, V total, V g) {
    return select(is_nan(total), g, g * (power_of_normal(total, c.inverse_p) / total));
  }
};

}  // namespace pullback::math
