// rms_norm, add_rms_norm and layer_norm. eps and offset count as inputs.
#include <algorithm>

#include "reference/reference.h"

namespace pullback::test {
namespace {

using Reals = std::vector<Real>;

/// Of `term(i)` for each i below the count.
template <class Term>
Real mean_over(Index count, Term term) {
  Total total;
  for (Index i = 0; i < count; ++i) total += term(i);
  return total.value() / count;
}

/// For any t, the sum over k of size[k] |1 + t n[k]|.
class SizesAlongALine {
 public:
  SizesAlongALine(const Reals& n, const Reals& x) {
    for (std::size_t k = 0; k < n.size(); ++k) points_.push_back({double(n[k]), std::abs(x[k])});
    std::ranges::sort(points_, {}, &Point::n);
    Point sum{};
    for (Point& point : points_) {
      sum = point = {point.n, sum.size + point.size, sum.moment + point.size * point.n};
    }
  }

  Real operator()(Real t) const {
    // The terms change their sign where n passes -1 / t.
    const auto turn = std::ranges::lower_bound(points_, double(-1 / t), {}, &Point::n);
    const auto up_to = [&](const Point& point) { return point.size + t * point.moment; };
    const Real first_part = turn == points_.begin() ? 0 : up_to(turn[-1]);
    return std::abs(first_part) + std::abs(up_to(points_.back()) - first_part);
  }

 private:
  struct Point {
    double n = 0;
    Real size = 0;    ///< Of the points up to this one,
    Real moment = 0;  ///< as this is.
  };
  std::vector<Point> points_;
};

/// n = (x - mean(x)) r, or x r, of a finite row. Without a variance or an eps, r is 0.
struct StandardRow {
  StandardRow(const Reals& x, Real eps, bool centered) : n(x) {
    const Index width = std::ssize(x);
    // The second round takes off the rounding of the first.
    for (int round = 0; round < (centered ? 2 : 0); ++round) {
      const Real mean = mean_over(width, [&](Index i) { return n[i]; });
      for (Real& value : n) value -= mean;
    }
    const Real variance = mean_over(width, [&](Index i) { return n[i] * n[i]; });
    r = variance + eps == 0 ? 0 : 1 / std::sqrt(variance + eps);
    for (Real& value : n) value *= r;

    // dn[i] / dx[k] = r ([i = k] - (c + n[i] n[k]) / width), where c is 1 if it is centered.
    const SizesAlongALine along(centered ? n : Reals(), x);
    for (Index i = 0; i < width; ++i) {
      const Real share = ((centered ? 1 : 0) + n[i] * n[i]) / width;
      const Real all = centered ? r * along(n[i]) / width : std::abs(n[i]) * variance * r * r;
      const Real own = r * std::abs(x[i]) * (std::abs(1 - share) - share);
      sensitivity.push_back(std::max(all + own, Real(0)) + std::abs(n[i]) * eps * r * r / 2);
    }
    const Real size = mean_over(width, [&](Index i) { return std::abs(x[i]); });
    mean_size = centered ? std::min(r * size, Real(1)) : 0;
  }

  Reals n;
  Reals sensitivity;
  Real r;
  Real mean_size;  ///< Of the term that the mean adds to n, once the row is centered.
};

class NormReference {
 public:
  NormReference(const Call& call, const Array& x, const Array& weight)
      : x_(x),
        weight_(weight),
        width_(x.shape().back()),
        centered_(call.op.starts_with("layer")),
        eps_(call.number("eps", centered_ ? 1e-5 : 1e-6)),
        offset_(call.number("offset", 0)),
        underflow_(2 * format_of(wide_type(x.dtype())).smallest_subnormal()) {}

  Expected forward(const Array& bias) const {
    Expected out(x_.dtype(), x_.shape());
    for (Index start = 0; start < x_.size(); start += width_) {
      const Reals x = row_of(x_, start);
      if (!is_finite(x)) {
        const bool has_nan = std::ranges::any_of(x, [](Real v) { return std::isnan(v); });
        for (Index i = 0; i < width_; ++i) out[start + i] = has_nan ? Bounded{kNan} : kUnspecified;
        continue;
      }
      const StandardRow row(x, eps_, centered_);
      for (Index i = 0; i < width_; ++i) {
        const Bounded w = gain(i);
        const Real b = bias.defined() ? bias[i] : 0;
        out[start + i] = {row.n[i] * w.value + b,
                          row.sensitivity[i] * std::abs(w.value) +
                              std::abs(row.n[i]) * w.sensitivity + std::abs(b),
                          std::isfinite(w.value) ? slack_of_n(row) * std::abs(w.value) : 0};
      }
    }
    return out;
  }

