#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "reference/reference.h"
#include "support/indexing.h"

namespace pullback::test {
namespace {

Real power(Real base, Real exponent) {
  if (exponent == 0) return 1;
  if (exponent == 1) return base;
  if (exponent == 2) return base * base;
  if (exponent == 0.5) return std::sqrt(base);
  // Several times as fast as powl, and its error of 2^-64 |exponent ln base| is inside the bound's.
  return std::exp(exponent * std::log(base));
}

/// The norm of one vector, and its gradient.
class Norm {
 public:
  Norm(std::vector<Real> v, double p, bool squared, DType dtype)
      : v_(std::move(v)),
        p_(p),
        squared_(squared),
        k_(std::max(1.0, 1 / std::abs(p))),
        wide_(format_of(wide_type(dtype))) {
    norm_ = compute();
    if (std::isinf(p)) {
      ties_ = std::count_if(v_.begin(), v_.end(), [&](Real e) { return std::abs(e) == norm_; });
    }
  }

  const std::vector<Real>& elements() const { return v_; }

  Bounded value() const {
    if (!squared_) return {norm_, p_ == 0 || std::isinf(p_) ? 0 : k_ * norm_};
    Real sum = 0;
    for (const Real e : v_) sum += e * e;
    return {sum, sum};
  }

  Bounded gradient(Index element, Real g) const {
    if (g == 0) return {};
    if (!(norm_ <= wide_.largest) || !std::isfinite(g)) return kUnspecified;
    const Real v = v_[element];
    if (squared_) {
      const Real slope = 2 * g * v;
      if (!(value().value <= wide_.largest)) return kUnspecified;
      return {slope, std::abs(slope), underflows(slope) ? 2 * wide_.smallest_subnormal() : 0};
    }
    if (p_ == 0 || v == 0 || norm_ == 0 || std::isinf(v)) return {};
    const Real signed_g = v > 0 ? g : -g;
    if (std::isinf(p_)) {
      return std::abs(v) == norm_ ? Bounded{signed_g / ties_, std::abs(g) / ties_,
                                            underflows(g / ties_) ? wide_.smallest_subnormal() : 0}
                                  : Bounded{};
    }
    const Real ratio = std::abs(v) / norm_;
    const Real weight = power(ratio, p_ - Real(1));
    const Real step = 2 * wide_.smallest_subnormal();
    if (norm_ <= step || weight > wide_.largest) return kUnspecified;
    const Real size = std::abs(g) * weight;
    Real slack = (underflows(weight) ? std::abs(g) * step : 0) + (underflows(size) ? step : 0);
    if (underflows(norm_)) {
      slack +=
          size * std::expm1(std::min<Real>(-std::abs(p_ - 1) * std::log1p(-step / norm_), 1e3));
    }
    return {signed_g * weight, size * (1 + std::abs(p_ - 1) * (2 * k_ + std::abs(std::log(ratio)))),
            slack};
  }

 private:
  bool underflows(Real v) const { return v != 0 && std::abs(v) < wide_.smallest_normal; }

  Real compute() const {
    if (p_ == 0) return std::count_if(v_.begin(), v_.end(), [](Real e) { return e != 0; });
    if (v_.empty()) return 0;
    Real extreme = std::abs(v_[0]);
    for (const Real e : v_) {
      if (std::isnan(e)) return kNan;
      extreme = p_ > 0 ? std::max(extreme, std::abs(e)) : std::min(extreme, std::abs(e));
    }
    if (std::isinf(p_) || extreme == 0 || std::isinf(extreme)) return extreme;
    // Squares of doubles fit a long double, and unscaled they keep exact ties exact.
    const Real unit = p_ == 1 || p_ == 2 ? 1 : extreme;
    Real sum = 0;
    for (const Real e : v_) sum += power(std::abs(e) / unit, p_);
    return unit * power(sum, 1 / Real(p_));
  }

  std::vector<Real> v_;
  double p_;
  bool squared_;
  Real k_;
  const Format& wide_;
  Real norm_ = 0;
  Real ties_ = 0;
};

/// The vectors x - y that an op takes the norms of, in the order of its result.
class Differences {
 public:
  Differences(Array x, Array y, const Call& reduction, double p, bool squared = false)
      : x_(std::move(x)),
        y_(std::move(y)),
        p_(p),
        squared_(squared),
        groups_(broadcast(x_.shape(), y_.shape()), reduction),
        in_x_(groups_.members_in(x_.shape())),
        in_y_(groups_.members_in(y_.shape())) {}

  const Groups& groups() const { return groups_; }

  Norm norm(Index group) const {
    std::vector<Real> v(groups_.length);
    for (Index i = 0, at = group * groups_.length; i < groups_.length; ++i, ++at) {
      const Real x = x_[in_x_[at]];
      const Real y = y_[in_y_[at]];
      v[i] = x_.dtype() == DType::Float64 ? static_cast<double>(x) - static_cast<double>(y)
                                          : static_cast<float>(x) - static_cast<float>(y);
    }
    return {std::move(v), p_, squared_, x_.dtype()};
  }

  void add_gradient(Index group, Real g, std::vector<Expected>& out) const {
    const Norm of_group = norm(group);
    for (Index i = 0, at = group * groups_.length; i < groups_.length; ++i, ++at) {
      const Bounded term = of_group.gradient(i, g);
      out[0][in_x_[at]] += term;
      out[1][in_y_[at]] += -term;
    }
  }

