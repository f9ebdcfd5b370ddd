// Whichever method the sizes pick, `nearest` gives the bits of sorting each row of `cdist`.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/check.h"

namespace pullback::test {
namespace {

enum class Cloud { Normal, Grid, Duplicates, Far, Curve, Clusters, Huge, Tiny, Padded, Spoilt };
constexpr std::array kClouds = {Cloud::Normal, Cloud::Grid,     Cloud::Duplicates, Cloud::Far,
                                Cloud::Curve,  Cloud::Clusters, Cloud::Huge,       Cloud::Tiny,
                                Cloud::Padded, Cloud::Spoilt};

Array cloud_of(Cloud kind, DType dtype, Index rows, Index width, Random& random) {
  const Real huge = std::ldexp(Real(1), format_of(dtype).max_exponent * 3 / 4);
  if (kind == Cloud::Grid) return random.integers(dtype, {rows, width}, -4, 4);
  if (kind == Cloud::Huge) return random.values(dtype, {rows, width}, huge);
  if (kind == Cloud::Tiny) return random.values(dtype, {rows, width}, 1 / huge);

  const std::array<Real, 4> specials{0, kInf, random.one_in(2) ? -kInf : kNan, huge};
  const Real padding = random.pick(specials);
  Array points = random.values(dtype, {rows, width});
  for (Index row = 0; row < rows; ++row) {
    const bool chosen = random.one_in(kind == Cloud::Spoilt ? rows / 4 + 1 : 2);
    const Index other = random.between(0, std::min<Index>(row, 20));
    for (Index c = 0, i = row * width; c < width; ++c, ++i) {
      if (kind == Cloud::Duplicates && chosen) points.set(i, points[other * width + c]);
      if (kind == Cloud::Far) points.set(i, 4096 + points[i] / 16);
      if (kind == Cloud::Curve) points.set(i, std::cos(Real(row) / rows * (1 + c % 5) + c));
      if (kind == Cloud::Clusters) points.set(i, (other + c) % 3 + points[i] / 1024);
      if (kind == Cloud::Padded && chosen) points.set(i, padding);
      if (kind == Cloud::Spoilt && chosen && c == other % width)
        points.set(i, random.pick(specials));
    }
  }
  return points;
}

std::vector<Array> plain_search(const Call& call) {
  Call all_pairs{"cdist", {call.inputs[0], call.inputs[1]}, call.attributes};
  const Array matrix = run(all_pairs).at(0);
  const Index n = matrix.shape()[0], m = matrix.shape()[1], k = call.integer("k", 1);
  const auto length = [&](int input, Index rows) {
    return call.input(input).defined() ? Index(call.input(input)[0]) : rows;
  };
  std::vector<Array> found{Array::filled(matrix.dtype(), {n, k}, kInf),
                           Array::filled(DType::Int64, {n, k}, -1)};
  std::vector<std::pair<double, Index>> order;
  for (Index i = 0; i < length(2, n); ++i) {
    order.clear();
    for (Index j = 0, real = length(3, m); j < real; ++j) {
      const auto distance = static_cast<double>(matrix[i * m + j]);
      order.emplace_back(std::isnan(distance) ? -1 : distance, j);
    }
    if (call.has("exclude_self") && i < std::ssize(order)) order.erase(order.begin() + i);
    const Index count = std::min(k, std::ssize(order));
    std::partial_sort(order.begin(), order.begin() + count, order.end());
    for (Index place = 0; place < count; ++place) {
      found[0].set(i * k + place, matrix[i * m + order[place].second]);
      found[1].set(i * k + place, order[place].second);
    }
  }
  return found;
}

class Search : public testing::Test {
 protected:
  /// Every kind of cloud, with options, dtypes and thread counts drawn anew.
  void expect_plain_results(Index n, Index m, Index width, Index most_k) {
    if (!fits_target(n * m * width)) return;
    for (const Cloud kind : kClouds) {
      if (!takes_step(random_)) continue;
      const DType dtype = random_.one_in(2) ? DType::Float32 : random_.pick(kFloats);
      const DType of_queries = random_.one_in(2) ? dtype : wide_type(dtype);
      const Cloud queries = random_.one_in(4) ? random_.pick(kClouds) : kind;
      Call call{"nearest",
                {cloud_of(queries, of_queries, n, width, random_),
                 cloud_of(kind, dtype, m, width, random_),
                 {},
                 {}},
                {{"dtype", wide_type(dtype)}}};
      draw_options(call, n, m, most_k);
      SCOPED_TRACE(describe(call) + " on clouds " + std::to_string(int(queries)) + " and " +
                   std::to_string(int(kind)));
      const std::vector<Array> expected = plain_search(call);
      const std::vector<Array> found = run(call, random_placement(call, random_));
      ASSERT_TRUE(same_bits({found[1]}, {expected[1]}));
      for (Index i = 0; i < found[0].size(); ++i) {
        const Real a = found[0][i], b = expected[0][i];
        ASSERT_TRUE(a == b || (std::isnan(a) && std::isnan(b))) << a << " for " << b << " at " << i;
      }
      if (!on_cpu()) continue;
      set_num_threads(static_cast<int>(random_.between(1, 7)));
      ASSERT_TRUE(same_bits(run(call), found));
    }
  }

