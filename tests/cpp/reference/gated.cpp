// swiglu and the fused op.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "reference/traced.h"
#include "support/indexing.h"

namespace pullback::test {
namespace {

/// One of the 28 formulas, on one element.
class Formula {
 public:
  Formula(const std::string& text, Real scale, DType dtype)
      : math_(dtype),
        scale_(scale),
        outer_(!text.starts_with("x ")),
        multiplies_(text.find('*') != std::string::npos) {
    const std::size_t start = outer_ ? 0 : std::string_view("x + ").size();
    name_ = text.substr(start, text.find('(') - start);
    activation_ = activation_named(name_);
    slope_from_output_ = slope_from_output(name_);
  }

  bool outer() const { return outer_; }

  /// The result and the intermediate.
  std::array<Bounded, 2> forward(Real x_value, Real y_value) const {
    const Traced x = math_.input(x_value, kX);
    const Traced y = math_.input(y_value, kY);
    const Traced inner = outer_ ? combine(x, y) : activate(y).first;
    return {(outer_ ? activate(inner).first : combine(x, inner)).bounded(), inner.bounded()};
  }

  enum class Source { Inputs, Intermediate, Result };

  /// dx, dy and the gradient at the intermediate. `saved` is the value that `source` names.
  std::array<Bounded, 3> backward(Real x_value, Real y_value, Real g_value, Source source,
                                  Real saved_value) const {
    if (std::isnan(x_value + y_value + saved_value)) {
      return {kUnspecified, kUnspecified, kUnspecified};
    }
    const Traced x = math_.input(x_value, kX);
    const Traced y = math_.input(y_value, kY);
    const Traced g = math_.input(g_value, kGrad);
    const Traced saved = math_.input(saved_value, kSaved);
    const auto [u, slope] = source == Source::Inputs ? activate(outer_ ? combine(x, y) : y)
                            : source == Source::Intermediate && outer_ ? activate(saved)
                                                                       : from_output(saved);
    const Traced one{1};
    if (outer_) {
      const Bounded at_inner = through(g, slope, one);
      if (!multiplies_) return {at_inner, at_inner, at_inner};
      return {through(g, slope, y), through(g, slope, x), at_inner};
    }
    if (!multiplies_) return {g.bounded(), through(g, slope, one), g.bounded()};
    return {math_.product(g, u).bounded(), through(g, slope, x), math_.product(g, x).bounded()};
  }

 private:
  Traced combine(const Traced& a, const Traced& b) const {
    return multiplies_ ? math_.product(a, b) : math_.sum(a, b);
  }

  std::pair<Traced, Traced> activate(const Traced& v) const {
    return math_.activated(activation_(v.value, scale_), v, name_ == "relu");
  }

  std::pair<Traced, Traced> from_output(const Traced& u) const {
    const Taylor slope = slope_from_output_(u.value, scale_);
    return {u, math_.applied(slope.value, slope.slope, u)};
  }

  Bounded through(const Traced& g, const Traced& slope, const Traced& factor) const {
    return math_.through(g, slope, factor, name_ == "relu");
  }

