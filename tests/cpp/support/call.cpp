#include "support/call.h"

#include <sstream>
#include <stdexcept>
#include <utility>

#include "pullback/pullback.h"

namespace pullback::test {
namespace {

using In = const std::vector<Tensor>&;
using Out = const std::vector<Tensor*>&;

NormOptions norm_options(const Call& call) {
  return {.p = call.number("p", 2),
          .axes = call.has("axis") ? Axes(call.dims("axis")) : Axes(),
          .keepdim = call.integer("keepdim", 0) != 0,
          .dtype = call.dtype()};
}

FusedOptions fused_options(const Call& call) {
  FusedOptions options{.functors = call.functors()};
  if (call.has("axis")) options.axis = call.integer("axis", -1);
  if (call.has("scale")) options.scale = call.number("scale", 0);
  return options;
}

TrilTriuOptions triangle_options(const Call& call) {
  return {.diagonal = call.integer("diagonal", 0), .lower = call.integer("lower", 1) != 0};
}

RmsNormOptions rms_options(const Call& call) {
  RmsNormOptions options;
  options.eps = call.number("eps", options.eps);
  options.offset = call.number("offset", options.offset);
  return options;
}

LayerNormOptions layer_options(const Call& call) {
  return {call.number("eps", LayerNormOptions().eps)};
}

GatedOptions gated_options(const Call& call) {
  GatedOptions options{.activation = call.text("activation", "silu"),
                       .interleaved = call.integer("interleaved", 0) != 0,
                       .alpha = call.number("alpha", 1),
                       .offset = call.number("offset", 0)};
  if (call.has("limit")) options.limit = call.number("limit", 0);
  return options;
}

RopeOptions rope_options(const Call& call) { return {call.integer("interleaved", 0) != 0}; }

CrossEntropyOptions loss_options(const Call& call, const Tensor& class_weight) {
  const std::string reduction = call.text("reduction", "mean");
  CrossEntropyOptions options{.label_smoothing = call.number("label_smoothing", 0),
                              .z_loss = call.number("z_loss", 0),
                              .scale = call.number("scale", 1),
                              .class_weight = class_weight};
  options.ignore_index = call.integer("ignore_index", options.ignore_index);
  if (reduction == "none") options.reduction = LossReduction::None;
  if (reduction == "sum") options.reduction = LossReduction::Sum;
  if (call.has("softcap")) options.softcap = call.number("softcap", 0);
  return options;
}

CdistOptions cdist_options(const Call& call) {
  return {call.number("p", 2), call.dtype(), call.integer("squared", 0) != 0};
}

NearestOptions nearest_options(const Call& call, const Tensor& lengths1, const Tensor& lengths2) {
  return {.p = call.number("p", 2),
          .k = call.integer("k", 1),
          .squared = call.integer("squared", 0) != 0,
          .lengths1 = lengths1,
          .lengths2 = lengths2,
          .exclude_self = call.integer("exclude_self", 0) != 0,
          .dtype = call.dtype()};
}

void invoke_forward(const Context& ctx, const Call& call, In in, Out out) {
  const std::string& op = call.op;
  if (op == "swiglu") return swiglu(ctx, in[0], in[1], out[0]);
  if (op == "p_norm") return p_norm(ctx, in[0], norm_options(call), out[0]);
  if (op == "dist") return dist(ctx, in[0], in[1], norm_options(call), out[0]);
  if (op == "cdist") return cdist(ctx, in[0], in[1], cdist_options(call), out[0]);
  if (op == "nearest") {
    return nearest(ctx, in[0], in[1], nearest_options(call, in[2], in[3]), {out[0], out[1]});
  }
  if (op == "fused_elemwise_activation") {
    return fused_elemwise_activation(ctx, in[0], in[1], fused_options(call), {out[0], out[1]});
  }
  if (op == "rms_norm") return rms_norm(ctx, in[0], in[1], rms_options(call), out[0]);
  if (op == "add_rms_norm") {
    return add_rms_norm(ctx, in[0], in[1], in[2], rms_options(call), {out[0], out[1]});
  }
  if (op == "layer_norm") return layer_norm(ctx, in[0], in[1], in[2], layer_options(call), out[0]);
  if (op == "gated") return gated(ctx, in[0], in[1], gated_options(call), out[0]);
  if (op == "rope") return rope(ctx, in[0], in[1], in[2], rope_options(call), out[0]);
  if (op == "cross_entropy") {
    return cross_entropy(ctx, in[0], in[1], loss_options(call, in[2]), {out[0], out[1]});
  }
  if (op == "tril") return tril(ctx, in[0], {call.integer("diagonal", 0)}, out[0]);
  if (op == "triu") return triu(ctx, in[0], {call.integer("diagonal", 0)}, out[0]);
  if (op == "tril_triu") return tril_triu(ctx, in[0], triangle_options(call), out[0]);
  if (op == "expand") return expand(ctx, in[0], call.dims("shape"), out[0]);
  if (op == "expand_as") return expand_as(ctx, in[0], in[1], out[0]);
  if (op == "sum") {
    const NormOptions options = norm_options(call);
    return sum(ctx, in[0], {options.axes, options.keepdim, options.dtype}, out[0]);
  }
  if (op == "add") return add(ctx, in[0], in[1], out[0]);
  if (op == "subtract") return subtract(ctx, in[0], in[1], out[0]);
  if (op == "scale") {
    const bool after = call.integer("bias_after_scale", 1) != 0;
    return scale(ctx, in[0], {call.scalar("scale", 1), call.scalar("bias", 0), after}, out[0]);
  }
  if (op == "full") {
    return full(ctx, call.dims("shape"), call.scalar("value", 0), {call.dtype()}, out[0]);
  }
  if (op == "copy") return copy(ctx, in[0], out[0]);
  throw std::logic_error("no op named " + op);
}

Accumulate accumulate_flags(const Call& call) {
  if (!call.has("accumulate")) return false;
  const auto* each = std::get_if<Dims>(&call.attributes.at("accumulate"));
  return each != nullptr ? Accumulate(*each) : Accumulate(call.integer("accumulate", 0) != 0);
}

void invoke_backward(const Context& ctx, const Call& call, In in, Out out) {
  const std::string& op = call.op;
  const Accumulate adds = accumulate_flags(call);
  if (op == "swiglu_grad") return swiglu_grad(ctx, {in[0], in[1]}, in[2], {out[0], out[1], adds});
  if (op == "p_norm_grad") {
    return p_norm_grad(ctx, {in[0], in[2]}, in[1], norm_options(call), {out[0], adds});
  }
  if (op == "dist_grad") {
    return dist_grad(ctx, {in[0], in[1], in[3]}, in[2], norm_options(call), {out[0], out[1], adds});
  }
  if (op == "cdist_grad") {
    return cdist_grad(ctx, {in[0], in[1], in[3]}, in[2], cdist_options(call),
                      {out[0], out[1], adds});
  }
  if (op == "nearest_grad") {
    return nearest_grad(ctx, {in[0], in[1], in[2]}, in[3], nearest_options(call, {}, {}),
                        {out[0], out[1], adds});
  }
  if (op == "fused_elemwise_activation_grad") {
    return fused_elemwise_activation_grad(ctx, {in[0], in[1], in[3], in[4]}, in[2],
                                          fused_options(call), {out[0], out[1], out[2], adds});
  }
  if (op == "rms_norm_grad") {
    return rms_norm_grad(ctx, {in[0], in[1]}, in[2], rms_options(call), {out[0], out[1], adds});
  }
  if (op == "add_rms_norm_grad") {
    return add_rms_norm_grad(ctx, {in[0], in[1]}, in[2], in[3], rms_options(call),
                             {out[0], out[1], adds});
  }
  if (op == "layer_norm_grad") {
    return layer_norm_grad(ctx, {in[0], in[1]}, in[2], layer_options(call),
                           {out[0], out[1], out[2], adds});
  }
  if (op == "gated_grad") {
    return gated_grad(ctx, {in[0], in[1]}, in[2], gated_options(call), {out[0], out[1], adds});
  }
  if (op == "rope_grad") {
    return rope_grad(ctx, {in[1], in[2]}, in[0], rope_options(call), {out[0], adds});
  }
  if (op == "cross_entropy_grad") {
    return cross_entropy_grad(ctx, {in[0], in[1], in[4]}, in[2], loss_options(call, in[3]),
                              {out[0], out[1], adds});
  }
  if (op == "tril_grad")
    return tril_grad(ctx, in[0], {call.integer("diagonal", 0)}, {out[0], adds});
  if (op == "triu_grad")
    return triu_grad(ctx, in[0], {call.integer("diagonal", 0)}, {out[0], adds});
  if (op == "tril_triu_grad")
    return tril_triu_grad(ctx, in[0], triangle_options(call), {out[0], adds});
  if (op == "expand_grad") return expand_grad(ctx, {in[0]}, in[1], {out[0], adds});
  if (op == "expand_as_grad") return expand_as_grad(ctx, {in[0]}, in[1], {out[0], adds});
  throw std::logic_error("no op named " + op);
}

struct AttributeText {
  std::string operator()(const Scalar& scalar) const { return to_string(scalar); }
  std::string operator()(const std::string& text) const { return '"' + text + '"'; }
  std::string operator()(const Dims& dims) const { return to_string(dims); }
  std::string operator()(DType dtype) const { return std::string(name(dtype)); }
};

}  // namespace

const Array& Call::input(std::size_t index) const {
  static const Array absent;
  return index < inputs.size() ? inputs[index] : absent;
}

Scalar Call::scalar(const char* name, const Scalar& otherwise) const {
  return has(name) ? std::get<Scalar>(attributes.at(name)) : otherwise;
}

double Call::number(const char* name, double otherwise) const {
  const Scalar::Value value = scalar(name, otherwise).value();
  const auto* whole = std::get_if<Index>(&value);
  return whole != nullptr ? static_cast<double>(*whole) : std::get<double>(value);
}

Index Call::integer(const char* name, Index otherwise) const {
  return std::get<Index>(scalar(name, otherwise).value());
}

const Dims& Call::dims(const char* name) const { return std::get<Dims>(attributes.at(name)); }

std::string Call::text(const char* name, const char* otherwise) const {
  return has(name) ? std::get<std::string>(attributes.at(name)) : otherwise;
}

std::string Call::functors() const { return std::get<std::string>(attributes.at("functors")); }

std::optional<DType> Call::dtype() const {
  if (!has("dtype")) return std::nullopt;
  return std::get<DType>(attributes.at("dtype"));
}

bool Call::is_optional(std::size_t input) const {
  if (op == "add_rms_norm") return input == 2;
  if (op == "nearest") return input >= 2;
  if (op.starts_with("cross_entropy")) return input >= (is_backward() ? 3 : 2);
  if (is_normalization()) return input != 0 && (input != 2 || !is_backward());
  return input == 1 && (op.starts_with("swiglu") || op.starts_with("gated"));
}

std::size_t Call::output_count() const {
  if (op == "fused_elemwise_activation_grad" || op == "layer_norm_grad") return 3;
  const bool two = op == "fused_elemwise_activation" || op.starts_with("nearest") ||
                   op == "swiglu_grad" || op.ends_with("dist_grad") || op == "gated_grad" ||
                   op == "add_rms_norm" || op.ends_with("rms_norm_grad") ||
                   op.starts_with("cross_entropy");
  return two ? 2 : 1;
}

std::string describe(const Call& call) {
  std::ostringstream text;
  text << call.op << "(";
  const char* comma = "";
  for (const Array& input : call.inputs) {
    text << std::exchange(comma, ", ");
    text << (input.has_values() ? name(input.dtype()) : input.defined() ? "shape" : "absent");
    if (input.defined()) text << to_string(input.shape());
  }
  for (const auto& [key, value] : call.attributes) {
    text << std::exchange(comma, ", ") << key << "=" << std::visit(AttributeText(), value);
  }
  text << ")";
  return text.str();
}

void invoke(const Context& ctx, const Call& call, In inputs, Out outputs) {
  constexpr std::size_t kMostOperands = 5;
  std::vector<Tensor> in = inputs;
  std::vector<Tensor*> out = outputs;
  in.resize(kMostOperands);
  out.resize(kMostOperands);
  (call.is_backward() ? invoke_backward : invoke_forward)(ctx, call, in, out);
}

Array rounded_sum(const Array& x, const Array& y) {
  Array sum(x.dtype(), x.shape());
  // A long double would round a sum of doubles twice. To a narrower sum, that does no harm.
  for (Index i = 0; i < sum.size(); ++i) sum.set(i, double(x[i]) + double(y[i]));
  return sum;
}

bool has_backward(const Call& forward) {
  for (const char* helper : {"sum", "add", "subtract", "scale", "full", "copy"}) {
    if (forward.op == helper) return false;
  }
  return !forward.is_backward() &&
         (!forward.op.starts_with("expand") || forward.inputs[0].dtype() != DType::Bool);
}

Call backward_of(const Call& forward, const Array& grad, const std::vector<Array>& results) {
  const std::string& op = forward.op;
  const Array& x = forward.input(0);
  const Array& y = forward.input(1);
  const bool is_norm = op == "p_norm" || op.ends_with("dist");

  Call backward{op + "_grad", {x, y, grad}, forward.attributes};
  for (const char* forward_only : {"dtype", "shape", "k", "exclude_self"})
    backward.attributes.erase(forward_only);
  if (op == "p_norm") backward.inputs = {x, grad};
  if (op == "nearest") backward.inputs = {x, y, results.at(1), grad};
  if (op.starts_with("tri")) backward.inputs = {grad};
  if (op.starts_with("expand")) backward.inputs = {Array::shape_only(x.shape()), grad};
  if (op == "add_rms_norm") backward.inputs = {rounded_sum(x, y), forward.input(2), grad};
  if (op == "rope") backward.inputs = {grad, y, forward.input(2)};
  if (op == "cross_entropy") {
    backward.inputs.push_back(forward.input(2));
    if (results.size() > 1 && results[1].defined()) backward.inputs.push_back(results[1]);
  }
  if (is_norm && !results.empty()) backward.inputs.push_back(results[0]);
  return backward;
}

}  // namespace pullback::test
