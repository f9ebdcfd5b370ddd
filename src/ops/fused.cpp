#include "pullback/fused.h"

#include "math/formulas.h"
#include "ops/fused_broadcast.h"
#include "ops/schema.h"
#include "ops/unit_axes.h"

namespace pullback {
namespace {

math::Parameters parameters_of(const Call& call, const FusedOptions& options) {
  const Functors& functors = options.functors;
  if (functors.needs_scale() && !options.scale) {
    call.refuse("scale is required for ", functors.formula(), ", got none");
  }
  return {.scale = options.scale.value_or(1),
          .multiply = functors.binary() == Functors::Binary::Mul};
}

/// What the forward and the backward share.
struct Fusion {
  Fusion(Call& call, const Shape& x, const Shape& y, const FusedOptions& options, DType dtype)
      : call(call),
        functors(options.functors),
        dtype(dtype),
        parameters(parameters_of(call, options)),
        lined(line_up(call, x, y, options.axis)),
        size(element_count(lined.result)),
        intermediate_shape(functors.activation_is_outer() ? lined.result : y) {}

  template <template <class> class F>
  Work work(DType in, const Shape& shape) const {
    Work work{math::formula_for_activation<F>(functors.activation_index()), in, shape, parameters};
    work.parameters.precision = call.precision();
    return work;
  }

  Tensor like_x(const Tensor& tensor) const { return with_unit_axes(tensor, lined.x); }
  Tensor like_y(const Tensor& tensor) const { return with_unit_axes(tensor, lined.y); }
  bool y_is_broadcast() const { return !lined.y_summed_axes.empty(); }

  /// Whether to compute a broadcast U(y) once, ahead: if that saves more than a launch costs, and
  /// needs little memory.
  bool worth_hoisting() const {
    const std::int64_t y_size = element_count(lined.y);
    constexpr std::int64_t kElementsPerLaunch = 4096;
    constexpr std::int64_t kMostHoisted = 1 << 20;
    return size - y_size >= kElementsPerLaunch && y_size <= kMostHoisted;
  }

  Tensor hoist(const Tensor& y) const {
    Tensor u = call.scratch(lined.y, wide_type(dtype));
    // On the CPU only a 16-bit loop has the coarse activation, which U(y) must share its bits with.
    const bool on_cpu = call.context().device().backend == Backend::Cpu;
    call.sweep(work<math::Inner>(on_cpu ? dtype : u.dtype(), lined.y), {kAbsent, y}, {kAbsent, u});
    return u;
  }

