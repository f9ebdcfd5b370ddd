// A pick is one entry of the indices. Picks are numbered so that those of a row of da follow each
// other, and a sort brings those of a row of db together. Each element of a gradient is then a
// shared_sum over its row's picks.

#include "gpu/launches.h"
#include "gpu/pairs/measure.h"
#include "gpu/pairs/shared_sum.h"
#include "gpu/pairs/sort.h"
#include "gpu/runtime/runtime.h"
#include "plan/axes.h"

namespace pullback::gpu {
namespace {

constexpr PairSlot kIndices = kThird;
constexpr PairSlot kWeights = kFourth;
constexpr PairSlot kFirstRowOfDb = kFifth;

/// A key is the row of db, then the pick.
constexpr int kPickBits = 32;
constexpr std::uint64_t kNoRow = ~std::uint64_t{0};

template <class Norm, class W>
struct Picks {
  Points<W> points;
  Matrix indices;
  Matrix weights;
  AnyPairGrad<Norm, W>* grads;
  std::uint64_t* keys;  ///< Null if db is not wanted.
  Odometer all;

  /// The row of b, which may be out of range.
  PULLBACK_DEVICE std::int64_t picked(const Offsets& pick) const {
    return *reinterpret_cast<const std::int64_t*>(indices.at(pick[kIndices], 0, 0));
  }
};

/// A thread's own pair, as measure.h wants it. No neighbour is chosen by these totals, so they need
/// not have the forward's bits.
template <class W>
struct OwnPair {
  using V = Lane<W>;
  using Grid = std::array<V, 1>;

  const Points<W>& points;
  typename Points<W>::Pair pair;

  static PULLBACK_DEVICE bool any(bool condition) { return condition; }

