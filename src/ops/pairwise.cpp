#include "pullback/pairwise.h"

#include <limits>

#include "ops/indices.h"
#include "ops/p_norm_job.h"
#include "ops/scalars.h"
#include "ops/schema.h"
#include "plan/axes.h"
#include "plan/shared_cloud.h"

namespace pullback {
namespace {

Shape batch_of(const Tensor& points) {
  Shape shape = points.shape();
  shape.erase(shape.size() - 1);
  shape.erase(shape.size() - 1);
  return shape;
}

Shape appended(Shape shape, std::initializer_list<std::int64_t> extents) {
  for (const std::int64_t extent : extents) shape.push_back(extent);
  return shape;
}

Pairs read_points(Call& call, const Tensor& x1, const Tensor& x2, double p, bool squared) {
  const DType dtype = call.read_floats("x1", x1, "x2", x2);
  if (x1.rank() < 2 || x2.rank() < 2 || x1.shape().back() != x2.shape().back()) {
    call.refuse("x1 and x2 must have shapes (..., n, d) and (..., m, d), got ", x1.shape(), " and ",
                x2.shape());
  }
  const Shape batch = call.broadcast(batch_of(x1), batch_of(x2), "the leading axes of x1 and x2");
  if (squared && p != 2) call.refuse("squared needs p = 2, got ", Scalar(p));
  return {.norm = p_norm_for(call, p),
          .dtype = dtype,
          .parameters = {.p = p, .terms = x1.shape().back(), .squared = squared},
          .batch = batch,
          .n = x1.shape()[x1.rank() - 2],
          .m = x2.shape()[x2.rank() - 2],
          .d = x1.shape().back(),
          .a = operand_of(x1, batch.size() + 2),
          .b = operand_of(x2, batch.size() + 2)};
}

Tensor as_rows(const Tensor& points) { return points.defined() ? points.unsqueeze(-2) : points; }
Tensor as_columns(const Tensor& points) { return points.defined() ? points.unsqueeze(-3) : points; }

/// The loops over pairs are fast for a single point too, and give the bits that `nearest` gives.
/// Only many tiny clouds and a few very long points are left to a sweep.
bool is_tiled_like_nearest(const Context& ctx, const Pairs& pairs) {
  if (pairs.parameters.p == 0) return false;
  constexpr std::int64_t kFewest = PairLoops::kFewestPoints;
  const bool are_tiny = ctx.device() == Device::cpu() ? std::max(pairs.n, pairs.m) < kFewest
                                                      : pairs.n * pairs.m < kFewest * kFewest;
  const std::int64_t matrices = element_count(pairs.batch);
  return (!are_tiny || matrices <= 64) &&
         !PairLoops::needs_split_coordinates(pairs.d, matrices * pairs.n * pairs.m);
}

/// cdist is the dist of (..., n, 1, d) and (..., 1, m, d) over the last axis.
PNormJob read_cdist(Call& call, const Tensor& x1, const Tensor& x2, const CdistOptions& options) {
  const Pairs pairs = read_points(call, x1, x2, options.p, options.squared);
  const Shape shape = appended(pairs.batch, {pairs.n, pairs.m, pairs.d});
  call.named([&] { return element_count(shape); });
  PNormJob job(call, as_rows(x1), as_columns(x2), shape, options.p, -1, /*keepdim=*/false,
               options.squared);
  if (job.size() > 0 && is_tiled_like_nearest(call.context(), pairs)) job.measure_as(pairs);
  return job;
}

Pairs read_nearest(Call& call, const Tensor& x1, const Tensor& x2, const NearestOptions& options) {
  const Pairs pairs = read_points(call, x1, x2, options.p, options.squared);
  if (options.p <= 0) call.refuse("p must be above 0, got ", Scalar(options.p));
  return pairs;
}

Operand read_lengths(Call& call, const char* name, const Tensor& lengths, const Shape& batch,
                     std::int64_t rows) {
  if (!lengths.defined()) return {};
  call.read_labels(name, lengths);
  bool fits = lengths.rank() <= batch.size();
  for (int axis = 0; fits && axis < lengths.rank(); ++axis) {
    const std::int64_t extent = lengths.shape()[axis];
    fits = extent == 1 || extent == batch[axis + batch.size() - lengths.rank()];
  }
  if (!fits)
    call.refuse(name, " must broadcast to the batch's shape, ", batch, ", got ", lengths.shape());
  if (const auto length = find_out_of_range(call, lengths, rows + 1)) {
    call.refuse(name, " must be from 0 to the ", rows, " rows of its cloud, got ", *length);
  }
  return operand_of(lengths, batch.size());
}

}  // namespace

void cdist(const Context& ctx, const Tensor& x1, const Tensor& x2, const CdistOptions& options,
           Tensor* out) {
  Call call(ctx, "cdist");
  const PNormJob job = read_cdist(call, x1, x2, options);
  const DType dtype = p_norm_dtype(call, job.dtype(), options.dtype);
  job.forward(call.output_like({}, "out", out, job.result_shape(), dtype));
  call.finish();
}

Tensor cdist(const Context& ctx, const Tensor& x1, const Tensor& x2, const CdistOptions& options) {
  return returned([&](Tensor* out) { cdist(ctx, x1, x2, options, out); });
}

void cdist_grad(const Context& ctx, const CdistSaved& saved, const Tensor& grad,
                const CdistOptions& options, const PairwiseGradients& out) {
  Call call(ctx, "cdist_grad");
  const auto& [x1, x2, result] = saved;
  const PNormJob job = read_cdist(call, x1, x2, options);
  job.read_grad_and_result(grad, result);
  call.accumulate(out.accumulate, 2);
  const Tensor& dx1 = call.output_like(x1, "dx1", out.dx1, x1.shape(), x1.dtype());
  const Tensor& dx2 = call.output_like(x2, "dx2", out.dx2, x2.shape(), x2.dtype());
  job.backward(grad, result, as_rows(dx1), as_columns(dx2));
  call.finish();
}

void nearest(const Context& ctx, const Tensor& x1, const Tensor& x2, const NearestOptions& options,
             const NearestOutputs& out) {
  Call call(ctx, "nearest");
  const Pairs pairs = read_nearest(call, x1, x2, options);
  const Operand lengths1 = read_lengths(call, "lengths1", options.lengths1, pairs.batch, pairs.n);
  const Operand lengths2 = read_lengths(call, "lengths2", options.lengths2, pairs.batch, pairs.m);
  if (options.k < 1) call.refuse("k must be at least 1, got ", options.k);
  if (options.k > pairs.m && !options.lengths2.defined() && !options.exclude_self) {
    call.refuse("k must be at most the ", pairs.m, " rows of x2, got ", options.k);
  }
  const DType dtype = p_norm_dtype(call, pairs.dtype, options.dtype);
  const Shape shape = appended(pairs.batch, {pairs.n, options.k});
  const Tensor& distances = call.output_like({}, "distances", out.distances, shape, dtype);
  const Tensor& indices = call.output_like({}, "indices", out.indices, shape, DType::Int64);
  if (pairs.m == 0) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    call.fill(distances, element_of(call, "distances", kInfinity, dtype));
    call.fill(indices, element_of(call, "indices", -1, DType::Int64));
  } else if (distances.size() > 0 || indices.size() > 0) {
    const int threads = ctx.device() == Device::cpu() ? ctx.parallel_for()->threads() : 1;
    call.add_launch(with_clouds_joined(Nearest{
        pairs, options.k, operand_of(distances, shape.size()), operand_of(indices, shape.size()),
        lengths1, lengths2, options.exclude_self, std::max(threads, 1)}));
  }
  call.finish();
}

