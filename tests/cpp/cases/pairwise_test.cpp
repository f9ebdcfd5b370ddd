#include <cmath>

#include "pullback/pairwise.h"
#include "support/check.h"

namespace pullback::test {
namespace {

constexpr std::array kNearestPowers = {2.0, 2.0, 1.0, kInf, 3.0, 1.7, 0.5};

Shape with_rows(Shape batch, Index rows, Index width) {
  batch.push_back(rows);
  batch.push_back(width);
  return batch;
}

void check_both_ops(const Array& x1, const Array& x2, double p, Random& random) {
  sweep({"cdist", {x1, x2}, {{"p", p}}}, random);
  const Index m = x2.shape()[x2.shape().size() - 2];
  if (p <= 0 || m == 0) return;
  const Index k = random.one_in(3) ? 1 : random.between(1, std::min<Index>(m, 80));
  sweep({"nearest", {x1, x2}, {{"p", p}, {"k", Scalar(k)}}}, random);
}

TEST(Pairwise, OnRandomBatches) {
  Random random;
  for (int trial = 0; trial < 400; ++trial) {
    const DType dtype = random.pick(kFloats);
    const Shape batch =
        random.one_in(2) ? Shape() : Shape{random.between(0, 2), random.between(1, 3)};
    const Index width = random.one_in(2) ? random.between(0, 5) : random.between(6, 40);
    const Index most = batch.empty() ? 40 : 12;
    const Array x1 =
        random.operand(dtype, with_rows(random.part_of(batch), random.between(0, most), width));
    const Array x2 =
        random.operand(dtype, with_rows(random.part_of(batch), random.between(0, most), width));
    check_both_ops(x1, x2, random.one_in(2) ? random.pick(kPowers) : random.pick(kNearestPowers),
                   random);
  }
}

TEST(Pairwise, AcrossTileBoundaries) {
  const std::vector<std::array<Index, 3>> sizes{{130, 270, 3}, {3, 5001, 2},  {5001, 3, 4},
                                                {65, 67, 33},  {9, 17, 1025}, {2, 3, 9001},
                                                {33, 35, 128}, {1, 2100, 16}, {1100, 1, 64}};
  Random random;
  for (const auto& [n, m, width] : sizes) {
    for (const double p : {2.0, random.pick(kNearestPowers)}) {
      const DType dtype = p == 2 && random.one_in(2) ? DType::Float32 : random.pick(kFloats);
      check_both_ops(random.values(dtype, {n, width}), random.values(dtype, {m, width}), p, random);
    }
  }
}

TEST(Pairwise, BothGradientsOfWidePoints) {
  Random random;
  for (const auto& [n, m, width] :
       {std::array<Index, 3>{32, 32, 32}, {33, 101, 45}, {151, 35, 131}, {530, 34, 33}}) {
    for (const DType dtype : kFloats) {
      const Shape batch = n < 100 && random.one_in(2) ? Shape{2} : Shape();
      Call call{"cdist",
                {random.operand(dtype, with_rows(batch, n, width)),
                 random.operand(dtype, with_rows(batch, m, width))}};
      if (random.one_in(3)) call.attributes["squared"] = Scalar(true);
      if (n < 100 || size_of(dtype) == 4) sweep(call, random);
    }
  }
  for (const auto& [spread, g] : {std::array<Real, 2>{1e30, 1e-30}, {1e-30, 1e30}, {1e37, 1}}) {
    const Call forward{"cdist",
                       {random.values(DType::Float32, {32, 32}, spread),
                        random.values(DType::Float32, {33, 32}, spread)}};
    if (takes_step(random)) check(backward_of(forward, random.values(DType::Float32, {32, 33}, g)));
  }
}

TEST(Pairwise, AtRank16) {
  Random random;
  const Shape batch{2, 1, 1, 2, 1, 1, 1, 1, 2, 1, 1, 1, 1, 3};
  const Array x1 = random.values(DType::Float32, with_rows(batch, 9, 3));
  check_both_ops(x1, random.values(DType::Float32, {2, 1, 1, 1, 1, 1, 10, 3}), 2, random);
}

TEST(Pairwise, DistOnUnsqueezedRowsIsRightToo) {
  Random random;
  for (const double p : kPowers) {
    for (const Index width : {2, 3, 20}) {
      const DType dtype = random.pick(kFloats);
      const Array rows = random.operand(dtype, {2, 19, 1, width});
      const Array columns = random.operand(dtype, {1, 23, width});
      sweep({"dist", {rows, columns}, {{"p", p}, {"axis", Dims{-1}}}}, random);
      sweep({"dist", {columns, rows}, {{"p", p}, {"axis", Dims{-1}}, {"keepdim", Scalar(true)}}},
            random);
    }
  }
}

TEST(Pairwise, WithTiesAndDuplicates) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const double p : {1.0, 2.0, kInf, -kInf, 3.0, 0.5, -1.0}) {
      for (const Index width : {1, 3, 9}) {
        const Array points = random.integers(dtype, {70, width}, -1, 1);
        check_both_ops(random.integers(dtype, {11, width}, -1, 1), points, p, random);
      }
      const Array distinct = random.values(dtype, {20, 5});
      check_both_ops(distinct, distinct, p, random);
    }
  }
}

