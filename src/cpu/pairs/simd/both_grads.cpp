#include "cpu/pairs/simd/panel.h"
#include "cpu/runtime/parallel.h"
#include "cpu/simd/entry_points.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {
namespace {

/// Both gradients of wide distances at p = 2, in vectors along the coordinates. A difference serves
/// both, so a term takes the two multiply-adds of two matrix products, and one subtraction.
///
/// A task has a group of a's rows, and some coordinates. Each sum is made of runs of 24 terms, at
/// most 6 of which are added plainly before a Total takes over.
template <class W>
class BothGrads {
 public:
  BothGrads(const DistancesGrad& launch, Poller& poller)
      : launch_(launch), pairs_(launch.pairs), poller_(poller) {}

  static void run(const Context& ctx, const DistancesGrad& launch) {
    const Pairs& pairs = launch.pairs;
    const std::int64_t matrices = element_count(pairs.batch);
    const std::int64_t groups = divide_up(pairs.n, launch.chunk);
    // Each slice of the coordinates works out the weights again. No bit depends on their number.
    const std::int64_t wanted = divide_up(2 * ctx.parallel_for()->threads(), matrices * groups);
    const std::int64_t slices =
        std::max(divide_up(pairs.d, kWidest), std::min(wanted, pairs.d / 32));
    const std::int64_t width = round_up(divide_up(pairs.d, slices), kLanes);
    const Shape tasks{matrices, groups, divide_up(pairs.d, width)};
    in_parallel(ctx, element_count(tasks), launch.chunk * pairs.m * width,
                [&](WorkQueue& queue, Workspace& workspace) HWY_ATTR {
                  auto& job = workspace.emplace<BothGrads>(launch, queue.poller());
                  while (const WorkQueue::Range range = queue.claim()) {
                    Odometer task(tasks, range.begin);
                    for (std::int64_t item = range.begin; item < range.end;
                         ++item, task.advance()) {
                      job.start_ = task[2] * width;
                      job.width_ = std::min(width, pairs.d - job.start_);
                      job.run_task(Odometer(pairs.batch, task[0]), task[1]);
                    }
                  }
                });
  }

 private:
  using One = Vector<W>;
  using Total = math::Total<math::Sum, One>;
  static constexpr std::int64_t kLanes = One::kLanes;
  static constexpr std::int64_t kWidest = 512 / sizeof(W);
  static constexpr std::int64_t kBand = 24;  ///< The terms of a run, for either gradient.
  static constexpr std::int64_t kRows = 6 * kBand;
  static constexpr std::int64_t kColumns = 4 * kBand;
  static constexpr W kInfinity = std::numeric_limits<W>::infinity();

  /// Masked lets no difference through where the weight is 0, since it may not be finite. Divided
  /// is for weights that would leave the range.
  enum class Form : std::uint8_t { Plain, Masked, Divided };

  /// For some points, their first vectors of coordinates, then their second, and so on.
  template <std::int64_t kPoints>
  struct Slices {
    W* at(std::int64_t c, std::int64_t point = 0) {
      return buffer.template as<W>() + c * kPoints + point * kLanes;
    }
    void clear(std::int64_t width) {
      std::memset(at(0), 0, round_up(width, kLanes) * kPoints * sizeof(W));
    }

    Buffer<kPoints * kWidest * sizeof(W)> buffer;
  };

  void run_task(const Odometer& batch, std::int64_t group) {
    MatrixView highs = matrix_at(launch_.other_sums, batch).from(0, start_);
    highs.data += 2 * group * launch_.chunk_stride * sizeof(W);
    const std::int64_t begin = group * launch_.chunk;
    const std::int64_t end = std::min(begin + launch_.chunk, pairs_.n);
    for (std::int64_t i = begin; i < end; i += kRows) {
      const std::int64_t rows = std::min(kRows, end - i);
      const bool a_is_tame = stage(matrix_at(pairs_.a, batch).from(i, 0), rows, a_);
      a_highs_.clear(width_);
      a_lows_.clear(width_);
      for (std::int64_t j = 0; j < pairs_.m; j += kColumns) {
        columns_ = std::min(kColumns, pairs_.m - j);
        const bool are_tame =
            stage(matrix_at(pairs_.b, batch).from(j, 0), columns_, b_) && a_is_tame;
        b_sums_.clear(width_);
        add_tile(matrix_at(launch_.weights, batch).from(i, j),
                 matrix_at(launch_.distances, batch).from(i, j), rows, are_tame);
        add_to_other_sums(highs.from(j, 0), /*first=*/i == begin);
      }
      if (launch_.out) write(matrix_at(launch_.out, batch).from(i, start_), rows);
    }
  }