Neighbours nearest(const Context& ctx, const Tensor& x1, const Tensor& x2,
                   const NearestOptions& options) {
  Neighbours found;
  nearest(ctx, x1, x2, options, {&found.distances, &found.indices});
  return found;
}

void nearest_grad(const Context& ctx, const NearestSaved& saved, const Tensor& grad,
                  const NearestOptions& options, const PairwiseGradients& out) {
  Call call(ctx, "nearest_grad");
  const auto& [x1, x2, indices] = saved;
  const Pairs pairs = read_nearest(call, x1, x2, options);
  call.read_indices("indices", indices);
  const std::int64_t k = indices.rank() > 0 ? indices.shape().back() : 1;
  const Shape shape = appended(pairs.batch, {pairs.n, k});
  call.expect_shape("indices", indices, shape);
  if (k < 1) call.refuse("k, the last axis of indices, must be at least 1, got ", k);
  call.read_wide_or_same("grad", grad);
  call.expect_shape("grad", grad, shape);
  if (const auto row = find_out_of_range(call, indices, pairs.m, /*excused=*/-1)) {
    call.refuse("indices must be row numbers of x2, from 0 to ", pairs.m - 1, ", or -1, got ",
                *row);
  }

  call.accumulate(out.accumulate, 2);
  const Tensor& dx1 = call.output_like(x1, "dx1", out.dx1, x1.shape(), x1.dtype());
  const Tensor& dx2 = call.output_like(x2, "dx2", out.dx2, x2.shape(), x2.dtype());
  if (indices.size() == 0 || pairs.m == 0) {
    call.fill(dx1);
    call.fill(dx2);
  } else if (dx1.size() > 0 || dx2.size() > 0) {
    const int rank = shape.size();
    call.add_launch(NearestGrad{pairs, k, operand_of(indices, rank), operand_of(grad, rank),
                                call.output_operand(dx1, rank), call.output_operand(dx2, rank)});
  }
  call.finish();
}

