#include <cmath>

#include "support/check.h"

namespace pullback::test {
namespace {

/// p_norm, and dist to the origin, over rows, over columns and over everything.
void check_norms(const Array& matrix, double p, Random& random) {
  const Array origin(matrix.dtype(), random.one_in(2) ? matrix.shape() : Shape{matrix.shape()[1]});
  for (const Dims& axes : {Dims{1}, Dims{0}, Dims{0, 1}}) {
    const Attributes attributes{{"p", p}, {"axis", axes}};
    sweep(random.one_in(2) ? Call{"p_norm", {matrix}, attributes}
                           : Call{"dist", {origin, matrix}, attributes},
          random);
  }
}

std::vector<double> many_powers() {
  std::vector<double> powers(kPowers.begin(), kPowers.end());
  powers.insert(powers.end(), {0.1,  0.999, 1.001, 5,     6,     8,    9,     16,   33.3, 64,
                               1000, 1e6,   1e10,  1e300, -1e10, 1e-3, -1e-3, -0.2, -3,   -50});
  return powers;
}

/// The exponents at which random values and their norms are still normal numbers.
std::pair<int, int> safe_exponents(DType dtype) {
  if (dtype == DType::Float16) return {-12, 12};
  return {format_of(dtype).min_exponent + 20, format_of(dtype).max_exponent - 12};
}

TEST(Norms, AtEveryMagnitude) {
  constexpr int kSteps = 9;
  Random random;
  for (const DType dtype : kFloats) {
    const auto [low, high] = safe_exponents(dtype);
    for (const double p : many_powers()) {
      for (int step = 0; step <= kSteps; ++step) {
        const Real spread = std::ldexp(Real(1), low + (high - low) * step / kSteps);
        check_norms(random.values(dtype, {3, random.between(2, 40)}, spread), p, random);
      }
    }
  }
}

TEST(Norms, WhenOnlySomeRowsOverflowOrUnderflow) {
  Random random;
  for (const DType dtype : kFloats) {
    const auto [low, high] = safe_exponents(dtype);
    for (const double p : many_powers()) {
      const Index length = random.pick(std::array<Index, 4>{2, 3, 19, 70});
      Array x = random.values(dtype, {21, length});
      for (Index row = 0; row < 21; row += 2) {
        const auto exponent = static_cast<int>(random.between(low, high));
        for (Index i = row * length; i < (row + 1) * length; ++i)
          x.set(i, std::ldexp(x[i], exponent));
      }
      check_norms(x, p, random);
    }
  }
}

/// g / N^(p - 1) leaves the range in some rows, though no gradient does.
TEST(Norms, AnyGradientBesideAnyNormLeavesTheOtherRowsAlone) {
  constexpr Index kRows = 150;
  Random random;
  for (const DType dtype : kFloats) {
    const auto [low, high] = safe_exponents(dtype);
    for (const double p : {2.0, 3.0, 8.0, 0.5, 1.5, 2.5}) {
      const Index length = random.pick(std::array<Index, 3>{3, 19, 70});
      Array x = random.integers(dtype, {kRows, length}, 1, 4);
      Array g = random.integers(dtype, {kRows}, -2, 2);
      const auto backward = [&] {
        return Call{"p_norm_grad", {x, g}, {{"p", p}, {"axis", Dims{1}}}};
      };
      const Array ordinary = run(backward()).at(0);

      std::vector<Index> unchanged;
      for (Index row = 0; row < kRows; ++row) {
        const bool changes = row % 7 == 0;
        const int size = !changes ? 0 : random.one_in(2) ? low : high - 6;
        g.set(row, std::ldexp(g[row], !changes ? 0 : random.one_in(2) ? low / 2 : high));
        for (Index i = row * length; i < (row + 1) * length; ++i) {
          x.set(i, std::ldexp(x[i], size));
          if (!changes) unchanged.push_back(i);
        }
      }
      const Shape kept{std::ssize(unchanged)};
      for (const Array& dx : check(backward())) {
        EXPECT_TRUE(dx.gathered(kept, unchanged) == ordinary.gathered(kept, unchanged)) << p;
      }
    }
  }
}

TEST(Norms, AtTheEndsOfTheRange) {
  Random random;
  for (const DType dtype : kFloats) {
    const Real tiny = format_of(dtype).smallest_normal;
    const Real huge = format_of(dtype).largest;
    for (const double p : many_powers()) {
      check_norms(Array(dtype, {4, 2},
                        {tiny, 0, 3 * tiny, -4 * tiny, huge / 4, -huge / 3, huge * 0.99L, 1}),
                  p, random);
    }
  }
}

TEST(Norms, WithZerosInfinitiesAndNanAtEveryPosition) {
  const std::vector<std::pair<Real, Real>> specials{{0, 1},    {kInf, 1},     {kNan, 1},
                                                    {kNan, 0}, {kNan, -kInf}, {0, kInf}};
  Random random;
  for (const double p : kPowers) {
    for (const auto& [special, beside] : specials) {
      for (const Index length : {1, 3, 9, 35}) {
        // The last row and column stay ordinary: nothing may leak into their norms.
        const Index side = length + 1;
        Array x = random.values(random.pick(kFloats), {side, side});
        for (Index i = 0; i < length; ++i) {
          x.set(i * side + (i + 1) % length, beside);
          x.set(i * side + i, special);
        }
        check_norms(x, p, random);
      }
    }
  }
}

TEST(Norms, OneElementDecidesALongOneWhereverItIs) {
  constexpr Index kLength = 100'003;
  Random random;
  for (const Real special : {Real(kNan), Real(kInf), 1e30L}) {
    Array x = random.values(DType::Float32, {kLength});
    for (int trial = 0; trial < 6 && takes_step(random); ++trial) {
      const Index at = trial == 0 ? kLength - 1 : random.between(0, kLength - 1);
      x.set(at, special);
      check({"p_norm", {x}, {{"p", trial % 2 == 0 ? 2 : kInf}}});
      x.set(at, 1);
    }
  }
}

TEST(Norms, OfEqualValues) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const double p : kPowers) {
      for (const Real value : {0.0, -2.5, kInf}) {
        check_norms(Array::filled(dtype, {5, 37}, value), p, random);
      }
    }
  }
}

