#include "pullback/normalization.h"

#include "math/row_formulas.h"
#include "ops/rows_of.h"
#include "ops/schema.h"

namespace pullback {
namespace {

/// What every norm checks: its input, its weight and their attributes.
class Normalizing {
 public:
  Normalizing(Call& call, const char* name, const Tensor& x, const Tensor& weight, double eps,
              double offset = 0)
      : call_(call), x_(x), weight_(weight), rows_(call, name, x) {
    rows_.read_weight(call, "weight", weight);
    attributes_.eps = wide_attribute(call, "eps", eps, rows_.dtype, Sign::NotNegative);
    attributes_.offset = wide_attribute(call, "offset", offset, rows_.dtype);
    if (!weight.defined()) attributes_.offset = 1;
  }

  const RowsOf& rows() const { return rows_; }

  void read_like_x(const char* name, const Tensor& input) const {
    call_.read(name, input, Accepts::Floats);
    call_.expect_shape(name, input, x_.shape());
  }
  const Tensor& output_like_x(const char* name, Tensor* out) const {
    return call_.output(name, out, x_.shape(), rows_.dtype, x_.size());
  }

  const Tensor& column_gradient(const char* name, Tensor* out) const {
    DType dtype = weight_.defined() ? weight_.dtype() : rows_.dtype;
    if (out != nullptr && out->has_values() &&
        (out->dtype() == rows_.dtype || out->dtype() == wide_type(rows_.dtype))) {
      dtype = out->dtype();
    }
    return call_.output(name, out, {rows_.width}, dtype);
  }
  const Tensor& weight_gradient(Tensor* out) const {
    return column_gradient("dweight", weight_.defined() ? out : nullptr);
  }

  template <class F>
  void run(Tensors operands) const {
    call_.rows({math::kRowFormula<F>, rows_.dtype, rows_.shape, rows_.width, attributes_},
               operands);
    call_.finish();
  }