  Arithmetic math_;
  std::string name_;
  Activation activation_;
  Activation slope_from_output_;
  Real scale_;
  bool outer_;
  bool multiplies_;
};

/// The shapes of x and y as they broadcast, after "axis" has placed the smaller.
std::pair<Shape, Shape> aligned_shapes(const Call& call) {
  Shape x = call.input(0).shape();
  Shape y = call.input(1).shape();
  const Index axis = call.integer("axis", -1);
  if (axis < 0 || x == y) return {x, y};
  const bool x_is_smaller = std::pair(x.size(), product(x)) < std::pair(y.size(), product(y));
  Shape& smaller = x_is_smaller ? x : y;
  const int rank = std::max(x.size(), y.size());
  while (!smaller.empty() && smaller.back() == 1) smaller.erase(smaller.size() - 1);
  while (smaller.size() + axis < rank) smaller.push_back(1);
  return {x, y};
}

std::vector<Expected> fused(const Call& call) {
  const Array& x = call.input(0);
  const Array& y = call.input(1);
  const Array& grad = call.input(2);
  const DType dtype = call.is_backward() ? grad.dtype() : x.dtype();
  const Formula formula(call.functors(), call.number("scale", 0), dtype);
  const auto [x_shape, y_shape] = aligned_shapes(call);
  const Shape shape = broadcast(x_shape, y_shape);
  const std::vector<Index> in_x = sources(x_shape, shape);
  const std::vector<Index> in_y = sources(y_shape, shape);
  const auto in_inner = [&](Index i) { return formula.outer() ? i : in_y[i]; };

  std::vector<Expected> out;
  out.emplace_back(dtype, call.is_backward() ? x.shape() : shape);
  if (call.is_backward()) out.emplace_back(dtype, y.shape());
  out.emplace_back(dtype, formula.outer() ? shape : y.shape());

  if (!call.is_backward()) {
    for (Index i = 0; i < std::ssize(in_x); ++i) {
      const auto [result, inner] = formula.forward(x[in_x[i]], y[in_y[i]]);
      out[0][i] = result;
      out[1][in_inner(i)] = inner;
    }
    // U(y) has y's shape even if the result is empty.
    for (Index i = 0; in_x.empty() && !formula.outer() && i < y.size(); ++i) {
      out[1][i] = formula.forward(0, y[i])[1];
    }
    return out;
  }

  using Source = Formula::Source;
  const Array& result = call.input(3);
  const Array& inner = call.input(4);
  const bool has_argument = y.has_values() && (x.has_values() || !formula.outer());
  const Source source = has_argument          ? Source::Inputs
                        : inner.has_values()  ? Source::Intermediate
                        : result.has_values() ? Source::Result
                                              : Source::Inputs;  // scale, which needs no values
  const auto at = [](const Array& array, Index i) { return array.has_values() ? array[i] : 0; };
  for (Index i = 0; i < std::ssize(in_x); ++i) {
    const Real saved = source == Source::Inputs   ? 0
                       : source == Source::Result ? result[i]
                                                  : inner[in_inner(i)];
    const auto terms = formula.backward(at(x, in_x[i]), at(y, in_y[i]), grad[i], source, saved);
    out[0][in_x[i]] += terms[0];
    out[1][in_y[i]] += terms[1];
    out[2][in_inner(i)] += terms[2];
  }
  return out;
}

/// As "x * silu(y)" with the operands swapped.
std::vector<Expected> swiglu(const Call& call) {
  const Array& x = call.input(0);
  const bool packed = !call.input(1).defined();
  const Array& y = packed ? x : call.input(1);
  Shape shape = broadcast(x.shape(), y.shape());
  if (packed) shape.back() /= 2;
  const Index half = packed ? shape.back() : 0;
  const Formula formula("x * silu(y)", 0, x.dtype());

  std::vector<Expected> out;
  out.emplace_back(x.dtype(), call.is_backward() ? x.shape() : shape);
  if (call.is_backward()) out.push_back(packed ? Expected() : Expected(x.dtype(), y.shape()));
  for (Index i = 0, count = product(shape); i < count; ++i) {
    const Index gate = packed ? i + i / half * half : i;
    if (!call.is_backward()) {
      out[0][i] = formula.forward(y[gate + half], x[gate])[0];
      continue;
    }
    const auto terms =
        formula.backward(y[gate + half], x[gate], call.input(2)[i], Formula::Source::Inputs, 0);
    out[0][gate] = terms[1];
    out[packed ? 0 : 1][gate + half] = terms[0];
  }
  return out;
}

}  // namespace

std::vector<Expected> gated_reference(const Call& call) {
  return call.op.starts_with("swiglu") ? swiglu(call) : fused(call);
}

}  // namespace pullback::test