std::vector<Schema> pairwise_schemas() {
  using Role = Schema::Role;
  using Type = Schema::Type;
  const Schema::Attribute p{"p", Type::Real, 2.0};
  const Schema::Attribute squared{"squared", Type::Flag, std::int64_t{0}};
  const Schema::Attribute dtype{"dtype", Type::DType, Schema::kNone};
  const Schema::Input grad{"grad", Role::WideOrSame};

  const Schema cdist_forward{
      .name = "cdist",
      .inputs = {{"x1"}, {"x2"}},
      .attributes = {p, dtype, squared},
      .run = [](const Context& ctx, const BoundArguments& a) {
        cdist(ctx, a.input("x1"), a.input("x2"),
              {a.get<double>("p"), a.optional<DType>("dtype"), a.flag("squared")}, a.output());
      }};
  const Schema cdist_backward{
      .name = "cdist_grad",
      .inputs = {{"x1"}, {"x2"}, grad, {"result", Role::WideOrSame, /*optional=*/true}},
      .attributes = {p, squared, Schema::accumulate()},
      .outputs = {{"dx1"}, {"dx2"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        cdist_grad(ctx, {a.input("x1"), a.input("x2"), a.input("result")}, a.input("grad"),
                   {.p = a.get<double>("p"), .squared = a.flag("squared")},
                   {a.output("dx1"), a.output("dx2"), a.accumulate()});
      }};
  const Schema nearest_forward{
      .name = "nearest",
      .inputs = {{"x1"},
                 {"x2"},
                 {"lengths1", Role::Labels, /*optional=*/true},
                 {"lengths2", Role::Labels, /*optional=*/true}},
      .attributes = {p,
                     {"k", Type::Integer, std::int64_t{1}},
                     squared,
                     {"exclude_self", Type::Flag, std::int64_t{0}},
                     dtype},
      .outputs = {{"distances"}, {"indices", Role::Indices}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        nearest(
            ctx, a.input("x1"), a.input("x2"),
            {a.get<double>("p"), a.get<std::int64_t>("k"), a.flag("squared"), a.input("lengths1"),
             a.input("lengths2"), a.flag("exclude_self"), a.optional<DType>("dtype")},
            {a.output("distances"), a.output("indices")});
      }};
  const Schema nearest_backward{
      .name = "nearest_grad",
      .inputs = {{"x1"}, {"x2"}, {"indices", Role::Indices}, grad},
      .attributes = {p, squared, Schema::accumulate()},
      .outputs = {{"dx1"}, {"dx2"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        nearest_grad(ctx, {a.input("x1"), a.input("x2"), a.input("indices")}, a.input("grad"),
                     {.p = a.get<double>("p"), .squared = a.flag("squared")},
                     {a.output("dx1"), a.output("dx2"), a.accumulate()});
      }};
  return {cdist_forward, cdist_backward, nearest_forward, nearest_backward};
}

}  // namespace pullback
