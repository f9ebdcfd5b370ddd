#include "pullback/gated.h"

#include "math/formulas.h"
#include "math/row_formulas.h"
#include "ops/rows_of.h"
#include "ops/schema.h"
#include "pullback/swiglu.h"

namespace pullback {
namespace {

/// Its place in math::Activations.
int gate_activation(const Call& call, std::string_view name) {
  static constexpr auto kNames = []<class... U>(math::List<U...>) {
    return std::array<std::string_view, sizeof...(U)>{U::kName...};
  }(math::Nonlinearities());
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    call.refuse("activation must be one of ", join(kNames), ", got ", quoted(name));
  }
  return math::Activations::index_of<math::Relu>() + static_cast<int>(found - kNames.begin());
}

math::GatedAttributes<double> gate_attributes(const Call& call, const GatedOptions& options,
                                              DType dtype) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  math::GatedAttributes<double> c{};
  c.limit = c.below_limit = kInfinity;
  if (options.limit.value_or(kInfinity) != kInfinity) {
    c.limit = wide_attribute(call, "limit", options.limit.value_or(0), dtype, Sign::Positive);
    c.below_limit = dtype == DType::Float64 ? std::nextafter(c.limit, 0.0)
                                            : std::nextafter(static_cast<float>(c.limit), 0.0F);
  }
  c.alpha = wide_attribute(call, "alpha", options.alpha, dtype, Sign::Positive);
  c.inverse_alpha = 1 / c.alpha;
  // Adding -0 changes nothing, not even a zero's sign.
  c.offset = options.offset == 0 ? -0.0 : wide_attribute(call, "offset", options.offset, dtype);
  return c;
}

/// What the forward and the backward share.
class Gating {
 public:
  Gating(Call& call, const Tensor& x, const Tensor& y, const GatedOptions& options)
      : call_(call),
        x_(x),
        y_(y),
        dtype_(call.read("x", x, Accepts::Floats)),
        shape_(read_shape(options.interleaved)),
        interleaved_(options.interleaved),
        activation_(gate_activation(call, options.activation)),
        attributes_(gate_attributes(call, options, dtype_)) {}

  void forward(Tensor* out) const {
    const Tensor& result = call_.output("out", out, shape_, dtype_, x_.size());
    if (interleaved_) {
      call_.rows(interleaved<math::InterleavedGated>(), {x_, result});
    } else {
      call_.sweep(sweep<math::Swiglu, math::Inner, math::Gated>(), {up(x_, y_), gate(x_)},
                  {result});
    }
    call_.finish();
  }

  void backward(const Tensor& grad, const Gradients& out) const {
    call_.read("grad", grad, Accepts::Floats);
    call_.expect_shape("grad", grad, shape_);
    call_.accumulate(out.accumulate, 2);
    const Tensor& dx = call_.output("dx", out.dx, x_.shape(), dtype_, x_.size());
    const Tensor& dy =
        y_.defined() ? call_.output("dy", out.dy, y_.shape(), dtype_, y_.size()) : kAbsent;
    if (interleaved_) {
      call_.rows(interleaved<math::InterleavedGatedGrad>(), {x_, grad, dx});
    } else {
      // A clamp needs y for dy too.
      const bool reads_up = dx.defined() || std::isfinite(attributes_.limit);
      call_.sweep(sweep<math::SwigluGrad, math::InnerGrad, math::GatedGrad>(),
                  {grad, reads_up ? up(x_, y_) : kAbsent, gate(x_)}, {up(dx, dy), gate(dx)});
    }
    call_.finish();
  }

 private:
  /// Checks y, and gives the shape of the result.
  Shape read_shape(bool interleaved) const {
    Shape shape = x_.shape();
    if (!y_.defined()) {
      if (x_.rank() == 0 || shape.back() % 2 != 0) {
        call_.refuse("the last axis of x must be even when y is absent, got shape ", shape);
      }
      shape.back() /= 2;
      return shape;
    }
    call_.read("y", y_, Accepts::Floats);
    if (interleaved) call_.refuse("y must be absent when x is interleaved, got shape ", y_.shape());
    if (x_.size() == 0 || y_.size() == 0) return call_.broadcast(shape, y_.shape());
    if (y_.shape() != shape) {
      call_.refuse("x and y must have the same shape, got ", shape, " and ", y_.shape());
    }
    return shape;
  }

  // Of x and y, or of their gradients.
  Tensor gate(const Tensor& x) const {
    return y_.defined() || !x.defined() ? x : x.slice(-1, 0, shape_.back());
  }
  Tensor up(const Tensor& x, const Tensor& y) const {
    return y_.defined() || !x.defined() ? y : x.slice(-1, shape_.back(), 2 * shape_.back());
  }

