// Tensors of over 2^31 and 2^32 elements. Every element of a result is checked, against a small
// call that is held to the reference. One operand at a time takes memory, at most 8 GiB.
#include <cmath>
#include <cstring>

#include "limits/pages.h"
#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

/// A prime, so that an index which wraps round at a power of two lands on another value.
constexpr Index kColumns = 65'521;
constexpr DType kBrain = DType::BFloat16;

std::byte* bytes_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.raw_data()); }

bool all_are(const std::byte* bytes, Index count, int value) {
  return count == 0 ||
         (*bytes == std::byte(value) && std::memcmp(bytes, bytes + 1, count - 1) == 0);
}

/// The parameter is the power of two to pass.
class Huge : public testing::TestWithParam<int> {
 protected:
  /// A dense view of the test's one block of memory.
  Tensor block(DType dtype, const Shape& shape) const {
    return Tensor::view(memory_.raw_data(), dtype, shape);
  }

  /// Element (r, c) is element r + c of the vector.
  Tensor windows(const Array& vector) const {
    return place(vector).as_strided({rows_, kColumns}, {1, 1});
  }

  /// Row r of `matrix` must be the elements of `expected` from `start(r)` on.
  static testing::AssertionResult has_rows(const Tensor& matrix, const Array& expected,
                                           const std::function<Index(Index)>& start) {
    const std::size_t width = size_of(matrix.dtype());
    const std::size_t bytes = matrix.strides()[0] * width;
    for (Index row = 0; row < matrix.shape()[0]; ++row) {
      if (std::memcmp(bytes_of(matrix) + row * bytes, &expected.bytes()[start(row) * width],
                      bytes) != 0) {
        return testing::AssertionFailure() << "row " << row << " is wrong";
      }
    }
    return testing::AssertionSuccess();
  }
  static Index at_zero(Index /*row*/) { return 0; }
  static Index at_row(Index row) { return row; }

  /// Zeros, but for 1, 2, 4 and 10 times `unit` at the marks.
  Tensor marked(const Shape& shape, double unit = 1) const {
    Tensor x = block(kBrain, shape);
    for (const auto& [at, value] : marks_) x.data<BFloat16>()[at] = BFloat16::from(value * unit);
    return x;
  }

  /// The sum of the marks in each row, or else in each column, times `sign`.
  std::vector<Real> totals(bool of_rows, int sign = 1) const {
    std::vector<Real> sums(of_rows ? rows_ : kColumns);
    for (const auto& [at, value] : marks_)
      sums[of_rows ? at / kColumns : at % kColumns] += sign * value;
    return sums;
  }

  Tensor repeated(DType dtype, double value, const Shape& shape) const {
    return full(ctx_, {}, value, {dtype}).as_strided(shape, Strides::filled(shape.size(), 0));
  }
  static Real only(const Tensor& tensor) { return read(tensor)[0]; }

  const Context ctx_ = Context::cpu();
  const Index edge_ = Index{1} << GetParam();
  const Index rows_ = edge_ / kColumns + 2;
  const Index size_ = rows_ * kColumns;
  const std::map<Index, double> marks_{{5, 1}, {edge_ - 1, 2}, {edge_, 4}, {size_ - 1, 10}};
  const Placement first_only_{.outputs = {Layout::Dense, Layout::Unwanted}};
  Random random_;

 private:
  const Tensor memory_ = on_fresh_pages(kBrain, {size_ + (1 << 20)}, {1}, MADV_HUGEPAGE);
};

TEST_P(Huge, ElementwiseOpsCoverOneLongAxis) {
  const Array reals = random_.values(kBrain, {kColumns});
  const Array integers = random_.values(DType::Int8, {kColumns});
  const Array scalar = Array::filled(kBrain, {}, 0.75);
  const std::vector<Call> calls{{"swiglu_grad", {reals, reals, reals}},
                                fused_call("x * tanh(y)", reals, scalar),
                                {"p_norm_grad", {reals, scalar}, {{"p", 1.0}}},
                                {"scale", {integers}, {{"scale", 3}, {"bias", 1}}},
                                {"tril", {random_.bits(DType::Int8, {kColumns / 9 + 1, 3, 3})}}};
  for (const Call& call : calls) {
    // Copies of the first input, end to end, stand for each input of its shape and for the output.
    const Array& part = call.inputs[0];
    Shape shape = part.shape();
    shape.insert(0, rows_);
    Tensor x = block(part.dtype(), shape);
    for (Index row = 0; row < rows_; ++row) {
      std::memcpy(bytes_of(x) + row * part.bytes().size(), part.bytes().data(),
                  part.bytes().size());
    }
    std::vector<Tensor> inputs;
    for (const Array& input : call.inputs) inputs.push_back(input == part ? x : place(input));
    invoke(ctx_, call, inputs, {&x});
    EXPECT_TRUE(has_rows(x, check(call, first_only_).at(0), at_zero)) << describe(call);
  }
}

