#pragma once

#include <cmath>

#include "cpu/pairs/search_plan.h"
#include "cpu/pairs/simd/panel.h"
#include "cpu/pairs/simd/ranks.h"
#include "cpu/runtime/interrupt.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// A copy of a cloud, in the order of a k-d tree's leaves. A cell is split along its widest axis,
/// after a power of two of blocks. So every aligned run of 2^j blocks is a cell, and a tree over
/// them needs no pointers. The split is stable: within a block, and among equal points, the rows
/// rise.
///
/// Until a block is settled, its coordinates are integers that sort as the floats do, NaN included.
template <class W>
class KdOrder {
 public:
  using Word = typename Neighbour<W>::Rank;
  static constexpr std::int64_t kLanes = Block<W>::kLanes;

  /// The points from `begin` to `end`, which lie in one of two copies of the columns.
  struct Cell {
    std::int64_t begin;
    std::int64_t end;
    int copy;

    std::int64_t size() const { return end - begin; }
    std::int64_t middle() const {
      return begin + std::bit_floor<std::uint64_t>(divide_up(size(), kLanes) - 1) * kLanes;
    }
    Cell half(bool upper) const {
      return upper ? Cell{middle(), end, 1 - copy} : Cell{begin, middle(), 1 - copy};
    }
  };

  KdOrder(Word* memory, std::int64_t pitch, std::int64_t d)
      : memory_(memory), pitch_(pitch), d_(d) {}

  /// Of the settled blocks.
  Panel<W> block(std::int64_t first) const {
    return {reinterpret_cast<const W*>(memory_ + first), d_, pitch_};
  }
  const Word* rows() const { return column(0, d_); }

  /// Its own inverse, on the bits.
  static Word sortable(Word bits) { return bits < 0 ? bits ^ kNoRank<W> : bits; }

  void load(const Cloud& cloud, std::int64_t begin, std::int64_t end) const {
    std::array<W, (SearchPlan::kMostTreeDimensions + 7) * kLanes> panel;
    for (std::int64_t first = begin; first < end; first += kLanes) {
      pack_panel(cloud.from(first), d_, 0, d_, panel.data());
      for (std::int64_t c = 0; c < d_; ++c) {
        sortable_block(V::load(reinterpret_cast<Word*>(&panel[c * kLanes])))
            .store(column(0, c) + first);
      }
      counting_from<V>(first).store(column(0, d_) + first);
    }
  }

  /// Moves a cell's points to its two halves.
  void split(const Cell cell) const {
    const Word* keys = column(cell.copy, widest_axis(cell));
    const std::int64_t middle = cell.middle();
    auto [median, ties] = select_median(cell, keys);
    std::int64_t lower = cell.begin;
    std::int64_t upper = middle;
    const KdOrder local = *this;  // The stores cannot touch these.
    const std::int64_t end = cell.end;
    for (std::int64_t i = cell.begin; i < end; i += kStep) {
      const auto key = hn::LoadU(kTag, keys + i);
      const std::uint64_t real = first_lanes(end - i);
      std::uint64_t below = bits_of(hn::Lt(key, hn::Set(kTag, median)));
      if (HWY_UNLIKELY(ties > 0)) {
        for (auto equal = bits_of(hn::Eq(key, hn::Set(kTag, median))); equal != 0 && ties > 0;
             --ties) {
          below |= equal & -equal;
          equal &= equal - 1;
        }
      }
      local.append(cell.copy, i, real & below, lower, middle);
      local.append(cell.copy, i, real & ~below, upper, end);
    }
  }

  /// Splits a cell all the way down, and calls `on_block(cell)` before it settles each block.
  template <class OnBlock>
  void settle(const Cell& cell, Poller& poller, const OnBlock& on_block) const {
    poller.count(cell.size() * d_);
    if (cell.size() > kLanes) {
      split(cell);
      settle(cell.half(false), poller, on_block);
      return settle(cell.half(true), poller, on_block);
    }
    on_block(cell);
    for (std::int64_t c = 0; c <= d_; ++c) {
      const V words = padded(cell, c, cell.begin);
      (c < d_ ? sortable_block(words) : words).store(column(0, c) + cell.begin);
    }
  }

  /// The least and the greatest of a column, still sortable.
  PULLBACK_SIMD std::pair<Word, Word> extent(const Cell& cell, std::int64_t c) const {
    auto low = hn::Set(kTag, column(cell.copy, c)[cell.begin]);
    auto high = low;
    for (std::int64_t i = cell.begin; i < cell.end; i += kLanes) {
      const V a = padded(cell, c, i);
      low = hn::Min(low, hn::Min(hn::Min(a.v[0], a.v[1]), hn::Min(a.v[2], a.v[3])));
      high = hn::Max(high, hn::Max(hn::Max(a.v[0], a.v[1]), hn::Max(a.v[2], a.v[3])));
    }
    return {hn::GetLane(hn::MinOfLanes(kTag, low)), hn::GetLane(hn::MaxOfLanes(kTag, high))};
  }

  Word first_row(const Cell& block) const { return column(block.copy, d_)[block.begin]; }

 private:
  using V = Ranks<W>;
  using Mask = hn::Mask<hn::ScalableTag<Word>>;
  static constexpr hn::ScalableTag<Word> kTag{};
  static constexpr std::int64_t kStep = V::kPerVector;

