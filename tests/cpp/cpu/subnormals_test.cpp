// Intel cores take a hundred cycles over a subnormal, so ordinary work must make few of them. No
// clock shows that on other processors, so these tests run the formulas on lanes that keep count.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>
#include <typeinfo>

#include "math/formulas.h"
#include "math/softmax.h"

namespace pullback::test {
namespace {

bool met_subnormal = false;

struct Bits {
  Bits(std::uint64_t bits) : value(static_cast<std::uint32_t>(bits)) {}

  friend Bits operator+(Bits a, Bits b) { return a.value + b.value; }
  friend Bits operator-(Bits a, Bits b) { return a.value - b.value; }
  friend Bits operator&(Bits a, Bits b) { return a.value & b.value; }
  friend Bits operator|(Bits a, Bits b) { return a.value | b.value; }

  std::uint32_t value;
};

template <int kBits>
Bits shift_left(Bits a) {
  return a.value << kBits;
}
template <int kBits>
Bits shift_right(Bits a) {
  return a.value >> kBits;
}

struct Lane {
  using Element = float;
  using Mask = bool;

  Lane(double number = 0) : value(static_cast<float>(number)) {
    met_subnormal |= std::fpclassify(value) == FP_SUBNORMAL;
  }

  friend Lane operator+(Lane a, Lane b) { return a.value + b.value; }
  friend Lane operator-(Lane a, Lane b) { return a.value - b.value; }
  friend Lane operator*(Lane a, Lane b) { return a.value * b.value; }
  friend Lane operator/(Lane a, Lane b) { return a.value / b.value; }
  friend Lane operator-(Lane a) { return -a.value; }
  friend bool operator<(Lane a, Lane b) { return a.value < b.value; }
  friend bool operator==(Lane a, Lane b) { return a.value == b.value; }
  friend Lane fma(Lane a, Lane b, Lane c) { return std::fma(a.value, b.value, c.value); }
  friend Lane sqrt(Lane a) { return std::sqrt(a.value); }
  friend Lane abs(Lane a) { return std::abs(a.value); }
  friend Lane copy_sign(Lane a, Lane b) { return std::copysign(a.value, b.value); }
  friend bool is_nan(Lane a) { return std::isnan(a.value); }
  friend Lane select(bool mask, Lane a, Lane b) { return mask ? a : b; }
  friend Lane zero_where(bool mask, Lane a) { return mask ? 0 : a; }
  friend Lane at_least(Lane a, Lane low) { return a < low ? low : a; }
  friend Lane at_most(Lane a, Lane high) { return high < a ? high : a; }
  friend Bits to_bits(Lane a) { return std::bit_cast<std::uint32_t>(a.value); }

  float value;
};

Lane from_bits(Bits a) { return std::bit_cast<float>(a.value); }

/// Of the points at which F meets one. Its wide inputs, such as a norm, are above the others.
template <class F>
double share_with_subnormals(const math::Parameters& parameters, double spread) {
  constexpr int kPoints = 2000;
  const auto constants = math::constants_for<float>(parameters);
  std::mt19937 engine;
  std::normal_distribution<double> normal(0, spread);
  int count = 0;
  for (int point = 0; point < kPoints; ++point) {
    math::Values<Lane, F::kInputs> inputs;
    for (int i = 0; i < F::kInputs; ++i) {
      inputs.at[i] = i < F::kInputs - F::kWideInputs ? normal(engine) : 8 * spread;
    }
    met_subnormal = false;
    math::evaluate<F>(constants, inputs);
    count += static_cast<int>(met_subnormal);
  }
  return static_cast<double>(count) / kPoints;
}

template <class F>
void expect_few(const math::Parameters& parameters) {
  for (const double spread : {1e-2, 1.0, 1e4}) {
    EXPECT_LT(share_with_subnormals<F>(parameters, spread), 0.02)
        << typeid(F).name() << " at " << spread << ", p = " << parameters.p;
  }
}

template <class... F>
void expect_few(math::List<F...> /*formulas*/, const math::Parameters& parameters) {
  (expect_few<F>(parameters), ...);
}

TEST(Subnormals, AreCounted) { EXPECT_GT(share_with_subnormals<math::Swiglu>({}, 1e-20), 0.9); }

TEST(Subnormals, AreRareInActivationsOfOrdinaryAndSaturatedInputs) {
  const math::GatedAttributes<double> gate{
      .limit = 7, .below_limit = 6.99, .alpha = 1.702, .inverse_alpha = 1 / 1.702, .offset = 1};
  expect_few(math::families::gated(), {.gated = gate});
  expect_few(math::families::fused(), {.multiply = false});
  expect_few(math::families::fused(), {.multiply = true});
}

template <bool kCapped>
void expect_few_in_softmax(double spread) {
  constexpr int kPoints = 2000;
  std::mt19937 engine;
  std::normal_distribution<double> normal(0, spread);
  const double rate = kCapped ? 1.0 / 30 : 1;
  const math::Softmax<Lane, kCapped> softmax(rate, 30, 4 * spread * rate);
  int count = 0;
  for (int point = 0; point < kPoints; ++point) {
    met_subnormal = false;
    softmax.term(softmax.shifted(Lane(point % 4 == 0 ? -INFINITY : normal(engine))));
    count += static_cast<int>(met_subnormal);
  }
  EXPECT_LT(count, kPoints / 50) << "at " << spread << (kCapped ? ", capped" : "");
}

TEST(Subnormals, AreRareInTheTermsOfOrdinaryAndMaskedLogits) {
  for (const double spread : {1e-2, 1.0, 20.0, 1e4}) {
    expect_few_in_softmax<false>(spread);
    expect_few_in_softmax<true>(spread);
  }
}

template <class Norm>
using BothPasses = math::List<math::PlainPNorm<Norm>, math::PNormGrad<Norm>>;

TEST(Subnormals, AreRareInNorms) {
  expect_few(BothPasses<math::Euclidean>(), {.p = 2});
  expect_few(BothPasses<math::IntegerPower>(), {.p = 4});
  expect_few(BothPasses<math::HalfPower>(), {.p = 0.5});
  expect_few(BothPasses<math::HalfPower>(), {.p = 1.5});
  expect_few(BothPasses<math::AnyPower>(), {.p = 1.7});
  expect_few(math::List<math::PlainPNorm<math::AnyPower>, math::RescaledTotal>(), {.p = 100});
}

}  // namespace
}  // namespace pullback::test
