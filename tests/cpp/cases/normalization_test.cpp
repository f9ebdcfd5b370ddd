// rms_norm, add_rms_norm and layer_norm.
#include <cmath>

#include "pullback/pullback.h"
#include "reference/reference.h"
#include "support/check.h"

namespace pullback::test {
namespace {

const Attributes kNoEps{{"eps", 0.0}};

/// Element i of row r is `value(r, i)`.
Array matrix_of(DType dtype, Index rows, Index width,
                const std::function<Real(Index, Index)>& value) {
  Array matrix(dtype, {rows, width});
  for (Index i = 0; i < matrix.size(); ++i) matrix.set(i, value(i / width, i % width));
  return matrix;
}

TEST(Normalization, GivesThePublishedValues) {
  for (const DType dtype : kFloats) {
    const auto pair = [&](Real a, Real b) { return Array(dtype, {2}, {a, b}); };
    // Liger-Kernel#370 overwrote g, which run() would see.
    EXPECT_TRUE(is_near(run({"rms_norm_grad", {pair(3, 4), {}, pair(1, 0)}, kNoEps}).at(0),
                        {0.181019, -0.135765}));

    // Fast-LLM#220 divided by the weight.
    const auto unweighted = run({"rms_norm_grad", {pair(3, 4), pair(0, 1), pair(1, 0)}, kNoEps});
    EXPECT_EQ(unweighted.at(0).to_vector(), (std::vector<Real>{0, 0}));
    EXPECT_TRUE(is_near(unweighted.at(1), {0.848528, 0}));

    // quack#52 lost the gradient of total.
    const auto sum = run({"add_rms_norm", {pair(1, 1), pair(2, 3)}, kNoEps});
    EXPECT_TRUE(is_near(sum.at(0), {0.848528, 1.131371}));
    const Call backward{"add_rms_norm_grad", {sum.at(1), {}, pair(1, 0), pair(1, 0)}, kNoEps};
    EXPECT_TRUE(is_near(run(backward).at(0), {1.181019, -0.135765}));
  }
  const Array huge(DType::Float32, {2}, {3e30, 4e30});
  EXPECT_TRUE(is_near(run({"rms_norm", {huge}, kNoEps}).at(0), {0.848528, 1.131371}));
  // unsloth#1867.
  const Array close(DType::Float32, {3}, {1e4, 1e4 + 1, 1e4 + 2});
  EXPECT_TRUE(is_near(run({"layer_norm", {close}, kNoEps}).at(0), {-1.224745, 0, 1.224745}));
}

// Liger-Kernel#950 summed in bfloat16.
TEST(Normalization, SumsOverManyRowsDoNotStall) {
  constexpr Index kRows = 32'768;
  for (const DType dtype : kFloats) {
    const Array signs = Array(dtype, {2}, {1, -1}).broadcast_to({kRows, 2});
    const Array ones = Array::filled(dtype, {kRows, 2}, 1);
    const Array weight = Array::filled(dtype, {2}, 1);
    const auto rms = check({"rms_norm_grad", {ones, weight, ones}, kNoEps});
    const auto layer = check({"layer_norm_grad", {signs, weight, ones}, kNoEps});
    if (rms.empty() || layer.empty()) continue;
    EXPECT_TRUE(is_near(rms[1], {kRows, kRows}));
    EXPECT_TRUE(is_near(layer[1], {kRows, -kRows}));
    EXPECT_TRUE(is_near(layer[2], {kRows, kRows}));
  }
}

TEST(Normalization, SumsOfEqualTermsKeepTheirAccuracy) {
  constexpr Index kRows = 1'000'003;
  if (!fits_target(2 * kRows)) GTEST_SKIP() << "too large for " << target().name;
  const Call one_row{"layer_norm_grad",
                     {Array(DType::Float32, {2}, {0.3, -1.1}), Array(DType::Float32, {2}, {1, 2}),
                      Array(DType::Float32, {2}, {0.1, 0.7})}};
  const auto repeated = [](const Array& row) { return place(row).as_strided({kRows, 2}, {0, 1}); };
  Tensor dweight;
  Tensor dbias;
  layer_norm_grad(target().context, {repeated(one_row.inputs[0]), place(one_row.inputs[1])},
                  repeated(one_row.inputs[2]), {}, {.dweight = &dweight, .dbias = &dbias});
  std::vector<Expected> expected = reference(one_row);
  for (const auto& [output, sums] : {std::pair{1, read(dweight)}, {2, read(dbias)}}) {
    for (Index i = 0; i < 2; ++i) {
      EXPECT_TRUE(expected[output][i].allows(sums[i] / kRows, DType::Float32)) << sums[i];
    }
  }
}

TEST(Normalization, LongRowsOfEqualValuesKeepTheirAccuracy) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Array x = matrix_of(dtype, 1, 50'021, [](Index, Index i) { return i % 5 ? 0.1 : 1.3; });
    for (const char* op : {"rms_norm", "layer_norm"}) {
      check({op, {x}});
      check(backward_of({op, {x}}, x));
    }
  }
}

TEST(Normalization, TheWeightsGradientMayBeSuppliedInEitherDtype) {
  Random random;
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    for (const auto& [of_weight, supplied] :
         {std::pair{dtype, DType::Float32}, {DType::Float32, dtype}}) {
      const Call call{"layer_norm_grad",
                      {random.values(dtype, {90, 37}), random.values(of_weight, {37}),
                       random.values(dtype, {90, 37})}};
      const Array zeros(supplied, {37});
      Tensor dweight = place(random.values(supplied, {37}));
      Tensor dbias = place(random.values(supplied, {37}));
      invoke(target().context, call, Operands(call, {}).inputs(), {nullptr, &dweight, &dbias});
      EXPECT_EQ(reference(call)[1].added_to(zeros).fault_in(read(dweight)), "");
      EXPECT_EQ(reference(call)[2].added_to(zeros).fault_in(read(dbias)), "");
    }
  }
}

