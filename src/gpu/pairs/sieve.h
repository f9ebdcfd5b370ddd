#pragma once

#include "gpu/pairs/measure.h"
#include "gpu/pairs/ranked.h"

namespace pullback::gpu {

/// Turns a pair away by its total, before any root is taken, if it is no nearer than the worst on a
/// list. Ties go too, so the rows must come in rising order. For p = 1 and 2.
template <class Norm, int kCoordinates>
class Sieve {
  using V = Lane<float>;
  using Format = math::Format<V>;
  using Squares = ScaledSquares<float>;

 public:
  using Point = std::array<V, kCoordinates>;

  /// It starts by letting everything through.
  PULLBACK_DEVICE explicit Sieve(const Point& own) : scaled_own_(own) {}

  /// `other(at)` is a coordinate. A NaN always passes.
  template <class Coordinate>
  PULLBACK_DEVICE bool stops(const math::Constants<float>& c, const Coordinate& other) const {
    V total = 0;
    PULLBACK_UNROLLED
    for (int at = 0; at < kCoordinates; ++at) {
      total = Norm::accumulate(c, total, fma(other(at), -scale_, scaled_own_[at]));
    }
    return bound_ < total;
  }

  /// A `worst` that is not real is beaten by an equal distance too.
  PULLBACK_DEVICE void tighten(const math::Constants<float>& c, const Point& own,
                               Ranked<float> worst) {
    const std::uint32_t bits = worst.is_real() && worst.rank > 0 ? worst.rank - 1 : worst.rank;
    const V limit = from_bits(Lane<std::uint32_t>(bits));  // NaN, if it lies beyond infinity.
    bound_ = before(limit);
    if constexpr (kSumsSquares<Norm>) {
      // Where the totals that matter overflow, those of the rescaling take their place.
      scale_ = !c.squared && 2 * Squares::kRootOfOverflow < limit ? Squares::kDown : 1;
      PULLBACK_UNROLLED
      for (int at = 0; at < kCoordinates; ++at) scaled_own_[at] = own[at] * scale_;
      if (!c.squared && limit < Format::kInfinity) bound_ = last_with_root_below(limit * scale_);
      bound_ = at_least(bound_, c.smallest_safe_total);
    }
    if (bits == 0) bound_ = -1;
  }

 private:
  static PULLBACK_DEVICE V before(V positive) { return from_bits(to_bits(positive) - 1); }

  /// A root rounds up to the limit from midway between that and the number before it. No float lies
  /// between the square of that point and the product of the two, which is rounded down here.
  static PULLBACK_DEVICE V last_with_root_below(V limit) {
    const V product = limit * before(limit);
    const bool rounded_up = fma(limit, before(limit), -product) < 0 && product < Format::kInfinity;
    return rounded_up ? before(product) : product;
  }

  Point scaled_own_;
  V scale_ = 1;
  V bound_ = Format::kInfinity;
};

}  // namespace pullback::gpu
