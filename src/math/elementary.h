#pragma once

#include "math/constants.h"
#include "math/format.h"
#include "math/lanes.h"

// exp and the normal distribution. The coefficients come from tools/fit_polynomials.py.
namespace pullback::math {

inline constexpr double kLog2E = 1.4426950408889634;
inline constexpr double kLn2 = 0.6931471805599453;

/// Horner's rule, highest power first.
template <class V, class... Rest>
PULLBACK_MATH V polynomial(V x, double leading, Rest... rest) {
  V sum = leading;
  ((sum = fma(sum, x, rest)), ...);
  return sum;
}

/// 2^n for the integer n nearest to a number. From -kBias to kBias + 1, whose ends give 0 and
/// infinity.
template <class V>
struct PowerOfTwo {
  /// Adding this rounds to an integer, and leaves its biased exponent in the lowest bits.
  static constexpr double kRounder = 1.5 * (1ULL << Format<V>::kMantissaBits) + Format<V>::kBias;

  V rounded;  ///< The number plus kRounder.

  PULLBACK_MATH V minus_exponent() const { return kRounder - rounded; }
  PULLBACK_MATH V value() const {
    constexpr int kBits = Format<V>::kMantissaBits;
    return from_bits(shift_left<kBits>(to_bits(rounded)));
  }
};

/// With an SFU, too few polynomials are left to repay the branch.
template <class V>
PULLBACK_MATH bool is_coarse(Precision precision) {
  return !HasSfu<V> && precision == Precision::Coarse;
}

/// 2^r for |r| <= 1/2, within 1.5 eps, or coarsely within 0.83 of 2^-13. Exactly 1 at 0.
template <class V>
PULLBACK_MATH V exp2_near_zero(V r, Precision precision = Precision::Full) {
  if constexpr (kIsSingle<V>) {
    if (is_coarse<V>(precision)) return polynomial(r, 0.0550168817, 0.242207293, 0.693282166, 1);
    return polynomial(r, 0.00132669567, 0.0096715142, 0.0555072733, 0.240222419, 0.69314698, 1);
  } else {
    return polynomial(r, 7.0382267543541316e-9, 1.0208328623283326e-7, 1.3215653320829729e-6,
                      1.525265939361154e-5, 0.00015403529994793761, 0.0013333558225870713,
                      0.0096181291079826918, 0.055504108664481229, 0.24022650695909103,
                      0.69314718055994919, 1);
  }
}

/// (2^r - 1) / r for |r| <= 1/2, within 1 eps, or coarsely within 2^-16.
template <class V>
PULLBACK_MATH V exp2_chord(V r, Precision precision) {
  if constexpr (kIsSingle<V>) {
    if (is_coarse<V>(precision)) {
      return polynomial(r, 0.00961870451, 0.0558372305, 0.240232412, 0.693136865);
    }
    return polynomial(r, 0.000154042628, 0.00133907275, 0.00961823517, 0.0555035745, 0.240226498,
                      0.693147188);
  } else {
    return polynomial(r, 4.4456731301719007e-10, 7.0725601476943753e-9, 1.0178120455707727e-7,
                      1.3215442732945831e-6, 1.5252733703043005e-5, 0.00015403530441464403,
                      0.001333355814653002, 0.0096181291076070769, 0.055504108664821241,
                      0.24022650695910098, 0.69314718055994531);
  }
}

/// 2^(x rate) as scale * 2^rest. The reduction costs no more than rounding x itself does.
template <class V>
struct Exponential {
  /// x rate must lie between these, where the result is exactly 0 and infinity.
  static constexpr double kLow = -Format<V>::kBias;
  static constexpr double kHigh = Format<V>::kBias + 1;

  V scale;
  V rest;
};

/// Taking an integer off the rounder takes it off x rate, exactly.
template <class V>
PULLBACK_MATH Exponential<V> exponential(
    V x, std::type_identity_t<V> rate, std::type_identity_t<V> rounder = PowerOfTwo<V>::kRounder) {
  const PowerOfTwo<V> scale{fma(x, rate, rounder)};
  return {scale.value(), fma(x, rate, rounder - scale.rounded)};
}

/// 2^(x rate), in Exponential's range. Within (3 + |x rate| / 2) eps.
template <class V>
PULLBACK_MATH V exp2_at_rate(V x, std::type_identity_t<V> rate, Precision precision) {
  if constexpr (HasSfu<V>) {
    return approx_exp2(x * rate);
  } else {
    const Exponential<V> e = exponential(x, rate);
    return e.scale * exp2_near_zero(e.rest, precision);
  }
}

/// For a >= 1. An approximate one could pass 1, and make a product with it overflow.
template <class V>
PULLBACK_MATH V reciprocal_up_to_one(V a) {
  return HasSfu<V> ? at_most(approx_reciprocal(a), 1) : approx_reciprocal(a);
}

/// p = sigmoid(z) and q = 1 - p, each within (5 + |z|) eps, from e^-z and one reciprocal.
/// q is only good for products with p: where p is 0, it is some finite number.
template <class V>
struct Logistic {
  V p;
  V q;
};

/// `odds` is e^-z.
template <class V>
PULLBACK_MATH Logistic<V> logistic(V odds) {
  const V p = reciprocal_up_to_one(1 + odds);
  return {p, at_most(odds, Format<V>::kLargest) * p};
}

/// The standard normal distribution at a >= 0: its density is gauss * kPeak, and the mass beyond a
/// is gauss * ratio. Within (7 + a^2) eps.
template <class V>
struct NormalTail {
  static constexpr double kPeak = 0.3989422804014327;
  /// The largest a, where gauss is 0: a^2 / 2 = kBias ln 2.
  static constexpr double kEnd = kIsSingle<V> ? 13.2687 : 37.6587;

  V gauss;
  V ratio;
};

template <class V>
PULLBACK_MATH NormalTail<V> normal_tail(V a, Precision precision) {
  const V gauss = exp2_at_rate(a, a * (-0.5 * kLog2E), precision);
  const V t = approx_reciprocal(fma(a, 0.25, 1));
  if constexpr (kIsSingle<V>) {
    if (is_coarse<V>(precision)) {
      return {gauss, t * polynomial(t - 0.625, -0.00790232922, 0.243133491, 0.502745697,
                                    0.551549088, 0.420092523, 0.233648346)};
    }
    return {gauss,
            t * polynomial(t - 0.625, 0.0252215703, -0.0229291874, -0.0910247067, 0.00252935733,
                           0.262802807, 0.500699772, 0.550621854, 0.42016817, 0.233653028)};
  } else {
    return {gauss,
            t * polynomial(t - 0.625, 0.0013865160665039641, 0.0025296549761759767,
                           -0.0019858520173686025, -0.0037864132086791546, 0.0039390286382971724,
                           0.0028744297539259918, -0.0073918184933541333, 0.00021617862319064807,
                           0.011874669755364287, -0.0059912672257289937, -0.018930543137072173,
                           0.015649773936612466, 0.036183137144337454, -0.028487406309569846,
                           -0.093018334574730629, 0.0032506344889659729, 0.26292742985071742,
                           0.50066522964793602, 0.55061974235499927, 0.42016858325085533,
                           0.23365303097670453)};
  }
}

}  // namespace pullback::math
