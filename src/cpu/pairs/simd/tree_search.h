#pragma once

#include "cpu/pairs/answers.h"
#include "cpu/pairs/simd/box_tree.h"
#include "cpu/runtime/parallel.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// Builds a tree for each cloud of b, and searches it. The queries are put in k-d order too, so
/// that one finds in the cache what the one before it read, and takes the same branches.
template <class W>
class TreeSearch {
 public:
  TreeSearch(const Context& ctx, const Nearest& launch, const SearchPlan& plan, std::byte* scratch)
      : ctx_(ctx),
        launch_(launch),
        plan_(plan),
        scratch_(scratch),
        d_(launch.pairs.d),
        b_(launch.pairs, launch.pairs.b, launch.b_lengths, launch.pairs.m, true,
           reinterpret_cast<Word*>(scratch)),
        a_(launch.pairs, launch.pairs.a, launch.a_lengths, launch.pairs.n, false,
           b_.memory + b_.count * b_.layout.words) {}

  void run() const {
    build();
    const std::int64_t groups = divide_up(launch_.pairs.n, kQueries);
    const std::int64_t work = kQueries * (256 + 64 * plan_.k);
    const auto drain = [&](WorkQueue& queue, Workspace& /*workspace*/) HWY_ATTR {
      const math::Constants<W> c = math::constants_for<W>(launch_.pairs.parameters);
      while (const WorkQueue::Range range = queue.claim()) {
        for (std::int64_t item = range.begin; item < range.end; ++item) {
          search(c, Odometer(launch_.pairs.batch, item / groups), item % groups * kQueries, queue);
        }
      }
    };
    in_parallel(ctx_, element_count(launch_.pairs.batch) * groups, work, drain, plan_.threads);
  }

 private:
  using Order = KdOrder<W>;
  using Cell = typename Order::Cell;
  using Word = typename Order::Word;
  static constexpr std::int64_t kQueries = 128;

  /// A smaller cell is split all the way down by one thread.
  static constexpr std::int64_t kSmallCell = 2048;

  /// The distinct clouds of a or of b.
  struct Side {
    Side(const Pairs& pairs, const Operand& points, const Operand& lengths, std::int64_t rows,
         bool is_tree, Word* memory)
        : points(points),
          lengths(lengths),
          rows(rows),
          batch(varying_axes(pairs.batch, points, lengths)),
          count(element_count(batch)),
          layout(rows, pairs.d, is_tree),
          memory(memory) {}

    /// Of the cloud at an index of the whole batch.
    std::int64_t number(const Odometer& at) const {
      std::int64_t number = 0;
      for (int axis = 0; axis < batch.size(); ++axis) {
        if (batch[axis] > 1) number = number * batch[axis] + at[axis];
      }
      return number;
    }

    const Operand& points;
    const Operand& lengths;
    std::int64_t rows;
    Shape batch;
    std::int64_t count;
    TreeLayout layout;
    Word* memory;
  };

  struct Ordered {
    Cloud cloud;
    Order order;
    Word* boxes;  ///< Null for queries.
  };

  Ordered ordered(const Side& side, std::int64_t number) const {
    Word* memory = side.memory + number * side.layout.words;
    return {
        cloud_at(side.points, side.rows, side.lengths, Odometer(side.batch, number)),
        {memory, side.layout.pitch, d_},
        side.layout.box_words > 0 ? memory + side.layout.words - side.layout.box_words : nullptr};
  }

  BoxTree<W> tree_of(const Ordered& b) const { return {b.order, b.boxes, b.cloud.size, d_}; }

  /// Calls `job(cloud, part, poller)` for 2^depth parts of every cloud.
  void for_each_part(int depth,
                     const std::function<void(const Ordered&, std::int64_t, Poller&)>& job) const {
    const std::int64_t work = (4 * d_ * std::max(a_.rows, b_.rows) >> depth) + 1;
    in_parallel(ctx_, (b_.count + a_.count) << depth, work,
                [&](WorkQueue& queue, Workspace& /*workspace*/) {
                  while (const WorkQueue::Range range = queue.claim()) {
                    for (std::int64_t item = range.begin; item < range.end; ++item) {
                      const std::int64_t number = item >> depth;
                      job(number < b_.count ? ordered(b_, number) : ordered(a_, number - b_.count),
                          item - (number << depth), queue.poller());
                    }
                  }
                });
  }