  template <class ReduceOp, class Step>
  PULLBACK_DEVICE Grid reduce(const Step& step) const {
    auto total = math::Total<ReduceOp, V>::zero();
    PULLBACK_ROLLED
    for (std::int64_t coordinate = 0; coordinate < points.d; ++coordinate) {
      total.add(step(0, ReduceOp::template identity<V>(), points.difference(pair, coordinate)));
    }
    return {total.value()};
  }
};

template <class Norm, class W>
PULLBACK_DEVICE AnyPairGrad<Norm, W> weigh(const OwnPair<W>& own, Lane<W> g) {
  using V = Lane<W>;
  const math::Constants<W>& c = own.points.constants;
  V norm = 0;
  if (std::is_same_v<Norm, math::Euclidean> && c.squared) {
    norm = math::Euclidean::kNormForSquare;
  } else if (std::is_same_v<Norm, math::AnyPower> && c.p.steep) {
    const auto units = units_of(c, own);
    norm = units[0];
    g = math::Rescaled::gain(c, totals_in_units(c, own, units)[0], g);
  } else if constexpr (Norm::kGradUsesNorm) {
    norm = measure_one<Norm>(own.points, own);
  }
  if constexpr (std::is_same_v<Norm, math::Extreme>) {
    const auto count = [&](int /*pair*/, V ties, V v) { return ties + Norm::tie(v, norm); };
    g = Norm::split(g, own.template reduce<math::Sum>(count)[0]);
  }
  return AnyPairGrad<Norm, W>::prepare(c, norm, g);
}

template <class Norm, class W>
PULLBACK_KERNEL(2)
void weigh_picks(PULLBACK_ARGUMENT Picks<Norm, W> picks) {
  const Points<W>& points = picks.points;
  for (std::uint32_t index = block_index() * kThreads + thread_index(); index < picks.all.size;
       index += grid_size() * kThreads) {
    const Offsets pick = picks.all.read(index).offsets;
    const std::int64_t j = picks.picked(pick);
    const Lane<W> g = picks.weights.template get<W>(pick[kWeights], 0, 0);
    const bool is_idle = j < 0 || j >= points.m || g == 0;
    if (picks.keys != nullptr) {
      picks.keys[index] = is_idle ? kNoRow : (pick[kFirstRowOfDb] + j) << kPickBits | index;
    }
    picks.grads[index] = is_idle ? AnyPairGrad<Norm, W>{{0, 0}}
                                 : weigh<Norm>(OwnPair<W>{points, points.pair(pick, 0, j)}, g);
  }
}

/// The coordinates that a thread sums together, so that it looks each pick up once for all.
template <class Norm, class W>
constexpr int kTogether = sizeof(W) == 4 && std::is_same_v<Norm, math::Euclidean> ? 4 : 1;

/// The places of a row's picks, and the first of the coordinates to sum.
struct Task {
  std::uint32_t first;
  std::uint32_t terms;
  std::int64_t coordinate;
};

template <class Norm, class W>
struct SumArgs {
  Picks<Norm, W> picks;
  bool for_b;
  Matrix out;
  Odometer rows;
  std::uint32_t segments;  ///< Each has as many rows, and as many picks, which are only theirs.
  std::int64_t tasks_per_row;
  int spacing;  ///< One thread in this many has a task, so that long ones are spread over the chip.
};

/// The first place in the sorted keys whose row is not below this one.
PULLBACK_DEVICE std::uint32_t first_key_from(const std::uint64_t* keys, std::uint32_t count,
                                             std::uint64_t row) {
  std::uint32_t low = 0;
  while (low < count) {
    const std::uint32_t middle = (low + count) / 2;
    if (keys[middle] >> kPickBits < row) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

template <class Norm, class W>
PULLBACK_DEVICE Task task_of(const SumArgs<Norm, W>& args, std::uint32_t row,
                             std::int64_t coordinate) {
  const std::uint32_t length = args.picks.all.size / args.segments;
  const std::uint32_t start = row / (args.rows.size / args.segments) * length;
  if (!args.for_b) return {start, length, coordinate};
  const std::uint64_t* keys = args.picks.keys + start;
  const std::uint32_t first = first_key_from(keys, length, row);
  return {start + first, first_key_from(keys, length, row + 1) - first, coordinate};
}

template <class Norm, class W>
PULLBACK_KERNEL(2)
void sum_picked_grads(PULLBACK_ARGUMENT SumArgs<Norm, W> args) {
  constexpr int kCount = kTogether<Norm, W>;
  const Picks<Norm, W>& picks = args.picks;
  const Points<W>& points = picks.points;
  const auto sum = [&](const Task& task, int first, int step) {
    auto totals = Totals<W, kCount>::identity();
    PULLBACK_ROLLED
    for (std::uint32_t term = first; term < task.terms; term += step) {
      const std::uint32_t place = task.first + term;
      const auto index = args.for_b ? static_cast<std::uint32_t>(picks.keys[place]) : place;
      const Offsets pick = picks.all.read(index).offsets;
      const std::int64_t j = picks.picked(pick);
      const AnyPairGrad<Norm, W> grad = picks.grads[index];
      if (grad.is_zero()) continue;
      std::array<Lane<W>, kCount> differences;
      PULLBACK_UNROLLED
      for (int at = 0; at < kCount; ++at) {
        const std::int64_t coordinate = std::min(task.coordinate + at, points.d - 1);
        differences[at] = points.difference(points.pair(pick, 0, j), coordinate);
      }
      PULLBACK_UNROLLED
      for (int at = 0; at < kCount; ++at) {
        totals.at[at].add(grad.add_to(points.constants, 0, differences[at]));
      }
    }
    return totals;
  };

  const std::int64_t tasks = args.rows.size * args.tasks_per_row;
  const std::int64_t per_block = kThreads / args.spacing;
  for (std::int64_t first = block_index() * per_block; first < tasks;
       first += grid_size() * per_block) {
    const std::int64_t index = first + thread_index() / args.spacing;
    const bool has_task = thread_index() % args.spacing == 0 && index < tasks;
    const auto row = static_cast<std::uint32_t>(index / args.tasks_per_row);
    const std::int64_t coordinate = (index - row * args.tasks_per_row) * kCount;
    const auto totals = shared_sum(has_task ? task_of(args, row, coordinate) : Task{}, sum);
    if (!has_task) continue;

    const std::int64_t origin = args.rows.read(row).offsets[0];
    PULLBACK_UNROLLED
    for (int at = 0; at < kCount; ++at) {
      if (coordinate + at >= points.d) break;
      const Lane<W> total = totals.at[at].value();
      args.out.set(origin, 0, coordinate + at, args.for_b ? 0 - total : total);
    }
  }
}

bool sums_over(const Operand& gradient, int axis) {
  return gradient && gradient.strides[axis] == 0;
}

/// The rows of a gradient: its points, then the batch axes that it does not sum over.
Odometer rows_of(const Operand& gradient, const Shape& batch, std::int64_t points) {
  Odometer rows{};
  rows.add_axis(points, steps_along(batch.size(), {&gradient}));
  for (int axis = batch.size() - 1; axis >= 0; --axis) {
    if (!sums_over(gradient, axis)) rows.add_axis(batch[axis], steps_along(axis, {&gradient}));
  }
  return rows;
}

/// The neighbours, the batch axes that da sums over, and then the rows of da.
Odometer picks_of(const NearestGrad& job) {
  const Pairs& pairs = job.pairs;
  const int rank = pairs.batch.size();
  const Operand none;
  Strides rows_of_db = Strides::filled(rank, 0);
  std::int64_t rows = pairs.m;
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (sums_over(job.db, axis)) continue;
    rows_of_db[axis] = rows;
    rows *= pairs.batch[axis];
  }

  Odometer picks{};
  const auto add_batch_axes = [&](bool summed) {
    for (int axis = rank - 1; axis >= 0; --axis) {
      if (sums_over(job.da, axis) != summed) continue;
      Offsets steps = steps_along(axis, {&pairs.a, &pairs.b, &job.indices, &job.weights});
      steps[kFirstRowOfDb] = rows_of_db[axis];
      picks.add_axis(pairs.batch[axis], steps);
    }
  };
  picks.add_axis(job.k, steps_along(rank + 1, {&none, &none, &job.indices, &job.weights}));
  add_batch_axes(true);
  picks.add_axis(pairs.n, steps_along(rank, {&pairs.a, &none, &job.indices, &job.weights}));
  add_batch_axes(false);
  return picks;
}

/// Unless a gradient sums over the batch, the picks of each pair of clouds already lie together,
/// and are sorted on their own.
std::uint32_t segments_of(const NearestGrad& job) {
  const Shape& batch = job.pairs.batch;
  for (int axis = 0; axis < batch.size(); ++axis) {
    if (batch[axis] > 1 && (sums_over(job.da, axis) || sums_over(job.db, axis))) return 1;
  }
  return static_cast<std::uint32_t>(element_count(batch));
}

std::size_t key_bytes(const NearestGrad& job, std::size_t picks) {
  return job.db ? picks * sizeof(std::uint64_t) : 0;
}

}  // namespace

std::size_t scratch_for(const NearestGrad& job) {
  checked_count(element_count(job.pairs.batch) * job.pairs.m);
  const std::size_t picks = picks_of(job).size;
  return key_bytes(job, picks) + picks * 2 * size_of(wide_type(job.pairs.dtype));
}

void enqueue(const NearestGrad& job, Stream stream, std::byte* scratch) {
  with_p_norm(job.pairs, [&]<class Norm, class W>(Norm, W) {
    const Pairs& pairs = job.pairs;
    const Odometer all = picks_of(job);
    const Picks<Norm, W> picks{
        Points<W>::of(pairs),
        Matrix::of(job.indices),
        Matrix::of(job.weights),
        reinterpret_cast<AnyPairGrad<Norm, W>*>(scratch + key_bytes(job, all.size)),
        job.db ? reinterpret_cast<std::uint64_t*>(scratch) : nullptr,
        all};
    launch(weigh_picks<Norm, W>, picks, stream, divide_up(all.size, kThreads));

    const std::uint32_t segments = segments_of(job);
    const auto sum = [&](const Operand& gradient, std::int64_t points, bool for_b) {
      const Odometer rows = rows_of(gradient, pairs.batch, points);
      const SumArgs<Norm, W> args{picks,
                                  for_b,
                                  Matrix::of(gradient),
                                  rows,
                                  for_b ? segments : rows.size,
                                  divide_up(pairs.d, kTogether<Norm, W>),
                                  sharers_of(all.size / rows.size)};
      launch(sum_picked_grads<Norm, W>, args, stream,
             divide_up(rows.size * args.tasks_per_row, kThreads / args.spacing));
    };
    if (job.da) sum(job.da, pairs.n, false);
    if (job.db) {
      enqueue_sort(picks.keys, all.size / segments, segments, stream);
      sum(job.db, pairs.m, true);
    }
  });
}

}  // namespace pullback::gpu
