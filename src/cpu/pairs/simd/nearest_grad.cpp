#include "cpu/pairs/points.h"
#include "cpu/pairs/simd/pair_list.h"
#include "cpu/runtime/parallel.h"
#include "cpu/simd/entry_points.h"
#include "cpu/tiles/staging.h"
#include "plan/axes.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// The gradient of a or of b. A task owns some of its rows, and adds in their pairs in the order of
/// the indices, so a row that was picked many times needs no atomics and always gets the same bits.
template <class Norm, class W>
class PickedGrads {
 public:
  static void run(const Context& ctx, const NearestGrad& launch, std::byte* scratch) {
    if (launch.da) run_side(ctx, launch, /*of_b=*/false, reinterpret_cast<W*>(scratch));
    if (launch.db) run_side(ctx, launch, /*of_b=*/true, reinterpret_cast<W*>(scratch));
  }

 private:
  using V = Block<W>;
  using Total = math::Total<math::Sum, Single<W>>;

  static void run_side(const Context& ctx, const NearestGrad& launch, bool of_b, W* scratch) {
    const Pairs& pairs = launch.pairs;
    const Operand& gradient = of_b ? launch.db : launch.da;
    const std::int64_t all_rows = of_b ? pairs.m : pairs.n;
    Shape kept = pairs.batch;
    Shape summed = pairs.batch;
    for (int axis = 0; axis < kept.size(); ++axis)
      (gradient.strides[axis] == 0 ? kept : summed)[axis] = 1;

    // Each task of b's reads all the indices of its matrices, so there are no more than can run.
    const std::int64_t matrices = element_count(kept);
    const std::int64_t threads = std::max(ctx.parallel_for()->threads(), 1);
    const std::int64_t rows = divide_up(all_rows, divide_up(threads, matrices));
    const std::int64_t tasks = divide_up(all_rows, rows);
    const std::int64_t work =
        16 * divide_up(element_count(summed) * pairs.n * launch.k * pairs.d, tasks) +
        rows * pairs.d;
    in_parallel(ctx, matrices * tasks, work, [&](WorkQueue& queue, Workspace& workspace) HWY_ATTR {
      auto& sums = workspace.emplace<TileBuffer>();
      while (const WorkQueue::Range range = queue.claim()) {
        for (std::int64_t item = range.begin; item < range.end; ++item) {
          const Odometer own(kept, item / tasks);
          const std::int64_t first = item % tasks * rows;
          PickedGrads task(launch, of_b, first, std::min(rows, all_rows - first),
                           scratch + 2 * (item / tasks * all_rows + first) * pairs.d,
                           queue.poller());
          for (Odometer shared(summed); !shared.done(); shared.advance())
            task.add_matrix(own, shared);
          task.write(matrix_at(gradient, own).from(first, 0), gradient.accumulates, sums);
        }
      }
    });
  }

  static std::int64_t coordinate_step(const Operand& points) {
    return points.strides.back() * points.element_bytes();
  }

  PickedGrads(const NearestGrad& launch, bool of_b, std::int64_t first, std::int64_t rows,
              W* totals, Poller& poller)
      : launch_(launch),
        of_b_(of_b),
        first_(first),
        rows_(rows),
        d_(launch.pairs.d),
        totals_(totals),
        poller_(poller),
        c_(math::constants_for<W>(launch.pairs.parameters)),
        list_(launch.pairs.dtype, d_, coordinate_step(launch.pairs.a),
              coordinate_step(launch.pairs.b), poller) {
    for (std::int64_t at = 0; at < 2 * rows_ * d_; at += kElementsPerPoll) {
      const std::int64_t count = std::min(kElementsPerPoll, 2 * rows_ * d_ - at);
      poller_.count(count);
      std::fill_n(totals_ + at, count, W{0});
    }
  }