  /// The shortest formula that serves.
  template <class OfSilu, template <class> class Plain, template <class> class General>
  Work sweep() const {
    const auto& c = attributes_;
    const bool is_plain = std::isinf(c.limit) && c.alpha == 1 && c.offset == 0;
    const bool is_silu = activation_ == math::Activations::index_of<math::Silu>();
    const int formula = !is_plain ? math::formula_for_activation<General>(activation_)
                        : is_silu ? math::kFormula<OfSilu>
                                  : math::formula_for_activation<Plain>(activation_);
    return {
        formula, dtype_, shape_, {.multiply = true, .precision = call_.precision(), .gated = c}};
  }

  template <template <class> class F>
  RowWork interleaved() const {
    Shape rows = shape_;
    rows.erase(rows.size() - 1);
    const int formula =
        math::kRowFormula<F<math::Relu>> - math::Activations::index_of<math::Relu>() + activation_;
    const double coarse = call_.precision() == math::Precision::Coarse ? 1 : 0;
    return {formula, dtype_, rows, shape_.back(),
            math::InterleavedAttributes<double>{attributes_, coarse}};
  }

  Call& call_;
  const Tensor& x_;
  const Tensor& y_;
  DType dtype_;
  Shape shape_;
  bool interleaved_;
  int activation_;
  math::GatedAttributes<double> attributes_;
};

}  // namespace

void gated(const Context& ctx, const Tensor& x, const Tensor& y, const GatedOptions& options,
           Tensor* out) {
  Call call(ctx, "gated");
  Gating(call, x, y, options).forward(out);
}
void swiglu(const Context& ctx, const Tensor& x, const Tensor& y, Tensor* out) {
  Call call(ctx, "swiglu");
  Gating(call, x, y, {}).forward(out);
}

Tensor gated(const Context& ctx, const Tensor& x, const Tensor& y, const GatedOptions& options) {
  return returned([&](Tensor* out) { gated(ctx, x, y, options, out); });
}
Tensor swiglu(const Context& ctx, const Tensor& x, const Tensor& y) {
  return returned([&](Tensor* out) { swiglu(ctx, x, y, out); });
}

void gated_grad(const Context& ctx, const GatedSaved& saved, const Tensor& grad,
                const GatedOptions& options, const Gradients& out) {
  Call call(ctx, "gated_grad");
  Gating(call, saved.x, saved.y, options).backward(grad, out);
}
void swiglu_grad(const Context& ctx, const SwigluSaved& saved, const Tensor& grad,
                 const Gradients& out) {
  Call call(ctx, "swiglu_grad");
  Gating(call, saved.x, saved.y, {}).backward(grad, out);
}

std::vector<Schema> gated_schemas() {
  using Type = Schema::Type;
  const Schema::Input y{.name = "y", .optional = true};
  std::vector<Schema::Attribute> attributes{{"activation", Type::Text, std::string("silu")},
                                            {"interleaved", Type::Flag, std::int64_t{0}},
                                            {"limit", Type::Real, Schema::kNone},
                                            {"alpha", Type::Real, 1.0},
                                            {"offset", Type::Real, 0.0}};
  static constexpr auto kOptions = [](const BoundArguments& a) {
    return GatedOptions{a.get<std::string>("activation"), a.flag("interleaved"),
                        a.optional<double>("limit"), a.get<double>("alpha"),
                        a.get<double>("offset")};
  };
  static constexpr auto kGradients = [](const BoundArguments& a) {
    return Gradients{a.output("dx"), a.output("dy"), a.accumulate()};
  };

  const Schema forward{.name = "gated",
                       .inputs = {{"x"}, y},
                       .attributes = attributes,
                       .run = [](const Context& ctx, const BoundArguments& a) {
                         gated(ctx, a.input("x"), a.input("y"), kOptions(a), a.output());
                       }};
  attributes.push_back(Schema::accumulate());
  const Schema backward{
      .name = "gated_grad",
      .inputs = {{"x"}, y, {"grad"}},
      .attributes = attributes,
      .outputs = {{"dx"}, {"dy"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        gated_grad(ctx, {a.input("x"), a.input("y")}, a.input("grad"), kOptions(a), kGradients(a));
      }};
  const Schema swiglu_forward{.name = "swiglu",
                              .inputs = {{"x"}, y},
                              .run = [](const Context& ctx, const BoundArguments& a) {
                                swiglu(ctx, a.input("x"), a.input("y"), a.output());
                              }};
  const Schema swiglu_backward{
      .name = "swiglu_grad",
      .inputs = {{"x"}, y, {"grad"}},
      .attributes = {Schema::accumulate()},
      .outputs = {{"dx"}, {"dy"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        swiglu_grad(ctx, {a.input("x"), a.input("y")}, a.input("grad"), kGradients(a));
      }};
  return {forward, backward, swiglu_forward, swiglu_backward};
}

}  // namespace pullback
