#include "pullback/norm.h"

#include "ops/p_norm_job.h"
#include "ops/schema.h"

namespace pullback {
namespace {

PNormJob read_p_norm(Call& call, const Tensor& x, const NormOptions& options) {
  call.read("x", x, Accepts::Floats);
  return {call, x, {}, x.shape(), options.p, options.axes, options.keepdim};
}

PNormJob read_dist(Call& call, const Tensor& x, const Tensor& y, const NormOptions& options) {
  call.read("x", x, Accepts::Floats);
  call.read("y", y, Accepts::Floats);
  const Shape shape = call.broadcast(x.shape(), y.shape());
  return {call, x, y, shape, options.p, options.axes, options.keepdim};
}

}  // namespace

void p_norm(const Context& ctx, const Tensor& x, const NormOptions& options, Tensor* out) {
  Call call(ctx, "p_norm");
  const PNormJob job = read_p_norm(call, x, options);
  const DType dtype = p_norm_dtype(call, x.dtype(), options.dtype);
  job.forward(call.output("out", out, job.result_shape(), dtype));
  call.finish();
}

void dist(const Context& ctx, const Tensor& x, const Tensor& y, const NormOptions& options,
          Tensor* out) {
  Call call(ctx, "dist");
  const PNormJob job = read_dist(call, x, y, options);
  const DType dtype = p_norm_dtype(call, x.dtype(), options.dtype);
  job.forward(call.output("out", out, job.result_shape(), dtype));
  call.finish();
}

Tensor p_norm(const Context& ctx, const Tensor& x, const NormOptions& options) {
  return returned([&](Tensor* out) { p_norm(ctx, x, options, out); });
}
Tensor dist(const Context& ctx, const Tensor& x, const Tensor& y, const NormOptions& options) {
  return returned([&](Tensor* out) { dist(ctx, x, y, options, out); });
}

void p_norm_grad(const Context& ctx, const NormSaved& saved, const Tensor& grad,
                 const NormOptions& options, const Gradient& out) {
  Call call(ctx, "p_norm_grad");
  const auto& [x, result] = saved;
  const PNormJob job = read_p_norm(call, x, options);
  job.read_grad_and_result(grad, result);
  call.accumulate(out.accumulate, 1);
  job.backward(grad, result, call.output("dx", out.dx, x.shape(), x.dtype(), job.size()), {});
  call.finish();
}

void dist_grad(const Context& ctx, const DistSaved& saved, const Tensor& grad,
               const NormOptions& options, const Gradients& out) {
  Call call(ctx, "dist_grad");
  const auto& [x, y, result] = saved;
  const PNormJob job = read_dist(call, x, y, options);
  job.read_grad_and_result(grad, result);
  call.accumulate(out.accumulate, 2);
  const Tensor& dx = call.output("dx", out.dx, x.shape(), x.dtype(), job.size());
  const Tensor& dy = call.output("dy", out.dy, y.shape(), y.dtype(), job.size());
  job.backward(grad, result, dx, dy);
  call.finish();
}

std::vector<Schema> norm_schemas() {
  using Type = Schema::Type;
  const Schema::Attribute p{"p", Type::Real, 2.0};
  const Schema::Attribute axis{"axis", Type::Dims, Schema::kNone};
  const Schema::Attribute keepdim{"keepdim", Type::Flag, std::int64_t{0}};
  const Schema::Attribute dtype{"dtype", Type::DType, Schema::kNone};
  const Schema::Input grad{"grad", Schema::Role::WideOrSame};
  const Schema::Input result{"result", Schema::Role::WideOrSame, /*optional=*/true};
  static constexpr auto kOptions = [](const BoundArguments& a, std::optional<DType> asked = {}) {
    return NormOptions{a.get<double>("p"), a.axes("axis"), a.flag("keepdim"), asked};
  };

  const Schema norm_forward{.name = "p_norm",
                            .inputs = {{"x"}},
                            .attributes = {p, axis, keepdim, dtype},
                            .run = [](const Context& ctx, const BoundArguments& a) {
                              p_norm(ctx, a.input("x"), kOptions(a, a.optional<DType>("dtype")),
                                     a.output());
                            }};
  const Schema norm_backward{.name = "p_norm_grad",
                             .inputs = {{"x"}, grad, result},
                             .attributes = {p, axis, keepdim, Schema::accumulate()},
                             .outputs = {{"dx"}},
                             .run = [](const Context& ctx, const BoundArguments& a) {
                               p_norm_grad(ctx, {a.input("x"), a.input("result")}, a.input("grad"),
                                           kOptions(a), {a.output("dx"), a.accumulate()});
                             }};
  const Schema dist_forward{.name = "dist",
                            .inputs = {{"x"}, {"y"}},
                            .attributes = {p, axis, keepdim, dtype},
                            .run = [](const Context& ctx, const BoundArguments& a) {
                              dist(ctx, a.input("x"), a.input("y"),
                                   kOptions(a, a.optional<DType>("dtype")), a.output());
                            }};
  const Schema dist_backward{.name = "dist_grad",
                             .inputs = {{"x"}, {"y"}, grad, result},
                             .attributes = {p, axis, keepdim, Schema::accumulate()},
                             .outputs = {{"dx"}, {"dy"}},
                             .run = [](const Context& ctx, const BoundArguments& a) {
                               dist_grad(ctx, {a.input("x"), a.input("y"), a.input("result")},
                                         a.input("grad"), kOptions(a),
                                         {a.output("dx"), a.output("dy"), a.accumulate()});
                             }};
  return {norm_forward, norm_backward, dist_forward, dist_backward};
}

}  // namespace pullback