TEST(Norms, OfNothingAreZero) {
  Random random;
  for (const double p : kPowers) {
    check_norms(Array(DType::Float32, {0, 3}), p, random);
    check_norms(Array(DType::BFloat16, {3, 0}), p, random);
  }
}

TEST(Norms, OverNoAxesAreElementwise) {
  Random random;
  for (const double p : kPowers) {
    const Array x = random.integers(DType::Float32, {4, 9}, -3, 3);
    check_with_backward({"p_norm", {x}, {{"p", p}, {"axis", Dims()}}});
  }
}

TEST(Norms, TiesShareTheGradient) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Shape& shape : {Shape{40, 3}, Shape{6, 700}, Shape{2, 20'000}}) {
      check_norms(random.integers(dtype, shape, -3, 3), kInf, random);
      check_norms(random.integers(dtype, shape, 1, 3), -kInf, random);
    }
  }
}

TEST(Norms, OneTieAmongSeveralNormsIsFoundEvenInPlace) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Index column : {1, 8, 4999}) {
      Array x = random.integers(dtype, {3, 5000}, -3, 3);
      for (Index row = 0; row < 3; ++row) x.set(row * 5000, 9);
      x.set(5000 + column, -9);
      const Call call{
          "p_norm_grad", {x, Array(dtype, {3}, {1, 2, 3})}, {{"p", kInf}, {"axis", Dims{1}}}};
      check(call);
      check(call, {.in_place = {{0, 0}}});
    }
  }
}

TEST(Norms, TiesAreJudgedOnTheWideDifference) {
  // Both differences round to 2048 in either 16-bit type.
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    for (const double p : {kInf, -kInf}) {
      const Array x(dtype, {2}, {2048, 2048});
      const Array y(dtype, {2}, {-0.5, 0.25});
      check_with_backward({"dist", {x, y}, {{"p", p}}});
    }
  }
}

TEST(Norms, BackwardTakesGradAndResultInEitherType) {
  Random random;
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    for (const double p : {1.0, 2.0, 7.0, -1.5, kInf}) {
      Call forward{"dist",
                   {random.values(dtype, {6, 50}), random.values(dtype, {50})},
                   {{"p", p}, {"axis", Dims{1}}}};
      for (const DType result_type : {dtype, DType::Float32}) {
        forward.attributes["dtype"] = result_type;
        const std::vector<Array> results = check(forward);
        check(backward_of(forward, random.values(dtype, {6}), results));
        check(backward_of(forward, random.values(DType::Float32, {6}), results));
      }
    }
  }
}

TEST(Norms, AFloat16ResultThatOverflowedStillHasAGradient) {
  check_with_backward({"p_norm", {Array::filled(DType::Float16, {50}, 60'000)}});
}

TEST(Norms, LongOnesKeepSmallTermsAlongEveryAxis) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Shape& shape : {Shape{2, 8194}, Shape{8194, 2}}) {
      Array x = Array::filled(dtype, shape, 1);
      x.set(0, 4096);
      x.set(x.size() - 1, 4096);
      check_norms(x, 2, random);
    }
  }
}

}  // namespace
}  // namespace pullback::test
