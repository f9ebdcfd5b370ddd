#include <numeric>

#include "cpu/pairs/search_plan.h"
#include "cpu/pairs/simd/pair_list.h"
#include "cpu/runtime/parallel.h"
#include "cpu/simd/entry_points.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// What Metric::grad takes for one pair.
template <class W>
struct Weight {
  W norm;
  W g;
};

std::int64_t index_at(const MatrixView& indices, std::int64_t i, std::int64_t pick) {
  return *reinterpret_cast<const std::int64_t*>(indices.from(i, pick).data);
}

/// Works out the Weight of every pick, a block of them at a time. g is 0 where there is no pair.
template <class W>
class PickWeights {
 public:
  PickWeights(const NearestGrad& launch, Poller& poller)
      : launch_(launch), list_(launch.pairs), sums_(launch.pairs, poller), poller_(poller) {}

  static void run(const Context& ctx, const NearestGrad& launch, Weight<W>* weights) {
    const Pairs& pairs = launch.pairs;
    const std::int64_t rows = divide_up(256, launch.k);
    const std::int64_t tasks = divide_up(pairs.n, rows);
    const std::int64_t work = std::min(rows, pairs.n) * launch.k * (pairs.d + 16);
    in_parallel(ctx, element_count(pairs.batch) * tasks, work,
                [&](WorkQueue& queue, Workspace& workspace) HWY_ATTR {
                  auto& job = workspace.emplace<PickWeights>(launch, queue.poller());
                  while (const WorkQueue::Range range = queue.claim()) {
                    for (std::int64_t item = range.begin; item < range.end; ++item) {
                      const std::int64_t first = item % tasks * rows;
                      job.add_rows(Odometer(pairs.batch, item / tasks), first,
                                   std::min(first + rows, pairs.n),
                                   weights + (item / tasks * pairs.n + first) * launch.k);
                    }
                  }
                  if (job.list_.size() > 0) job.weigh_list();
                });
  }

 private:
  using V = Block<W>;

  void add_rows(const Odometer& batch, std::int64_t begin, std::int64_t end, Weight<W>* weight) {
    const Pairs& pairs = launch_.pairs;
    const MatrixView a = matrix_at(pairs.a, batch);
    const MatrixView b = matrix_at(pairs.b, batch);
    const MatrixView indices = matrix_at(launch_.indices, batch);
    const MatrixView grads = matrix_at(launch_.weights, batch);
    const bool measures = sums_.metric().grad_uses_norm && !pairs.parameters.squared;
    for (std::int64_t i = begin; i < end; ++i) {
      poller_.count(launch_.k);
      for (std::int64_t pick = 0; pick < launch_.k; ++pick, ++weight) {
        const std::int64_t j = index_at(indices, i, pick);
        *weight = {math::Euclidean::kNormForSquare,
                   j < 0 || j >= pairs.m ? 0 : value_of(grads.from(i, pick))};
        if (!measures || weight->g == 0) continue;
        listed_[list_.size()] = weight;
        __builtin_prefetch(b.from(j, 0).data);
        list_.add(a.from(i, 0).data, b.from(j, 0).data);
        if (list_.is_full()) weigh_list();
      }
    }
  }

  static W value_of(const MatrixView& element) {
    if (element.dtype == dtype_of<W>()) return *reinterpret_cast<const W*>(element.data);
    return element.dtype == DType::Float16
               ? float(*reinterpret_cast<const Float16*>(element.data))
               : float(*reinterpret_cast<const BFloat16*>(element.data));
  }

  void weigh_list() {
    const Metric<W>& metric = sums_.metric();
    const math::Constants<W>& c = sums_.constants();
    std::array<W, V::kLanes> norms;
    std::array<W, V::kLanes> gains{};
    for (std::int64_t lane = 0; lane < list_.size(); ++lane) gains[lane] = listed_[lane]->g;

    const auto reduced = [&](bool takes_largest, const auto& reduce) HWY_ATTR {
      const int row = 0;
      sums_.reduce_rows(list_, {&row, 1}, takes_largest, sums_.totals(),
                        [&](int /*row*/, const W* point, const Panel<W>& panel, W* block) {
                          reduce(point, panel, block);
                        });
      return sums_.totals();
    };
    if (c.p.steep && !metric.takes_largest) {
      const W* units = reduced(true, [&](const W* point, const Panel<W>& panel, W* block) {
        metric.units(c, {&point, 1}, panel, block);
      });
      std::copy_n(units, V::kLanes, norms.begin());
      const W* totals = reduced(false, [&](const W* point, const Panel<W>& panel, W* block) {
        metric.scaled_sum(c, point, panel, norms.data(), norms.data(), block);
      });
      math::Rescaled::gain(c, V::load(totals), V::load(gains.data())).store(gains.data());
    } else {
      list_.measure(sums_, norms.data());
    }
    if (metric.takes_largest) {
      const W* ties = reduced(false, [&](const W* point, const Panel<W>& panel, W* block) {
        count_ties(point, panel, norms.data(), block);
      });
      math::Extreme::split(V::load(gains.data()), V::load(ties)).store(gains.data());
    }
    for (std::int64_t lane = 0; lane < list_.size(); ++lane)
      *listed_[lane] = {norms[lane], gains[lane]};
    list_.clear();
  }

