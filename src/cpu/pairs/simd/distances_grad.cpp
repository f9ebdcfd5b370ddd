#include "cpu/pairs/points.h"
#include "cpu/runtime/parallel.h"
#include "cpu/simd/entry_points.h"
#include "cpu/simd/storage.h"
#include "cpu/tiles/staging.h"
#include "plan/axes.h"

HWY_BEFORE_NAMESPACE();
#include "math/pair_grad.h"

namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// For a matrix that is contiguous along either axis. Its pieces are too short and too far apart
/// for the hardware prefetcher.
void prefetch(MatrixView view, std::int64_t rows, std::int64_t columns) {
  if (std::abs(view.row_stride) < std::abs(view.column_stride)) {
    view = view.transposed();
    std::swap(rows, columns);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns;
         column += 64 / std::int64_t(size_of(view.dtype))) {
      __builtin_prefetch(view.from(row, column).data, /*write=*/0, /*locality=*/2);
    }
  }
}

/// The points whose gradient is summed lie across the lanes, so nothing is ever summed across them.
template <class Norm, class W>
class SumGrads {
 public:
  SumGrads(const DistancesGrad& launch, Poller& poller)
      : launch_(launch), poller_(poller), c_(math::constants_for<W>(launch.pairs.parameters)) {}

  static void run(const Context& ctx, const DistancesGrad& launch) {
    const Pairs& pairs = launch.pairs;
    const Shape tasks{element_count(pairs.batch), divide_up(pairs.m, launch.chunk),
                      divide_up(pairs.d, kDepth), divide_up(pairs.n, kOwn)};
    const std::int64_t work = kOwn * std::min(launch.chunk, pairs.m) * std::min(pairs.d, kDepth);
    in_parallel(
        ctx, element_count(tasks), work, [&](WorkQueue& queue, Workspace& workspace) HWY_ATTR {
          auto& sums = workspace.emplace<SumGrads>(launch, queue.poller());
          while (const WorkQueue::Range range = queue.claim()) {
            Odometer task(tasks, range.begin);
            for (std::int64_t item = range.begin; item < range.end; ++item, task.advance()) {
              sums.run_task(Odometer(pairs.batch, task[0]), task[1], task[2] * kDepth,
                            task[3] * kOwn);
            }
          }
        });
  }

 private:
  using V = Block<W>;
  static constexpr DType kWide = dtype_of<W>();
  static constexpr std::int64_t kOwn = V::kLanes;
  static constexpr std::int64_t kRun = math::kLongestRun;
  static constexpr std::int64_t kOthers = 4 * kRun;  ///< Three more plain additions, then a Total.
  static constexpr std::int64_t kDepth = 528 / sizeof(W);

  static constexpr bool kHasShortcut =
      std::is_same_v<Norm, math::Euclidean> || (!Norm::kSumsPowers && V::kHasTwiceSign);

  /// What `scales_` and `gains_` hold: the distances and g, a PairGrad, or one with its factor.
  /// Masked is Prepared for differences that may not be finite, which a g of 0 must not let
  /// through.
  enum class Form : std::uint8_t { Raw, Prepared, Masked, Merged };

  /// What the inner loop holds: three coordinates of two vectors of points. With their six sums and
  /// two weights, that fills 16 registers.
  using Held = Bundle<hn::ScalableTag<W>, 0, 1, 2, 3, 4, 5>;
  using Total = math::Total<math::Sum, Held>;
  static constexpr std::int64_t kHeldPoints = 2 * V::kPerVector;
  static constexpr std::int64_t offset_of(std::int64_t vector, std::int64_t coordinate_pitch) {
    return vector / 2 * coordinate_pitch + vector % 2 * V::kPerVector;
  }