  /// Fills up with points of zeros. True if no difference of such points can fail to be finite.
  template <std::int64_t kPoints>
  bool stage(const MatrixView& points, std::int64_t count, Slices<kPoints>& to) {
    if (count < kPoints) to.clear(width_);
    auto is_tame = One::first(kLanes);
    for (std::int64_t point = 0; point < count; ++point) {
      const W* from =
          coordinates(points, points.from(point, 0).data, start_, width_, row_.template as<W>());
      for (std::int64_t c = 0; c < width_; c += kLanes) {
        W* place = to.at(c, point);
        if (c + kLanes <= width_) {
          One::load(from + c).store(place);
        } else {
          One(0).store(place);
          std::copy(from + c, from + width_, place);
        }
        is_tame = is_tame & (abs(One::load(place)) < std::numeric_limits<W>::max() / 2);
      }
    }
    return all(is_tame);
  }

  void add_tile(const MatrixView& g, const MatrixView& norms, std::int64_t rows, bool are_tame) {
    for (std::int64_t band = 0; band < rows; band += kBand) {
      poller_.count(kBand * kColumns * width_);
      const std::int64_t count = std::min(kBand, rows - band);
      const bool fit = weigh(g.from(band, 0), norms.from(band, 0), count);

      const bool is_last = band + kBand >= rows;
      std::array<Lookahead, 2> ahead;
      for (std::size_t k = 0; k < ahead.size(); ++k) {
        const MatrixView next =
            (k == 0 ? g : norms).from(is_last ? 0 : band + kBand, is_last ? kColumns : 0);
        ahead[k] = std::abs(next.column_stride) <= std::abs(next.row_stride)
                       ? Lookahead(next, kBand, kColumns)
                       : Lookahead(next.transposed(), /*rows=*/kColumns, /*columns=*/kBand);
        ahead[k].spread_over(divide_up(width_, kLanes) * kBand / kHeldPoints);
      }
      const auto add = !fit       ? &BothGrads::add_held<Form::Divided>
                       : are_tame ? &BothGrads::add_held<Form::Plain>
                                  : &BothGrads::add_held<Form::Masked>;
      for (std::int64_t c = 0; c < width_; c += kLanes) {
        W* runs = b_runs_.template as<W>();
        for (std::int64_t row = 0; row < count; row += kHeldPoints) {
          for (Lookahead& each : ahead) each.step();
          (this->*add)(c, band + row, row * columns_, row == 0 ? kZeros.data() : runs, runs);
        }
        W* sums = b_sums_.at(c);
        for (std::int64_t at = 0; at < columns_ * kLanes; at += Block<W>::kLanes) {
          (Block<W>::load(sums + at) - Block<W>::load(runs + at)).store(sums + at);
        }
      }
    }
  }

  /// g over the distance, for one band. False if one of those is out of range.
  bool weigh(const MatrixView& g, const MatrixView& norms, std::int64_t rows) {
    using V = Block<W>;
    load_tile(kTarget, g, rows, columns_, dtype_of<W>(), g_.data());
    load_tile(kTarget, norms, rows, columns_, dtype_of<W>(), norms_.data());
    const std::int64_t count = round_up(round_up(rows, kHeldPoints) * columns_, V::kLanes);
    std::fill(g_.template as<W>() + rows * columns_, g_.template as<W>() + count, W{0});
    bool fit = true;
    for (std::int64_t at = 0; at < count; at += V::kLanes) {
      const V gain = V::load(g_.template as<W>() + at);
      const V norm = V::load(norms_.template as<W>() + at);
      const auto adds_nothing = (gain == 0) | (norm == 0);
      const V weight = zero_where(adds_nothing, gain / norm);
      weight.store(weights_.template as<W>() + at);
      const auto is_normal = (math::Format<V>::kSmallest < abs(weight)) & (abs(weight) < kInfinity);
      fit = fit && all(is_normal | adds_nothing | !(norm < kInfinity));
    }
    return fit;
  }