TEST(Pairwise, WithNanAndInfinity) {
  Random random;
  for (const double p : {2.0, 1.0, kInf, 1.5, 0.0, -2.0}) {
    for (const Real special : {kNan, kInf}) {
      for (const Index width : {3, 17}) {
        const DType dtype = random.pick(kFloats);
        Array x1 = random.values(dtype, {9, width});
        Array x2 = random.values(dtype, {41, width});
        x1.set(random.between(0, x1.size() - 1), special);
        for (int i = 0; i < 3; ++i) x2.set(random.between(0, x2.size() - 1), special);
        check_both_ops(x1, x2, p, random);
      }
    }
  }
}

TEST(Pairwise, WherePowersOverflowOrUnderflow) {
  Random random;
  for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Float64}) {
    for (const double p : {2.0, 3.0, 2.5, 40.0, -2.0}) {
      for (const int sign : {-1, 1}) {
        const Real spread = std::ldexp(Real(1), sign * (format_of(dtype).max_exponent - 30));
        const Index width = random.one_in(2) ? 3 : 18;
        Array x2 = random.values(dtype, {30, width}, spread);
        for (Index i = 0; i < width; ++i) x2.set(i, 1);
        check_both_ops(random.values(dtype, {7, width}, spread), x2, p, random);
      }
    }
  }
}

TEST(Pairwise, ZerosOfEitherSignGiveNoGradient) {
  Random random;
  for (const double p : {1.0, 2.0, kInf, -kInf, 3.0}) {
    for (const Index width : {3, 9, 50}) {
      const DType dtype = random.pick(kFloats);
      const auto signed_zeros = [&](Index rows) {
        Array points = random.integers(dtype, {rows, width}, 0, 1);
        for (Index i = 0; i < points.size(); ++i)
          points.set(i, random.one_in(2) ? -points[i] : points[i]);
        return points;
      };
      check_both_ops(signed_zeros(13), signed_zeros(35), p, random);
    }
  }
}

TEST(Pairwise, WithTinyAndHugeGradientsAtAnyDistance) {
  Random random;
  for (const DType dtype : {DType::BFloat16, DType::Float32, DType::Float64}) {
    const Real huge = std::ldexp(Real(1), format_of(dtype).max_exponent - 15);
    const Real large = std::sqrt(std::sqrt(huge));
    for (const double p : {1.0, 2.0, kInf, 3.0, 8.0}) {
      for (const Real spread : {1 / huge, 1 / large, Real(1), large, huge}) {
        for (const Real g : {1 / huge, Real(1), huge}) {
          const Index width = random.pick(std::array<Index, 3>{3, 9, 50});
          const Call forward{
              "cdist",
              {random.values(dtype, {9, width}, spread), random.values(dtype, {11, width}, spread)},
              {{"p", p}}};
          if (takes_step(random)) check(backward_of(forward, random.values(dtype, {9, 11}, g)));
        }
      }
    }
  }
}

TEST(Pairwise, IsExactFarFromTheOrigin) {
  Array points(DType::Float32, {32, 2});
  for (Index i = 0; i < 32; ++i) points.set(2 * i, 4096 + Real(i) / 4);
  const Array distances = run({"cdist", {points, points}}).at(0);
  for (Index i = 0; i < distances.size(); ++i) {
    ASSERT_EQ(distances[i], Real(std::abs(i / 32 - i % 32)) / 4) << "element " << i;
  }
}

