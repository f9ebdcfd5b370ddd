// A block sums the gradients of kSide points of a, for up to kWidth coordinates. A row of threads
// shares one point: each takes four coordinates, and where there are few, a part of the b[j] too.

#include "gpu/launches.h"
#include "gpu/pairs/pair_tile.h"
#include "gpu/runtime/runtime.h"

namespace pullback::gpu {
namespace {

constexpr PairSlot kDistances = kThird;
constexpr PairSlot kWeights = kFourth;
constexpr PairSlot kOut = kFifth;
constexpr PairSlot kCoordinate = kSixth;

constexpr int kQuad = 4;
constexpr int kWidth = kSide * kQuad;

template <class W>
struct GradArgs {
  Points<W> points;
  Matrix distances;
  Matrix weights;
  Matrix out;
  std::int64_t chunk;
  int quads;  ///< The threads of a row that take different coordinates. A power of two.
  Odometer tiles;
};

template <class Norm, class W>
class GradTile {
  using V = Lane<W>;
  using Grad = AnyPairGrad<Norm, W>;
  using Total = math::Total<math::Sum, V>;

  /// The b[j] that are in shared memory at once.
  static constexpr int kOthers = 256 / sizeof(W);

  struct alignas(16) Quad {
    std::array<V, kQuad> at;
  };
  struct Staged {
    std::array<std::array<Quad, kSide + 1>, kOthers> b;
    alignas(16) std::array<std::array<Grad, kOthers + 1>, kSide> grads;
    std::array<std::array<Total, kQuad>, kThreads> totals;
  };

 public:
  PULLBACK_DEVICE GradTile(const GradArgs<W>& args, const Offsets& origin)
      : args_(args),
        origin_(origin),
        rows_(count_below(args.points.n, origin[kI], kSide)),
        width_(count_below(args.points.d, origin[kCoordinate], kWidth)),
        quad_(thread_column() % args.quads),
        part_(thread_column() / args.quads),
        parts_(kSide / args.quads) {
    PULLBACK_UNROLLED
    for (int at = 0; at < kQuad; ++at) {
      own_.at[at] = has(at) ? args.points.a.template get<W>(origin[kA], i(), coordinate(at)) : 0;
      totals_[at] = Total::zero();
    }
  }

  PULLBACK_DEVICE void add_others(std::int64_t first_j, std::int64_t end_j) {
    for (; first_j < end_j; first_j += kOthers) {
      const int others = count_below(end_j, first_j, kOthers);
      barrier();
      stage_others(first_j, others);
      barrier();
      if (has(0)) add_staged(others);
    }
  }

  PULLBACK_DEVICE void write() const {
    staged().totals[thread_index()] = totals_;
    barrier();
    if (part_ != 0) return;
    PULLBACK_ROLLED
    for (int at = 0; at < kQuad && has(at); ++at) {
      Total total = Total::zero();
      for (int part = 0; part < parts_; ++part) {
        total.add(staged().totals[thread_index() + part * args_.quads][at]);
      }
      args_.out.set(origin_[kOut], i(), coordinate(at), total.value());
    }
  }

 private:
  static PULLBACK_DEVICE Staged& staged() { return shared<Staged>(); }

  PULLBACK_DEVICE std::int64_t i() const { return origin_[kI] + thread_row(); }
  PULLBACK_DEVICE std::int64_t coordinate(int at) const {
    return origin_[kCoordinate] + quad_ * kQuad + at;
  }
  PULLBACK_DEVICE bool has(int at) const {
    return thread_row() < rows_ && quad_ * kQuad + at < width_;
  }

  PULLBACK_DEVICE void stage_others(std::int64_t first_j, int others) const {
    const Submatrix part{origin_[kB], first_j, origin_[kCoordinate], others, width_};
    read_submatrix<W, kOthers, kWidth>(args_.points.b, part, [&](int other, int column, V value) {
      staged().b[other][column / kQuad].at[column % kQuad] = value;
    });
    if (thread_row() >= rows_) return;
    PULLBACK_ROLLED
    for (int other = thread_column(); other < others; other += kSide) {
      const std::int64_t j = first_j + other;
      const V norm =
          Norm::kGradUsesNorm ? args_.distances.template get<W>(origin_[kDistances], i(), j) : 0;
      const V g = args_.weights.template get<W>(origin_[kWeights], i(), j);
      staged().grads[thread_row()][other] = Grad::prepare(args_.points.constants, norm, g);
    }
  }

  PULLBACK_DEVICE void add_staged(int others) {
    PULLBACK_ROLLED
    for (int other = part_; other < others;) {
      Quad run{};
      PULLBACK_ROLLED
      for (int term = 0; term < kRun && other < others; ++term, other += parts_) {
        const Grad grad = staged().grads[thread_row()][other];
        if (grad.is_zero()) continue;
        const Quad b = staged().b[other][quad_];
        PULLBACK_UNROLLED
        for (int at = 0; at < kQuad; ++at) {
          run.at[at] = grad.add_to(args_.points.constants, run.at[at], own_.at[at] - b.at[at]);
        }
      }
      PULLBACK_UNROLLED
      for (int at = 0; at < kQuad; ++at) totals_[at].add(run.at[at]);
    }
  }

  const GradArgs<W>& args_;
  const Offsets& origin_;
  int rows_;
  int width_;
  int quad_;
  int part_;
  int parts_;
  Quad own_;
  std::array<Total, kQuad> totals_;
};

template <class Norm, class W>
PULLBACK_KERNEL(2)
void sum_gradients(PULLBACK_ARGUMENT GradArgs<W> args) {
  for (std::uint32_t index = block_index(); index < args.tiles.size; index += grid_size()) {
    const Offsets origin = args.tiles.read(index).offsets;
    GradTile<Norm, W> tile(args, origin);
    tile.add_others(origin[kJ], std::min(origin[kJ] + args.chunk, args.points.m));
    tile.write();
  }
}

}  // namespace

void enqueue(const DistancesGrad& job, Stream stream) {
  with_p_norm(job.pairs, [&]<class Norm, class W>(Norm, W) {
    const Pairs& pairs = job.pairs;
    int quads = 1;
    while (quads < kSide && quads * kQuad < pairs.d) quads *= 2;
    GradArgs<W> args{Points<W>::of(pairs),
                     Matrix::of(job.distances),
                     Matrix::of(job.weights),
                     Matrix::of(job.out),
                     job.chunk,
                     quads,
                     {}};
    Offsets next_chunk{};
    next_chunk[kOut] = job.chunk_stride * job.out.element_bytes();
    add_counter(args.tiles, kCoordinate, pairs.d, kWidth);
    add_counter(args.tiles, kI, pairs.n, kSide);
    add_counter(args.tiles, kJ, pairs.m, job.chunk, next_chunk);
    add_batch(args.tiles, pairs.batch,
              {&pairs.a, &pairs.b, &job.distances, &job.weights, &job.out});
    launch(sum_gradients<Norm, W>, args, stream, args.tiles.size);
  });
}

}  // namespace pullback::gpu
