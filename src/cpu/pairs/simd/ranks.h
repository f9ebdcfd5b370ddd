#pragma once

#include "cpu/pairs/shortlist.h"
#include "cpu/simd/storage.h"

// Blocks of distances as the integer ranks of a Neighbour.
HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

template <class W>
using Ranks = Block<typename Neighbour<W>::Rank>;

/// Above the rank of Neighbour::none, so that no shortlist wants it.
template <class W>
inline constexpr auto kNoRank = std::numeric_limits<typename Neighbour<W>::Rank>::max();

/// kNoRank from lane `count` on.
template <class W>
PULLBACK_SIMD inline Ranks<W> ranks_of(Block<W> distances, std::int64_t count) {
  using R = Ranks<W>;
  const R ranks = R::of([&](std::int64_t i) PULLBACK_SIMD {
    const auto bits = hn::BitCast(R::kTag, distances.v[i]);
    return hn::IfThenZeroElse(hn::RebindMask(R::kTag, hn::IsNaN(distances.v[i])),
                              hn::Add(bits, hn::Set(R::kTag, 1)));
  });
  return HWY_LIKELY(count >= R::kLanes) ? ranks : select(R::first(count), ranks, kNoRank<W>);
}

template <class W>
PULLBACK_SIMD inline Ranks<W> without(typename Block<W>::Mask lanes, Ranks<W> ranks) {
  using R = Ranks<W>;
  return R::of([&](std::int64_t i) PULLBACK_SIMD {
    return hn::IfThenElse(hn::RebindMask(R::kTag, lanes.m[i]), hn::Set(R::kTag, kNoRank<W>),
                          ranks.v[i]);
  });
}

template <class R>
PULLBACK_SIMD inline R counting_from(std::int64_t first) {
  return R::of([&](std::int64_t i) PULLBACK_SIMD {
    return hn::Iota(R::kTag, static_cast<typename R::Element>(first + i * R::kPerVector));
  });
}

template <class R>
PULLBACK_SIMD inline typename R::Element least_of(R a) {
  return hn::GetLane(
      hn::MinOfLanes(R::kTag, hn::Min(hn::Min(a.v[0], a.v[1]), hn::Min(a.v[2], a.v[3]))));
}

/// Offers a shortlist those lanes that may belong in it. `row_of(lane)` rises with the lane.
template <class W, class RowOf>
PULLBACK_SIMD inline void offer_block(Shortlist<W>& best, Ranks<W> ranks, const RowOf& row_of) {
  using R = Ranks<W>;
  std::uint64_t lanes =
      best.k() == 1 ? ~std::uint64_t{0} : lane_bits(ranks < best.last().rank() + 1);
  if (lanes == 0) return;

  // Of many for a short list, most would only displace each other. So those go best first.
  if (std::popcount(lanes) > 2 * best.k()) {
    for (std::int64_t left = best.k();;) {
      const auto least = least_of(ranks);
      if (least > best.last().rank()) return;
      const int lane = std::countr_zero(lane_bits(ranks == least));
      best.offer(Neighbour<W>::of(least, row_of(lane)));
      if (--left == 0) return;
      ranks = select(counting_from<R>(0) == lane, kNoRank<W>, ranks);
    }
  }
  std::array<typename R::Element, R::kLanes> rank_of;
  ranks.store(rank_of.data());
  for (; lanes != 0; lanes &= lanes - 1) {
    const int lane = std::countr_zero(lanes);
    best.offer(Neighbour<W>::of(rank_of[lane], row_of(lane)));
  }
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
