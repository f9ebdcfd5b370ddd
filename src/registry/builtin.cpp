#include "registry/builtin.h"

#include "pullback/pullback.h"

namespace pullback {
namespace {

using Ctx = const Context&;
using Args = const ArgumentReader&;

double p_of(Args a) { return a.real("p").value_or(2); }
NormOptions norm_options(Args a) {
  return {p_of(a), a.axes(), a.flag("keepdim", false), a.dtype()};
}
FusedOptions fused_options(Args a) {
  return {a.required(&ArgumentReader::text, "functors"), a.whole("axis"), a.real("scale")};
}
TriangleOptions diagonal(Args a) { return {a.whole("diagonal").value_or(0)}; }
TrilTriuOptions side(Args a) { return {diagonal(a).diagonal, a.flag("lower", true)}; }
Shape shape_of(Args a) { return a.required(&ArgumentReader::dims, "shape"); }

std::vector<BuiltinOp> make_table() {
  using enum Accepts;
  // clang-format off
  return {
    {"swiglu", {2, 1, {}, Floats}, [](Ctx c, Args a) {
      swiglu(c, a.input(0), a.input(1), a.output(0)); }},
    {"swiglu_grad", {3, 2, {}, Floats}, [](Ctx c, Args a) {
      swiglu_grad(c, {a.input(0), a.input(1)}, a.input(2), {a.output(0), a.output(1)}); }},

    {"p_norm", {1, 1, {"p", "axis", "keepdim", "dtype"}, Floats}, [](Ctx c, Args a) {
      p_norm(c, a.input(0), norm_options(a), a.output(0)); }},
    {"p_norm_grad", {3, 1, {"p", "axis", "keepdim"}, Floats}, [](Ctx c, Args a) {
      p_norm_grad(c, {a.input(0), a.input(2)}, a.input(1), norm_options(a), {a.output(0)}); }},
    {"dist", {2, 1, {"p", "axis", "keepdim", "dtype"}, Floats}, [](Ctx c, Args a) {
      dist(c, a.input(0), a.input(1), norm_options(a), a.output(0)); }},
    {"dist_grad", {4, 2, {"p", "axis", "keepdim"}, Floats}, [](Ctx c, Args a) {
      dist_grad(c, {a.input(0), a.input(1), a.input(3)}, a.input(2), norm_options(a),
                {a.output(0), a.output(1)}); }},

    {"cdist", {2, 1, {"p", "dtype"}, Floats}, [](Ctx c, Args a) {
      cdist(c, a.input(0), a.input(1), {p_of(a), a.dtype()}, a.output(0)); }},
    {"cdist_grad", {4, 2, {"p"}, Floats}, [](Ctx c, Args a) {
      cdist_grad(c, {a.input(0), a.input(1), a.input(3)}, a.input(2), {p_of(a)},
                 {a.output(0), a.output(1)}); }},
    {"nearest", {2, 2, {"p", "k"}, Floats}, [](Ctx c, Args a) {
      nearest(c, a.input(0), a.input(1), {p_of(a), a.whole("k").value_or(1)},
              {a.output(0), a.output(1)}); }},
    {"nearest_grad", {4, 2, {"p"}, Floats}, [](Ctx c, Args a) {
      nearest_grad(c, {a.input(0), a.input(1), a.input(2)}, a.input(3), {p_of(a)},
                   {a.output(0), a.output(1)}); }},

    {"fused_elemwise_activation", {2, 2, {"functors", "axis", "scale"}, Floats}, [](Ctx c, Args a) {
      fused_elemwise_activation(c, a.input(0), a.input(1), fused_options(a),
                                {a.output(0), a.output(1)}); }},
    {"fused_elemwise_activation_grad", {5, 3, {"functors", "axis", "scale"}, Floats, 2},
     [](Ctx c, Args a) {
      fused_elemwise_activation_grad(c, {a.input(0), a.input(1), a.input(3), a.input(4)}, a.input(2),
                                     fused_options(a), {a.output(0), a.output(1), a.output(2)}); }},

    {"tril", {1, 1, {"diagonal"}, All}, [](Ctx c, Args a) {
      tril(c, a.input(0), diagonal(a), a.output(0)); }},
    {"tril_grad", {1, 1, {"diagonal"}, All}, [](Ctx c, Args a) {
      tril_grad(c, a.input(0), diagonal(a), {a.output(0)}); }},
    {"triu", {1, 1, {"diagonal"}, All}, [](Ctx c, Args a) {
      triu(c, a.input(0), diagonal(a), a.output(0)); }},
    {"triu_grad", {1, 1, {"diagonal"}, All}, [](Ctx c, Args a) {
      triu_grad(c, a.input(0), diagonal(a), {a.output(0)}); }},
    {"tril_triu", {1, 1, {"diagonal", "lower"}, All}, [](Ctx c, Args a) {
      tril_triu(c, a.input(0), side(a), a.output(0)); }},
    {"tril_triu_grad", {1, 1, {"diagonal", "lower"}, All}, [](Ctx c, Args a) {
      tril_triu_grad(c, a.input(0), side(a), {a.output(0)}); }},

    {"expand", {1, 1, {"shape"}, All}, [](Ctx c, Args a) {
      expand(c, a.input(0), shape_of(a), a.output(0)); }},
    {"expand_grad", {2, 1, {}, AllButBool, 1}, [](Ctx c, Args a) {
      expand_grad(c, {a.input(0)}, a.input(1), {a.output(0)}); }},
    {"expand_as", {2, 1, {}, All}, [](Ctx c, Args a) {
      expand_as(c, a.input(0), a.input(1), a.output(0)); }},
    {"expand_as_grad", {2, 1, {}, AllButBool, 1}, [](Ctx c, Args a) {
      expand_as_grad(c, {a.input(0)}, a.input(1), {a.output(0)}); }},

    {"sum", {1, 1, {"axis", "keepdim", "dtype"}, All}, [](Ctx c, Args a) {
      sum(c, a.input(0), {a.axes(), a.flag("keepdim", false), a.dtype()}, a.output(0)); }},
    {"add", {2, 1, {}, AllButBool}, [](Ctx c, Args a) {
      add(c, a.input(0), a.input(1), a.output(0)); }},
    {"subtract", {2, 1, {}, AllButBool}, [](Ctx c, Args a) {
      subtract(c, a.input(0), a.input(1), a.output(0)); }},
    {"scale", {1, 1, {"scale", "bias", "bias_after_scale"}, AllButBool}, [](Ctx c, Args a) {
      scale(c, a.input(0), {a.scalar("scale").value_or(1), a.scalar("bias").value_or(0),
                            a.flag("bias_after_scale", true)}, a.output(0)); }},
    {"full", {0, 1, {"shape", "value", "dtype"}, All}, [](Ctx c, Args a) {
      full(c, shape_of(a), a.required(&ArgumentReader::scalar, "value"), {a.dtype()},
           a.output(0)); }},
    {"copy", {1, 1, {}, All}, [](Ctx c, Args a) { copy(c, a.input(0), a.output(0)); }},
  };
  // clang-format on
}

}  // namespace

void BuiltinOp::operator()(const Context& ctx, const Arguments& arguments) const {
  if (arguments.inputs.size() > signature.inputs || arguments.outputs.size() > signature.outputs) {
    fail(ErrorCode::InvalidArgument, name, ": takes ", signature.inputs, " inputs and ",
         signature.outputs, " outputs, got ", arguments.inputs.size(), " and ",
         arguments.outputs.size());
  }
  for (const auto& [attribute, value] : arguments.attributes) {
    if (std::ranges::count(signature.attributes, attribute) == 0) {
      fail(ErrorCode::InvalidArgument, name, ": the attributes are [", join(signature.attributes),
           "], got ", quoted(attribute));
    }
  }
  run(ctx, ArgumentReader(name, arguments));
}

std::span<const BuiltinOp> builtin_ops() {
  static const std::vector<BuiltinOp> table = make_table();
  return table;
}

}  // namespace pullback
