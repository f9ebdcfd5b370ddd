#include "ops.h"

#include <string>
#include <unordered_map>

namespace pullback::python {
namespace {

template <void (*kOp)(const Context&, const Tensor&, const Tensor&, Tensor*)>
nb::object binary(Invocation& call, const Tensor& x, const Tensor& y) {
  Tensor* out = call.output();
  return call.run([&](const Context& ctx) { kOp(ctx, x, y, out); });
}

template <void (*kOp)(const Context&, const Tensor&, const Tensor&, Tensor*)>
nb::object arithmetic(Invocation& call) {
  const Tensor& x = call.input("x");
  return binary<kOp>(call, x, call.input("y"));
}

template <class Options, void (*kOp)(const Context&, const Tensor&, const Options&, Tensor*),
          Options (*kReadOptions)(Invocation&)>
nb::object unary(Invocation& call) {
  const Tensor& x = call.input("x");
  const Options options = kReadOptions(call);
  Tensor* out = call.output();
  return call.run([&](const Context& ctx) { kOp(ctx, x, options, out); });
}

nb::object run_swiglu(Invocation& call) {
  const Tensor& x = call.input("x");
  return binary<swiglu>(call, x, call.optional_input("y"));
}

nb::object run_swiglu_grad(Invocation& call) {
  const Tensor& x = call.input("x");
  const Argument given_y = call.next("y");
  const bool packed = given_y.value.is_none();
  const Tensor& y = call.optional_input(given_y);
  const Tensor& grad = call.input("grad");
  const auto out = call.gradients(2, packed ? 1 : 2);
  return call.run([&](const Context& ctx) { swiglu_grad(ctx, {x, y}, grad, {out[0], out[1]}); });
}

NormOptions norm_grad_options(Invocation& call) {
  return {call.next("p").real(), call.next("axis").axes(), call.next("keepdim").flag()};
}

NormOptions norm_options(Invocation& call) {
  NormOptions options = norm_grad_options(call);
  options.dtype = call.next("dtype").dtype();
  return options;
}

nb::object run_p_norm_grad(Invocation& call) {
  const Tensor& x = call.input("x");
  const Tensor& grad = call.input("grad");
  const Tensor& result = call.optional_input("result");
  const NormOptions options = norm_grad_options(call);
  Tensor* dx = call.output();
  return call.run([&](const Context& ctx) { p_norm_grad(ctx, {x, result}, grad, options, {dx}); });
}

nb::object run_dist(Invocation& call) {
  const Tensor& x = call.input("x");
  const Tensor& y = call.input("y");
  const NormOptions options = norm_options(call);
  Tensor* out = call.output();
  return call.run([&](const Context& ctx) { dist(ctx, x, y, options, out); });
}

nb::object run_dist_grad(Invocation& call) {
  const Tensor& x = call.input("x");
  const Tensor& y = call.input("y");
  const Tensor& grad = call.input("grad");
  const Tensor& result = call.optional_input("result");
  const NormOptions options = norm_grad_options(call);
  const auto out = call.gradients();
  return call.run([&](const Context& ctx) {
    dist_grad(ctx, {x, y, result}, grad, options, {out[0], out[1]});
  });
}

nb::object run_cdist(Invocation& call) {
  const Tensor& x1 = call.input("x1");
  const Tensor& x2 = call.input("x2");
  const CdistOptions options{call.next("p").real(), call.next("dtype").dtype()};
  Tensor* out = call.output();
  return call.run([&](const Context& ctx) { cdist(ctx, x1, x2, options, out); });
}

nb::object run_cdist_grad(Invocation& call) {
  const Tensor& x1 = call.input("x1");
  const Tensor& x2 = call.input("x2");
  const Tensor& grad = call.input("grad");
  const Tensor& result = call.optional_input("result");
  const CdistOptions options{call.next("p").real()};
  const auto out = call.gradients();
  return call.run([&](const Context& ctx) {
    cdist_grad(ctx, {x1, x2, result}, grad, options, {out[0], out[1]});
  });
}

nb::object run_nearest(Invocation& call) {
  const Tensor& x1 = call.input("x1");
  const Tensor& x2 = call.input("x2");
  const NearestOptions options{call.next("p").real(), call.next("k").integer()};
  const auto out = call.pair_of_outputs();
  return call.run([&](const Context& ctx) { nearest(ctx, x1, x2, options, {out[0], out[1]}); });
}

nb::object run_nearest_grad(Invocation& call) {
  const Tensor& x1 = call.input("x1");
  const Tensor& x2 = call.input("x2");
  const Tensor& indices = call.input("indices");
  const Tensor& grad = call.input("grad");
  const NearestOptions options{call.next("p").real()};
  const auto out = call.gradients();
  return call.run([&](const Context& ctx) {
    nearest_grad(ctx, {x1, x2, indices}, grad, options, {out[0], out[1]});
  });
}

FusedOptions fused_options(Invocation& call) {
  FusedOptions options{call.next("functors").functors()};
  if (const Argument axis = call.next("axis"); !axis.value.is_none()) options.axis = axis.integer();
  const Argument factor = call.next("scale");
  if (!factor.value.is_none() && options.functors.needs_scale()) options.scale = factor.real();
  return options;
}

nb::object run_fused(Invocation& call) {
  const Tensor& x = call.input("x");
  const Tensor& y = call.input("y");
  const FusedOptions options = fused_options(call);
  const auto out = call.next("save_intermediate").flag() ? call.pair_of_outputs()
                                                         : Invocation::Outputs{call.output()};
  return call.run([&](const Context& ctx) {
    fused_elemwise_activation(ctx, x, y, options, {out[0], out[1]});
  });
}

nb::object run_fused_grad(Invocation& call) {
  const Argument given_x = call.next("x");
  const Argument given_y = call.next("y");
  const Argument given_grad = call.next("grad");
  const Argument given_result = call.next("result");
  const Argument given_intermediate = call.next("intermediate");
  const FusedOptions options = fused_options(call);

  // An operand whose values the backward never reads may have any dtype and device.
  const SavedValues read = options.functors.backward_needs().front();
  const Tensor& x = read.x ? call.input(given_x) : call.shape_input(given_x);
  const Tensor& y = read.y ? call.input(given_y) : call.shape_input(given_y);
  const Tensor& grad = call.input(given_grad);
  const Tensor& result = call.optional_input(given_result);
  const Tensor& intermediate = call.optional_input(given_intermediate);
  const auto out = call.gradients(3);
  return call.run([&](const Context& ctx) {
    fused_elemwise_activation_grad(ctx, {x, y, result, intermediate}, grad, options,
                                   {out[0], out[1], out[2]});
  });
}

TriangleOptions triangle_options(Invocation& call) { return {call.next("diagonal").integer()}; }

template <auto kOp>
nb::object triangle_grad(Invocation& call) {
  const Tensor& grad = call.input("grad");
  const TriangleOptions options = triangle_options(call);
  Tensor* dx = call.output();
  return call.run([&](const Context& ctx) { kOp(ctx, grad, options, {dx}); });
}

Shape target_shape(Invocation& call) { return call.next("shape").dims(); }

nb::object run_expand_as(Invocation& call) {
  const Tensor& x = call.input("x");
  return binary<expand_as>(call, x, call.shape_input(call.next("y")));
}

template <auto kOp>
nb::object expansion_grad(Invocation& call) {
  const Tensor& x = call.shape_input(call.next("x"));
  const Tensor& grad = call.input("grad");
  Tensor* dx = call.output();
  return call.run([&](const Context& ctx) { kOp(ctx, {x}, grad, {dx}); });
}

SumOptions sum_options(Invocation& call) {
  return {call.next("axis").axes(), call.next("keepdim").flag(), call.next("dtype").dtype()};
}

ScaleOptions scale_options(Invocation& call) {
  return {call.next("scale").scalar(), call.next("bias").scalar(),
          call.next("bias_after_scale").flag()};
}

nb::object run_full(Invocation& call) {
  const Shape shape = target_shape(call);
  const Scalar value = call.next("value").scalar();
  const FullOptions options{call.next("dtype").dtype()};
  Tensor* out = call.output();
  return call.run([&](const Context& ctx) { full(ctx, shape, value, options, out); });
}

nb::object run_copy(Invocation& call) {
  const Tensor& x = call.input("x");
  Tensor* out = call.output();
  return call.run([&](const Context& ctx) { copy(ctx, x, out); });
}

}  // namespace

nb::object run_op(std::string_view name, Caller caller, Objects arguments) {
  static const std::unordered_map<std::string_view, nb::object (*)(Invocation&)> kOps{
      {"swiglu", run_swiglu},
      {"swiglu_grad", run_swiglu_grad},
      {"p_norm", unary<NormOptions, p_norm, norm_options>},
      {"p_norm_grad", run_p_norm_grad},
      {"dist", run_dist},
      {"dist_grad", run_dist_grad},
      {"cdist", run_cdist},
      {"cdist_grad", run_cdist_grad},
      {"nearest", run_nearest},
      {"nearest_grad", run_nearest_grad},
      {"fused_elemwise_activation", run_fused},
      {"fused_elemwise_activation_grad", run_fused_grad},
      {"tril", unary<TriangleOptions, tril, triangle_options>},
      {"tril_grad", triangle_grad<tril_grad>},
      {"triu", unary<TriangleOptions, triu, triangle_options>},
      {"triu_grad", triangle_grad<triu_grad>},
      {"expand", unary<Shape, expand, target_shape>},
      {"expand_grad", expansion_grad<expand_grad>},
      {"expand_as", run_expand_as},
      {"expand_as_grad", expansion_grad<expand_as_grad>},
      {"sum", unary<SumOptions, sum, sum_options>},
      {"add", arithmetic<add>},
      {"subtract", arithmetic<subtract>},
      {"scale", unary<ScaleOptions, scale, scale_options>},
      {"full", run_full},
      {"copy", run_copy},
  };
  const auto op = kOps.find(name);
  if (op == kOps.end()) throw Error(ErrorCode::NotFound, "no op is named " + std::string(name));
  return naming_op(name, [&] {
    Invocation call(name, caller, arguments);
    return op->second(call);
  });
}

}  // namespace pullback::python