  void TearDown() override { set_num_threads(threads_before_); }

 private:
  void draw_options(Call& call, Index n, Index m, Index most_k) {
    call.attributes["k"] = random_.one_in(4) ? 1 : random_.between(1, most_k);
    if (random_.one_in(4)) {
      call.attributes["p"] = random_.pick(std::array{1.0, kInf, 3.0, 0.5, 1.7, 60.0});
    } else if (random_.one_in(3)) {
      call.attributes["squared"] = Scalar(true);
    }
    if (random_.one_in(4)) call.attributes["exclude_self"] = Scalar(true);
    if (random_.one_in(5)) call.inputs[2] = random_.integers(DType::Int32, {}, n / 2, n);
    if (random_.one_in(5)) call.inputs[3] = random_.integers(DType::Int64, {}, 0, m);
  }

  Random random_;
  int threads_before_ = get_num_threads();
};

TEST_F(Search, OfSmallClouds) {
  for (const Index width : {1, 3, 7, 20, 131}) expect_plain_results(21, 150, width, 150);
}

TEST_F(Search, OfLargeCloudsInFewDimensions) {
  for (const Index width : {1, 2, 3}) expect_plain_results(130, 200 + 30 * width, width, 20);
  expect_plain_results(140, 4500, 3, 100);
  expect_plain_results(2200, 300, 2, 5);
  expect_plain_results(130, 1100, 6, 40);
}

TEST_F(Search, OfManySmallCloudsInOne) {
  Random random;
  for (const Index width : {3, 40}) {
    for (const Index n : {1, 5}) {
      const Array x1 = random.integers(DType::Float32, {3, 50, n, width}, -9, 9);
      const Array x2 = random.integers(DType::Float32, {1300, width}, -9, 9);
      if (!fits_target(x1.size() * 1300)) continue;
      const Attributes k{{"k", Scalar(2)}};
      std::vector<Array> expected =
          plain_search({"nearest", {x1.reshaped({150 * n, width}), x2}, k});
      for (Array& result : expected) result = result.reshaped({3, 50, n, 2});
      for (const Array& lengths1 : {Array(), Array::filled(DType::Int32, {3, 50}, n)}) {
        for (const Layout layout : {Layout::Dense, Layout::Heads, Layout::ColumnMajor}) {
          EXPECT_TRUE(
              same_bits(run({"nearest", {x1, x2, lengths1}, k}, everything(layout)), expected));
        }
      }
    }
  }
}

TEST_F(Search, ForFewQueries) {
  for (const Index width : {3, 24, 150}) expect_plain_results(1 + width % 4, 9000, width, 300);
  expect_plain_results(1, 9000, 17, 9000);
}

TEST_F(Search, InManyDimensions) {
  for (const Index width : {32, 77, 300}) expect_plain_results(45, 2500, width, 12);
  expect_plain_results(140, 1300, 40, 3);
}

}  // namespace
}  // namespace pullback::test
