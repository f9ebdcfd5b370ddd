#pragma once

#include "cpu/pairs/simd/panel.h"
#include "cpu/runtime/interrupt.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// Runs a Metric over all the depths of up to kRows points and one block of others. A `source` has
/// them, a depth at a time: `panel(start, depth)`, and `points(start, depth)`, a span of pointers.
template <class W, std::int64_t kRows>
class BlockSums {
 public:
  using V = Block<W>;

  BlockSums(const Pairs& pairs, Poller& poller)
      : metric_(Metric<W>::of(pairs.norm)),
        c_(math::constants_for<W>(pairs.parameters)),
        d_(pairs.d),
        poller_(poller) {}

  const Metric<W>& metric() const { return metric_; }
  const math::Constants<W>& constants() const { return c_; }
  W* totals(std::int64_t row = 0) { return totals_.template as<W>() + row * V::kLanes; }

  template <class Source>
  void sum(Source& source) {
    for_each_depth(source, [&](Points points, const Panel<W>& panel, std::int64_t start) {
      metric_.sum(c_, points, panel, start == 0 ? totals() : partial());
      for (std::int64_t row = 0; d_ > kDepth && row < std::ssize(points); ++row) {
        carry(metric_.takes_largest, row, start, totals(row));
      }
    });
  }

  template <class Source>
  void sum_rows(Source& source, std::span<const int> rows) {
    reduce_rows(source, rows, metric_.takes_largest, totals(),
                [&](int /*row*/, const W* point, const Panel<W>& panel, W* block) {
                  metric_.sum(c_, {&point, 1}, panel, block);
                });
  }

  /// Turns the totals of these rows into distances, `pitch` apart. It reorders `rows`.
  template <class Source>
  void finish(Source& source, std::span<int> rows, W* distances, std::int64_t pitch) {
    const auto unsafe = keep_if(
        rows, [&](int row) { return !metric_.root(c_, totals(row), distances + row * pitch); });
    if (HWY_UNLIKELY(!unsafe.empty())) rescale(source, unsafe, distances, pitch);
  }

  /// Has `reduce(row, point, panel, block)` write a block for each depth, and combines those in
  /// `out`.
  template <class Source, class Reduce>
  void reduce_rows(Source& source, std::span<const int> rows, bool takes_largest, W* out,
                   const Reduce& reduce) {
    for_each_depth(source, [&](Points points, const Panel<W>& panel, std::int64_t start) {
      for (const int row : rows) {
        reduce(row, points[row], panel, (start == 0 ? out : partial()) + row * V::kLanes);
        if (d_ > kDepth) carry(takes_largest, row, start, out + row * V::kLanes);
      }
    });
  }

 private:
  using Points = std::span<const W* const>;
  using Blocks = Buffer<kRows * V::kLanes * sizeof(W)>;

  /// Moves them to the front.
  template <class Predicate>
  static std::span<int> keep_if(std::span<int> rows, const Predicate& holds) {
    std::size_t kept = 0;
    for (int& row : rows) {
      if (holds(row)) std::swap(rows[kept++], row);
    }
    return rows.first(kept);
  }

  W* partial() { return partial_.template as<W>(); }

  template <class Source, class Visit>
  void for_each_depth(Source& source, const Visit& visit) {
    for (std::int64_t start = 0; start < d_; start += kDepth) {
      const std::int64_t depth = std::min(kDepth, d_ - start);
      const Points points = source.points(start, depth);
      poller_.count(std::ssize(points) * V::kLanes * depth);
      visit(points, source.panel(start, depth), start);
    }
  }

  /// Adds a row's partial block to its total, as a math::Total whose low part is folded in last.
  void carry(bool takes_largest, std::int64_t row, std::int64_t start, W* total) {
    W* low = lows_.template as<W>() + row * V::kLanes;
    if (start == 0) return V(0).store(low);
    const V term = V::load(partial() + row * V::kLanes);
    if (takes_largest) return math::Max::combine(V::load(total), term).store(total);
    math::Total<math::Sum, V> sum{V::load(total), V::load(low)};
    sum.add(term);
    (start + kDepth < d_ ? sum.high : sum.value()).store(total);
    sum.low.store(low);
  }

  template <class Source>
  HWY_NOINLINE void rescale(Source& source, std::span<int> rows, W* distances, std::int64_t pitch) {
    const auto units = [&](int row) { return units_.template as<W>() + row * V::kLanes; };
    W* scaled = scaled_.template as<W>();
    if (metric_.units != nullptr) {
      reduce_rows(source, rows, /*takes_largest=*/true, units(0),
                  [&](int /*row*/, const W* point, const Panel<W>& panel, W* block) {
                    metric_.units(c_, {&point, 1}, panel, block);
                  });
    }
    const auto undecided = keep_if(
        rows, [&](int row) { return metric_.needs_scaled_sum(c_, totals(row), units(row)); });
    if (!undecided.empty()) {
      reduce_rows(source, undecided, /*takes_largest=*/false, scaled,
                  [&](int row, const W* point, const Panel<W>& panel, W* block) {
                    metric_.scaled_sum(c_, point, panel, totals(row), units(row), block);
                  });
    }
    for (const int row : rows) {
      metric_.scaled_root(c_, totals(row), units(row), scaled + row * V::kLanes,
                          distances + row * pitch);
    }
  }

  const Metric<W>& metric_;
  math::Constants<W> c_;
  std::int64_t d_;
  Poller& poller_;
  Blocks totals_;
  Blocks partial_;
  Blocks lows_;
  Blocks units_;
  Blocks scaled_;
};

/// How many coordinates of a point have a difference as large as its norm.
template <class W>
HWY_NOINLINE void count_ties(const W* point, const Panel<W>& panel, const W* norms, W* ties) {
  const Block<W> norm = Block<W>::load(norms);
  reduce_panel<math::Sum>(point, panel, [&](Block<W> count, Block<W> v) PULLBACK_SIMD {
    return count + math::Extreme::tie(v, norm);
  }).store(ties);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
