// What each op should give, by brute force in long double, and how far off it may be. None of this
// shares code with the library's kernels or its shape inference.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "support/call.h"

namespace pullback::test {

/// An exact value f. The error may be `unit * (|f| + sensitivity) + slack`, where the unit is 8 eps
/// or, for the 16-bit types, 2^-13 with half a last place on top.
struct Bounded {
  Real value = 0;
  Real sensitivity = 0;  ///< The sum over the inputs v of |v df/dv|.
  Real slack = 0;        ///< For underflow on the way. Infinite if the value is unspecified.

  Bounded& operator+=(const Bounded& term) {
    value += term.value;
    sensitivity += term.sensitivity;
    slack += term.slack;
    return *this;
  }
  Bounded operator-() const { return {-value, sensitivity, slack}; }

  Real tolerance(DType dtype) const;
  bool allows(Real actual, DType dtype) const;
};

inline constexpr Bounded kUnspecified{0, 0, kInf};

/// For derivatives, where 0 times infinity is a limit of 0.
inline Real times(Real a, Real b) { return a == 0 || b == 0 ? 0 : a * b; }

/// A saturated tail or a probability below this may be taken as 0.
inline Real negligible(DType dtype) { return dtype == DType::Float64 ? 1e-300L : 1e-35L; }

/// A compensated sum. Over a long row, a plain one would not keep ahead of float64.
class Total {
 public:
  void operator+=(Real term) {
    const Real sum = sum_ + term;
    const Real part = sum - sum_;
    lost_ += (sum_ - (sum - part)) + (term - part);
    sum_ = sum;
  }
  Real value() const { return std::isfinite(sum_) ? sum_ + lost_ : sum_; }

 private:
  Real sum_ = 0;
  Real lost_ = 0;
};

/// One output: bit for bit, or number by number within bounds.
class Expected {
 public:
  Expected() = default;  ///< The output is left alone.
  explicit Expected(Array exact) : exact_(std::move(exact)) {}
  Expected(DType dtype, const Shape& shape);  ///< Zeros, to add terms to.

  Bounded& operator[](Index number) { return numbers_[number]; }

  /// What an output that held these numbers has once this is added to it.
  Expected added_to(const Array& held) const;

  /// Empty if there is none.
  std::string fault_in(const Array& actual) const;

 private:
  Array exact_;
  std::vector<Bounded> numbers_;
  DType dtype_ = DType::Float32;
};

/// One for each output.
std::vector<Expected> reference(const Call& call);

std::vector<Expected> gated_reference(const Call& call);     // swiglu and the fused op
std::vector<Expected> distance_reference(const Call& call);  // p_norm, dist, cdist and nearest
std::vector<Expected> gated_unit_reference(const Call& call);
std::vector<Expected> normalization_reference(const Call& call);
std::vector<Expected> rope_reference(const Call& call);
std::vector<Expected> cross_entropy_reference(const Call& call);
Expected basic_reference(const Call& call);  // the rest

/// A reduction as groups of elements, one for each element of its result.
struct Groups {
  /// Takes "axis" and "keepdim" from the attributes.
  Groups(const Shape& shape, const Call& call);

  /// For each group in turn, its members' places in an operand that broadcasts to the shape.
  std::vector<Index> members_in(const Shape& operand) const;

  Shape result;
  Index count = 1;
  Index length = 1;

 private:
  Shape shape_;
  std::vector<int> kept_axes_first_;
};

}  // namespace pullback::test