TEST(Normalization, WithoutAWeightLeavesItsGradientAlone) {
  const Tensor x = place(Random().values(DType::Float32, {3, 8}));
  const Placed dweight(DType::Float32, {8});
  Tensor dx;
  Tensor supplied = dweight.tensor();
  rms_norm_grad(target().context, {x}, x, {}, {&dx, &supplied});
  layer_norm_grad(target().context, {x}, x, {}, {&dx, &supplied});
  EXPECT_TRUE(dweight.unchanged());
}

TEST(Normalization, OfASumHasTheBitsOfTheNormOfItsTotal) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Index width : {5, 64, 777}) {
      const Array weight = random.values(dtype, {width});
      const auto both =
          run({"add_rms_norm",
               {random.values(dtype, {4, width}), random.values(dtype, {4, width}, 0.01), weight}});
      EXPECT_TRUE(same_bits({both.at(0)}, run({"rms_norm", {both.at(1), weight}})));
    }
  }
}

class Normalizations : public testing::TestWithParam<const char*> {
 protected:
  void check_rows(const Array& x, double eps) {
    const Layout layout = random_.one_in(2) ? Layout::Dense : random_.pick(kLayouts);
    if (!takes_step(random_)) return;
    check_with_backward(normalization_call(GetParam(), x, eps), everything(layout));
  }

  Real some_value() { return 2 * random_.uniform() - 1; }

  Random random_;
};

TEST_P(Normalizations, OnEveryExponent) {
  for (const DType dtype : kFloats) {
    const Format& format = format_of(dtype);
    const int lowest = format.min_exponent - format.digits + 1;
    const Index rows = format.max_exponent - lowest + 2;
    for (const double eps : {0.0, 1e-6, 1e-36, 1e30}) {
      const Index width = dtype == DType::Float64 ? random_.between(2, 9) : random_.between(2, 70);
      const auto value = [&](Index row, Index /*column*/) {
        return std::ldexp(0.99L * some_value(), lowest + static_cast<int>(row));
      };
      check_rows(matrix_of(dtype, rows, width, value), eps);
    }
  }
}

TEST_P(Normalizations, OnOneOutlierAnywhere) {
  constexpr Index kWidth = 67;
  for (const DType dtype : kFloats) {
    const Format& format = format_of(dtype);
    for (const auto& [outlier, others] : {std::pair{-format.largest, 1.0L},
                                          {format.largest, format.largest},
                                          {1000.0L, 1.0L},
                                          {1.0L, format.smallest_normal},
                                          {format.smallest_subnormal(), 0.0L}}) {
      const auto value = [&, outlier = outlier, others = others](Index row, Index column) {
        return row == column ? outlier : others * some_value();
      };
      check_rows(matrix_of(dtype, kWidth, kWidth, value), random_.one_in(2) ? 0 : 1e-6);
    }
  }
}