  void run_task(const Odometer& batch, std::int64_t run, std::int64_t start, std::int64_t i) {
    const Pairs& pairs = launch_.pairs;
    own_ = std::min(kOwn, pairs.n - i);
    depth_ = std::min(kDepth, pairs.d - start);
    load_tile(kTarget, matrix_at(pairs.a, batch).from(i, start).transposed(), depth_, own_, kWide,
              a_.data());
    std::memset(totals_.data(), 0, round_up(depth_, 3) * kOwn * 2 * sizeof(W));

    const MatrixView distances = matrix_at(launch_.distances, batch).from(i, 0).transposed();
    const MatrixView weights = matrix_at(launch_.weights, batch).from(i, 0).transposed();
    const std::int64_t end = std::min(pairs.m, (run + 1) * launch_.chunk);
    for (std::int64_t j = run * launch_.chunk; j < end; j += kOthers) {
      others_ = std::min(kOthers, end - j);
      poller_.count(kOwn * others_ * depth_);
      load_others(matrix_at(pairs.b, batch).from(j, start));
      load_tile(kTarget, weights.from(j, 0), others_, own_, kWide, gains_.data());
      if (Norm::kGradUsesNorm) {
        load_tile(kTarget, distances.from(j, 0), others_, own_, kWide, scales_.data());
      }
      const std::int64_t next = std::min(kOthers, end - j - others_);
      prefetch(weights.from(j + others_, 0), next, own_);
      if (Norm::kGradUsesNorm) prefetch(distances.from(j + others_, 0), next, own_);

      add_others();
    }

    MatrixView out = matrix_at(launch_.out, batch).from(i, start).transposed();
    out.data += run * launch_.chunk_stride * launch_.out.element_bytes();
    write(out);
  }

  /// Long points are set apart, or a power of two for their length would put all in a few cache
  /// sets.
  void load_others(const MatrixView& b) {
    b_pitch_ = depth_ < 32 ? depth_ : kDepth;
    if (b_pitch_ == depth_) return load_tile(kTarget, b, others_, depth_, kWide, b_.data());
    for (std::int64_t j = 0; j < others_; ++j) {
      load_tile(kTarget, b.from(j, 0), 1, depth_, kWide, b_.data() + j * kDepth * sizeof(W));
    }
  }

  void add_others() {
    if constexpr (Norm::kHasSlope) {
      if (!can_prepare()) return add_others_as<Form::Raw>();
      if (!differences_are_finite()) {
        prepare_grads();
        return add_others_as<Form::Masked>();
      }
    }
    if constexpr (Norm::kGradUsesNorm) prepare_grads();
    if constexpr (kHasShortcut) {
      if (depth_ > 8 && merge_factors()) return add_others_as<Form::Merged>();
    }
    add_others_as<Form::Prepared>();
  }

  template <class Test>
  static PULLBACK_SIMD bool all_of(const W* values, std::int64_t count, const Test& test) {
    for (std::int64_t at = 0; at < count; at += V::kLanes) {
      const auto holds = test(V::load(values + at));
      if (!all(holds) && any((!holds) & V::first(count - at))) return false;
    }
    return true;
  }

  bool can_prepare() {
    return all_of(scales_.template as<W>(), others_ * own_,
                  [](V norm) PULLBACK_SIMD { return math::PairGrad<Norm, V>::takes(norm); });
  }

  /// Their distances tell, but squares come without any.
  bool differences_are_finite() {
    const auto below = [](W limit) {
      return [limit](V x) PULLBACK_SIMD { return abs(x) < limit; };
    };
    constexpr W kLargest = std::numeric_limits<W>::max();
    if (!c_.squared) return all_of(scales_.template as<W>(), others_ * own_, below(kLargest));
    bool finite = all_of(a_.template as<W>(), depth_ * own_, below(kLargest / 2));
    const std::int64_t runs = b_pitch_ == depth_ ? 1 : others_;
    for (std::int64_t run = 0; finite && run < runs; ++run) {
      finite = all_of(b_.template as<W>() + run * b_pitch_, others_ / runs * depth_,
                      below(kLargest / 2));
    }
    return finite;
  }

  void prepare_grads() {
    W* scales = scales_.template as<W>();
    W* gains = gains_.template as<W>();
    for (std::int64_t at = 0; at < others_ * own_; at += V::kLanes) {
      auto grad = math::PairGrad<Norm, V>::prepare(c_, V::load(scales + at), V::load(gains + at));
      grad.scale.store(scales + at);
      grad.gain.store(gains + at);
    }
  }

  PULLBACK_SIMD V factor_at(std::int64_t at) {
    return math::PairGrad<Norm, V>{V::load(scales_.template as<W>() + at), 0}.factor();
  }

  /// False, with nothing changed, if a product would leave the range.
  bool merge_factors() {
    using Format = math::Format<V>;
    W* gains = gains_.template as<W>();
    const std::int64_t count = others_ * own_;
    for (std::int64_t at = 0; at < count; at += V::kLanes) {
      const V scale = factor_at(at);
      const V gain = V::load(gains + at);
      const V size = abs(scale * gain);
      const auto fits =
          ((Format::kSmallest < size) & (size < Format::kInfinity)) | (scale == 0) | (gain == 0);
      if (!all(fits) && any((!fits) & V::first(count - at))) return false;
    }
    for (std::int64_t at = 0; at < count; at += V::kLanes) {
      (factor_at(at) * V::load(gains + at)).store(gains + at);
    }
    return true;
  }

