#include "pullback/pairwise.h"

#include "ops/indices.h"
#include "ops/p_norm_job.h"
#include "ops/schema.h"
#include "plan/axes.h"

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

/// Checks two sets of points. The norm is left for the caller to fill in.
Pairs read_points(Call& call, const Tensor& x1, const Tensor& x2) {
  call.read("x1", x1, Accepts::Floats);
  call.read("x2", x2, Accepts::Floats);
  if (x1.rank() < 2 || x2.rank() < 2 || x1.shape().back() != x2.shape().back()) {
    call.refuse("x1 and x2 must have shapes (..., n, d) and (..., m, d), got ", x1.shape(), " and ",
                x2.shape());
  }
  const Shape batch = call.broadcast(batch_of(x1), batch_of(x2), "the leading axes of x1 and x2");
  return {.dtype = x1.dtype(),
          .batch = batch,
          .n = x1.shape()[x1.rank() - 2],
          .m = x2.shape()[x2.rank() - 2],
          .d = x1.shape().back(),
          .a = operand_of(x1, batch.size() + 2),
          .b = operand_of(x2, batch.size() + 2)};
}

Tensor as_rows(const Tensor& points) { return points.defined() ? points.unsqueeze(-2) : points; }
Tensor as_columns(const Tensor& points) { return points.defined() ? points.unsqueeze(-3) : points; }

/// cdist is the dist of (..., n, 1, d) and (..., 1, m, d) over the last axis.
PNormJob read_cdist(Call& call, const Tensor& x1, const Tensor& x2, double p) {
  const Pairs pairs = read_points(call, x1, x2);
  const Shape shape = appended(pairs.batch, {pairs.n, pairs.m, pairs.d});
  call.named([&] { return element_count(shape); });
  return {call, as_rows(x1), as_columns(x2), shape, p, -1, /*keepdim=*/false};
}

Pairs read_nearest(Call& call, const Tensor& x1, const Tensor& x2, double p) {
  Pairs pairs = read_points(call, x1, x2);
  if (!(p > 0)) call.refuse("p must be above 0, got ", Scalar(p));
  pairs.norm = p_norm_for(call, p);
  pairs.parameters = {.p = p, .terms = pairs.d};
  return pairs;
}

void check_k(const Call& call, const char* name, std::int64_t k, std::int64_t m) {
  if (k < 1 || k > std::min(m, kMaxNeighbours)) {
    call.refuse(name, " must be at least 1, and at most ", kMaxNeighbours, " and the ", m,
                " rows of x2, got ", k);
  }
}

}  // namespace

void cdist(const Context& ctx, const Tensor& x1, const Tensor& x2, const CdistOptions& options,
           Tensor* out) {
  Call call(ctx, "cdist");
  const PNormJob job = read_cdist(call, x1, x2, options.p);
  const DType dtype = p_norm_dtype(call, x1.dtype(), options.dtype);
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
  const PNormJob job = read_cdist(call, x1, x2, options.p);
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
  const Pairs pairs = read_nearest(call, x1, x2, options.p);
  check_k(call, "k", options.k, pairs.m);
  const Shape shape = appended(pairs.batch, {pairs.n, options.k});
  const Tensor& distances = call.output_like({}, "distances", out.distances, shape, pairs.dtype);
  const Tensor& indices = call.output_like({}, "indices", out.indices, shape, DType::Int64);
  if (distances.size() > 0 || indices.size() > 0) {
    call.add_launch(Nearest{pairs, options.k, operand_of(distances, shape.size()),
                            operand_of(indices, shape.size())});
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
  const Pairs pairs = read_nearest(call, x1, x2, options.p);
  call.read_indices("indices", indices);
  const std::int64_t k = indices.rank() > 0 ? indices.shape().back() : 1;
  const Shape shape = appended(pairs.batch, {pairs.n, k});
  call.expect_shape("indices", indices, shape);
  check_k(call, "k, the last axis of indices,", k, pairs.m);
  call.read_wide_or_same("grad", grad);
  call.expect_shape("grad", grad, shape);
  if (const auto row = find_out_of_range(call, indices, pairs.m)) {
    call.refuse("indices must be row numbers of x2, from 0 to ", pairs.m - 1, ", got ", *row);
  }

  call.accumulate(out.accumulate, 2);
  const Tensor& dx1 = call.output_like(x1, "dx1", out.dx1, x1.shape(), pairs.dtype);
  const Tensor& dx2 = call.output_like(x2, "dx2", out.dx2, x2.shape(), pairs.dtype);
  if (indices.size() == 0) {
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
  const Schema::Input grad{"grad", Role::WideOrSame};

  const Schema cdist_forward{.name = "cdist",
                             .inputs = {{"x1"}, {"x2"}},
                             .attributes = {p, {"dtype", Type::DType, Schema::kNone}},
                             .run = [](const Context& ctx, const BoundArguments& a) {
                               cdist(ctx, a.input("x1"), a.input("x2"),
                                     {a.get<double>("p"), a.optional<DType>("dtype")}, a.output());
                             }};
  const Schema cdist_backward{
      .name = "cdist_grad",
      .inputs = {{"x1"}, {"x2"}, grad, {"result", Role::WideOrSame, /*optional=*/true}},
      .attributes = {p, Schema::accumulate()},
      .outputs = {{"dx1"}, {"dx2"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        cdist_grad(ctx, {a.input("x1"), a.input("x2"), a.input("result")}, a.input("grad"),
                   {a.get<double>("p")}, {a.output("dx1"), a.output("dx2"), a.accumulate()});
      }};
  const Schema nearest_forward{.name = "nearest",
                               .inputs = {{"x1"}, {"x2"}},
                               .attributes = {p, {"k", Type::Integer, std::int64_t{1}}},
                               .outputs = {{"distances"}, {"indices", Role::Indices}},
                               .run = [](const Context& ctx, const BoundArguments& a) {
                                 nearest(ctx, a.input("x1"), a.input("x2"),
                                         {a.get<double>("p"), a.get<std::int64_t>("k")},
                                         {a.output("distances"), a.output("indices")});
                               }};
  const Schema nearest_backward{
      .name = "nearest_grad",
      .inputs = {{"x1"}, {"x2"}, {"indices", Role::Indices}, grad},
      .attributes = {p, Schema::accumulate()},
      .outputs = {{"dx1"}, {"dx2"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        nearest_grad(ctx, {a.input("x1"), a.input("x2"), a.input("indices")}, a.input("grad"),
                     {a.get<double>("p")}, {a.output("dx1"), a.output("dx2"), a.accumulate()});
      }};
  return {cdist_forward, cdist_backward, nearest_forward, nearest_backward};
}

}  // namespace pullback