  const NearestGrad& launch_;
  PairList<W> list_;
  typename PairList<W>::Sums sums_;
  Poller& poller_;
  std::array<Weight<W>*, V::kLanes> listed_;
};

/// The gradient of a or of b, in vectors along the coordinates. A task owns some of its rows, sorts
/// their picks by row, and adds them in the order of the indices. So a row that was picked many
/// times needs no atomics, and always gets the same bits.
template <class W>
class PickedGrads {
 public:
  PickedGrads(const NearestGrad& launch, bool of_b, std::byte* scratch, Poller& poller)
      : launch_(launch),
        pairs_(launch.pairs),
        of_b_(of_b),
        gradient_(of_b ? launch.db : launch.da),
        scratch_(scratch),
        metric_(Metric<W>::of(pairs_.norm)),
        c_(math::constants_for<W>(pairs_.parameters)),
        poller_(poller) {}

  static void run(const Context& ctx, const NearestGrad& launch, bool of_b, std::byte* scratch) {
    const Pairs& pairs = launch.pairs;
    const std::int64_t all_rows = of_b ? pairs.m : pairs.n;
    const Shape kept = varying_axes(pairs.batch, of_b ? launch.db : launch.da);

    // Each task of b's reads all the indices of its matrices, so there are no more than can run.
    const std::int64_t matrices = element_count(kept);
    const std::int64_t threads = std::max(ctx.parallel_for()->threads(), 1);
    const std::int64_t rows = divide_up(all_rows, divide_up(threads, matrices));
    const std::int64_t tasks = divide_up(all_rows, rows);
    const std::int64_t picks = element_count(pairs.batch) / matrices * pairs.n * launch.k;
    const std::int64_t work = (divide_up(picks, tasks) + rows) * (pairs.d + 16);
    in_parallel(ctx, matrices * tasks, work, [&](WorkQueue& queue, Workspace& workspace) HWY_ATTR {
      auto& job = workspace.emplace<PickedGrads>(launch, of_b, scratch, queue.poller());
      while (const WorkQueue::Range range = queue.claim()) {
        for (std::int64_t item = range.begin; item < range.end; ++item) {
          const std::int64_t matrix = item / tasks;
          const std::int64_t first = item % tasks * rows;
          job.run_task(kept, matrix, first, std::min(rows, all_rows - first), matrix * picks,
                       matrix * all_rows + first);
        }
      }
    });
  }

 private:
  using One = Vector<W>;
  static constexpr std::int64_t kWidest = 2 * kDepth;
  static constexpr std::int64_t kTileElements = 8192 / sizeof(W);

  struct Pick {
    const std::byte* other;
    std::int64_t row;  ///< Among the task's.
    Weight<W> weight;
  };
  static_assert(sizeof(Pick) <= PicksLayout::kPickBytes);

  void run_task(const Shape& kept, std::int64_t matrix, std::int64_t first, std::int64_t rows,
                std::int64_t first_pick, std::int64_t first_start) {
    const PicksLayout layout(launch_);
    const Odometer own(kept, matrix);
    auto* ends = reinterpret_cast<std::int64_t*>(scratch_ + layout.starts_at) + first_start;
    Pick* picks = reinterpret_cast<Pick*>(scratch_ + layout.picks_at) + first_pick;

    // A counting sort. Room is left for the picks of the tasks before this one.
    std::fill_n(ends, rows, 0);
    picks += for_each_pick(kept, own, first, rows, [&](const Pick& pick) { ++ends[pick.row]; });
    std::exclusive_scan(ends, ends + rows, ends, std::int64_t{0});
    for_each_pick(kept, own, first, rows,
                  [&](const Pick& pick) { picks[ends[pick.row]++] = pick; });

    own_ = matrix_at(of_b_ ? pairs_.b : pairs_.a, own).from(first, 0);
    others_ = matrix_at(of_b_ ? pairs_.a : pairs_.b, own);
    const MatrixView out = matrix_at(gradient_, own).from(first, 0);
    const std::int64_t height = kTileElements / round_up(std::min(pairs_.d, kWidest), One::kLanes);
    for (std::int64_t row = 0; row < rows; row += height) {
      const std::int64_t end = std::min(row + height, rows);
      const std::span<const Pick> some(picks + (row == 0 ? 0 : ends[row - 1]),
                                       picks + ends[end - 1]);
      for (std::int64_t start = 0; start < pairs_.d; start += kWidest) {
        sum_tile(some, row, end - row, start, out.from(row, start));
      }
    }
  }