  void add_matrix(const Odometer& own, const Odometer& shared) {
    const auto matrix = [&](const Operand& operand) {
      MatrixView view = matrix_at(operand, own);
      view.data += shared.offset(operand.strides) * operand.element_bytes();
      return view;
    };
    const MatrixView a = matrix(launch_.pairs.a);
    const MatrixView b = matrix(launch_.pairs.b);
    const MatrixView indices = matrix(launch_.indices);
    const MatrixView weights = matrix(launch_.weights);
    const std::size_t weight_size = size_of(weights.dtype);

    for (std::int64_t i = of_b_ ? 0 : first_; i < (of_b_ ? launch_.pairs.n : first_ + rows_); ++i) {
      poller_.count(launch_.k);
      for (std::int64_t pick = 0; pick < launch_.k; ++pick) {
        const std::int64_t j = *reinterpret_cast<const std::int64_t*>(indices.from(i, pick).data);
        const std::int64_t row = (of_b_ ? j : i) - first_;
        if (row < 0 || row >= rows_) continue;
        rows_of_lanes_[list_.size()] = row;
        std::memcpy(weights_.data() + list_.size() * weight_size, weights.from(i, pick).data,
                    weight_size);
        list_.add(a.from(i, 0).data, b.from(j, 0).data);
        if (list_.size() == V::kLanes) add_list();
      }
    }
  }

  void add_list() {
    if (launch_.weights.dtype != dtype_of<W>()) {
      widen(launch_.weights.dtype, weights_.data(), weights_.data(), V::kLanes);
    }
    V g = V::load(weights_.as<W>());
    if (of_b_) g = -g;
    V norm = 0;
    if (std::is_same_v<Norm, math::AnyPower> && c_.p.steep) {
      norm = list_.units(c_);
      g = math::Rescaled::gain(c_, list_.rescaled_totals(c_, norm), g);
    } else if constexpr (Norm::kGradUsesNorm) {
      norm = list_.template norms<Norm>(c_);
    }
    if constexpr (std::is_same_v<Norm, math::Extreme>) g = Norm::split(g, list_.ties(norm));

    std::array<W, V::kLanes> grads;
    for (std::int64_t i = 0; i < d_; ++i) {
      Norm::grad(c_, list_.difference(i), norm, g).store(grads.data());
      for (std::int64_t lane = 0; lane < list_.size(); ++lane) {
        W* place = totals_ + 2 * (rows_of_lanes_[lane] * d_ + i);
        Total total{place[0], place[1]};
        total.add(Single<W>(grads[lane]));
        total.high.store(place);
        total.low.store(place + 1);
      }
    }
    list_.clear();
  }

  void write(const MatrixView& out, bool accumulates, TileBuffer& sums) {
    if (list_.size() > 0) add_list();
    constexpr std::int64_t kCapacity = kTileBytes / sizeof(W);
    const std::int64_t width = std::min(d_, kCapacity);
    for (std::int64_t row = 0; row < rows_; row += kCapacity / width) {
      for (std::int64_t start = 0; start < d_; start += width) {
        const std::int64_t rows = std::min(kCapacity / width, rows_ - row);
        const std::int64_t columns = std::min(width, d_ - start);
        poller_.count(rows * columns);
        const W* place = totals_ + 2 * (row * d_ + start);
        for (std::int64_t i = 0; i < rows * columns; ++i) {
          Total{place[2 * i], place[2 * i + 1]}.value().store(sums.as<W>() + i);
        }
        const Staged staged{sums.data(), dtype_of<W>(), columns};
        accumulates ? add_to_tile(kTarget, staged, rows, columns, out.from(row, start))
                    : store_tile(kTarget, staged, rows, columns, out.from(row, start));
      }
    }
  }

  const NearestGrad& launch_;
  bool of_b_;
  std::int64_t first_;
  std::int64_t rows_;
  std::int64_t d_;
  W* totals_;
  Poller& poller_;
  math::Constants<W> c_;
  PairList<W> list_;
  std::array<std::int64_t, V::kLanes> rows_of_lanes_;
  Buffer<0> weights_;
};

}  // namespace

void nearest_grad(const Context& ctx, const NearestGrad& launch, std::byte* scratch) {
  run_for<PickedGrads>(math::PNormsWithGrad(), launch.pairs, ctx, launch, scratch);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
