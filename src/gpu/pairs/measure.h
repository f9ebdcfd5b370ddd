#pragma once

#include "gpu/pairs/points.h"

// From coordinates to a distance, for any team of threads that takes some pairs together:
//
//   Team::Grid                    an array with a value for each of a thread's pairs
//   team.reduce<ReduceOp>(step)   their totals, by `total = step(pair, total, difference)`
//   team.any(condition)           whether it holds in a thread of the team
namespace pullback::gpu {

/// The one order of a sum that is reported. A run of coordinates is taken in turn, the runs of a
/// slab are added in turn, and a compensated total takes the slabs.
inline constexpr int kRun = 8;
inline constexpr int kDepth = 32;
static_assert(kRun + kDepth / kRun <= math::kLongestRun);

template <class Norm, class W, class Team>
PULLBACK_DEVICE auto plain_totals(const math::Constants<W>& c, const Team& team) {
  return team.template reduce<typename Norm::ReduceOp>(
      [&](int /*pair*/, Lane<W> total, Lane<W> v) { return Norm::accumulate(c, total, v); });
}

/// Whether a plain total may have overflowed or underflowed. NaN is final, and so is an infinite
/// square.
template <class Norm, class W>
PULLBACK_DEVICE bool is_unsafe(const Points<W>& points, Lane<W> total) {
  const math::Constants<W>& c = points.constants;
  return Norm::kSumsPowers && points.d > 0 &&
         (total.value <= c.smallest_safe_total ||
          (total == math::Format<Lane<W>>::kInfinity && !c.squared));
}

/// For every other total.
template <class Norm, class W>
PULLBACK_DEVICE Lane<W> plain_distance(const Points<W>& points, Lane<W> total) {
  if (points.d == 0) return 0;
  return select(is_nan(total), math::Format<Lane<W>>::kNan, Norm::root(points.constants, total));
}

/// An unsafe sum of squares is in range at one of two fixed scales (Blue, 1978). So it takes one
/// more pass and no division, and a total that is still 0 or infinite is truly so.
template <class W>
struct ScaledSquares {
  using V = Lane<W>;
  static constexpr int kExponent = math::kIsSingle<V> ? 90 : 600;
  static constexpr W kUp = math::kTwoTo<kExponent>;
  static constexpr W kDown = math::kTwoTo<-kExponent>;
  static constexpr W kRootOfOverflow = math::kTwoTo<(math::Format<V>::kBias + 1) / 2>;

  bool overflowed;

  PULLBACK_DEVICE V accumulate(V total, V v) const {
    const V scaled = v * (overflowed ? kDown : kUp);
    return fma(scaled, scaled, total);
  }

  /// One that overflowed is never nearer than one that did not.
  PULLBACK_DEVICE V distance(const math::Constants<W>& c, V total) const {
    if (overflowed) return at_least(sqrt(total) * kUp, kRootOfOverflow);
    return (c.squared ? total * kDown : sqrt(total)) * kDown;
  }
};

// These of math::Rescaled are long and rare, so a kernel has one copy of each.
template <class W>
PULLBACK_OUT_OF_LINE Lane<W> term_in_units(const math::Constants<W>& c, Lane<W> v, Lane<W> unit) {
  return math::Rescaled::term(c, v, unit);
}
template <class W>
PULLBACK_OUT_OF_LINE Lane<W> norm_from_units(const math::Constants<W>& c, Lane<W> total,
                                             Lane<W> unit) {
  return math::Rescaled::norm(c, total, unit);
}

template <class W, class Team>
PULLBACK_DEVICE auto units_of(const math::Constants<W>& c, const Team& team) {
  auto units = plain_totals<math::Extreme>(c, team);
  PULLBACK_UNROLLED
  for (Lane<W>& unit : units) unit = math::Extreme::root(c, unit);
  return units;
}

template <class W, class Team>
PULLBACK_DEVICE auto totals_in_units(const math::Constants<W>& c, const Team& team,
                                     const typename Team::Grid& units) {
  return team.template reduce<math::Sum>(
      [&](int pair, Lane<W> total, Lane<W> v) { return total + term_in_units(c, v, units[pair]); });
}

/// A bit for each of a thread's pairs.
struct Marks {
  std::uint32_t unsafe = 0;
  std::uint32_t overflowed = 0;

  template <class W>
  PULLBACK_DEVICE void add(int pair, Lane<W> unsafe_total) {
    unsafe |= 1U << pair;
    if (unsafe_total == math::Format<Lane<W>>::kInfinity) overflowed |= 1U << pair;
  }
  static PULLBACK_DEVICE bool has(std::uint32_t bits, int pair) { return (bits >> pair & 1) != 0; }
};

template <class Norm>
inline constexpr bool kSumsSquares = std::is_same_v<Norm, math::Euclidean>;

/// The distances of the unsafe pairs. The whole team calls it.
template <bool kSquares, class W, class Team>
PULLBACK_DEVICE auto rescaled_distances(const math::Constants<W>& c, const Team& team,
                                        Marks marks) {
  using V = Lane<W>;
  constexpr int kPairs = std::tuple_size_v<typename Team::Grid>;
  if constexpr (kSquares) {
    const auto scaled = [&](int pair) {
      return ScaledSquares<W>{Marks::has(marks.overflowed, pair)};
    };
    auto values = team.template reduce<math::Sum>(
        [&](int pair, V total, V v) { return scaled(pair).accumulate(total, v); });
    PULLBACK_UNROLLED
    for (int pair = 0; pair < kPairs; ++pair) values[pair] = scaled(pair).distance(c, values[pair]);
    return values;
  } else {
    auto values = units_of(c, team);
    bool is_open = false;  // A unit of 0 or infinity is the distance.
    PULLBACK_UNROLLED
    for (int pair = 0; pair < kPairs; ++pair) {
      is_open |= Marks::has(marks.unsafe, pair) && 0 < values[pair] &&
                 values[pair] < math::Format<V>::kInfinity;
    }
    if (!team.any(is_open)) return values;
    const auto totals = totals_in_units(c, team, values);
    PULLBACK_UNROLLED
    for (int pair = 0; pair < kPairs; ++pair) {
      values[pair] = norm_from_units(c, totals[pair], values[pair]);
    }
    return values;
  }
}

/// For a team whose threads all have the same one pair.
template <class Norm, class W, class Team>
PULLBACK_DEVICE Lane<W> measure_one(const Points<W>& points, const Team& team) {
  const Lane<W> total = plain_totals<Norm>(points.constants, team)[0];
  if constexpr (Norm::kSumsPowers) {
    if (is_unsafe<Norm>(points, total)) {
      Marks marks;
      marks.add(0, total);
      return rescaled_distances<kSumsSquares<Norm>>(points.constants, team, marks)[0];
    }
  }
  return plain_distance<Norm>(points, total);
}

}  // namespace pullback::gpu