TEST_P(Huge, OutputsOfManyRowsAreRight) {
  const Array reals = random_.values(kBrain, {rows_ + kColumns});
  Tensor out = block(kBrain, {rows_, kColumns});
  swiglu(ctx_, windows(reals), windows(reals), &out);
  EXPECT_TRUE(has_rows(out, check({"swiglu", {reals, reals}}).at(0), at_row));

  const Array integers = random_.values(DType::Int8, reals.shape());
  out = block(DType::Int8, out.shape());
  copy(ctx_, windows(integers), &out);
  EXPECT_TRUE(has_rows(out, integers, at_row));
  expand(ctx_, place(integers).slice(0, 0, kColumns), out.shape(), &out);
  EXPECT_TRUE(has_rows(out, integers, at_zero));
  const Tensor twice = windows(integers).as_strided({2, rows_, kColumns}, {0, 1, 1});
  sum(ctx_, twice, {.axes = 0, .dtype = DType::Int8}, &out);
  EXPECT_TRUE(has_rows(out, check({"add", {integers, integers}}).at(0), at_row));
}

TEST_P(Huge, FillsAndCopiesReachBothEnds) {
  Tensor first = block(DType::Int8, {2 * size_}).slice(0, 0, size_);
  Tensor second = block(DType::Int8, {2 * size_}).slice(0, size_, 2 * size_);
  full(ctx_, {size_}, 7, {}, &first);
  EXPECT_TRUE(all_are(bytes_of(first), size_, 7));
  EXPECT_EQ(*second.data<std::int8_t>(), 0);
  first.data<std::int8_t>()[edge_] = 1;
  copy(ctx_, first, &second);
  EXPECT_EQ(std::memcmp(bytes_of(first), bytes_of(second), size_), 0);
}

TEST_P(Huge, TrianglesEndAtTheirDiagonals) {
  Tensor wide = block(DType::Int8, {2, size_});
  tril(ctx_, repeated(DType::Int8, 1, wide.shape()), {edge_}, &wide);
  for (Index row = 0; row < 2; ++row) {
    const Index kept = edge_ + row + 1;
    EXPECT_TRUE(all_are(bytes_of(wide) + row * size_, kept, 1));
    EXPECT_TRUE(all_are(bytes_of(wide) + row * size_ + kept, size_ - kept, 0));
  }

  Tensor square = block(DType::Int8, {kColumns, rows_});
  triu(ctx_, repeated(DType::Int8, 2, square.shape()), {rows_ - kColumns}, &square);
  for (Index row = 0; row < kColumns; ++row) {
    const Index zeros = std::max<Index>(row + rows_ - kColumns, 0);
    ASSERT_TRUE(all_are(bytes_of(square) + row * rows_, zeros, 0)) << row;
    ASSERT_TRUE(all_are(bytes_of(square) + row * rows_ + zeros, rows_ - zeros, 2)) << row;
  }
}

TEST_P(Huge, ReductionsSeeEveryMark) {
  const Tensor x = marked({rows_, kColumns});
  EXPECT_EQ(only(sum(ctx_, x)), 17);
  EXPECT_EQ(only(p_norm(ctx_, x)), 11);
  EXPECT_EQ(only(p_norm(ctx_, x, {.p = kInf})), 10);
  EXPECT_EQ(read(dist(ctx_, x, repeated(kBrain, 0, {}), {.p = 1, .axes = 1})).to_vector(),
            totals(/*of_rows=*/true));

  Tensor by_column;
  expand_grad(ctx_, {Tensor::shape_only({kColumns})}, x, {&by_column});
  EXPECT_EQ(read(by_column).to_vector(), totals(/*of_rows=*/false));
  Tensor dy;
  fused_elemwise_activation_grad(ctx_, {x, repeated(kBrain, 1, {})}, x, {"relu(x * y)"},
                                 {.dy = &dy});
  EXPECT_EQ(only(dy), 121);

  // These squares overflow, so the norm takes its rescaling sweeps.
  EXPECT_EQ(only(p_norm(ctx_, marked({size_}, 0x1p100))), 11 * 0x1p100);
}

TEST_P(Huge, CountsDoNotWrapOrStall) {
  EXPECT_EQ(only(sum(ctx_, repeated(DType::Bool, 1, {size_}))), size_);
  const Tensor ones = repeated(DType::Float32, 1, {size_});
  EXPECT_FLOAT_EQ(only(p_norm(ctx_, ones, {.p = 0})), size_);

  // Every element ties for the largest, and their shares add up to the whole gradient.
  const Tensor one = repeated(DType::Float32, 1, {});
  Tensor dy;
  dist_grad(ctx_, {ones, repeated(DType::Float32, 0, {}), one}, one, {.p = kInf}, {.dy = &dy});
  EXPECT_FLOAT_EQ(only(dy), -1);
}

TEST_P(Huge, CdistFillsItsMatrix) {
  constexpr Index kDistinct = 7;
  const Array few = random_.values(kBrain, {kDistinct, 2});
  const Array x2 = random_.values(kBrain, {kColumns, 2});
  std::vector<Index> cycle(2 * rows_);
  for (Index i = 0; i < std::ssize(cycle); ++i) cycle[i] = i % few.size();
  Tensor out = block(kBrain, {rows_, kColumns});
  cdist(ctx_, place(few.gathered({rows_, 2}, cycle)), place(x2), {.p = kInf}, &out);
  EXPECT_TRUE(has_rows(out, check({"cdist", {few, x2}, {{"p", kInf}}}).at(0),
                       [](Index row) { return row % kDistinct * kColumns; }));
}

