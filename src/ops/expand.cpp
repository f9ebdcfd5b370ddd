#include "pullback/expand.h"

#include "ops/reduction.h"
#include "ops/schema.h"

namespace pullback {
namespace {

void check_expands(const Call& call, const Shape& from, const Shape& to, const char* target) {
  const int added = to.size() - from.size();
  bool expands = added >= 0;
  for (int axis = 0; expands && axis < from.size(); ++axis) {
    expands = from[axis] == 1 || from[axis] == to[added + axis];
  }
  if (!expands) call.refuse("x must broadcast to ", target, ", got ", from, " and ", to);
}

void expand_to(Call& call, const Tensor& x, const Shape& shape, Tensor* out) {
  const std::int64_t size = call.named([&] { return element_count(shape); });
  call.move(x, call.output("out", out, shape, x.dtype(), size));
  call.finish();
}

void sum_to_shape(const Context& ctx, const char* op, const Tensor& x, const Tensor& grad,
                  const Gradient& out) {
  Call call(ctx, op);
  call.use_shape("x", x);
  const DType dtype = call.read("grad", grad, Accepts::AllButBool);
  check_expands(call, x.shape(), grad.shape(), "the shape of grad");
  call.accumulate(out.accumulate, 1);
  sum_down(call, grad, call.output("dx", out.dx, x.shape(), dtype, grad.size()));
  call.finish();
}

}  // namespace

void expand(const Context& ctx, const Tensor& x, const Shape& shape, Tensor* out) {
  Call call(ctx, "expand");
  call.read("x", x, Accepts::All);
  Shape resolved = shape;
  const int added = shape.size() - x.rank();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != -1) continue;
    if (axis < added) call.refuse("shape may have -1 only on an axis that x has, got ", shape);
    resolved[axis] = x.shape()[axis - added];
  }
  check_expands(call, x.shape(), resolved, "the output's shape");
  expand_to(call, x, resolved, out);
}

void expand_as(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out) {
  Call call(ctx, "expand_as");
  call.read("x", x, Accepts::All);
  call.use_shape("y", y);
  check_expands(call, x.shape(), y.shape(), "the shape of y");
  expand_to(call, x, y.shape(), out);
}

Tensor expand(const Context& ctx, const Tensor& x, const Shape& shape) {
  return returned([&](Tensor* out) { expand(ctx, x, shape, out); });
}
Tensor expand_as(const Context& ctx, const Tensor& x, const Tensor& y) {
  return returned([&](Tensor* out) { expand_as(ctx, x, y, out); });
}

void expand_grad(const Context& ctx, const ExpandSaved& saved, const Tensor& grad,
                 const Gradient& out) {
  sum_to_shape(ctx, "expand_grad", saved.x, grad, out);
}
void expand_as_grad(const Context& ctx, const ExpandSaved& saved, const Tensor& grad,
                    const Gradient& out) {
  sum_to_shape(ctx, "expand_as_grad", saved.x, grad, out);
}

std::vector<Schema> expand_schemas() {
  const Schema to_shape{.name = "expand",
                        .dtypes = Accepts::All,
                        .inputs = {{"x"}},
                        .attributes = {{"shape", Schema::Type::Dims}},
                        .run = [](const Context& ctx, const BoundArguments& a) {
                          expand(ctx, a.input("x"), a.get<Dims>("shape"), a.output());
                        }};
  const Schema as_other{.name = "expand_as",
                        .dtypes = Accepts::All,
                        .inputs = {{"x"}, {"y", Schema::Role::Shape}},
                        .run = [](const Context& ctx, const BoundArguments& a) {
                          expand_as(ctx, a.input("x"), a.input("y"), a.output());
                        }};
  const auto backward = [](std::string_view name, auto run) {
    return Schema{.name = name,
                  .dtypes = Accepts::AllButBool,
                  .inputs = {{"x", Schema::Role::Shape}, {"grad"}},
                  .attributes = {Schema::accumulate()},
                  .outputs = {{"dx"}},
                  .run = run};
  };
  return {to_shape, as_other,
          backward(
              "expand_grad",
              [](const Context& ctx, const BoundArguments& a) {
                expand_grad(ctx, {a.input("x")}, a.input("grad"), {a.output("dx"), a.accumulate()});
              }),
          backward("expand_as_grad", [](const Context& ctx, const BoundArguments& a) {
            expand_as_grad(ctx, {a.input("x")}, a.input("grad"), {a.output("dx"), a.accumulate()});
          })};
}

}  // namespace pullback
