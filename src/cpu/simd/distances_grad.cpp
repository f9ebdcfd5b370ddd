#include "cpu/points.h"
#include "cpu/simd/entry_points.h"
#include "cpu/simd/pair_list.h"
#include "cpu/staging.h"
#include "plan/axes.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// The points whose gradient is summed lie across the lanes, so nothing is ever summed across them.
/// In the inner loop, the four vectors of a block are four coordinates of the same points.
template <class Norm, class W>
class SumPulls {
 public:
  static void run(const Context& ctx, const DistancesGrad& launch) {
    const Pairs& pairs = launch.pairs;
    const Shape tasks{element_count(pairs.batch), divide_up(pairs.m, launch.chunk),
                      divide_up(pairs.d, kDepth), divide_up(pairs.n, kOwn)};
    const std::int64_t work = kOwn * std::min(launch.chunk, pairs.m) * std::min(pairs.d, kDepth);
    in_parallel(ctx, element_count(tasks), work, [&](Queue& queue) HWY_ATTR {
      SumPulls sums(launch);
      while (const Queue::Range range = queue.claim()) {
        Odometer task(tasks, range.begin);
        for (std::int64_t item = range.begin; item < range.end; ++item, task.advance()) {
          sums.run_task(Odometer(pairs.batch, task[0]), task[1], task[2] * kDepth, task[3] * kOwn);
        }
      }
    });
  }

 private:
  using V = Block<W>;
  using Pull = math::Pull<Norm, V>;
  using Total = math::Total<math::Sum, V>;
  static constexpr DType kWide = dtype_of<W>();
  static constexpr std::int64_t kOwn = V::kLanes;
  static constexpr std::int64_t kOthers = 8 * math::kLongestRun;
  static constexpr std::int64_t kDepth = 512 / sizeof(W);

  explicit SumPulls(const DistancesGrad& launch)
      : launch_(launch), c_(math::constants_for<W>(launch.pairs.parameters)) {}

  void run_task(const Odometer& batch, std::int64_t run, std::int64_t start, std::int64_t i) {
    const Pairs& pairs = launch_.pairs;
    own_ = std::min(kOwn, pairs.n - i);
    depth_ = std::min(kDepth, pairs.d - start);
    load_tile(kTarget, matrix_at(pairs.a, batch).from(i, start).transposed(), depth_, own_, kWide,
              a_.data());
    std::memset(totals_.data(), 0, round_up(depth_, 4) * kOwn * 2 * sizeof(W));

    const std::int64_t end = std::min(pairs.m, (run + 1) * launch_.chunk);
    for (std::int64_t j = run * launch_.chunk; j < end; j += kOthers) {
      const std::int64_t others = std::min(kOthers, end - j);
      load_tile(kTarget, matrix_at(pairs.b, batch).from(j, start), others, depth_, kWide,
                b_.data());
      prepare_pulls(matrix_at(launch_.distances, batch).from(i, j).transposed(),
                    matrix_at(launch_.weights, batch).from(i, j).transposed(), others);
      for (std::int64_t first = 0; first < others; first += math::kLongestRun) {
        add_run(first, std::min<std::int64_t>(first + math::kLongestRun, others));
      }
    }

    Patch out = matrix_at(launch_.out, batch).from(i, start).transposed();
    out.data += run * launch_.chunk_stride * launch_.out.element_bytes();
    write(out);
  }

  void prepare_pulls(const Patch& distances, const Patch& weights, std::int64_t others) {
    load_tile(kTarget, weights, others, own_, kWide, gains_.data());
    if constexpr (Norm::kPullUsesNorm) {
      load_tile(kTarget, distances, others, own_, kWide, scales_.data());
      W* scales = scales_.template as<W>();
      W* gains = gains_.template as<W>();
      for (std::int64_t at = 0; at < others * own_; at += V::kLanes) {
        Pull pull = Pull::prepare(c_, V::load(scales + at), V::load(gains + at));
        pull.scale.store(scales + at);
        pull.gain.store(gains + at);
      }
    }
  }

  /// One vector of values, for all four coordinates.
  static PULLBACK_SIMD V fourfold(const W* values) {
    const auto vector = hn::LoadU(V::kTag, values);
    return V(vector, vector, vector, vector);
  }

  void add_run(std::int64_t first, std::int64_t last) {
    const math::Constants<W> c = c_;
    const std::int64_t own = own_;
    const std::int64_t depth = depth_;
    for (std::int64_t start = 0; start < depth; start += 4) {
      for (std::int64_t lane = 0; lane < own; lane += V::kPerVector) {
        const W* points = a_.template as<W>() + start * own + lane;
        const V a = V::of([&](std::int64_t k)
                              PULLBACK_SIMD { return hn::LoadU(V::kTag, points + k * own); });
        V sum = 0;
        for (std::int64_t j = first; j < last; ++j) {
          const W* other = b_.template as<W>() + j * depth + start;
          const V b =
              V::of([&](std::int64_t k) PULLBACK_SIMD { return hn::Set(V::kTag, other[k]); });
          Pull pull{fourfold(scales_.template as<W>() + j * own + lane),
                    fourfold(gains_.template as<W>() + j * own + lane)};
          sum = pull.add_to(c, sum, a - b);
        }
        W* place = total_at(start, lane);
        Total total{V::load(place), V::load(place + V::kLanes)};
        total.add(sum);
        total.high.store(place);
        total.low.store(place + V::kLanes);
      }
    }
  }

  W* total_at(std::int64_t start, std::int64_t lane) {
    return totals_.template as<W>() + 2 * (start * kOwn + 4 * lane);
  }

  /// The points' own buffer is free by now.
  void write(const Patch& out) {
    W* sums = a_.template as<W>();
    for (std::int64_t start = 0; start < depth_; start += 4) {
      for (std::int64_t lane = 0; lane < own_; lane += V::kPerVector) {
        const W* place = total_at(start, lane);
        const V sum = Total{V::load(place), V::load(place + V::kLanes)}.value();
        for (int k = 0; k < 4; ++k) hn::StoreU(sum.v[k], V::kTag, sums + (start + k) * kOwn + lane);
      }
    }
    if (out.dtype != kWide) narrow(out.dtype, a_.data(), a_.data(), depth_ * kOwn);
    scatter(a_.data(), kOwn * size_of(out.dtype), depth_, own_, out);
  }

  const DistancesGrad& launch_;
  math::Constants<W> c_;
  std::int64_t own_ = 0;
  std::int64_t depth_ = 0;
  Buffer<kDepth * kOwn * sizeof(W)> a_;
  Buffer<kOthers * kDepth * sizeof(W)> b_;
  Buffer<kOthers * kOwn * sizeof(W)> scales_;
  Buffer<kOthers * kOwn * sizeof(W)> gains_;
  Buffer<kDepth * kOwn * 2 * sizeof(W)> totals_;
};

}  // namespace

void distances_grad(const Context& ctx, const DistancesGrad& launch) {
  run_for<SumPulls>(math::Norms(), launch.pairs, ctx, launch);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