TEST_P(Huge, CdistGradSeesEveryMark) {
  Tensor dx1, dx2;
  cdist_grad(ctx_, {repeated(kBrain, 3, {rows_, 1}), repeated(kBrain, 1, {kColumns, 1})},
             marked({rows_, kColumns}), {.p = 1}, {&dx1, &dx2});
  EXPECT_EQ(read(dx1).to_vector(), totals(/*of_rows=*/true));
  EXPECT_EQ(read(dx2).to_vector(), totals(/*of_rows=*/false, -1));
}

TEST_P(Huge, NearestGivesRowNumbersOf64Bits) {
  const Tensor query = repeated(kBrain, 9, {1, 1});
  const Tensor points = marked({size_, 1});
  const Neighbours found = nearest(ctx_, query, points, {.k = 3});
  EXPECT_EQ(read(found.distances).to_vector(), (std::vector<Real>{1, 5, 7}));
  EXPECT_EQ(read(found.indices).to_vector(),
            (std::vector<Real>{Real(size_ - 1), Real(edge_), Real(edge_ - 1)}));
  Tensor dx1;
  nearest_grad(ctx_, {query, points, found.indices}, found.distances, {}, {.dx1 = &dx1});
  EXPECT_EQ(only(dx1), -1 + 5 + 7);
}

TEST_P(Huge, RowOpsReachTheirLastRow) {
  constexpr Index kDistinct = 7;
  constexpr Index kWidth = kColumns + 1;
  const Array few = random_.values(kBrain, {kDistinct, kWidth});
  const Array table = random_.values(kBrain, {kWidth / 2});
  const Index copies = edge_ / few.size() + 1;
  const auto cycled = [&](const Array& part) {
    const Tensor placed = place(part);
    Shape shape = part.shape();
    Strides strides = placed.strides();
    shape.insert(0, copies);
    strides.insert(0, 0);
    return placed.as_strided(shape, strides);
  };
  const Array labels = random_.integers(DType::Int64, {kDistinct}, 0, kColumns);
  const Attributes per_row{{"reduction", std::string("none")}};
  for (const Call& call :
       {Call{"rms_norm", {few}}, Call{"rope", {few, table, table}, {{"interleaved", Scalar(true)}}},
        Call{"cross_entropy_grad", {few, labels, random_.values(kBrain, {kDistinct})}, per_row}}) {
    Tensor x = block(kBrain, {copies, kDistinct, kWidth});
    copy(ctx_, cycled(few), &x);
    std::vector<Tensor> inputs{x};
    for (std::size_t i = 1; i < call.inputs.size(); ++i) {
      inputs.push_back(call.op == "rope" ? place(table) : cycled(call.inputs[i]));
    }
    invoke(ctx_, call, inputs, {&x});
    EXPECT_TRUE(has_rows(x, check(call, first_only_).at(0), at_zero)) << describe(call);
  }
}

// Liger-Kernel#251.
TEST_P(Huge, RowSumsSeeEveryMark) {
  const Tensor x = marked({rows_, kColumns});
  Tensor dbias;
  layer_norm_grad(ctx_, {repeated(kBrain, 1, x.shape())}, x, {}, {.dbias = &dbias});
  EXPECT_EQ(read(dbias).to_vector(), totals(/*of_rows=*/false));

  const Tensor labels = repeated(DType::Int32, 0, {rows_});
  const Array losses = read(cross_entropy(ctx_, x, labels, {.reduction = LossReduction::None}));
  std::vector<Real> sums(rows_, kColumns);
  for (const auto& [at, value] : marks_) sums[at / kColumns] += std::expm1(value);
  for (Index row = 0; row < rows_; ++row)
    ASSERT_NEAR(losses[row], std::log(sums[row]), 1e-5) << row;
}

TEST_P(Huge, OneRowIsMeasuredToItsEnd) {
  Tensor x = marked({size_});
  Real sum = size_;
  for (const auto& [at, value] : marks_) sum += std::expm1(value);
  const Tensor label = repeated(DType::Int64, static_cast<double>(edge_), {});
  EXPECT_NEAR(only(cross_entropy(ctx_, x, label)), std::log(sum) - 4, 2e-5);

  rms_norm(ctx_, x, {}, {.eps = 0}, &x);
  for (const auto& [at, value] : marks_) {
    const double expected = value * std::sqrt(size_) / 11;
    EXPECT_NEAR(float(x.data<BFloat16>()[at]), expected, expected / 256) << at;
  }
}

// The first size is a rehearsal, small enough for every run of CI.
INSTANTIATE_TEST_SUITE_P(, Huge, testing::Values(20, 31, 32),
                         [](const auto& test) { return "Past2To" + std::to_string(test.param); });

}  // namespace
}  // namespace pullback::test
