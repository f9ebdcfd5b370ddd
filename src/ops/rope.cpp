#include "pullback/rope.h"

#include "math/row_formulas.h"
#include "ops/rows_of.h"
#include "ops/schema.h"

namespace pullback {
namespace {

/// Gives the number of pairs.
std::int64_t read_tables(Call& call, const char* name, const Tensor& x, const RopeSaved& tables) {
  const auto& [cos, sin] = tables;
  call.read_wide_or_same("cos", cos);
  call.read_wide_or_same("sin", sin);
  if (cos.shape() != sin.shape()) {
    call.refuse("cos and sin must have the same shape, got ", cos.shape(), " and ", sin.shape());
  }
  if (cos.rank() == 0 || cos.shape().back() > x.shape().back() / 2) {
    call.refuse(
        "the last axis of cos and sin must have one entry for each pair, so at most half as ",
        "many as that of ", name, ", got shapes ", cos.shape(), " and ", x.shape());
  }
  bool broadcasts = cos.rank() <= x.rank();
  for (int axis = 0; broadcasts && axis < cos.rank() - 1; ++axis) {
    const std::int64_t extent = cos.shape()[axis];
    broadcasts = extent == 1 || extent == x.shape()[axis + x.rank() - cos.rank()];
  }
  if (!broadcasts) {
    call.refuse("the leading axes of cos and sin must broadcast to those of ", name,
                ", got shapes ", cos.shape(), " and ", x.shape());
  }
  return cos.shape().back();
}

/// The backward turns the other way.
void rotate(Call& call, const char* input, const Tensor& x, const RopeSaved& tables,
            const RopeOptions& options, double direction, const char* output, Tensor* out) {
  const RowsOf rows(call, input, x);
  const std::int64_t pairs = read_tables(call, input, x, tables);
  const Tensor& result = call.output(output, out, x.shape(), rows.dtype, x.size());
  if (result.defined()) {
    // Short halves and a rest that is only copied would each take a pass of their own.
    const bool is_framed = call.context().device() == Device::cpu() && pairs > 1 &&
                           (pairs < 32 || 2 * pairs < rows.width) &&
                           rows.width <= Rows::kWidestFrame && !call.accumulates(result) &&
                           x.raw_data() != result.raw_data();
    const auto work = [&](int formula) {
      RowWork work(formula, rows.dtype, rows.shape, pairs,
                   math::Rotation::Attributes<double>{direction});
      work.launch.frame = is_framed ? rows.width : 0;
      return work;
    };
    const auto part = [&](const Tensor& whole, int from, int to) {
      return whole.slice(-1, from * pairs, to * pairs);
    };
    if (options.interleaved) {
      call.rows(work(math::kRowFormula<math::InterleavedRope>),
                {part(x, 0, 2), tables.cos, tables.sin, part(result, 0, 2)});
    } else {
      call.rows(work(math::kRowFormula<math::Rope>),
                {part(x, 0, 1), part(x, 1, 2), tables.cos, tables.sin, part(result, 0, 1),
                 part(result, 1, 2)});
    }
    if (2 * pairs < rows.width && !is_framed) {
      call.move(x.slice(-1, 2 * pairs, rows.width), result.slice(-1, 2 * pairs, rows.width));
    }
  }
  call.finish();
}

}  // namespace

void rope(const Context& ctx, const Tensor& x, const Tensor& cos, const Tensor& sin,
          const RopeOptions& options, Tensor* out) {
  Call call(ctx, "rope");
  rotate(call, "x", x, {cos, sin}, options, 1, "out", out);
}

Tensor rope(const Context& ctx, const Tensor& x, const Tensor& cos, const Tensor& sin,
            const RopeOptions& options) {
  return returned([&](Tensor* out) { rope(ctx, x, cos, sin, options, out); });
}

void rope_grad(const Context& ctx, const RopeSaved& saved, const Tensor& grad,
               const RopeOptions& options, const Gradient& out) {
  Call call(ctx, "rope_grad");
  call.accumulate(out.accumulate, 1);
  rotate(call, "grad", grad, saved, options, -1, "dx", out.dx);
}

std::vector<Schema> rope_schemas() {
  const Schema::Input cos{"cos", Schema::Role::WideOrSame};
  const Schema::Input sin{"sin", Schema::Role::WideOrSame};
  const Schema::Attribute interleaved{"interleaved", Schema::Type::Flag, std::int64_t{0}};

  const Schema forward{.name = "rope",
                       .inputs = {{"x"}, cos, sin},
                       .attributes = {interleaved},
                       .run = [](const Context& ctx, const BoundArguments& a) {
                         rope(ctx, a.input("x"), a.input("cos"), a.input("sin"),
                              {a.flag("interleaved")}, a.output());
                       }};
  const Schema backward{.name = "rope_grad",
                        .inputs = {{"grad"}, cos, sin},
                        .attributes = {interleaved, Schema::accumulate()},
                        .outputs = {{"dx"}},
                        .run = [](const Context& ctx, const BoundArguments& a) {
                          rope_grad(ctx, {a.input("cos"), a.input("sin")}, a.input("grad"),
                                    {a.flag("interleaved")}, {a.output("dx"), a.accumulate()});
                        }};
  return {forward, backward};
}

}  // namespace pullback
