#include "pullback/triangle.h"

#include "ops/call.h"

namespace pullback {
namespace {

struct Names {
  const char* op;
  const char* input;
  const char* output;
};

/// The mask is its own backward.
void keep_triangle(const Context& ctx, const Names& names, const Tensor& x,
                   const TrilTriuOptions& options, Tensor* out) {
  Call call(ctx, names.op);
  const DType dtype = call.read(names.input, x, Accepts::All);
  if (x.rank() < 2) call.refuse(names.input, " must have at least 2 axes, got shape ", x.shape());
  const Tensor& result = call.output(names.output, out, x.shape(), dtype, x.size());

  // tril keeps column - row <= diagonal, and triu keeps the same with both sides negated.
  const int row = x.rank() - 2;
  const std::int64_t sign = options.lower ? 1 : -1;
  Move::Band band{Strides::filled(row, 0),
                  sign * std::clamp(options.diagonal, -x.shape()[row], x.shape().back())};
  band.slopes.push_back(-sign);
  band.slopes.push_back(sign);
  call.move(x, result, band);
  call.finish();
}

}  // namespace

void tril(const Context& ctx, const Tensor& x, const TriangleOptions& options, Tensor* out) {
  keep_triangle(ctx, {"tril", "x", "out"}, x, {options.diagonal, true}, out);
}
void triu(const Context& ctx, const Tensor& x, const TriangleOptions& options, Tensor* out) {
  keep_triangle(ctx, {"triu", "x", "out"}, x, {options.diagonal, false}, out);
}
void tril_triu(const Context& ctx, const Tensor& x, const TrilTriuOptions& options, Tensor* out) {
  keep_triangle(ctx, {"tril_triu", "x", "out"}, x, options, out);
}

Tensor tril(const Context& ctx, const Tensor& x, const TriangleOptions& options) {
  return returned([&](Tensor* out) { tril(ctx, x, options, out); });
}
Tensor triu(const Context& ctx, const Tensor& x, const TriangleOptions& options) {
  return returned([&](Tensor* out) { triu(ctx, x, options, out); });
}
Tensor tril_triu(const Context& ctx, const Tensor& x, const TrilTriuOptions& options) {
  return returned([&](Tensor* out) { tril_triu(ctx, x, options, out); });
}

void tril_grad(const Context& ctx, const Tensor& grad, const TriangleOptions& options,
               const Gradient& out) {
  keep_triangle(ctx, {"tril_grad", "grad", "dx"}, grad, {options.diagonal, true}, out.dx);
}
void triu_grad(const Context& ctx, const Tensor& grad, const TriangleOptions& options,
               const Gradient& out) {
  keep_triangle(ctx, {"triu_grad", "grad", "dx"}, grad, {options.diagonal, false}, out.dx);
}
void tril_triu_grad(const Context& ctx, const Tensor& grad, const TrilTriuOptions& options,
                    const Gradient& out) {
  keep_triangle(ctx, {"tril_triu_grad", "grad", "dx"}, grad, options, out.dx);
}

}  // namespace pullback