TEST(Pairwise, CdistGivesTheWideTypeOnRequest) {
  Random random;
  const std::vector points{random.values(DType::BFloat16, {9, 7}),
                           random.values(DType::BFloat16, {11, 7})};
  check_with_backward({"cdist", points, {{"dtype", DType::Float32}}});
}

TEST(Pairwise, TheBackwardHasTheSameBitsWithTheResultAndWithout) {
  Random random;
  for (const Index rows : {1, 4, 20}) {
    const Call forward{
        "cdist",
        {random.values(DType::Float32, {2, rows, 7}), random.values(DType::Float32, {6, 7})}};
    const Array grad = random.values(DType::Float32, {2, rows, 6});
    EXPECT_TRUE(
        same_bits(run(backward_of(forward, grad, run(forward))), run(backward_of(forward, grad))));
  }
}

// With n, m, d and k all equal, every operand has one shape, though their axes mean other things.
TEST(Pairwise, ResultsAreRowMajorAndAGradientFollowsItsOwnInput) {
  constexpr Index kSize = 9;
  const Context& ctx = target().context;
  const Strides row_major{kSize, 1};
  Random random;
  const auto square = [&](Layout layout) {
    return place(random.values(DType::Float32, {kSize, kSize}), layout);
  };
  const auto expect_strides = [](const char* name, const Tensor& tensor, const Strides& strides) {
    EXPECT_EQ(to_string(tensor.strides()), to_string(strides)) << name;
  };

  for (const Layout first : {Layout::Dense, Layout::Transposed}) {
    for (const Layout second : {Layout::Dense, Layout::Transposed}) {
      SCOPED_TRACE(testing::Message() << "x1 " << name(first) << ", x2 " << name(second));
      const Tensor x1 = square(first);
      const Tensor x2 = square(second);
      const Tensor grad = square(Layout::Transposed);

      expect_strides("cdist", cdist(ctx, x1, x2), row_major);
      Tensor dx1, dx2;
      cdist_grad(ctx, {x1, x2}, grad, {}, {&dx1, &dx2});
      expect_strides("cdist's dx1", dx1, x1.strides());
      expect_strides("cdist's dx2", dx2, x2.strides());

      const Neighbours found = nearest(ctx, x1, x2, {.k = kSize});
      expect_strides("distances", found.distances, row_major);
      expect_strides("indices", found.indices, row_major);
      dx1 = dx2 = {};
      nearest_grad(ctx, {x1, x2, found.indices}, grad, {}, {&dx1, &dx2});
      expect_strides("nearest's dx1", dx1, x1.strides());
      expect_strides("nearest's dx2", dx2, x2.strides());
    }
  }
}

TEST(Pairwise, ARowPickedManyTimesGetsTheSum) {
  Random random;
  for (const DType dtype : kFloats) {
    const Array x1 = random.values(dtype, {2, 3000, 3});
    const Array indices = random.integers(DType::Int64, {2, 3000, 2}, 1, 2);
    const Array grad = Array::filled(dtype, indices.shape(), 0.1);
    check({"nearest_grad", {x1, random.values(dtype, {4, 3}, 30), indices, grad}});
  }
}

TEST(Pairwise, ARowNumberOutOfRangeIsRefusedOnTheCpuAndAddsNothingElsewhere) {
  const Array x1(DType::Float32, {2, 1}, {1, 5});
  const Array x2(DType::Float32, {3, 1}, {0, 2, 4});
  for (const Index bad : {Index(-2), Index(3), Index(1) << 32}) {
    const Array indices(DType::Int64, {2, 1}, {0, Real(bad)});
    const Call call{"nearest_grad", {x1, x2, indices, Array::filled(DType::Float32, {2, 1}, 1)}};
    if (on_cpu()) {
      Operands operands(call, {});
      EXPECT_TRUE(throws(kArgument, {"nearest_grad", "indices", std::to_string(bad)}, [&] {
        invoke(target().context, call, operands.inputs(), operands.outputs());
      }));
      EXPECT_TRUE(operands.untouched());
    } else {
      const std::vector<Array> gradients = run(call);
      EXPECT_EQ(gradients.at(0).to_vector(), (std::vector<Real>{1, 0}));
      EXPECT_EQ(gradients.at(1).to_vector(), (std::vector<Real>{-1, 0, 0}));
    }
  }
}

}  // namespace
}  // namespace pullback::test