  static PULLBACK_SIMD Held load_held(const W* from, std::int64_t coordinate_pitch) {
    return Held::of([&](std::int64_t k) PULLBACK_SIMD {
      return hn::LoadU(V::kTag, from + offset_of(k, coordinate_pitch));
    });
  }

  template <Form kForm>
  HWY_NOINLINE void add_others_as() {
    const math::Constants<W> c = c_;
    const std::int64_t own = own_;
    const std::int64_t pitch = b_pitch_;
    for (std::int64_t start = 0; start < depth_; start += 3) {
      for (std::int64_t lane = 0; lane < own; lane += kHeldPoints) {
        // Adding 0 turns -0 into 0, so that no difference of equals is -0.
        const Held a = load_held(a_.template as<W>() + start * own + lane, own) + 0;
        const W* other = b_.template as<W>() + start;
        const W* scale = scales_.template as<W>() + lane;
        const W* gain = gains_.template as<W>() + lane;
        Held runs = 0;
        for (std::int64_t left = others_; left > 0; left -= kRun) {
          Held run = 0;
          for (std::int64_t j = std::min(left, kRun); j > 0;
               --j, other += pitch, scale += own, gain += own) {
            const Held b = Held::of([&](std::int64_t k)
                                        PULLBACK_SIMD { return hn::Set(V::kTag, other[k / 2]); });
            math::PairGrad<Norm, Held> grad{load_held(scale, 0), load_held(gain, 0)};
            if constexpr (kForm == Form::Raw) {
              run = run + Norm::grad(c, a - b, grad.scale, grad.gain);
            } else if constexpr (kForm == Form::Masked) {
              run = grad.add_to(c, run, zero_where(grad.gain == 0, a - b));
            } else if constexpr (kForm == Form::Merged) {
              run = grad.add_merged_to(run, a - b);
            } else {
              run = grad.add_to(c, run, a - b);
            }
          }
          runs = runs + run;
        }
        W* place = total_at(start, lane);
        Total total{Held::load(place), Held::load(place + Held::kLanes)};
        total.add(runs);
        total.high.store(place);
        total.low.store(place + Held::kLanes);
      }
    }
  }

  W* total_at(std::int64_t start, std::int64_t lane) {
    return totals_.template as<W>() + 2 * (start * kOwn + 3 * lane);
  }

  /// The points' own buffer is free by now.
  void write(const MatrixView& out) {
    W* sums = a_.template as<W>();
    for (std::int64_t start = 0; start < depth_; start += 3) {
      for (std::int64_t lane = 0; lane < own_; lane += kHeldPoints) {
        const W* place = total_at(start, lane);
        Held sum = Total{Held::load(place), Held::load(place + Held::kLanes)}.value();
        for (int k = 0; k < 6; ++k)
          hn::StoreU(sum.v[k], V::kTag, sums + start * kOwn + lane + offset_of(k, kOwn));
      }
    }
    const Staged staged{a_.data(), kWide, kOwn};
    launch_.out.accumulates ? add_to_tile(kTarget, staged, depth_, own_, out)
                            : store_tile(kTarget, staged, depth_, own_, out);
  }

  const DistancesGrad& launch_;
  Poller& poller_;
  math::Constants<W> c_;
  std::int64_t own_ = 0;
  std::int64_t others_ = 0;
  std::int64_t depth_ = 0;
  std::int64_t b_pitch_ = 0;
  Buffer<kDepth * kOwn * sizeof(W)> a_;
  Buffer<kOthers * kDepth * sizeof(W)> b_;
  Buffer<kOthers * kOwn * sizeof(W)> scales_;
  Buffer<kOthers * kOwn * sizeof(W)> gains_;
  Buffer<kDepth * kOwn * 2 * sizeof(W)> totals_;
};

template <class... Norm>
void sum_grads(math::List<Norm...> /*norms*/, const Context& ctx, const DistancesGrad& launch) {
  const bool is_double = launch.pairs.dtype == DType::Float64;
  ((launch.pairs.norm != math::PNorms::index_of<Norm>() ? void()
    : is_double                                         ? SumGrads<Norm, double>::run(ctx, launch)
                                                        : SumGrads<Norm, float>::run(ctx, launch)),
   ...);
}

}  // namespace

void distances_grad(const Context& ctx, const DistancesGrad& launch) {
  if (launch.other_sums) return both_grads(ctx, launch);
  sum_grads(math::PNormsWithGrad(), ctx, launch);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
