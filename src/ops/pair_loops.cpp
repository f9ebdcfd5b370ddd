#include "ops/pair_loops.h"

#include "math/p_norms.h"
#include "ops/reduction.h"
#include "plan/axes.h"

namespace pullback {
namespace {

/// A gradient with fewer elements than this cuts the other points into runs, to have enough tasks.
constexpr std::int64_t kEnoughSums = 1 << 17;
constexpr std::int64_t kShortestRun = 256;

/// The longest axis on which `own` varies and `other` is broadcast, or -1.
int longest_own_axis(const Shape& own, const Shape& other) {
  int best = -1;
  for (int axis = 0; axis < own.size(); ++axis) {
    const bool longer = best < 0 ? own[axis] >= PairLoops::kFewestPoints : own[axis] > own[best];
    if (other[axis] == 1 && longer) best = axis;
  }
  return best;
}

}  // namespace

std::optional<PairLoops> PairLoops::find(const Tensor& x, const Tensor& y, const Shape& shape,
                                         const Shape& kept, Pairs pairs) {
  const int n_axis = longest_own_axis(x.shape(), y.shape());
  const int m_axis = longest_own_axis(y.shape(), x.shape());
  if (n_axis < 0 || m_axis < 0) return std::nullopt;

  PairLoops loops;
  loops.n_axis_ = n_axis;
  loops.m_axis_ = m_axis;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (kept[axis] != shape[axis]) {
      if (loops.d_axis_ >= 0 || x.shape()[axis] != y.shape()[axis]) return std::nullopt;
      loops.d_axis_ = axis;
    } else if (axis != n_axis && axis != m_axis && shape[axis] > 1) {
      loops.batch_axes_.push_back(axis);
      pairs.batch.push_back(shape[axis]);
    }
  }
  const int d_axis = loops.d_axis_;
  if (d_axis < 0 || needs_split_coordinates(shape[d_axis], element_count(kept))) {
    return std::nullopt;
  }
  pairs.n = shape[n_axis];
  pairs.m = shape[m_axis];
  pairs.d = shape[d_axis];
  pairs.a = loops.operand(x, n_axis, d_axis);
  pairs.b = loops.operand(y, m_axis, d_axis);
  loops.pairs_ = pairs;
  return loops;
}

PairLoops PairLoops::swapped() const {
  PairLoops loops = *this;
  std::swap(loops.n_axis_, loops.m_axis_);
  std::swap(loops.pairs_.n, loops.pairs_.m);
  std::swap(loops.pairs_.a, loops.pairs_.b);
  return loops;
}

Tensor PairLoops::arranged(const Tensor& tensor, int rows, int columns) const {
  Dims axes = batch_axes_;
  axes.push_back(rows);
  axes.push_back(columns);
  Shape shape;
  Strides strides;
  for (const std::int64_t axis : axes) {
    shape.push_back(tensor.shape()[static_cast<int>(axis)]);
    strides.push_back(tensor.strides()[static_cast<int>(axis)]);
  }
  return tensor.as_strided(shape, strides);
}

Operand PairLoops::operand(const Tensor& tensor, int rows, int columns) const {
  if (!tensor.defined()) return {};
  return operand_of(arranged(tensor, rows, columns), batch_axes_.size() + 2);
}

void PairLoops::distances(Call& call, const Tensor& out, const Tensor& ties_with) const {
  call.add_launch(
      Distances{pairs_, operand(out, n_axis_, m_axis_), operand(ties_with, n_axis_, m_axis_)});
}

bool PairLoops::gradient(Call& call, const Tensor& norm, const Tensor& g, const Tensor& dx) const {
  if (!dx.defined()) return false;
  const std::int64_t points = element_count(pairs_.batch) * pairs_.n;
  const std::int64_t sums = points * pairs_.d;
  const std::int64_t chunk =
      std::max(kShortestRun, divide_up(pairs_.m, divide_up(kEnoughSums, sums)));
  const std::int64_t runs = divide_up(pairs_.m, chunk);

  DistancesGrad launch{pairs_, operand(norm, n_axis_, m_axis_), operand(g, n_axis_, m_axis_),
                       operand(dx, n_axis_, d_axis_), chunk};
  if (runs == 1 && dx.size() == sums) {
    launch.out.accumulates = call.accumulates(dx);
    call.add_launch(launch);
    return true;
  }

  // Each run, and each batch entry that shares these points, gets its own sums first.
  if (runs * sums > 2 * kEnoughSums + points * pairs_.m) return false;
  Shape shape = pairs_.batch;
  shape.insert(0, runs);
  shape.push_back(pairs_.n);
  shape.push_back(pairs_.d);
  const Tensor partial = call.scratch(shape, wide_type(dx.dtype()));
  launch.out = operand_of(partial, partial.rank());
  launch.out.strides.erase(0);
  launch.chunk_stride = sums;
  call.add_launch(launch);
  sum_down(call, partial, arranged(dx, n_axis_, d_axis_));
  return true;
}

bool PairLoops::both_gradients(Call& call, const Tensor& norm, const Tensor& g, const Tensor& dx,
                               const Tensor& dy) const {
  const std::int64_t n = pairs_.n;
  const std::int64_t d = pairs_.d;
  if (n < pairs_.m) return swapped().both_gradients(call, norm, g, /*dx=*/dy, /*dy=*/dx);
  const std::int64_t matrices = element_count(pairs_.batch);
  const auto is_shared = [&](const Tensor& gradient, std::int64_t rows) {
    return gradient.defined() && gradient.size() != matrices * rows * d;
  };
  if (call.context().device() != Device::cpu() ||
      pairs_.norm != math::PNorms::index_of<math::Euclidean>() || d < 32 || pairs_.m < 32 ||
      is_shared(dx, n) || is_shared(dy, pairs_.m)) {
    return false;
  }

  // The runs' sums must cost little beside the runs, and no more memory than the distances allow.
  const std::int64_t most_runs = std::clamp<std::int64_t>(std::min(n / 256, 2 * n / d), 1, 16);
  const std::int64_t chunk = round_up(divide_up(n, most_runs), 24);
  Shape shape = pairs_.batch;
  shape.insert(0, 2 * divide_up(n, chunk));
  shape.push_back(pairs_.m);
  shape.push_back(round_up(d, 16));
  const Tensor padded = call.scratch(shape, wide_type(pairs_.dtype));
  shape.back() = d;
  const Tensor terms = padded.as_strided(shape, padded.strides());

  DistancesGrad launch{pairs_,
                       operand(norm, n_axis_, m_axis_),
                       operand(g, n_axis_, m_axis_),
                       operand(dx, n_axis_, d_axis_),
                       chunk,
                       terms.strides()[0],
                       operand_of(terms, terms.rank())};
  launch.other_sums.strides.erase(0);
  launch.out.accumulates = call.accumulates(dx);
  call.add_launch(launch);
  if (dy.defined()) sum_down(call, terms, arranged(dy, m_axis_, d_axis_));
  return true;
}

}  // namespace pullback
