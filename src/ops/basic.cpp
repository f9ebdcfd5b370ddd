#include "pullback/basic.h"

#include "math/formulas.h"
#include "ops/reduction.h"
#include "ops/reinterpret.h"
#include "ops/scalars.h"
#include "ops/schema.h"
#include "ops/transfer.h"
#include "ops/unit_axes.h"

namespace pullback {
namespace {

DType dtype_of_sum(const Call& call, DType input, std::optional<DType> asked) {
  const DType usual = input == DType::Bool || is_integer(input) ? DType::Int64 : input;
  const DType dtype = asked.value_or(usual);
  if (dtype == DType::Bool || (dtype != usual && dtype != input && dtype != wide_type(input))) {
    const DType other = input == DType::Bool ? usual : wide_type(input);
    call.refuse_type("dtype must be ", usual, other == usual ? "" : concat(" or ", other),
                     " when x is ", input, ", got ", dtype);
  }
  return dtype;
}

void add_with_sign(const Context& ctx, const char* op, const Tensor& x, const Tensor& y, int sign,
                   Tensor* out) {
  Call call(ctx, op);
  call.read("x", x, Accepts::AllButBool);
  call.read("y", y, Accepts::AllButBool);
  const Shape shape = call.broadcast(x.shape(), y.shape());
  const Tensor result =
      as_reals(call, call.output("out", out, shape, x.dtype(), element_count(shape)));
  call.sweep({math::kFormula<math::SignedSum>,
              result.dtype(),
              result.shape(),
              {.scale = static_cast<double>(sign), .integer_scale = sign}},
             {as_reals(call, x), as_reals(call, y)}, {result});
  call.finish();
}

math::Parameters affine_parameters(const Call& call, const ScaleOptions& options, DType dtype) {
  const bool bias_first = !options.bias_after_scale;
  if (is_integer(dtype)) {
    return {.integer_scale = integer_value(call, "scale", options.scale, dtype),
            .integer_bias = integer_value(call, "bias", options.bias, dtype),
            .bias_first = bias_first};
  }
  const std::complex<double> scale = number(call, "scale", options.scale, dtype);
  const std::complex<double> bias = number(call, "bias", options.bias, dtype);
  return {.scale = scale.real(),
          .scale_imag = scale.imag(),
          .bias = bias.real(),
          .bias_imag = bias.imag(),
          .bias_first = bias_first};
}

}  // namespace

void sum(const Context& ctx, const Tensor& x, const SumOptions& options, Tensor* out) {
  Call call(ctx, "sum");
  const DType dtype = dtype_of_sum(call, call.read("x", x, Accepts::All), options.dtype);
  const Reduced reduced(call, x.shape(), options.axes, options.keepdim);
  const Tensor& result = call.output("out", out, reduced.result, dtype, x.size());
  sum_down(call, x, with_unit_axes(result, reduced.kept));
  call.finish();
}

void add(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out) {
  add_with_sign(ctx, "add", x, y, 1, out);
}
void subtract(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out) {
  add_with_sign(ctx, "subtract", x, y, -1, out);
}

void scale(const Context& ctx, const Tensor& x, const ScaleOptions& options, Tensor* out) {
  Call call(ctx, "scale");
  const DType dtype = call.read("x", x, Accepts::AllButBool);
  const math::Parameters parameters = affine_parameters(call, options, dtype);
  const Tensor& result = call.output("out", out, x.shape(), dtype, x.size());
  if (is_complex(result.dtype())) {
    const Tensor real = complex_part(call, x, 0);
    call.sweep({math::kFormula<math::ComplexAffine>, real.dtype(), x.shape(), parameters},
               {real, complex_part(call, x, 1)},
               {complex_part(call, result, 0), complex_part(call, result, 1)});
  } else {
    call.sweep({math::kFormula<math::Affine>, dtype, x.shape(), parameters}, {x}, {result});
  }
  call.finish();
}

void full(const Context& ctx, const Shape& shape, const Scalar& value, const FullOptions& options,
          Tensor* out) {
  Call call(ctx, "full");
  const DType dtype = options.dtype.value_or(out != nullptr ? out->dtype() : DType::Float32);
  const auto element = element_of(call, "value", value, dtype);
  call.fill(call.output("out", out, shape, dtype), element);
  call.finish();
}

void copy(const Context& ctx, const Tensor& x, Tensor* out) {
  const auto is_elsewhere = [&](const Tensor& t) {
    return t.has_values() && t.device() != ctx.device();
  };
  if (ctx.device().backend == Backend::Cuda &&
      (is_elsewhere(x) || (out != nullptr && is_elsewhere(*out)))) {
    return transfer(ctx, x, out);
  }
  Call call(ctx, "copy");
  const DType dtype = call.read("x", x, Accepts::All);
  const DType to = out != nullptr && out->has_values() ? out->dtype() : dtype;
  if (to != dtype && !(is_float(dtype) && is_float(to))) {
    call.refuse_type("out must be ", dtype, " like x, since casts are between floats, got ", to);
  }
  call.move(x, call.output("out", out, x.shape(), to, x.size()));
  call.finish();
}

Tensor sum(const Context& ctx, const Tensor& x, const SumOptions& options) {
  return returned([&](Tensor* out) { sum(ctx, x, options, out); });
}
Tensor add(const Context& ctx, const Tensor& x, const Tensor& y) {
  return returned([&](Tensor* out) { add(ctx, x, y, out); });
}
Tensor subtract(const Context& ctx, const Tensor& x, const Tensor& y) {
  return returned([&](Tensor* out) { subtract(ctx, x, y, out); });
}
Tensor scale(const Context& ctx, const Tensor& x, const ScaleOptions& options) {
  return returned([&](Tensor* out) { scale(ctx, x, options, out); });
}
Tensor full(const Context& ctx, const Shape& shape, const Scalar& value,
            const FullOptions& options) {
  return returned([&](Tensor* out) { full(ctx, shape, value, options, out); });
}
Tensor copy(const Context& ctx, const Tensor& x) {
  return returned([&](Tensor* out) { copy(ctx, x, out); });
}

std::vector<Schema> basic_schemas() {
  using Type = Schema::Type;
  const Schema::Attribute dtype{"dtype", Type::DType, Schema::kNone};

  const Schema sum_schema{.name = "sum",
                          .dtypes = Accepts::All,
                          .inputs = {{"x"}},
                          .attributes = {{"axis", Type::Dims, Schema::kNone},
                                         {"keepdim", Type::Flag, std::int64_t{0}},
                                         dtype},
                          .run = [](const Context& ctx, const BoundArguments& a) {
                            sum(ctx, a.input("x"),
                                {a.axes("axis"), a.flag("keepdim"), a.optional<DType>("dtype")},
                                a.output());
                          }};
  const Schema add_schema{.name = "add",
                          .dtypes = Accepts::AllButBool,
                          .inputs = {{"x"}, {"y"}},
                          .run = [](const Context& ctx, const BoundArguments& a) {
                            add(ctx, a.input("x"), a.input("y"), a.output());
                          }};
  const Schema subtract_schema{.name = "subtract",
                               .dtypes = Accepts::AllButBool,
                               .inputs = {{"x"}, {"y"}},
                               .run = [](const Context& ctx, const BoundArguments& a) {
                                 subtract(ctx, a.input("x"), a.input("y"), a.output());
                               }};
  const Schema scale_schema{
      .name = "scale",
      .dtypes = Accepts::AllButBool,
      .inputs = {{"x"}},
      .attributes = {{"scale", Type::Number, Scalar(1)},
                     {"bias", Type::Number, Scalar(0)},
                     {"bias_after_scale", Type::Flag, std::int64_t{1}}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        scale(ctx, a.input("x"),
              {a.get<Scalar>("scale"), a.get<Scalar>("bias"), a.flag("bias_after_scale")},
              a.output());
      }};
  const Schema full_schema{.name = "full",
                           .dtypes = Accepts::All,
                           .attributes = {{"shape", Type::Dims}, {"value", Type::Number}, dtype},
                           .run = [](const Context& ctx, const BoundArguments& a) {
                             full(ctx, a.get<Dims>("shape"), a.get<Scalar>("value"),
                                  {a.optional<DType>("dtype")}, a.output());
                           }};
  const Schema copy_schema{.name = "copy",
                           .dtypes = Accepts::All,
                           .inputs = {{"x"}},
                           .run = [](const Context& ctx, const BoundArguments& a) {
                             copy(ctx, a.input("x"), a.output());
                           }};
  return {sum_schema, add_schema, subtract_schema, scale_schema, full_schema, copy_schema};
}

}  // namespace pullback
