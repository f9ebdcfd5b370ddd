#pragma once

#include "math/activations.h"
#include "math/powers.h"

namespace pullback::math {

/// The terms e^z of a softmax over z = u, or z = cap tanh(u) if kCapped, where u = rate x. They
/// share a factor that puts the term of one logit, the anchor, near 1.
///
/// That factor is a power of two, which goes into the exponent at no cost. Subtracting the anchor
/// would round each logit, so only what is exact is subtracted: a huge anchor, whose neighbours are
/// within a factor of two of it, and the cap from logits that have nearly reached it.
template <class S, bool kCapped>
class Softmax {
 public:
  /// Terms that add up to more need a larger anchor. A lane's own exp2 takes a rounded exponent,
  /// which costs a term below this up to 11 eps.
  static constexpr double kLargestTotal = kTwoTo < HasSfu<S> ? 64 : Format<S>::kBias - 7 > ;

  /// The anchor is a value of u.
  PULLBACK_MATH Softmax(S rate, S cap, S anchor) : rate_(rate), cap_(cap) {
    const Logit<S> z = split(anchor);
    shift_ = {z.limit, zero_where(abs(z.rest) < kHuge, z.rest)};
    is_plain_ = !kCapped && all((rate == 1) & (shift_.rest == 0));
    anchor_ = z.rest - shift_.rest;
    lift_ = -PowerOfTwo<S>{fma(anchor_, kLog2E, PowerOfTwo<S>::kRounder)}.minus_exponent();
  }

  /// z, less `shift()`.
  template <class V>
  PULLBACK_MATH V shifted(V x) const {
    if constexpr (kCapped) {
      Logit<V> z = split(x * rate_);
      return (z.limit - shift_.limit) + (z.rest - shift_.rest);
    } else {
      if (!is_plain_) [[unlikely]]
        x = x * rate_ - shift_.rest;
      return x;
    }
  }
  PULLBACK_MATH S shift() const { return shift_.limit + shift_.rest; }
  PULLBACK_MATH S shifted_anchor() const { return anchor_; }

  /// Of a shifted logit. It is 0 from about 1e-38 of the anchor's down, and may overflow.
  template <class V>
  PULLBACK_MATH V term(V z) const {
    if constexpr (!HasSfu<V>) z = at_most(z, (lift_ + Exponential<V>::kHigh) * kLn2);
    return finite_term(z);
  }
  /// If it is known not to.
  template <class V>
  PULLBACK_MATH V finite_term(V z) const {
    if constexpr (HasSfu<V>) {
      return approx_exp2(fma(z, kLog2E, -lift_));
    } else {
      Exponential<V> e = exponential(at_least(z, (lift_ + Exponential<V>::kLow) * kLn2), kLog2E,
                                     PowerOfTwo<V>::kRounder - lift_);
      return e.scale * exp2_near_zero(e.rest);
    }
  }

  /// The shifted logit whose term this is. It must be normal, or NaN.
  PULLBACK_MATH S log(S term) const {
    const Log2<S> parts = log2_parts(term, term * 0);
    return ((lift_ + parts.integer) + parts.fraction) * kLn2;
  }

  /// Rescales the terms so that this total of them comes near 1, and returns it then.
  PULLBACK_MATH S normalize(S total) {
    const S exponent = log2_parts(total, total * 0).integer;
    lift_ = lift_ + exponent;
    return total * PowerOfTwo<S>{PowerOfTwo<S>::kRounder - exponent}.value();
  }

 private:
  static constexpr double kHuge = 4096;

  /// z = limit + rest, where the limit is 0 or the cap with a sign.
  template <class V>
  struct Logit {
    V limit;
    V rest;
  };

  template <class V>
  PULLBACK_MATH Logit<V> split(V u) const {
    if constexpr (kCapped) {
      Tanh::Parts<V> t = Tanh::start(u, Precision::Full);
      const auto saturates = t.e() < 1.0 / 3;  // |tanh(u)| > 1/2
      const V cap = copy_sign(V(cap_), u);
      return {keep_where(saturates, cap),
              select(saturates, -2 * t.e(), t.one_minus_e()) * t.over_one_plus_e() * cap};
    } else {
      return {0, u};
    }
  }

  S rate_;
  S cap_;
  Logit<S> shift_;
  S anchor_;
  S lift_;  ///< The terms are divided by 2^lift.
  bool is_plain_;
};

}  // namespace pullback::math