TEST_P(Normalizations, OnZerosAndConstantRows) {
  for (const DType dtype : kFloats) {
    const Format& format = format_of(dtype);
    const std::vector<Real> levels{0,
                                   -0.0L,
                                   0.1L,
                                   -7,
                                   3333,
                                   format.smallest_normal,
                                   1e4,
                                   -format.largest,
                                   format.smallest_subnormal()};
    for (const Index width : {1, 3, 64, 1001}) {
      const Array x = matrix_of(dtype, 9, width, [&](Index row, Index) { return levels[row]; });
      for (const double eps : {0.0, 1e-6}) {
        check_rows(x, eps);
        // The bound is wide here, as a constant row is very sensitive.
        Call plain = normalization_call(GetParam(), x, eps);
        plain.inputs.resize(plain.op == "add_rms_norm" ? 2 : 1);
        const Array result = run(plain).at(0);
        const Index zeros = plain.op == "layer_norm" ? x.size() : 2 * width;
        for (Index i = 0; i < zeros; ++i) ASSERT_EQ(result[i], 0) << describe(plain) << " at " << i;
      }
    }
  }
}

TEST_P(Normalizations, OnMeansFarAboveTheSpread) {
  for (const DType dtype : kFloats) {
    const Format& format = format_of(dtype);
    for (const int exponent : {format.min_exponent + format.digits, 0, format.max_exponent - 1}) {
      const auto value = [&](Index row, Index /*column*/) {
        return std::ldexp(1.3L + std::ldexp(some_value(), -static_cast<int>(row)), exponent);
      };
      check_rows(matrix_of(dtype, format.digits + 2, random_.between(2, 150), value), 0);
    }
  }
}

TEST_P(Normalizations, KeepNanAndInfinityToTheirRowsAndColumns) {
  for (const DType dtype : kFloats) {
    for (const double special : {kNan, kInf, -kInf}) {
      const Index width = random_.pick(std::array{3, 37, 400});
      const Call call = normalization_call(GetParam(), random_.values(dtype, {7, width}), 1e-6);
      for (const Call& good : {call, backward_of(call, random_.values(dtype, {7, width}))}) {
        for (std::size_t input = 0; input < good.inputs.size(); ++input) {
          Call spoilt = good;
          Array& array = spoilt.inputs[input];
          array.set(random_.one_in(2) ? array.size() - 1 : array.size() / 2, special);
          if (takes_step(random_)) check(spoilt, everything(random_.pick(kLayouts)));
        }
      }
    }
  }
}

TEST_P(Normalizations, TakeGradientsOfAnyUsualSize) {
  for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Float64}) {
    for (const Real size : {1e-25L, 1e-7L, 1.0L, 1e7L, 1e25L}) {
      for (const Real of_grad : {1e-12L, 1e12L}) {
        const Call call = normalization_call(GetParam(), random_.values(dtype, {3, 50}, size), 0);
        if (takes_step(random_)) check(backward_of(call, random_.values(dtype, {3, 50}, of_grad)));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Normalizations, testing::ValuesIn(kNormalizations),
                         [](const auto& test) { return std::string(test.param); });

// The bound would allow the error to grow with the mean.
TEST(LayerNorm, LosesNothingToAnExactShift) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Index width : {3, 70, 1000}) {
      const Array centered = random.integers(dtype, {4, width}, -3, 3);
      const Real mean = std::ldexp(1.5L, format_of(dtype).digits - 1);
      const Array shifted = matrix_of(
          dtype, 4, width, [&](Index row, Index i) { return centered[row * width + i] + mean; });
      const Call forward = normalization_call("layer_norm", centered, 1e-5);
      for (Call call : {forward, backward_of(forward, random.values(dtype, {4, width}))}) {
        const std::vector<Expected> expected = reference(call);
        call.inputs[0] = shifted;
        EXPECT_EQ(expected[0].fault_in(run(call).at(0)), "") << describe(call);
      }
    }
  }
}

}  // namespace
}  // namespace pullback::test
