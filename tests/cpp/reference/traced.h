// Numbers that carry v df/dv for every input v, so that the sensitivity in the error bound is
// derived and not written by hand.
#pragma once

#include <array>
#include <cmath>
#include <utility>

#include "reference/activations.h"
#include "reference/reference.h"

namespace pullback::test {

enum Input { kX, kY, kGrad, kSaved, kOffset = kSaved, kInputCount };

struct Traced {
  Real value = 0;
  std::array<Real, kInputCount> partials{};
  Real slack = 0;

  Bounded bounded() const {
    Bounded result{value, 0, slack};
    for (const Real partial : partials) result.sensitivity += std::abs(partial);
    return result;
  }
};

/// Traced arithmetic, which adds slack wherever the wide type underflows or overflows.
class Arithmetic {
 public:
  explicit Arithmetic(DType dtype)
      : wide_(format_of(wide_type(dtype))), negligible_(negligible(dtype)) {}

  Traced input(Real value, Input which) const {
    Traced result{value};
    result.partials[which] = value;
    return result;
  }

  Traced sum(const Traced& a, const Traced& b) const {
    Traced result{a.value + b.value, {}, a.slack + b.slack};
    for (int i = 0; i < kInputCount; ++i) result.partials[i] = a.partials[i] + b.partials[i];
    return limited(result, result.value);
  }

  Traced product(const Traced& a, const Traced& b) const {
    Traced result{a.value * b.value};
    result.slack = times(std::abs(a.value), b.slack) + times(std::abs(b.value) + b.slack, a.slack);
    for (int i = 0; i < kInputCount; ++i) {
      result.partials[i] = times(a.value, b.partials[i]) + times(b.value, a.partials[i]);
    }
    return limited(result, result.value);
  }

  /// In any order.
  Traced product(const Traced& a, const Traced& b, const Traced& c) const {
    return limited(limited(product(product(a, b), c), a.value * c.value), b.value * c.value);
  }

  /// An activation or its derivative at `v`, given with its own derivative.
  Traced applied(Real value, Real derivative, const Traced& v) const {
    Traced result{value, {}, std::isinf(v.slack) ? kInf : times(std::abs(derivative), v.slack)};
    for (int i = 0; i < kInputCount; ++i) result.partials[i] = times(derivative, v.partials[i]);
    // Only a saturated tail may be taken as 0, and not the value at a tiny argument.
    if (std::abs(value) < negligible_ && std::abs(v.value) > 1) result.slack += std::abs(value);
    return limited(result, value);
  }

  /// g * slope * factor, except that a slope which `selects` gives 0 on its flat side.
  Bounded through(const Traced& g, const Traced& slope, const Traced& factor, bool selects) const {
    if (slope.value == 0 && selects) return std::isinf(factor.value) ? kUnspecified : Bounded{};
    const Bounded result = product(g, slope, factor).bounded();
    // Infinity times a slope of 0 has no limit.
    return std::isnan(result.value) && !std::isnan(g.value) ? kUnspecified : result;
  }

  /// An activation at `v`, and its derivative.
  std::pair<Traced, Traced> activated(const Taylor& at, const Traced& v, bool has_kink) const {
    Traced slope = applied(at.slope, at.curvature, v);
    // The argument may have underflowed onto relu's kink.
    if (has_kink && v.value > 0 && v.value <= v.slack) slope.slack += 1;
    if (std::isnan(v.value)) slope.slack = kInf;
    return {applied(at.value, at.slope, v), slope};
  }

 private:
  /// Allows for an `intermediate` of the result that is outside the normal range.
  Traced limited(Traced result, Real intermediate) const {
    const Real size = std::abs(intermediate);
    if (size > wide_.largest && std::isfinite(size)) result.slack = kInf;
    if (size > 0 && size < wide_.smallest_normal) {
      result.slack += std::abs(result.value) * (2 * wide_.smallest_subnormal() / size);
    }
    return result;
  }

  Format wide_;
  Real negligible_;
};

}  // namespace pullback::test
