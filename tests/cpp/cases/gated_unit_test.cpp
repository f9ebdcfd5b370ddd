// gated, in its three forms.
#include <cmath>

#include "support/check.h"

namespace pullback::test {
namespace {

enum class Packing { None, Halves, Interleaved };
constexpr std::array kPackings = {Packing::None, Packing::Halves, Packing::Interleaved};

/// The one or two arrays that hold x and y, or their gradients.
std::vector<Array> packed_as(Packing packing, const Array& x, const Array& y) {
  if (packing == Packing::None) return {x, y};
  Shape shape = x.shape();
  const Index apart = packing == Packing::Halves ? shape.back() : 1;
  shape.back() *= 2;
  Array both(x.dtype(), shape);
  for (Index i = 0; i < x.size(); ++i) {
    both.set(i + i / apart * apart, x[i]);
    both.set(i + i / apart * apart + apart, y[i]);
  }
  return {both, {}};
}

Call gate_of(Packing packing, const Array& x, const Array& y, Attributes attributes = {}) {
  attributes["interleaved"] = Scalar(packing == Packing::Interleaved);
  return {"gated", packed_as(packing, x, y), attributes};
}

const Attributes kGptOss{{"limit", 7.0}, {"alpha", 1.702}, {"offset", 1.0}};

TEST(Gated, GivesThePublishedValuePastItsLimits) {
  for (const DType dtype : kFloats) {
    for (const Packing packing : kPackings) {
      const Call call = gate_of(packing, {dtype, {1}, {8}}, {dtype, {1}, {-9}}, kGptOss);
      EXPECT_TRUE(is_near(run(call).at(0), {-41.999719}));
      for (const Array& gradient : run(backward_of(call, {dtype, {1}, {1}}))) {
        EXPECT_EQ(gradient.to_vector(), std::vector<Real>(gradient.size()));
      }
    }
  }
}

TEST(Gated, WithItsDefaultsHasTheBitsOfSwiglu) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Index width : {1, 3, 16, 67, 300}) {
      const Array x = random.values(dtype, {5, width}, 9);
      const Array y = random.integers(dtype, x.shape(), -2, 2);
      const Array grad = random.values(dtype, x.shape());
      for (const Call& swiglu : {Call{"swiglu", {x, y}}, Call{"swiglu", {y, x}}}) {
        const std::vector<Array> slopes = run(backward_of(swiglu, grad));
        for (const Packing packing : kPackings) {
          if (!takes_step(random)) continue;
          const Call call = gate_of(packing, swiglu.inputs[0], swiglu.inputs[1]);
          EXPECT_TRUE(same_bits(run(call), run(swiglu))) << describe(call);
          EXPECT_TRUE(same_bits(run(backward_of(call, grad)),
                                packed_as(packing, slopes.at(0), slopes.at(1))))
              << describe(call);
        }
      }
    }
  }
}

class Gates : public testing::TestWithParam<const char*> {
 protected:
  Call call_of(Packing packing, const Array& x, const Array& y, Attributes attributes) const {
    attributes["activation"] = std::string(GetParam());
    return gate_of(packing, x, y, attributes);
  }

  /// Each value against each other, with an ordinary gradient and then with those values.
  void check_pairs(DType dtype, const std::vector<Real>& values, const Attributes& attributes) {
    const Index count = std::ssize(values);
    const Array x = Array(dtype, {count}, values).broadcast_to({count, count});
    const Array y = Array(dtype, {count, 1}, values).broadcast_to({count, count});
    const Array tame = random_.values(dtype, x.shape(), 4);
    for (const Packing packing : {Packing::None, Packing::Interleaved}) {
      if (!takes_step(random_)) continue;
      check_with_backward(call_of(packing, x, y, attributes));
      check(backward_of(call_of(packing, tame, tame, attributes), x));
    }
  }

  Random random_;
};

TEST_P(Gates, HaveTheSameBitsInEveryPackingAndLayout) {
  for (const DType dtype : kFloats) {
    for (const Attributes& attributes : {Attributes(), kGptOss}) {
      const Shape shape{3, random_.between(1, 150)};
      const Array x = random_.values(dtype, shape, 4);
      const Array y = random_.values(dtype, shape, 4);
      const Array grad = random_.values(dtype, shape);
      if (!takes_step(random_)) continue;
      const Call apart = call_of(Packing::None, x, y, attributes);
      const std::vector<Array> slopes = run(backward_of(apart, grad));
      for (const Packing packing : kPackings) {
        const Call call = call_of(packing, x, y, attributes);
        const Placement placement = everything(random_.pick(kLayouts));
        EXPECT_TRUE(same_bits(run(call, placement), run(apart))) << describe(call);
        EXPECT_TRUE(same_bits(run(backward_of(call, grad), placement),
                              packed_as(packing, slopes.at(0), slopes.at(1))))
            << describe(call);
      }
    }
  }
}

TEST_P(Gates, AtAndRoundTheirLimits) {
  for (const DType dtype : kFloats) {
    for (const double limit : {7.0, 0.3, 2.0}) {
      std::vector<Real> values;
      for (const int places : {-2, -1, 0, 1, 50}) {
        values.push_back(round_to(dtype, limit) + places * format_of(dtype).ulp(limit * 0.99));
        values.push_back(-values.back());
      }
      check_pairs(dtype, values, {{"limit", limit}, {"offset", 1.0}});
    }
  }
}

TEST_P(Gates, OnZerosInfinitiesAndNan) {
  for (const DType dtype : kFloats) {
    const Format& format = format_of(dtype);
    std::vector<Real> values{kNan};
    for (const Real size :
         {0.0L, format.smallest_normal, 1.0L, 12.0L, 55.0L, 800.0L, format.largest, Real(kInf)}) {
      values.insert(values.end(), {size, -size});
    }
    for (const Attributes& attributes : {Attributes(), kGptOss, Attributes{{"alpha", 0.5}}}) {
      check_pairs(dtype, values, attributes);
    }
  }
}

TEST_P(Gates, FarIntoBothTailsAtAnyAlpha) {
  for (const DType dtype : kFloats) {
    for (const double alpha : {1e-4, 0.7, 30.0}) {
      const Array x = random_.values(dtype, {500}, std::min(40 / alpha, 1e4));
      const Array y = random_.values(dtype, {500});
      sweep(call_of(random_.pick(kPackings), x, y, {{"alpha", alpha}}), random_);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Gates, testing::ValuesIn(kGates),
                         [](const auto& test) { return std::string(test.param); });

TEST(Gated, AnEmptyOperandBroadcastsAndTheOthersGradientIsZero) {
  const Array full = Random().values(DType::Float32, {1, 8});
  const Array empty(DType::Float32, {0, 8});
  check_with_backward({"gated", {full, empty}, kGptOss});
  check_with_backward({"gated", {empty, full}, kGptOss});
}

}  // namespace
}  // namespace pullback::test