 private:
  Array x_;
  Array y_;
  double p_;
  bool squared_;
  Groups groups_;
  std::vector<Index> in_x_;
  std::vector<Index> in_y_;
};

Differences differences_of(const Call& call) {
  const Array& x = call.input(0);
  const Array& y = call.input(1);
  const double p = call.number("p", 2);
  if (call.op.starts_with("p_norm")) return {x, Array(x.dtype(), {}), call, p};
  if (call.op.starts_with("dist")) return {x, y, call, p};
  Shape rows = x.shape();
  Shape columns = y.shape();
  rows.insert(rows.size() - 1, 1);
  columns.insert(columns.size() - 2, 1);
  return {x.reshaped(rows),
          y.reshaped(columns),
          {"", {}, {{"axis", Dims{-1}}}},
          p,
          call.integer("squared", 0) != 0};
}

/// Whether rounding may put `a` and `b` in either order. Equal distances stay equal if they come
/// from equal vectors, or from sums of eighths, which do not round.
bool order_is_open(const Norm& a, const Norm& b, double p, DType dtype) {
  const Bounded first = a.value();
  const Real gap = std::abs(first.value - b.value().value);
  if (!std::isfinite(gap) || std::isinf(p) || a.elements() == b.elements()) return false;
  const auto in_eighths = [](const Norm& norm) {
    return std::ranges::all_of(norm.elements(), [](Real e) { return 8 * e == std::trunc(8 * e); });
  };
  if (gap == 0 && (p == 1 || p == 2) && in_eighths(a) && in_eighths(b)) return false;
  return gap <= 2 * first.tolerance(wide_type(dtype));
}

DType result_dtype(const Call& call) {
  const bool mixed = call.op != "p_norm" && call.input(0).dtype() != call.input(1).dtype();
  return call.dtype().value_or(mixed ? DType::Float32 : call.input(0).dtype());
}

/// The real rows of each cloud of the batch.
Array lengths_of(const Array& given, const Shape& batch, Index rows) {
  return given.defined() ? given.broadcast_to(batch) : Array::filled(DType::Int64, batch, rows);
}

std::vector<Expected> nearest(const Call& call, const Differences& differences) {
  const DType dtype = result_dtype(call);
  const Index k = call.integer("k", 1);
  Shape shape = differences.groups().result;
  const Index m = std::exchange(shape.back(), k);
  const Index n = shape[shape.size() - 2];
  std::vector<Expected> out{{dtype, shape}, {DType::Int64, shape}};

  Shape batch = shape;
  batch.erase(batch.size() - 1);
  batch.erase(batch.size() - 1);
  const Array lengths1 = lengths_of(call.input(2), batch, n);
  const Array lengths2 = lengths_of(call.input(3), batch, m);

  for (Index row = 0; row < product(shape) / k; ++row) {
    std::vector<Norm> norms;
    std::vector<Index> order;
    for (Index j = 0; Real(j) < lengths2[row / n] && Real(row % n) < lengths1[row / n]; ++j) {
      norms.push_back(differences.norm(row * m + j));
      if (j != row % n || call.integer("exclude_self", 0) == 0) order.push_back(j);
    }
    // Distances beyond the wide type's range tie.
    std::vector<Real> keys;
    for (const Norm& norm : norms) {
      const Real value = norm.value().value;
      const Real rounded = round_to(wide_type(dtype), value);
      keys.push_back(std::isnan(value)                     ? -1
                     : rounded == 0 || std::isinf(rounded) ? rounded
                                                           : value);
    }
    std::stable_sort(order.begin(), order.end(),
                     [&](Index a, Index b) { return keys[a] < keys[b]; });

    for (Index i = 0; i < k; ++i) {
      if (i >= std::ssize(order)) {
        out[0][row * k + i] = Bounded{kInf};
        out[1][row * k + i] = Bounded{-1};
        continue;
      }
      const Norm& chosen = norms[order[i]];
      const bool open = std::any_of(norms.begin(), norms.end(), [&](const Norm& other) {
        return order_is_open(chosen, other, call.number("p", 2), dtype);
      });
      out[0][row * k + i] = chosen.value();
      // Where the order is open, any row that exists will do.
      const Real middle = Real(std::ssize(norms) - 1) / 2;
      out[1][row * k + i] = open ? Bounded{middle, 0, middle} : Bounded{Real(order[i])};
    }
  }
  return out;
}

}  // namespace

std::vector<Expected> distance_reference(const Call& call) {
  const Differences differences = differences_of(call);
  const Groups& groups = differences.groups();
  if (call.op == "nearest") return nearest(call, differences);

  std::vector<Expected> out;
  if (!call.is_backward()) {
    out.emplace_back(result_dtype(call), groups.result);
    for (Index i = 0; i < groups.count; ++i) out[0][i] = differences.norm(i).value();
    return out;
  }

  const bool one_input = call.op == "p_norm_grad";
  out.emplace_back(call.input(0).dtype(), call.input(0).shape());
  out.emplace_back(call.input(1).dtype(), one_input ? Shape() : call.input(1).shape());
  if (call.op == "nearest_grad") {
    const Array& indices = call.input(2);
    for (Index i = 0; i < indices.size(); ++i) {
      if (indices[i] < 0) continue;
      const Index first_of_row = i / indices.shape().back() * groups.result.back();
      differences.add_gradient(first_of_row + static_cast<Index>(indices[i]), call.input(3)[i],
                               out);
    }
    return out;
  }
  const Array& grad = call.input(one_input ? 1 : 2);
  for (Index i = 0; i < groups.count; ++i) differences.add_gradient(i, grad[i], out);
  return out;
}

}  // namespace pullback::test
