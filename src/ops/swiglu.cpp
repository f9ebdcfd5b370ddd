#include "pullback/swiglu.h"

#include "math/formulas.h"
#include "ops/call.h"
#include "ops/schema.h"

namespace pullback {
namespace {

/// Checks x and y, and gives the shape of the result.
Shape read_operands(Call& call, const Tensor& x, const Tensor& y) {
  call.read("x", x, Accepts::Floats);
  Shape shape = x.shape();
  if (!y.defined()) {
    if (x.rank() == 0 || shape.back() % 2 != 0) {
      call.refuse("the last axis of x must be even when y is absent, got shape ", shape);
    }
    shape.back() /= 2;
    return shape;
  }
  call.read("y", y, Accepts::Floats);
  if (x.size() == 0 || y.size() == 0) return call.broadcast(shape, y.shape());
  if (y.shape() != shape) {
    call.refuse("x and y must have the same shape, got ", shape, " and ", y.shape());
  }
  return shape;
}

Tensor half(const Tensor& packed, int which) {
  const std::int64_t width = packed.shape().back() / 2;
  return packed.slice(-1, which * width, (which + 1) * width);
}

}  // namespace

void swiglu(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out) {
  Call call(ctx, "swiglu");
  const Shape shape = read_operands(call, x, y);
  const Tensor& result = call.output("out", out, shape, x.dtype(), x.size());
  const Work work{math::kFormula<math::Swiglu>, x.dtype(), shape};
  if (y.defined()) {
    call.sweep(work, {x, y}, {result});
  } else {
    call.sweep(work, {half(x, 0), half(x, 1)}, {result});
  }
  call.finish();
}

Tensor swiglu(const Context& ctx, const Tensor& x, const Tensor& y) {
  return returned([&](Tensor* out) { swiglu(ctx, x, y, out); });
}

void swiglu_grad(const Context& ctx, const SwigluSaved& saved, const Tensor& grad,
                 const Gradients& out) {
  Call call(ctx, "swiglu_grad");
  const auto& [x, y] = saved;
  const Shape shape = read_operands(call, x, y);
  const DType dtype = call.read("grad", grad, Accepts::Floats);
  call.expect_shape("grad", grad, shape);

  const Work work{math::kFormula<math::SwigluGrad>, dtype, shape};
  call.accumulate(out.accumulate, 2, /*optional=*/y.defined() ? 0 : 1);
  const Tensor& dx = call.output("dx", out.dx, x.shape(), dtype, x.size());
  if (y.defined()) {
    const Tensor& dy = call.output("dy", out.dy, y.shape(), dtype, y.size());
    call.sweep(work, {grad, x, dx.defined() ? y : kAbsent}, {dx, dy});
  } else if (dx.defined()) {
    call.sweep(work, {grad, half(x, 0), half(x, 1)}, {half(dx, 0), half(dx, 1)});
  }
  call.finish();
}

std::vector<Schema> swiglu_schemas() {
  const Schema::Input y{.name = "y", .optional = true};
  const Schema forward{.name = "swiglu",
                       .inputs = {{"x"}, y},
                       .run = [](const Context& ctx, const BoundArguments& a) {
                         swiglu(ctx, a.input("x"), a.input("y"), a.output());
                       }};
  const Schema backward{.name = "swiglu_grad",
                        .inputs = {{"x"}, y, {"grad"}},
                        .attributes = {Schema::accumulate()},
                        .outputs = {{"dx"}, {"dy"}},
                        .run = [](const Context& ctx, const BoundArguments& a) {
                          swiglu_grad(ctx, {a.input("x"), a.input("y")}, a.input("grad"),
                                      {a.output("dx"), a.output("dy"), a.accumulate()});
                        }};
  return {forward, backward};
}

}  // namespace pullback