  std::vector<Expected> backward(const Array& grad, const Array& grad_total) const {
    const DType of_weight = weight_.defined() ? weight_.dtype() : x_.dtype();
    Expected dx(x_.dtype(), x_.shape());
    Expected dweight(of_weight, {width_});
    Expected dbias(of_weight, {width_});
    for (Index start = 0; start < x_.size(); start += width_) {
      const Reals x = row_of(x_, start);
      const Reals g = row_of(grad, start);
      for (Index i = 0; i < width_; ++i) dbias[i] += {g[i], std::abs(g[i])};
      if (!is_finite(x)) {
        for (Index i = 0; i < width_; ++i) dx[start + i] = dweight[i] = kUnspecified;
        continue;
      }
      const StandardRow row(x, eps_, centered_);
      const std::vector<Bounded> at_x = gradient_at_x(row, g);
      for (Index i = 0; i < width_; ++i) {
        const Real added = grad_total.defined() ? grad_total[start + i] : 0;
        (dx[start + i] = at_x[i]) += {added, std::abs(added)};
        dweight[i] += {g[i] * row.n[i], std::abs(g[i]) * (std::abs(row.n[i]) + row.sensitivity[i]),
                       std::isfinite(g[i]) ? underflow_ + slack_of_n(row) * std::abs(g[i]) : 0};
      }
    }
    std::vector<Expected> out;
    out.push_back(std::move(dx));
    out.push_back(weight_.defined() ? std::move(dweight) : Expected());
    if (centered_) out.push_back(std::move(dbias));
    return out;
  }

 private:
  static bool is_finite(const Reals& row) {
    return std::ranges::all_of(row, [](Real v) { return std::isfinite(v); });
  }

  Reals row_of(const Array& array, Index start) const {
    Reals row(width_);
    for (Index i = 0; i < width_; ++i) row[i] = array[start + i];
    return row;
  }

  /// Under a large eps nothing rescales a row, and its mean may be subnormal.
  Real slack_of_n(const StandardRow& row) const {
    return underflow_ * (centered_ && eps_ > 0 ? 1 + row.r : 1);
  }

  Bounded gain(Index i) const {
    if (!weight_.defined()) return {1};
    return {weight_[i] + offset_, std::abs(weight_[i]) + std::abs(offset_)};
  }

  /// r (u - mean(u) - n mean(u n)), with four times the sizes of those terms for its sensitivity.
  std::vector<Bounded> gradient_at_x(const StandardRow& row, const Reals& g) const {
    Reals u(width_);
    Reals u_size(width_);
    for (Index i = 0; i < width_; ++i) {
      const Bounded w = gain(i);
      u[i] = g[i] * w.value;
      u_size[i] = std::abs(g[i]) * std::max(w.sensitivity, std::abs(w.value));
    }
    const auto n_size = [&](Index i) { return std::abs(row.n[i]) + row.mean_size; };
    const Real mean = centered_ ? mean_over(width_, [&](Index i) { return u[i]; }) : 0;
    const Real size = centered_ ? mean_over(width_, [&](Index i) { return u_size[i]; }) : 0;
    const Real along = mean_over(width_, [&](Index i) { return u[i] * row.n[i]; });
    const Real along_size = mean_over(width_, [&](Index i) { return u_size[i] * n_size(i); });

    std::vector<Bounded> dx(width_, kUnspecified);
    if (std::ranges::any_of(u, [](Real v) { return std::isinf(v); })) return dx;
    for (Index i = 0; i < width_; ++i) {
      dx[i] = {row.r * (u[i] - mean - row.n[i] * along),
               4 * row.r * (u_size[i] + size + n_size(i) * along_size), underflow_ * row.r};
    }
    return dx;
  }

  const Array& x_;
  const Array& weight_;
  Index width_;
  bool centered_;
  Real eps_;
  Real offset_;
  Real underflow_;  ///< What n, or a product with it, may lose below the normal range.
};

/// These very bits, but for those of a NaN.
Expected exactly(const Array& array) {
  Expected by_value(array.dtype(), array.shape());
  bool has_nan = false;
  for (Index i = 0; i < array.size(); ++i) {
    by_value[i] = {array[i]};
    has_nan |= std::isnan(array[i]);
  }
  return has_nan ? by_value : Expected(array);
}

}  // namespace

std::vector<Expected> normalization_reference(const Call& call) {
  if (call.is_backward()) {
    return NormReference(call, call.input(0), call.input(1)).backward(call.input(2), call.input(3));
  }
  std::vector<Expected> out;
  if (call.op == "add_rms_norm") {
    const Array total = rounded_sum(call.input(0), call.input(1));
    out.push_back(NormReference(call, total, call.input(2)).forward({}));
    out.push_back(exactly(total));
  } else {
    out.push_back(NormReference(call, call.input(0), call.input(1)).forward(call.input(2)));
  }
  return out;
}

}  // namespace pullback::test