  /// One vector of coordinates of a few rows, against all the columns. The rows and their runs are
  /// in registers, and the columns' runs pass through.
  template <Form kForm>
  HWY_NOINLINE void add_held(std::int64_t c, std::int64_t row, std::int64_t first_weight,
                             const W* b_runs_in, W* b_runs) {
    using Held = math::Values<One, kHeldPoints>;
    const std::int64_t pitch = columns_;
    const W* b = b_.at(c);
    const W* weight = (kForm == Form::Divided ? g_ : weights_).template as<W>() + first_weight;
    const W* norm = norms_.template as<W>() + first_weight;
    W* a_sums = a_sums_.template as<W>();
    Held a;
    for_each_held([&](auto i) PULLBACK_SIMD { a.at[i] = One::load(a_.at(c, row + i)); });
    for (std::int64_t start = 0; start < pitch; start += kBand) {
      Held runs;
      for_each_held([&](auto i) PULLBACK_SIMD { runs.at[i] = 0; });
      for (std::int64_t j = start, end = std::min(start + kBand, pitch); j < end; ++j) {
        One b_run = One::load(b_runs_in + j * kLanes);
        const One other = One::load(b + j * kLanes);
        for_each_held([&](auto i) PULLBACK_SIMD {
          const One w = weight[i * pitch + j];
          One v = a.at[i] - other;
          if constexpr (kForm == Form::Masked) v = zero_where(w == 0, v);
          if constexpr (kForm == Form::Divided) {
            const One size = norm[i * pitch + j];
            v = zero_where((w == 0) | (size == 0), v / size);
          }
          runs.at[i] = fma(v, w, runs.at[i]);
          b_run = fma(v, w, b_run);
        });
        b_run.store(b_runs + j * kLanes);
      }
      for_each_held([&](auto i) PULLBACK_SIMD {
        (start == 0 ? runs.at[i] : runs.at[i] + One::load(a_sums + i * kLanes))
            .store(a_sums + i * kLanes);
      });
    }
    for (std::int64_t i = 0; i < kHeldPoints; ++i) {
      add_to(a_highs_.at(c, row + i), a_lows_.at(c, row + i), One::load(a_sums + i * kLanes));
    }
  }

  static PULLBACK_SIMD void add_to(W* high, W* low, One term) {
    Total total{One::load(high), One::load(low)};
    total.add(term);
    total.high.store(high);
    total.low.store(low);
  }

  void add_to_other_sums(const MatrixView& highs, bool first) {
    for (std::int64_t j = 0; j < columns_; ++j) {
      W* high = reinterpret_cast<W*>(highs.from(j, 0).data);
      W* low = high + launch_.chunk_stride;
      for (std::int64_t c = 0; c < width_; c += kLanes) {
        const One sum = One::load(b_sums_.at(c, j));
        first ? (sum.store(high + c), One(0).store(low + c)) : add_to(high + c, low + c, sum);
      }
    }
  }

  void write(const MatrixView& out, std::int64_t rows) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t c = 0; c < width_; c += kLanes) {
        const Total total{One::load(a_highs_.at(c, row)), One::load(a_lows_.at(c, row))};
        total.value().store(row_.template as<W>() + c);
      }
      const Staged staged{row_.data(), dtype_of<W>(), width_};
      launch_.out.accumulates ? add_to_tile(kTarget, staged, 1, width_, out.from(row, 0))
                              : store_tile(kTarget, staged, 1, width_, out.from(row, 0));
    }
  }

  alignas(64) static constexpr std::array<W, kColumns * kLanes> kZeros{};

  const DistancesGrad& launch_;
  const Pairs& pairs_;
  Poller& poller_;
  std::int64_t start_ = 0;  ///< Of the task's coordinates.
  std::int64_t width_ = 0;
  std::int64_t columns_ = 0;
  Slices<kRows> a_;
  Slices<kRows> a_highs_;
  Slices<kRows> a_lows_;
  Slices<kColumns> b_;
  Slices<kColumns> b_sums_;
  Buffer<kHeldPoints * kLanes * sizeof(W)> a_sums_;
  Buffer<kColumns * kLanes * sizeof(W)> b_runs_;
  Buffer<kBand * kColumns * sizeof(W)> g_;
  Buffer<kBand * kColumns * sizeof(W)> norms_;
  Buffer<kBand * kColumns * sizeof(W)> weights_;
  Buffer<kWidest * sizeof(W)> row_;
};

}  // namespace

void both_grads(const Context& ctx, const DistancesGrad& launch) {
  (launch.pairs.dtype == DType::Float64 ? BothGrads<double>::run : BothGrads<float>::run)(ctx,
                                                                                          launch);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
