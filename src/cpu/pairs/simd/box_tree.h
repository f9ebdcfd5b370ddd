#pragma once

#include "cpu/pairs/simd/kd_order.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// Bounding boxes over the blocks of a KdOrder. A node has a block of children, so one call of the
/// Metric measures all their boxes, as it does all the points of a leaf.
///
/// No point of a box is nearer than its nearest corner, or has a lower row than its first. That
/// pair is ordered as neighbours are, so ties, duplicates and NaN are pruned like all else.
template <class W>
class BoxTree {
 public:
  using Order = KdOrder<W>;
  using Word = typename Order::Word;

  BoxTree(const Order& order, Word* memory, std::int64_t size, std::int64_t d)
      : order_(order), size_(size), d_(d) {
    std::int64_t count = size;
    do {
      count = divide_up(count, kLanes);
      levels_[++top_] = {memory, count};
      memory += round_up(count, kLanes) * (2 * d + 1);
    } while (count > kLanes);
  }

  /// Leaves may come in any order, and from any thread.
  void add_leaf(const typename Order::Cell& leaf) const {
    Word* box = box_at(0, leaf.begin / kLanes);
    for (std::int64_t c = 0; c < d_; ++c) {
      const auto [low, high] = order_.extent(leaf, c);
      box[2 * c * kLanes] = Order::sortable(low);
      box[(2 * c + 1) * kLanes] = Order::sortable(high);
    }
    box[2 * d_ * kLanes] = order_.first_row(leaf);
  }

  /// Once all the leaves are in. The spare lanes of a level's last node repeat its last box.
  void add_upper_levels() const {
    for (int level = 0; level <= top_; ++level) {
      const std::int64_t count = levels_[level].count;
      for (std::int64_t first = 0; first < count; first += kLanes) {
        for (std::int64_t row = 0; row <= 2 * d_; ++row) {
          Word* words = box_at(level, first) + row * kLanes;
          const std::int64_t real = std::min(kLanes, count - first);
          std::fill(words + real, words + kLanes, words[real - 1]);
          if (level == top_) continue;
          const auto [low, high] =
              std::ranges::minmax(std::span(words, kLanes), {}, Order::sortable);
          box_at(level + 1, first / kLanes)[row * kLanes] = row % 2 == 0 ? low : high;
        }
      }
    }
  }

  struct Query {
    const Metric<W>& metric;
    const math::Constants<W>& c;
    const W* point;
    Shortlist<W>& best;
    Poller& poller;
  };

  void search(const Query& query) const {
    if (size_ == 0) return;
    if (HWY_LIKELY(!sees_one_point(query.point))) return visit(query, top_, 0);
    std::array<W, kLanes> distances;
    query.metric.measure(query.c, query.point, order_.block(0), distances.data());
    const Word rank = least_of(ranks_of<W>(V::load(distances.data()), 1));
    for (std::int64_t row = 0; row < std::min(query.best.k(), size_); ++row) {
      query.best.offer(Neighbour<W>::of(rank, row));
    }
  }

 private:
  using V = Block<W>;
  static constexpr std::int64_t kLanes = V::kLanes;

  struct Level {
    Word* nodes;  ///< Each has a row of lows and one of highs for each axis, and one of first rows.
    std::int64_t count;  ///< Of boxes.
  };

  Word* box_at(int level, std::int64_t box) const {
    return levels_[level].nodes + box / kLanes * kLanes * (2 * d_ + 1) + box % kLanes;
  }

  /// From far enough, rounding makes all differences equal. The best rows are then the first.
  bool sees_one_point(const W* point) const {
    const auto* node = reinterpret_cast<const W*>(box_at(top_, 0));
    for (std::int64_t c = 0; c < d_; ++c, node += 2 * kLanes) {
      const V first = point[c] - node[0];
      if (!all((point[c] - V::load(node) == first) & (point[c] - V::load(node + kLanes) == first)))
        return false;
    }
    return true;
  }

  PULLBACK_SIMD V distances_to_boxes(const Query& query, const W* node) const {
    static constexpr std::array<W, SearchPlan::kMostTreeDimensions> kOrigin{};
    std::array<W, SearchPlan::kMostTreeDimensions * kLanes> gaps;
    for (std::int64_t c = 0; c < d_; ++c, node += 2 * kLanes) {
      const W x = query.point[c];
      (at_least(V::load(node) - x, 0) + at_least(x - V::load(node + kLanes), 0))
          .store(&gaps[c * kLanes]);
    }
    std::array<W, kLanes> distances;
    query.metric.measure(query.c, kOrigin.data(), {gaps.data(), d_}, distances.data());
    const V distance = V::load(distances.data());
    if (query.metric.is_monotonic) return distance;

    // Less than any error of a power and a root could make it.
    using Limits = std::numeric_limits<W>;
    const W margin = 64 * Limits::epsilon() * (1 + query.c.inverse_p.value);
    return at_least(at_most(distance, Limits::max()) * std::max<W>(1 - margin, 0) - Limits::min(),
                    0);
  }

  /// Takes the boxes from `first` on best first, so that it can stop at the first that fails.
  void visit(const Query& query, int level, std::int64_t first) const {
    query.poller.count(kLanes * kLanes);
    const Word* node = box_at(level, first);
    const Word* first_rows = node + 2 * d_ * kLanes;
    std::array<Word, kLanes> ranks;
    Ranks<W> left = ranks_of<W>(distances_to_boxes(query, reinterpret_cast<const W*>(node)),
                                levels_[level].count - first);
    left.store(ranks.data());
    for (;; left = Ranks<W>::load(ranks.data())) {
      const Word least = least_of(left);
      if (least > query.best.last().rank()) return;
      std::uint64_t lanes = lane_bits(left == least);
      int lane = std::countr_zero(lanes);
      while ((lanes &= lanes - 1) != 0) {
        if (first_rows[std::countr_zero(lanes)] < first_rows[lane]) lane = std::countr_zero(lanes);
      }
      if (!(Neighbour<W>::of(least, first_rows[lane]) < query.best.last())) return;
      ranks[lane] = kNoRank<W>;
      const std::int64_t child = (first + lane) * kLanes;
      level == 0 ? visit_leaf(query, child) : visit(query, level - 1, child);
    }
  }

  PULLBACK_SIMD void visit_leaf(const Query& query, std::int64_t first) const {
    std::array<W, kLanes> distances;
    query.metric.measure(query.c, query.point, order_.block(first), distances.data());
    const Word* rows = order_.rows() + first;
    offer_block(query.best, ranks_of<W>(V::load(distances.data()), size_ - first),
                [&](int lane) { return rows[lane]; });
  }

  Order order_;
  std::int64_t size_;
  std::int64_t d_;
  int top_ = -1;
  std::array<Level, 11> levels_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