 private:
  Call& call_;
  const Tensor& x_;
  const Tensor& weight_;
  RowsOf rows_;
  math::Normalization::Attributes<double> attributes_{};
};

void rms_backward(Call& call, const char* name, const Tensor& x, const Tensor& weight,
                  const Tensor& grad, const Tensor& grad_total, const RmsNormOptions& options,
                  const RmsNormGradients& out) {
  const Normalizing norm(call, name, x, weight, options.eps, options.offset);
  norm.read_like_x("grad", grad);
  if (grad_total.defined()) norm.read_like_x("grad_total", grad_total);
  call.accumulate(out.accumulate, 2);
  const Tensor& dx = norm.output_like_x("dx", out.dx);
  const Tensor& dweight = norm.weight_gradient(out.dweight);
  if (grad_total.defined() && dx.defined()) {
    norm.run<math::RmsNormGrad<true>>({x, weight, grad, grad_total, dx, dweight, kAbsent});
  } else {
    norm.run<math::RmsNormGrad<false>>({x, weight, grad, kAbsent, dx, dweight, kAbsent});
  }
}

}  // namespace

void rms_norm(const Context& ctx, const Tensor& x, const Tensor& weight,
              const RmsNormOptions& options, Tensor* out) {
  Call call(ctx, "rms_norm");
  const Normalizing norm(call, "x", x, weight, options.eps, options.offset);
  norm.run<math::RmsNorm<false>>({x, kAbsent, weight, norm.output_like_x("out", out), kAbsent});
}

void add_rms_norm(const Context& ctx, const Tensor& x, const Tensor& residual, const Tensor& weight,
                  const RmsNormOptions& options, const AddRmsNormOutputs& out) {
  Call call(ctx, "add_rms_norm");
  const Normalizing norm(call, "x", x, weight, options.eps, options.offset);
  norm.read_like_x("residual", residual);
  const Tensor& result = norm.output_like_x("out", out.result);
  const Tensor& total = norm.output_like_x("total", out.total);
  norm.run<math::RmsNorm<true>>({x, residual, weight, result, total});
}

void layer_norm(const Context& ctx, const Tensor& x, const Tensor& weight, const Tensor& bias,
                const LayerNormOptions& options, Tensor* out) {
  Call call(ctx, "layer_norm");
  const Normalizing norm(call, "x", x, weight, options.eps);
  norm.rows().read_weight(call, "bias", bias);
  norm.run<math::LayerNorm>({x, weight, bias, norm.output_like_x("out", out)});
}

Tensor rms_norm(const Context& ctx, const Tensor& x, const Tensor& weight,
                const RmsNormOptions& options) {
  return returned([&](Tensor* out) { rms_norm(ctx, x, weight, options, out); });
}
NormalizedSum add_rms_norm(const Context& ctx, const Tensor& x, const Tensor& residual,
                           const Tensor& weight, const RmsNormOptions& options) {
  NormalizedSum made;
  add_rms_norm(ctx, x, residual, weight, options, {&made.result, &made.total});
  return made;
}
Tensor layer_norm(const Context& ctx, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const LayerNormOptions& options) {
  return returned([&](Tensor* out) { layer_norm(ctx, x, weight, bias, options, out); });
}

void rms_norm_grad(const Context& ctx, const RmsNormSaved& saved, const Tensor& grad,
                   const RmsNormOptions& options, const RmsNormGradients& out) {
  Call call(ctx, "rms_norm_grad");
  rms_backward(call, "x", saved.x, saved.weight, grad, kAbsent, options, out);
}

void add_rms_norm_grad(const Context& ctx, const AddRmsNormSaved& saved, const Tensor& grad,
                       const Tensor& grad_total, const RmsNormOptions& options,
                       const RmsNormGradients& out) {
  Call call(ctx, "add_rms_norm_grad");
  rms_backward(call, "total", saved.total, saved.weight, grad, grad_total, options, out);
}

void layer_norm_grad(const Context& ctx, const LayerNormSaved& saved, const Tensor& grad,
                     const LayerNormOptions& options, const LayerNormGradients& out) {
  Call call(ctx, "layer_norm_grad");
  const auto& [x, weight] = saved;
  const Normalizing norm(call, "x", x, weight, options.eps);
  norm.read_like_x("grad", grad);
  call.accumulate(out.accumulate, 3);
  const Tensor& dx = norm.output_like_x("dx", out.dx);
  const Tensor& dweight = norm.weight_gradient(out.dweight);
  const Tensor& dbias = norm.column_gradient("dbias", out.dbias);
  norm.run<math::LayerNormGrad>({x, weight, grad, kAbsent, dx, dweight, dbias});
}

std::vector<Schema> normalization_schemas() {
  using Role = Schema::Role;
  const Schema::Input weight{"weight", Role::WideOrSame, /*optional=*/true};
  const Schema::Output dweight{"dweight", Role::WideOrSame};
  const Schema::Attribute rms_eps{"eps", Schema::Type::Real, RmsNormOptions().eps};
  const Schema::Attribute layer_eps{"eps", Schema::Type::Real, LayerNormOptions().eps};
  const Schema::Attribute offset{"offset", Schema::Type::Real, 0.0};
  static constexpr auto kRms = [](const BoundArguments& a) {
    return RmsNormOptions{a.get<double>("eps"), a.get<double>("offset")};
  };
  static constexpr auto kGradients = [](const BoundArguments& a) {
    return RmsNormGradients{a.output("dx"), a.output("dweight"), a.accumulate()};
  };

  const Schema rms_forward{.name = "rms_norm",
                           .inputs = {{"x"}, weight},
                           .attributes = {rms_eps, offset},
                           .run = [](const Context& ctx, const BoundArguments& a) {
                             rms_norm(ctx, a.input("x"), a.input("weight"), kRms(a), a.output());
                           }};
  const Schema rms_backward{.name = "rms_norm_grad",
                            .inputs = {{"x"}, weight, {"grad"}},
                            .attributes = {rms_eps, offset, Schema::accumulate()},
                            .outputs = {{"dx"}, dweight},
                            .run = [](const Context& ctx, const BoundArguments& a) {
                              rms_norm_grad(ctx, {a.input("x"), a.input("weight")}, a.input("grad"),
                                            kRms(a), kGradients(a));
                            }};
  const Schema add_forward{.name = "add_rms_norm",
                           .inputs = {{"x"}, {"residual"}, weight},
                           .attributes = {rms_eps, offset},
                           .outputs = {{"result"}, {"total"}},
                           .run = [](const Context& ctx, const BoundArguments& a) {
                             add_rms_norm(ctx, a.input("x"), a.input("residual"), a.input("weight"),
                                          kRms(a), {a.output(), a.output("total")});
                           }};
  const Schema add_backward{
      .name = "add_rms_norm_grad",
      .inputs = {{"total"}, weight, {"grad"}, {.name = "grad_total", .optional = true}},
      .attributes = {rms_eps, offset, Schema::accumulate()},
      .outputs = {{"dx"}, dweight},
      .run = [](const Context& ctx, const BoundArguments& a) {
        add_rms_norm_grad(ctx, {a.input("total"), a.input("weight")}, a.input("grad"),
                          a.input("grad_total"), kRms(a), kGradients(a));
      }};
  const Schema layer_forward{
      .name = "layer_norm",
      .inputs = {{"x"}, weight, {"bias", Role::WideOrSame, /*optional=*/true}},
      .attributes = {layer_eps},
      .run = [](const Context& ctx, const BoundArguments& a) {
        layer_norm(ctx, a.input("x"), a.input("weight"), a.input("bias"), {a.get<double>("eps")},
                   a.output());
      }};
  const Schema layer_backward{
      .name = "layer_norm_grad",
      .inputs = {{"x"}, weight, {"grad"}},
      .attributes = {layer_eps, Schema::accumulate()},
      .outputs = {{"dx"}, dweight, {"dbias", Role::WideOrSame}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        layer_norm_grad(ctx, {a.input("x"), a.input("weight")}, a.input("grad"),
                        {a.get<double>("eps")},
                        {a.output("dx"), a.output("dweight"), a.output("dbias"), a.accumulate()});
      }};
  return {rms_forward, rms_backward, add_forward, add_backward, layer_forward, layer_backward};
}

}  // namespace pullback