  /// Visits those that add to the task's rows, and gives a limit to the count of those before them.
  template <class Visit>
  std::int64_t for_each_pick(const Shape& kept, const Odometer& own, std::int64_t first,
                             std::int64_t rows, const Visit& visit) const {
    Shape summed = pairs_.batch;
    for (int axis = 0; axis < kept.size(); ++axis) summed[axis] /= kept[axis];
    const std::int64_t k = launch_.k;
    std::int64_t before = 0;
    for (Odometer shared(summed); !shared.done(); shared.advance()) {
      std::int64_t matrix = 0;
      for (int axis = 0; axis < kept.size(); ++axis)
        matrix = matrix * pairs_.batch[axis] + own[axis] + shared[axis];
      const Odometer batch(pairs_.batch, matrix);
      const MatrixView others = matrix_at(of_b_ ? pairs_.a : pairs_.b, batch);
      const MatrixView indices = matrix_at(launch_.indices, batch);
      const auto* weights = reinterpret_cast<const Weight<W>*>(scratch_) + matrix * pairs_.n * k;
      if (!of_b_) before += first * k;
      for (std::int64_t i = of_b_ ? 0 : first; i < (of_b_ ? pairs_.n : first + rows); ++i) {
        poller_.count(k);
        for (std::int64_t pick = 0; pick < k; ++pick) {
          const std::int64_t j = index_at(indices, i, pick);
          const std::int64_t row = (of_b_ ? j : i) - first;
          before += row < 0 && j >= 0 ? 1 : 0;
          if (row < 0 || row >= rows || weights[i * k + pick].g == 0) continue;
          visit(Pick{others.from(of_b_ ? i : j, 0).data, row, weights[i * k + pick]});
        }
      }
    }
    return before;
  }

  void sum_tile(std::span<const Pick> picks, std::int64_t first, std::int64_t rows,
                std::int64_t start, const MatrixView& out) {
    const std::int64_t width = std::min(kWidest, pairs_.d - start);
    const std::int64_t pitch = round_up(width, One::kLanes);
    poller_.count(rows * pitch);
    W* highs = highs_.template as<W>();
    W* lows = lows_.template as<W>();
    std::memset(highs, 0, rows * pitch * sizeof(W));
    std::memset(lows, 0, rows * pitch * sizeof(W));

    // In batches, so that the loads of many picks overlap.
    while (!picks.empty()) {
      const auto batch = picks.first(std::min<std::size_t>(picks.size(), kTileElements / pitch));
      picks = picks.subspan(batch.size());
      poller_.count(kTileElements);
      W* terms = terms_.template as<W>();
      for (const Pick& pick : batch) __builtin_prefetch(pick.other + start * others_.column_stride);
      for (const Pick& pick : batch) {
        subtract(
            coordinates(own_, own_.from(pick.row, 0).data, start, width, own_row_.template as<W>()),
            coordinates(others_, pick.other, start, width, other_row_.template as<W>()), width,
            terms);
        terms += pitch;
      }
      terms = terms_.template as<W>();
      for (const Pick& pick : batch) {
        metric_.grad(c_, terms, pitch, pick.weight.norm, pick.weight.g);
        const std::int64_t place = (pick.row - first) * pitch;
        for (std::int64_t i = place; i < place + pitch; i += One::kLanes, terms += One::kLanes) {
          math::Total<math::Sum, One> total{One::load(highs + i), One::load(lows + i)};
          total.add(One::load(terms));
          total.high.store(highs + i);
          total.low.store(lows + i);
        }
      }
    }
    for (std::int64_t i = 0; i < rows * pitch; i += One::kLanes) {
      (One::load(highs + i) + One::load(lows + i)).store(highs + i);
    }
    const Staged sums{highs_.data(), dtype_of<W>(), pitch};
    gradient_.accumulates ? add_to_tile(kTarget, sums, rows, width, out)
                          : store_tile(kTarget, sums, rows, width, out);
  }

  const NearestGrad& launch_;
  const Pairs& pairs_;
  bool of_b_;
  const Operand& gradient_;
  std::byte* scratch_;
  const Metric<W>& metric_;
  math::Constants<W> c_;
  Poller& poller_;
  MatrixView own_;
  MatrixView others_;
  Buffer<kWidest * sizeof(W)> own_row_;
  Buffer<kWidest * sizeof(W)> other_row_;
  Buffer<kTileElements * sizeof(W)> terms_;
  Buffer<kTileElements * sizeof(W)> highs_;
  Buffer<kTileElements * sizeof(W)> lows_;
};

template <class W>
void differentiate(const Context& ctx, const NearestGrad& launch, std::byte* scratch) {
  PickWeights<W>::run(ctx, launch, reinterpret_cast<Weight<W>*>(scratch));
  if (launch.da) PickedGrads<W>::run(ctx, launch, /*of_b=*/false, scratch);
  if (launch.db) PickedGrads<W>::run(ctx, launch, /*of_b=*/true, scratch);
}

}  // namespace

void nearest_grad(const Context& ctx, const NearestGrad& launch, std::byte* scratch) {
  (launch.pairs.dtype == DType::Float64 ? differentiate<double> : differentiate<float>)(ctx, launch,
                                                                                        scratch);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
