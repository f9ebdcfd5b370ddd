// Which kernels `nearest` and its backward take, and the seams of those. Never thinned.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "any_size.h"

#if defined(PULLBACK_EMULATED)
#include "gpu/pairs/distances.h"
#include "gpu/pairs/merge.h"
#include "gpu/pairs/scanner.h"
#include "gpu/pairs/selection.h"
#endif

namespace pullback::test {
namespace {

class Nearest : public AnySize {
 protected:
  void SetUp() override {
    AnySize::SetUp();
    gpu::limits().tile_bytes = gpu::Limits().tile_bytes;  // It also limits a strip.
  }
};

Call nearest_call(const Array& x1, const Array& x2, double p, Index k) {
  return {"nearest", {x1, x2}, {{"p", p}, {"k", Scalar(k)}}};
}

/// The same points with zeros after their coordinates, too many for a scan.
Array widened(const Array& points) {
  constexpr Index kWidth = 9;
  Shape shape = points.shape();
  const Index d = std::exchange(shape.back(), kWidth);
  Array wide(points.dtype(), shape);
  for (Index i = 0; i < wide.size(); ++i) {
    wide.set(i, i % kWidth < d ? points[i / kWidth * d + i % kWidth] : 0);
  }
  return wide;
}

/// Holds a scan to the reference, and to the bits of the strips.
void check_scan(const Array& x1, const Array& x2, double p, Index k, bool squared = false) {
  Call call = nearest_call(widened(x1), widened(x2), p, k);
  if (squared) call.attributes["squared"] = Scalar(true);
  const std::vector<Array> expected = run(call);
  call.inputs = {x1, x2};
  SCOPED_TRACE(describe(call));
  EXPECT_TRUE(same_bits(check(call), expected));
}

/// Whole numbers on a line, whose distances are exact.
Array on_a_line(DType dtype, Index count, const std::function<Index(Index)>& place) {
  Array points(dtype, {count, 1});
  for (Index row = 0; row < count; ++row) points.set(row, place(row));
  return points;
}

/// Against a sort, for more pairs than the reference has time for.
void check_on_a_line(const Array& x1, const Array& x2, double p, Index k) {
  const Call call = nearest_call(x1, x2, p, k);
  SCOPED_TRACE(describe(call));
  std::vector<Real> distances;
  std::vector<Real> rows;
  for (Index i = 0; i < x1.size(); ++i) {
    std::vector<std::pair<Index, Index>> order;
    for (Index j = 0; j < x2.size(); ++j) order.emplace_back(std::abs(x1[i] - x2[j]), j);
    std::partial_sort(order.begin(), order.begin() + k, order.end());
    for (const auto& [distance, j] : std::span(order).first(k)) {
      distances.push_back(distance);
      rows.push_back(j);
    }
  }
  const std::vector<Array> found = run(call);
  EXPECT_TRUE(found.at(0).to_vector() == distances);
  EXPECT_TRUE(found.at(1).to_vector() == rows);
}

TEST_F(Nearest, ScansForFewNeighboursInFewDimensions) {
  for (const double p : {1.0, 2.0}) {
    for (const Index d : {1, 3, 4, 8}) {
      for (const Index k : {1, 3, 16}) {
        const DType dtype =
            random_.pick(std::array{DType::Float32, DType::Float16, DType::BFloat16});
        check_scan(random_.values(dtype, {2, 9, d}), random_.values(dtype, {k + 70, d}), p, k,
                   p == 2 && random_.one_in(2));
      }
    }
  }
  // With so few to search, a thread has a query of its own.
  check_scan(random_.values(DType::Float32, {300, 3}), random_.values(DType::Float32, {21, 3}), 2,
             5);
}

TEST_F(Nearest, KeepsTheLowestOfTiesAmongParts) {
  for (const Index k : {1, 7}) {
    check_scan(random_.integers(DType::Float32, {2, 2}, -20, 20),
               random_.integers(DType::Float32, {4099, 2}, -20, 20), 2, k);
  }
}

// The parts take two rounds to merge, and the last has fewer points than are asked for.
TEST_F(Nearest, FindsANeighbourInEveryPart) {
  constexpr Index kPoints = 17 * 2048 + 1;
  const auto place = [](Index j) { return j % 8192 == 0 || j + 1 == kPoints ? -j : 1000000 + j; };
  check_on_a_line(on_a_line(DType::Float32, 1, [](Index) { return -kPoints; }),
                  on_a_line(DType::Float32, kPoints, place), 1, 6);
}

// Enough clouds that a scan has one part, which is long enough to be sampled first. A sample of
// ties must let the first of them through, and one of NaN or infinities too.
TEST_F(Nearest, ASampleOfThePointsTurnsNoNeighbourAway) {
  constexpr Index kPoints = 8 * 512 + 5;
  constexpr Index kClouds = 256;
  const Array one_query(DType::Int32, {kClouds}, [] {
    std::vector<Real> lengths(kClouds, 0);
    lengths[3] = 1;
    return lengths;
  }());
  const std::vector<std::function<Real(Index)>> orders = {
      [](Index j) { return kPoints - j; }, [](Index j) { return j % 8 == 0 ? 2 : 1 + j % 3; },
      [](Index j) { return j % 4 == 0 && j > 99 ? kNan : 1; }, [](Index) { return kInf; }};
  for (const auto& place : orders) {
    Array x2 = Array::filled(DType::Float32, {kPoints, 4}, 0);
    for (Index j = 0; j < kPoints; ++j) x2.set(4 * j, place(j));
    Call call = nearest_call(Array::filled(DType::Float32, {1, 4}, 0), x2, 2, 3);
    const std::vector<Real> expected = check(call).at(1).to_vector();
    call.inputs = {Array::filled(DType::Float32, {kClouds, 1, 4}, 0), x2, one_query};
    const std::vector<Real> found = run(call).at(1).to_vector();
    EXPECT_EQ(std::vector(found.begin() + 9, found.begin() + 12), expected);
  }
}

TEST_F(Nearest, SelectsAnyNumberFromPointsInAnyOrder) {
  const std::vector<std::function<Index(Index)>> orders = {[](Index j) { return -j; },
                                                           [](Index j) { return j * 7919 % 1009; }};
  for (const auto& [dtype, m, k] :
       {std::tuple(DType::Float32, 700, 17), std::tuple(DType::Float32, 4200, 4200),
        std::tuple(DType::Float64, 1100, 64), std::tuple(DType::Float64, 8300, 70)}) {
    for (const auto& place : orders) {
      check_on_a_line(on_a_line(dtype, 1, [](Index) { return -5000; }), on_a_line(dtype, m, place),
                      kInf, k);
    }
  }
}

// So many queries that a row is one part, and all but one of them padding. The neighbours take two
// batches. Those in every 256th row are dealt to few hands, so that too many get past the ceiling.
TEST_F(Nearest, SelectsInBatchesAndFromMoreThanItsBufferHolds) {
  constexpr Index kQueries = 256;
  constexpr Index kPoints = 6000;
  constexpr Index kWanted = 600;
  const auto place = [](Index j) { return (j % 256 < 120 ? 0 : kPoints) + kPoints - j; };
  Call call = nearest_call(Array::filled(DType::Float64, {kQueries, 1}, 0),
                           on_a_line(DType::Float64, kPoints, place), 1, kWanted);
  call.inputs.push_back(Array::filled(DType::Int32, {}, 1));
  std::vector<Real> expected;
  for (Index j = kPoints - 1; std::ssize(expected) < kWanted; --j) {
    if (j % 256 < 120) expected.push_back(j);
  }
  expected.resize(kQueries * kWanted, -1);
  EXPECT_TRUE(run(call, {{Layout::Dense}, {Layout::Unwanted, Layout::Dense}}).at(1).to_vector() ==
              expected);
}

TEST_F(Nearest, AStripMayEndAnywhere) {
  gpu::limits().tile_bytes = 1 << 14;
  for (const auto& [clouds, n, m] : {std::array<Index, 3>{3, 37, 70}, {2, 3, 1100}}) {
    check({"nearest",
           {random_.values(DType::Float32, {clouds, n, 2}),
            random_.values(DType::BFloat16, {clouds, m, 2}),
            random_.integers(DType::Int32, {clouds}, n / 2, n),
            random_.integers(DType::Int64, {clouds}, m / 2, m)},
           {{"k", Scalar(20)}, {"exclude_self", Scalar(true)}}});
  }
}

// One query is measured by lanes, and eight in a tile, here with and without rescaling.
TEST_F(Nearest, LanesAndTilesGiveTheSameBits) {
  for (const auto& [dtype, d, p, spread] :
       {std::tuple(DType::Float32, 13, 2.0, 1.0), std::tuple(DType::Float32, 204, 2.0, 1e30),
        std::tuple(DType::BFloat16, 72, 1.0, 1.0), std::tuple(DType::Float16, 40, kInf, 1.0),
        std::tuple(DType::Float32, 41, 3.0, 1e-20), std::tuple(DType::Float64, 70, 2.0, 1e-200)}) {
    const Array query = random_.values(wide_type(dtype), {1, d}, spread);
    Array queries(query.dtype(), {8, d});
    for (Index i = 0; i < queries.size(); ++i) queries.set(i, query[i % d]);
    const Array x2 = random_.values(dtype, {12, d}, spread);
    std::vector<Real> in_tiles = run(nearest_call(queries, x2, p, 12)).at(0).to_vector();
    in_tiles.resize(12);
    EXPECT_EQ(check(nearest_call(query, x2, p, 12)).at(0).to_vector(), in_tiles);
  }
}

// Each point is nearer than the one before, by less than a root can always tell.
TEST_F(Nearest, RanksByTheDistanceAndNotByItsSquare) {
  Array x2(DType::Float32, {30, 2});
  for (Index j = 0; j < 30; ++j) {
    x2.set(2 * j, 1);
    x2.set(2 * j + 1, std::sqrt((30 - j) * 0x1p-24L));
  }
  Array origin(DType::Float32, {1, 2});
  for (const Index at : {0, 1}) origin.set(at, 0);
  for (const Index k : {1, 4, 9}) check_scan(origin, x2, 2, k);
}

TEST_F(Nearest, TurnsAwayNoPairWhoseTotalCannotBeTrusted) {
  for (const Real spread : {1e-30L, 1e-16L, 1e19L, 3e19L, 1e30L}) {
    Array x1 = random_.values(DType::Float32, {6, 3}, spread);
    Array x2 = random_.values(DType::Float32, {31, 3}, spread);
    for (const Index k : {1, 4}) check_scan(x1, x2, 2, k);
    x1.set(4, kInf);
    x2.set(40, kInf);
    x2.set(80, kNan);
    for (const double p : {1.0, 2.0}) check_scan(x1, x2, p, 3);
    check_scan(x1, x2, 2, 3, /*squared=*/true);
  }
}

#if defined(PULLBACK_EMULATED)

// Rows of padding tie with each other, and must not each be measured.
TEST(Sieve, StopsATieAndNothingNearer) {
  const auto c = math::constants_for<float>({.p = 2, .terms = 1});
  Random random;
  for (int trial = 0; trial < 3000; ++trial) {
    const int exponent = trial % 2 == 0 ? random.between(-40, 62) : random.between(66, 126);
    const float distance =
        trial == 0 ? float(kInf) : std::ldexp(1 + float(random.uniform()), exponent);
    gpu::Sieve<math::Euclidean, 1> sieve({0});
    const auto stops = [&](float at) {
      return sieve.stops(c, [&](int) { return gpu::Lane<float>(at); });
    };
    sieve.tighten(c, {0}, gpu::Ranked<float>::of(distance, 0));
    ASSERT_TRUE(stops(distance)) << distance;
    ASSERT_FALSE(stops(std::nextafter(distance, 0.0F)) || stops(float(kNan))) << distance;
    sieve.tighten(c, {0}, gpu::Ranked<float>::of(distance, gpu::Ranked<float>::kNoRow));
    ASSERT_FALSE(stops(distance)) << distance;
  }
}

/// The kernels of a search, each with the blocks that it has work for. The clouds have lengths of
/// 0, which the host does not see, so large ones cost the emulator little.
std::string plan_of(Index n, Index m, Index d, Index k) {
  using namespace gpu;
  Call call = nearest_call(Array::filled(DType::Float32, {n, d}, 0),
                           Array::filled(DType::BFloat16, {m, d}, 0), 2, k);
  call.inputs.push_back(Array::filled(DType::Int32, {}, 0));
  std::vector<std::any> log;
  emulator::launch_log = &log;
  const std::vector<Array> found = run(call);
  emulator::launch_log = nullptr;
  EXPECT_TRUE(found.at(1).to_vector() == std::vector<Real>(n * k, -1));

  std::string plan;
  const auto add = [&](const char* name, Index blocks) {
    plan += (plan.empty() ? "" : ", ") + (name + (" " + std::to_string(blocks)));
  };
  for (const std::any& args : log) {
    if (const auto* scan = std::any_cast<ScanArgs>(&args)) {
      add("scan", scan->patches.size());
    } else if (const auto* measure = std::any_cast<DistancesArgs<float>>(&args)) {
      add(measure->lanes > 0 ? "lanes" : "tiles", measure->patches.size());
    } else if (const auto* select = std::any_cast<SelectionArgs<float>>(&args)) {
      add("select", divide_up(select->patches.size(), kThreads / select->group.threads));
    } else {
      add("merge", divide_up(std::any_cast<const MergeArgs&>(args).threads(), kThreads));
    }
  }
  return plan;
}

TEST_F(Nearest, LaunchesOnlyWhatItNeeds) {
  EXPECT_EQ(plan_of(40, 900, 3, 16), "scan 5");
  EXPECT_EQ(plan_of(40, 500, 3, 17), "tiles 24, select 5");
  EXPECT_EQ(plan_of(40, 500, 9, 1), "tiles 24, select 5");
  EXPECT_EQ(plan_of(80, 4, 32, 1), "lanes 5, select 10");
}

TEST_F(Nearest, OneQueryFillsManyBlocks) {
  EXPECT_EQ(plan_of(1, 1 << 16, 1, 4), "scan 32, merge 1, merge 1");
  EXPECT_EQ(plan_of(1, 1 << 16, 1, 1024), "lanes 256, select 16, merge 64, merge 16");
  EXPECT_EQ(plan_of(1, 1024, 256, 4), "lanes 128, select 1, merge 1");
}

#endif

Call backward_call(Random& random, DType dtype, const Shape& x1, const Shape& x2,
                   const Array& indices, double p = 2) {
  return {"nearest_grad",
          {random.values(dtype, x1), random.values(dtype, x2), indices,
           random.values(dtype, indices.shape())},
          {{"p", p}}};
}

// In turn a thread, a warp and the block sum a row, each at its shortest and longest.
TEST(Picks, AMuchPickedRowIsShared) {
  constexpr std::array<Index, 6> kCounts = {64, 65, 0, 2048, 2049, 1};
  constexpr Index kPicks = 4227;
  Array indices(DType::Int64, {kPicks, 1});
  for (Index row = 0, pick = 0; row < std::ssize(kCounts); ++row) {
    for (Index i = 0; i < kCounts[row]; ++i) indices.set(pick++ * 101 % kPicks, row);
  }
  Random random;
  // With many rows, most threads have a sum of their own. With few, only one in a warp does.
  for (const auto& [dtype, m, d, p] :
       {std::tuple(DType::Float32, 70, 5, 2.0), std::tuple(DType::Float64, 6, 2, 1.5)}) {
    EXPECT_FALSE(check(backward_call(random, dtype, {kPicks, d}, {m, d}, indices, p)).empty());
  }
}

TEST(Picks, ARowOfX1ThatTheBatchSharesIsSharedToo) {
  Random random;
  const Array indices = random.integers(DType::Int64, {1100, 1, 2}, 0, 1);
  EXPECT_FALSE(check(backward_call(random, DType::Float32, {1, 3}, {1100, 2, 3}, indices)).empty());
}

TEST(Picks, EachCloudIsSortedOnItsOwnAndRowsOutOfRangeAddNothing) {
  Random random;
  const Array indices = random.integers(DType::Int64, {2, 1100, 2}, 0, 49);
  Call call = backward_call(random, DType::Float32, {2, 1100, 2}, {2, 50, 2}, indices);
  Call without = call;
  for (const Index pick : {0, 2199, 2200, 3000}) {
    call.inputs[2].set(pick, pick % 2 == 0 ? -1 : 50);
    without.inputs[3].set(pick, 0);
  }
  const std::vector<Array> expected = check(without);
  const std::vector<Array> results = run(call);
  for (const int output : {0, 1}) {
    EXPECT_TRUE(is_near(results.at(output), expected.at(output).to_vector()));
  }
}

}  // namespace
}  // namespace pullback::test
