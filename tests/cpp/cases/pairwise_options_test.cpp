// Squares, lengths, exclude_self, a large k and mixed dtypes.
#include <cmath>

#include "support/check.h"

namespace pullback::test {
namespace {

const Scalar kYes(true);

/// Overwrites the rows of each cloud from its length on.
Array padded_with(Array clouds, const Array& lengths, Real padding) {
  const Index width = clouds.shape().back();
  const Index rows = clouds.shape()[clouds.shape().size() - 2];
  for (Index i = 0; i < clouds.size(); ++i) {
    if (Real(i / width % rows) >= lengths[i / width / rows]) clouds.set(i, padding);
  }
  return clouds;
}

TEST(PairwiseOptions, InAnyCombination) {
  Random random;
  for (int trial = 0; trial < 400; ++trial) {
    std::array dtypes{random.pick(kFloats), DType::Float32};
    if (size_of(dtypes[0]) != 2 || random.one_in(2)) dtypes[1] = dtypes[0];
    if (random.one_in(2)) std::swap(dtypes[0], dtypes[1]);
    const Shape batch = random.one_in(3) ? Shape() : Shape{random.between(1, 2), 3};
    const Index width = random.one_in(2) ? random.between(0, 5) : random.between(6, 40);
    const std::array rows{random.between(0, 20), random.between(0, batch.empty() ? 90 : 20)};

    Call call{"cdist", {}, {{"p", random.one_in(2) ? 2 : random.pick(std::array{1.0, kInf, 3.0})}}};
    for (const int side : {0, 1}) {
      Shape shape = side == 0 ? batch : random.part_of(batch);
      shape.push_back(rows.at(side));
      shape.push_back(width);
      call.inputs.push_back(random.operand(dtypes.at(side), shape));
    }
    if (call.number("p", 2) == 2 && !random.one_in(3)) call.attributes["squared"] = kYes;
    if (random.one_in(4)) call.attributes["dtype"] = wide_type(dtypes[0]);
    sweep(call, random);

    call.op = "nearest";
    for (const Index most : rows) {
      const DType dtype = random.one_in(2) ? DType::Int32 : DType::Int64;
      const Shape shape = random.one_in(4) ? random.part_of(batch) : batch;
      call.inputs.push_back(random.one_in(2) ? random.integers(dtype, shape, 0, most) : Array());
    }
    if (rows[1] == 0 || random.one_in(2)) call.attributes["exclude_self"] = kYes;
    const bool any_k = call.has("exclude_self") || call.inputs[3].defined();
    call.attributes["k"] = random.one_in(3) ? 1 : random.between(1, rows[1] + (any_k ? 3 : 0));
    sweep(call, random);
  }
}

TEST(PairwiseOptions, KGoesUpToAllTheRows) {
  Random random;
  for (const auto& [n, m, width] : {std::array<Index, 3>{3, 700, 3}, {1, 1300, 2}, {9, 150, 40}}) {
    for (const Index k : {Index{65}, m / 2, m}) {
      const std::vector clouds{random.integers(DType::Float32, {n, width}, -9, 9),
                               random.integers(DType::Float32, {m, width}, -9, 9)};
      sweep({"nearest", clouds, {{"k", Scalar(k)}}}, random);
    }
  }
}

TEST(PairwiseOptions, SquaresMeetTheBoundWhereTheirTermsUnderflow) {
  Random random;
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Format& format = format_of(dtype);
    for (const Real spread :
         {std::sqrt(format.smallest_normal) / 8, std::sqrt(format.largest) / 8}) {
      for (const auto& [n, width] : {std::array<Index, 2>{2, 200}, {9, 200}, {9, 3}}) {
        const std::vector clouds{random.values(dtype, {n, width}, spread),
                                 random.values(dtype, {n + 1, width}, spread)};
        check({"cdist", clouds, {{"squared", kYes}}});
        check({"nearest", clouds, {{"squared", kYes}, {"k", Scalar(2)}}});
      }
    }
  }
}

TEST(PairwiseOptions, PaddingMayHoldAnythingAndGetsNoGradient) {
  Random random;
  const Array lengths1(DType::Int64, {4}, {0, 5, 37, 20});
  const Array lengths2(DType::Int32, {4}, {9, 0, 2, 50});
  for (const Index width : {3, 40}) {
    const Array x1 = random.values(DType::Float32, {4, 37, width});
    const Array x2 = random.values(DType::Float32, {4, 50, width});
    const Attributes k{{"k", Scalar(3)}};
    const std::vector<Array> clean = check({"nearest", {x1, x2, lengths1, lengths2}, k});
    for (const Real padding : {Real(kNan), Real(kInf), Real(0), Real(1e30)}) {
      if (clean.empty()) continue;
      const Call call{"nearest",
                      {padded_with(x1, lengths1, padding), padded_with(x2, lengths2, padding),
                       lengths1, lengths2},
                      k};
      EXPECT_TRUE(same_bits(run(call), clean));
      Array grad = random.values(DType::Float32, clean[1].shape());
      for (Index i = 0; i < grad.size(); ++i) {
        if (clean[1][i] < 0) grad.set(i, padding);
      }
      const std::vector<Array> gradients = check(backward_of(call, grad, clean));
      EXPECT_EQ(gradients.at(0).to_vector(), padded_with(gradients[0], lengths1, 0).to_vector());
      EXPECT_EQ(gradients.at(1).to_vector(), padded_with(gradients[1], lengths2, 0).to_vector());
    }
  }
}

TEST(PairwiseOptions, ALengthOutOfRangeIsRefusedOnTheCpuAndClampedElsewhere) {
  const Array x = Random().values(DType::Float32, {5, 3});
  for (const std::size_t input : {2, 3}) {
    for (const Index bad : {Index(-1), Index(6), Index(1) << 32}) {
      Call call{"nearest", {x, x, {}, {}}, {{"k", Scalar(2)}}};
      call.inputs[input] = Array::filled(DType::Int64, {}, bad);
      if (on_cpu()) {
        Operands operands(call, {});
        EXPECT_TRUE(
            throws(kArgument, {"lengths" + std::to_string(input - 1), std::to_string(bad)},
                   [&] { invoke(target().context, call, operands.inputs(), operands.outputs()); }));
        EXPECT_TRUE(operands.untouched());
      } else {
        const std::vector<Array> clamped = run(call);
        call.inputs[input] = Array::filled(DType::Int64, {}, bad < 0 ? 0 : 5);
        EXPECT_TRUE(same_bits(clamped, run(call)));
      }
    }
  }
}

TEST(PairwiseOptions, APairWhoseGradientIsZeroAddsNothingAtAnyDistance) {
  Random random;
  for (const double p : {2.0, -2.0, 1.0, kInf, 3.0, 1.5, 0.5, 1.7, 5000.0}) {
    const Attributes norm = p == -2 ? Attributes{{"squared", kYes}} : Attributes{{"p", p}};
    for (const Real padding : {Real(kInf), Real(kNan), Real(3e38)}) {
      for (const auto& [n, width] : {std::array<Index, 2>{4, 3}, {18, 3}, {18, 20}, {34, 33}}) {
        if (n > 32 && std::abs(p) != 2) continue;  // Only p = 2 has loops for wide points.
        const Array real_rows = Array::filled(DType::Int64, {1}, Real(n) / 2);
        const std::vector clouds{
            padded_with(random.values(DType::Float32, {n, width}), real_rows, padding),
            padded_with(random.values(DType::Float32, {n, width}), real_rows, -padding)};
        Array grad = random.values(DType::Float32, {n, n});
        Array every_row(DType::Int64, {n, n});
        for (Index i = 0; i < grad.size(); ++i) {
          if (std::max(i / n, i % n) >= n / 2) grad.set(i, 0);
          every_row.set(i, i % n);
        }
        if (!takes_step(random)) continue;
        for (const Array& x2 : {clouds[1], padded_with(clouds[1], real_rows, padding)}) {
          check({"cdist_grad", {clouds[0], x2, grad}, norm});
          check({"nearest_grad", {clouds[0], x2, every_row, grad}, norm});
        }
      }
    }
  }
}

}  // namespace
}  // namespace pullback::test