  Word* column(int copy, std::int64_t c) const { return memory_ + (copy * (d_ + 1) + c) * pitch_; }

  static PULLBACK_SIMD V sortable_block(V bits) {
    return V::of([&](std::int64_t i) PULLBACK_SIMD {
      return hn::Xor(bits.v[i],
                     hn::And(hn::BroadcastSignBit(bits.v[i]), hn::Set(kTag, kNoRank<W>)));
    });
  }

  /// A block of a column, in which the cell's last point fills the lanes past its end.
  PULLBACK_SIMD V padded(const Cell& cell, std::int64_t c, std::int64_t i) const {
    const Word* words = column(cell.copy, c);
    if (HWY_LIKELY(i + kLanes <= cell.end)) return V::load(words + i);
    return select(V::first(cell.end - i), V::load(words + i), words[cell.end - 1]);
  }

  /// One that reaches from numbers to NaN is the widest of all, so those part company first.
  std::int64_t widest_axis(const Cell& cell) const {
    std::int64_t axis = 0;
    W widest = 0;
    for (std::int64_t c = 0; c < d_; ++c) {
      const auto [low, high] = extent(cell, c);
      const W width = std::bit_cast<W>(sortable(high)) - std::bit_cast<W>(sortable(low));
      if (low == high || width <= widest) continue;
      axis = c;
      if (std::isnan(width)) break;
      widest = width;
    }
    return axis;
  }

  /// The first key of the upper half, and how many of its equals belong in the lower. A
  /// quickselect, in the other copy of the cell.
  std::pair<Word, std::int64_t> select_median(const Cell& cell, const Word* keys) const {
    Word* less = column(1 - cell.copy, 0) + cell.begin;
    Word* greater = column(1 - cell.copy, 1) + cell.begin;
    const Word* from = keys + cell.begin;
    std::int64_t count = cell.size();
    std::int64_t place = cell.middle() - cell.begin;
    for (std::uint32_t random = cell.begin;;) {
      const auto sample = [&] {
        random = random * 1664525 + 1013904223;
        return from[random * static_cast<std::uint64_t>(count) >> 32];
      };
      const Word a = sample(), b = sample(), c = sample();
      const Word pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
      std::int64_t below = 0;
      std::int64_t above = 0;
      for (std::int64_t i = 0; i < count; i += kStep) {
        const auto key = hn::LoadU(kTag, from + i);
        const std::uint64_t lower =
            first_lanes(count - i) & bits_of(hn::Lt(key, hn::Set(kTag, pivot)));
        const std::uint64_t upper =
            first_lanes(count - i) & bits_of(hn::Gt(key, hn::Set(kTag, pivot)));
        keep(key, lower, less + below);
        keep(key, upper, greater + above);
        below += std::popcount(lower);
        above += std::popcount(upper);
      }
      if (place >= below && place < count - above) return {pivot, place - below};
      const bool is_less = place < below;
      from = is_less ? less : greater;
      place -= is_less ? 0 : count - above;
      count = is_less ? below : above;
    }
  }

  /// For each mask, the lanes that it keeps. Highway 1.0 copies its own table in every call.
  static constexpr auto kKeptLanes = [] {
    std::array<std::array<Word, kStep>, kStep <= 8 ? 1 << kStep : 0> table{};
    for (std::size_t mask = 0; mask < table.size(); ++mask) {
      for (int lane = 0, kept = 0; lane < kStep; ++lane) {
        if ((mask >> lane & 1) != 0) table[mask][kept++] = lane;
      }
    }
    return table;
  }();

  static PULLBACK_SIMD std::uint64_t bits_of(Mask mask) {
    return lane_bits(typename Vector<Word>::Mask{{mask}});
  }

  /// Packs some lanes to the front, and writes a whole vector.
  static PULLBACK_SIMD void keep(typename V::Vector words, std::uint64_t lanes, Word* to) {
    if constexpr (kKeptLanes.empty()) {
      hn::StoreU(hn::CompressBits(words, reinterpret_cast<const std::uint8_t*>(&lanes)), kTag, to);
    } else {
      hn::StoreU(hn::TableLookupLanes(words, hn::SetTableIndices(kTag, kKeptLanes[lanes].data())),
                 kTag, to);
    }
  }

  /// The lanes of a vector that are among the first `count`.
  static std::uint64_t first_lanes(std::int64_t count) {
    return (1U << std::min(count, kStep)) - 1;
  }

  /// Copies some of the points from i on to `at` in the other copy, and writes nothing from `end`
  /// on.
  PULLBACK_SIMD void append(int copy, std::int64_t i, std::uint64_t lanes, std::int64_t& at,
                            std::int64_t end) const {
    const Word* from = column(copy, 0) + i;
    Word* to = column(1 - copy, 0) + at;
    const std::int64_t last = d_ * pitch_;
    const bool fits = at + kStep <= end;
    at += std::popcount(lanes);
    if (HWY_LIKELY(fits)) {
      for (std::int64_t c = 0; c <= last; c += pitch_)
        keep(hn::LoadU(kTag, from + c), lanes, to + c);
      return;
    }
    for (; lanes != 0; lanes &= lanes - 1, ++to) {
      for (std::int64_t c = 0; c <= last; c += pitch_) to[c] = from[c + std::countr_zero(lanes)];
    }
  }

  Word* memory_;
  std::int64_t pitch_;
  std::int64_t d_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