  Call& call;
  const Functors& functors;
  DType dtype;
  math::Parameters parameters;
  FusedBroadcast lined;
  std::int64_t size;
  Shape intermediate_shape;
};

void inner_forward(const Fusion& f, const Tensor& x, const Tensor& y, const Tensor& result,
                   const Tensor& intermediate) {
  const Work whole = f.work<math::Inner>(f.dtype, f.lined.result);
  if (!f.y_is_broadcast()) {
    return f.call.sweep(whole, {result.defined() ? x : kAbsent, y}, {result, intermediate});
  }
  f.call.sweep(f.work<math::Inner>(f.dtype, f.lined.y), {kAbsent, y}, {kAbsent, intermediate});
  if (result.defined() && f.worth_hoisting()) {
    f.call.sweep({math::kFormula<math::Hoisted>, f.dtype, f.lined.result, f.parameters},
                 {x, f.hoist(y)}, {result});
  } else {
    f.call.sweep(whole, {x, y}, {result});
  }
}

std::string describe(SavedValues values) {
  std::vector<const char*> names;
  if (values.x) names.push_back("x");
  if (values.y) names.push_back("y");
  if (values.intermediate) names.push_back("intermediate");
  if (values.result) names.push_back("result");
  return names.empty() ? "none" : join(names, " and ");
}

SavedValues choose_values(const Call& call, const Functors& functors, const FusedSaved& saved) {
  const SavedValues given{saved.x.has_values(), saved.y.has_values(), saved.result.has_values(),
                          saved.intermediate.has_values()};
  std::vector<std::string> choices;
  for (const SavedValues needed : functors.backward_needs()) {
    if (needed.x <= given.x && needed.y <= given.y && needed.result <= given.result &&
        needed.intermediate <= given.intermediate) {
      return needed;
    }
    choices.push_back(describe(needed));
  }
  call.refuse(functors.formula(), " needs the values of ", join(choices, ", or of "), ", got ",
              describe(given));
}

/// The backward's operands, lined up. Those that are not used are undefined.
struct Backward {
  Tensor g, x, y, dx, dy, dintermediate;
};

/// y holds U(y) if the parameters say from_output.
void inner_backward(const Fusion& f, const Backward& b) {
  const bool wants_y_side = b.dy.defined() || b.dintermediate.defined();
  const Tensor& x = wants_y_side ? b.x : kAbsent;
  const bool both_reduce = f.y_is_broadcast() && b.dy.defined() && b.dintermediate.defined();
  if (f.size == 0 || !(both_reduce || f.worth_hoisting())) {
    const bool needs_y = b.dy.defined() || (f.parameters.multiply && b.dx.defined());
    return f.call.sweep(f.work<math::InnerGrad>(f.dtype, f.lined.result),
                        {b.g, x, needs_y ? b.y : kAbsent}, {b.dx, b.dy, b.dintermediate});
  }

  // Sum the gradient at U(y) first, and take it through U once for each element of y.
  const DType wide = wide_type(f.dtype);
  const bool needs_u = f.parameters.multiply && b.dx.defined();
  const Tensor u = !needs_u ? kAbsent : f.parameters.from_output ? b.y : f.hoist(b.y);
  const Tensor du = wants_y_side ? f.call.scratch(f.lined.y, wide) : kAbsent;
  f.call.sweep({math::kFormula<math::HoistedGrad>, f.dtype, f.lined.result, f.parameters},
               {b.g, x, u}, {b.dx, du});
  Work through_u = f.work<math::InnerGrad>(wide, f.lined.y);
  through_u.parameters.multiply = false;
  f.call.sweep(through_u, {du, kAbsent, b.y}, {kAbsent, b.dy, b.dintermediate});
}

}  // namespace

void fused_elemwise_activation(const Context& ctx, const Tensor& x, const Tensor& y,
                               const FusedOptions& options, const FusedOutputs& out) {
  Call call(ctx, "fused_elemwise_activation");
  if (options.functors.names_a_gradient()) {
    call.refuse("functors may end in _grad only in the backward, got that for ",
                options.functors.formula());
  }
  call.read("x", x, Accepts::Floats);
  call.read("y", y, Accepts::Floats);
  const Fusion f(call, x.shape(), y.shape(), options, x.dtype());
  const Tensor& result = call.output("out", out.result, f.lined.result, f.dtype, f.size);
  const Tensor& intermediate =
      call.output("intermediate", out.intermediate, f.intermediate_shape, f.dtype, f.size);

  if (f.functors.activation_is_outer()) {
    call.sweep(f.work<math::Outer>(f.dtype, f.lined.result), {f.like_x(x), f.like_y(y)},
               {result, intermediate});
  } else {
    inner_forward(f, f.like_x(x), f.like_y(y), result, f.like_y(intermediate));
  }
  call.finish();
}

Tensor fused_elemwise_activation(const Context& ctx, const Tensor& x, const Tensor& y,
                                 const FusedOptions& options) {
  return returned([&](Tensor* out) { fused_elemwise_activation(ctx, x, y, options, {out}); });
}

void fused_elemwise_activation_grad(const Context& ctx, const FusedSaved& saved, const Tensor& grad,
                                    const FusedOptions& options, const FusedGradients& out) {
  Call call(ctx, "fused_elemwise_activation_grad");
  const SavedValues used = choose_values(call, options.functors, saved);
  const auto declare = [&](const char* name, const Tensor& input, bool is_used) {
    is_used ? static_cast<void>(call.read(name, input, Accepts::Floats))
            : call.use_shape(name, input);
  };
  declare("x", saved.x, used.x);
  declare("y", saved.y, used.y);
  const DType dtype = call.read("grad", grad, Accepts::Floats);
  Fusion f(call, saved.x.shape(), saved.y.shape(), options, dtype);
  call.expect_shape("grad", grad, f.lined.result);
  if (saved.result.defined()) {
    declare("result", saved.result, used.result);
    call.expect_shape("result", saved.result, f.lined.result);
  }
  if (saved.intermediate.defined()) {
    declare("intermediate", saved.intermediate, used.intermediate);
    call.expect_shape("intermediate", saved.intermediate, f.intermediate_shape);
  }

  call.accumulate(out.accumulate, 3, /*optional=*/out.dintermediate == nullptr ? 1 : 0);
  Backward b{.g = grad,
             .x = used.x ? f.like_x(saved.x) : kAbsent,
             .y = used.y ? f.like_y(saved.y) : kAbsent,
             .dx = f.like_x(call.output("dx", out.dx, saved.x.shape(), dtype, f.size)),
             .dy = f.like_y(call.output("dy", out.dy, saved.y.shape(), dtype, f.size)),
             .dintermediate = call.output("dintermediate", out.dintermediate, f.intermediate_shape,
                                          dtype, f.size)};
  if (f.functors.activation_is_outer()) {
    f.parameters.from_output = used.result;
    const Tensor& x = used.result ? saved.result : used.intermediate ? saved.intermediate : b.x;
    call.sweep(f.work<math::OuterGrad>(dtype, f.lined.result), {grad, x, b.y},
               {b.dx, b.dy, b.dintermediate});
  } else {
    f.parameters.from_output = used.intermediate;
    if (used.intermediate) b.y = f.like_y(saved.intermediate);
    b.dintermediate = f.like_y(b.dintermediate);
    inner_backward(f, b);
  }
  call.finish();
}

std::vector<Schema> fused_schemas() {
  using Type = Schema::Type;
  const Schema::Attribute functors{"functors", Type::Functors};
  const Schema::Attribute axis{"axis", Type::Integer, Schema::kNone};
  const Schema::Attribute scale{"scale", Type::Real, Schema::kNone};
  static constexpr auto kOptions = [](const BoundArguments& a) {
    return FusedOptions{a.get<Functors>("functors"), a.optional<std::int64_t>("axis"),
                        a.optional<double>("scale")};
  };
  static constexpr auto kRead = [](const BoundArguments& a) {
    return a.get<Functors>("functors").backward_needs().front();
  };

  const Schema forward{
      .name = "fused_elemwise_activation",
      .inputs = {{"x"}, {"y"}},
      .attributes = {functors, axis, scale, {"save_intermediate", Type::Flag, std::int64_t{0}}},
      .outputs = {{"result"},
                  {.name = "intermediate", .optional = true, .requested_by = "save_intermediate"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        fused_elemwise_activation(ctx, a.input("x"), a.input("y"), kOptions(a),
                                  {a.output(), a.output("intermediate")});
      }};
  const Schema backward{
      .name = "fused_elemwise_activation_grad",
      .inputs = {{.name = "x", .is_read = [](const BoundArguments& a) { return kRead(a).x; }},
                 {.name = "y", .is_read = [](const BoundArguments& a) { return kRead(a).y; }},
                 {"grad"},
                 {.name = "result", .optional = true},
                 {.name = "intermediate", .optional = true}},
      .attributes = {functors, axis, scale, Schema::accumulate()},
      .outputs = {{"dx"}, {"dy"}, {.name = "dintermediate", .optional = true}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        fused_elemwise_activation_grad(
            ctx, {a.input("x"), a.input("y"), a.input("result"), a.input("intermediate")},
            a.input("grad"), kOptions(a),
            {a.output("dx"), a.output("dy"), a.output("dintermediate"), a.accumulate()});
      }};
  return {forward, backward};
}

}  // namespace pullback