  /// The bits of `part` say which half to take at each depth. A small cell goes to the first part
  /// below it, and the others are empty.
  static Cell cell_of(const Cloud& cloud, int depth, std::int64_t part) {
    Cell cell{0, cloud.size, 0};
    while (depth > 0 && cell.size() > kSmallCell) {
      const std::int64_t upper = part >> --depth;
      cell = cell.half(upper != 0);
      part -= upper << depth;
    }
    return part == 0 ? cell : Cell{};
  }

  /// The top levels are split one at a time, until there are cells enough for the threads.
  void build() const {
    int top = 0;
    while (plan_.threads > 1 && b_.count << top < 4 * plan_.threads &&
           std::max(a_.rows, b_.rows) >> top > kSmallCell) {
      ++top;
    }
    // A job is called by reference, since it may not allocate.
    const auto load = [&](const Ordered& each, std::int64_t part, Poller& /*poller*/) HWY_ATTR {
      const Cell cell = cell_of(each.cloud, top, part);
      each.order.load(each.cloud, cell.begin, cell.end);
    };
    for_each_part(top, std::cref(load));
    for (int depth = 0; depth < top; ++depth) {
      const auto split = [&](const Ordered& each, std::int64_t part, Poller& /*poller*/) HWY_ATTR {
        const Cell cell = cell_of(each.cloud, depth, part);
        if (cell.size() > kSmallCell) each.order.split(cell);
      };
      for_each_part(depth, std::cref(split));
    }
    const auto settle = [&](const Ordered& each, std::int64_t part, Poller& poller) HWY_ATTR {
      const Cell cell = cell_of(each.cloud, top, part);
      if (cell.size() == 0) return;
      const std::optional<BoxTree<W>> tree =
          each.boxes != nullptr ? std::optional(tree_of(each)) : std::nullopt;
      each.order.settle(cell, poller, [&](const Cell& leaf) HWY_ATTR {
        if (tree) tree->add_leaf(leaf);
      });
    };
    for_each_part(top, std::cref(settle));
    const auto finish = [&](const Ordered& each, std::int64_t /*part*/, Poller& /*poller*/)
                            HWY_ATTR {
                              if (each.boxes != nullptr) tree_of(each).add_upper_levels();
                            };
    for_each_part(0, std::cref(finish));
  }

  void search(const math::Constants<W>& c, const Odometer& batch, std::int64_t first,
              WorkQueue& queue) const {
    const Ordered a = ordered(a_, a_.number(batch));
    const BoxTree<W> tree = tree_of(ordered(b_, b_.number(batch)));
    const Metric<W>& metric = Metric<W>::of(launch_.pairs.norm);
    const Answers<W> answers(launch_, batch);
    auto* kept = reinterpret_cast<Neighbour<W>*>(plan_.of_thread(scratch_, queue.thread()));

    std::array<W, SearchPlan::kMostTreeDimensions> point{};
    std::span<const Neighbour<W>> found;
    for (std::int64_t i = first; i < std::min(first + kQueries, a_.rows); ++i) {
      if (i >= a.cloud.size) {
        answers.write(i, {});
        continue;
      }
      const Word row = a.order.rows()[i];
      answers.prefetch(row);
      // Equal queries, such as padding, follow each other.
      bool is_new = i == first;
      const Panel<W> column = a.order.block(i);
      for (std::int64_t axis = 0; axis < d_; ++axis) {
        const W x = column.rows[axis * column.pitch];
        is_new |= std::bit_cast<Word>(x) != std::bit_cast<Word>(std::exchange(point[axis], x));
      }
      if (is_new) {
        Shortlist<W> best;
        best.start(kept, plan_.k);
        tree.search({metric, c, point.data(), best, queue.poller()});
        found = best.sorted();
      }
      answers.write(row, found);
    }
  }

  const Context& ctx_;
  const Nearest& launch_;
  const SearchPlan& plan_;
  std::byte* scratch_;
  std::int64_t d_;
  Side b_;
  Side a_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
