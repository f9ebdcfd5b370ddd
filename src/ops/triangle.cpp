#include "pullback/triangle.h"

#include "math/formulas.h"
#include "ops/reinterpret.h"
#include "ops/schema.h"

namespace pullback {
namespace {

struct Names {
  const char* op;
  const char* input;
  const char* output;
};

/// tril keeps column - row <= diagonal, and triu keeps the same with both sides negated.
Move::Band band_of(const Shape& shape, const TrilTriuOptions& options) {
  const int row = shape.size() - 2;
  const std::int64_t sign = options.lower ? 1 : -1;
  Move::Band band{Strides::filled(row, 0),
                  sign * std::clamp(options.diagonal, -shape[row], shape.back())};
  band.slopes.push_back(-sign);
  band.slopes.push_back(sign);
  return band;
}

/// The CPU is slow to copy short rows one by one, so many small matrices share one mask instead.
bool has_many_small_matrices(const Tensor& x) {
  const std::int64_t columns = x.shape().back();
  const std::int64_t matrix = x.shape()[x.rank() - 2] * columns;
  return x.size() >= 4096 && columns <= 128 &&
         matrix <= std::min<std::int64_t>(x.size() / 16, 1 << 14);
}

void apply_mask(Call& call, const Tensor& x, const TrilTriuOptions& options, const Tensor& result) {
  const Shape matrix{x.shape()[x.rank() - 2], x.shape().back()};
  const Tensor mask = call.scratch(matrix, x.dtype());
  std::array<std::byte, 16> ones{};
  ones.fill(std::byte{0xFF});
  call.fill(mask, ones);
  call.move(mask, mask, band_of(matrix, options));
  const Tensor bits = as_bits(call, x);
  call.sweep({math::kFormula<math::Masked>, bits.dtype(), bits.shape()},
             {bits, as_bits(call, mask)}, {as_bits(call, result)});
}

/// The mask is its own backward.
void keep_triangle(const Context& ctx, const Names& names, const Tensor& x,
                   const TrilTriuOptions& options, Tensor* out, const Accumulate& accumulate = {}) {
  Call call(ctx, names.op);
  const DType dtype = call.read(names.input, x, Accepts::All);
  if (x.rank() < 2) call.refuse(names.input, " must have at least 2 axes, got shape ", x.shape());
  call.accumulate(accumulate, 1);
  const Tensor& result = call.output(names.output, out, x.shape(), dtype, x.size());
  if (result.defined() && ctx.device() == Device::cpu() && !accumulate[0] &&
      has_many_small_matrices(x)) {
    apply_mask(call, x, options, result);
  } else {
    call.move(x, result, band_of(x.shape(), options));
  }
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
  keep_triangle(ctx, {"tril_grad", "grad", "dx"}, grad, {options.diagonal, true}, out.dx,
                out.accumulate);
}
void triu_grad(const Context& ctx, const Tensor& grad, const TriangleOptions& options,
               const Gradient& out) {
  keep_triangle(ctx, {"triu_grad", "grad", "dx"}, grad, {options.diagonal, false}, out.dx,
                out.accumulate);
}
void tril_triu_grad(const Context& ctx, const Tensor& grad, const TrilTriuOptions& options,
                    const Gradient& out) {
  keep_triangle(ctx, {"tril_triu_grad", "grad", "dx"}, grad, options, out.dx, out.accumulate);
}

std::vector<Schema> triangle_schemas() {
  const Schema::Attribute diagonal{"diagonal", Schema::Type::Integer, std::int64_t{0}};
  const Schema::Attribute lower{"lower", Schema::Type::Flag, std::int64_t{1}};
  const auto forward = [](std::string_view name, std::vector<Schema::Attribute> attributes,
                          auto run) {
    return Schema{name, Accepts::All, {{"x"}}, std::move(attributes), {{"result"}}, run};
  };
  const auto backward = [](std::string_view name, std::vector<Schema::Attribute> attributes,
                           auto run) {
    attributes.push_back(Schema::accumulate());
    return Schema{name, Accepts::All, {{"grad"}}, std::move(attributes), {{"dx"}}, run};
  };
  static constexpr auto kDiagonal = [](const BoundArguments& a) {
    return a.get<std::int64_t>("diagonal");
  };

  return {
      forward("tril", {diagonal},
              [](const Context& ctx, const BoundArguments& a) {
                tril(ctx, a.input("x"), {kDiagonal(a)}, a.output());
              }),
      forward("triu", {diagonal},
              [](const Context& ctx, const BoundArguments& a) {
                triu(ctx, a.input("x"), {kDiagonal(a)}, a.output());
              }),
      forward("tril_triu", {diagonal, lower},
              [](const Context& ctx, const BoundArguments& a) {
                tril_triu(ctx, a.input("x"), {kDiagonal(a), a.flag("lower")}, a.output());
              }),
      backward("tril_grad", {diagonal},
               [](const Context& ctx, const BoundArguments& a) {
                 tril_grad(ctx, a.input("grad"), {kDiagonal(a)}, {a.output("dx"), a.accumulate()});
               }),
      backward("triu_grad", {diagonal},
               [](const Context& ctx, const BoundArguments& a) {
                 triu_grad(ctx, a.input("grad"), {kDiagonal(a)}, {a.output("dx"), a.accumulate()});
               }),
      backward("tril_triu_grad", {diagonal, lower},
               [](const Context& ctx, const BoundArguments& a) {
                 tril_triu_grad(ctx, a.input("grad"), {kDiagonal(a), a.flag("lower")},
                                {a.output("dx"), a.accumulate()});
               }),
  };
}

}  // namespace pullback
