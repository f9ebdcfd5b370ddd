// What the ops over rows have in common, and the shapes at which they change their way of working.
#include "pullback/pullback.h"
#include "support/held_outputs.h"
#include "support/indexing.h"

namespace pullback::test {
namespace {

/// With a gradient of total, and the stats, where the op has them.
Call full_backward(const Call& forward, const std::vector<Array>& results, Random& random) {
  const auto grad = [&] { return random.operand(forward.inputs[0].dtype(), results[0].shape()); };
  Call backward = backward_of(forward, grad(), results);
  if (forward.op == "add_rms_norm") backward.inputs.push_back(grad());
  return backward;
}

std::vector<Call> with_backwards(std::vector<Call> calls, Random& random) {
  for (std::size_t i = 0, forwards = calls.size(); i < forwards; ++i) {
    calls.push_back(full_backward(calls[i], run(calls[i]), random));
  }
  return calls;
}

class RowOps : public testing::TestWithParam<const char*> {
 protected:
  Call any_call(const Shape& shape) {
    return random_row_call(GetParam(), random_.pick(kFloats), shape, random_);
  }

  Random random_;
};

TEST_P(RowOps, OnEveryShortWidth) {
  for (Index width = 1; width <= 200; ++width) {
    for (int trial = 0; trial < (width <= 70 ? 4 : 1); ++trial) {
      sweep(any_call({random_.between(1, width <= 8 ? 150 : 5), width}), random_);
    }
  }
}

TEST_P(RowOps, OnWidthsRoundRunsAndTiles) {
  for (const Index edge : {256, 384, 512, 768, 1024, 2048, 4096, 8192}) {
    for (const Index width : {edge - 1, edge, edge + 1}) {
      sweep(any_call({edge > 1024 ? 2 : 5, width}), random_);
    }
  }
}

TEST_P(RowOps, OnEmptyShapes) {
  for (const Shape& shape : {Shape{0}, Shape{0, 6}, Shape{3, 0}, Shape{0, 0}, Shape{2, 0, 70}}) {
    for (int trial = 0; trial < 8; ++trial) check_with_backward(any_call(shape));
  }
}

INSTANTIATE_TEST_SUITE_P(, RowOps, testing::ValuesIn(kRowOps),
                         [](const auto& test) { return std::string(test.param); });

TEST(Rows, GiveEverySubsetOfTheirOutputs) {
  Random random;
  for (const DType dtype : {DType::BFloat16, DType::Float64}) {
    for (const Call& call : with_backwards(row_samples(dtype, {5, 75}, random), random)) {
      std::vector<Placement> subsets;
      for (int wanted = 0; wanted < 1 << call.output_count(); ++wanted) {
        const auto output = [&](int i) {
          return (wanted >> i & 1) != 0 ? Layout::Dense : Layout::Unwanted;
        };
        if (takes_step(random)) subsets.push_back({.outputs = {output(0), output(1), output(2)}});
      }
      check_each(call, subsets);
    }
  }
}

TEST(Rows, HaveReferencesThatSeeASmallError) {
  Random random;
  for (const Call& call : with_backwards(row_samples(DType::Float32, {5, 75}, random), random)) {
    std::vector<Array> results = run(call);
    if (call.op == "cross_entropy") results.pop_back();  // The stats have no reference.
    for (std::size_t output = 0; output < results.size(); ++output) {
      Array& result = results[output];
      for (Index i = 0; i < result.size(); ++i) result.set(i, result[i] * (1 + 2e-5));
      EXPECT_TRUE(!result.defined() || !reference(call)[output].fault_in(result).empty())
          << describe(call) << ", output " << output;
    }
  }
}

/// Each output of x's shape over each input of that shape, and two outputs over two inputs.
std::vector<Placement> ways_in_place(const Call& call, Layout layout) {
  const Shape& shape = call.inputs[0].shape();
  const bool has_two = call.op == "add_rms_norm" || call.op == "gated_grad";
  const bool is_packed = call.op.starts_with("gated") && !call.input(1).defined();
  if (call.op == "cross_entropy" || (call.op == "gated" && is_packed)) return {};
  std::vector<Placement> ways;
  for (std::size_t input = 0; input < call.inputs.size(); ++input) {
    if (call.inputs[input].shape() != shape) continue;
    ways.push_back({{layout}, {layout}, {{0, input}}});
    if (!has_two || is_packed) continue;
    ways.push_back({{layout}, {layout}, {{1, input}}});
    ways.push_back({{layout}, {layout}, {{0, input}, {1, input == 0 ? 1 : 0}}});
    if (call.op == "add_rms_norm")
      ways.push_back({{layout}, {Layout::Unwanted, layout}, {{1, input}}});
  }
  return ways;
}

TEST(Rows, RunInPlace) {
  Random random;
  for (const Shape& shape : {Shape{40, 3}, Shape{5, 75}, Shape{3, 450}}) {
    for (const DType dtype : kFloats) {
      for (const Call& call : with_backwards(row_samples(dtype, shape, random), random)) {
        const Layout layout = random.one_in(2) ? Layout::Dense : random.pick(kLayouts);
        if (takes_step(random)) check_each(call, ways_in_place(call, layout));
      }
    }
  }
}

TEST(Rows, TakeAGradientThatIsOneValueRowOrColumn) {
  Random random;
  const Shape shape{3, 11, 70};
  for (const Call& forward : row_samples(DType::Float16, shape, random)) {
    const Shape result = run(forward).at(0).shape();
    for (int trial = 0; trial < 6; ++trial) {
      const Array grad = random.values(DType::Float16, random.part_of(result)).broadcast_to(result);
      if (takes_step(random)) check(backward_of(forward, grad), everything(Layout::Padded));
    }
  }
}

TEST(Rows, GiveTheSameBitsInASecondBackward) {
  Random random;
  for (const Call& call : with_backwards(row_samples(DType::BFloat16, {70, 67}, random), random)) {
    if (!call.is_backward() || !takes_step(random)) continue;
    Operands operands(call, {});
    invoke(target().context, call, operands.inputs(), operands.outputs());
    const std::vector<Array> first = operands.results();
    invoke(target().context, call, operands.inputs(), operands.outputs());
    EXPECT_TRUE(same_bits(operands.results(), first)) << describe(call);
  }
}

/// Of every three rows, the second and third need more passes than an ordinary one does.
void make_some_rows_hard(Call& call) {
  Array& x = call.inputs[0];
  const Index width = x.shape().back();
  const Real huge = std::ldexp(1.0L, format_of(x.dtype()).max_exponent * 2 / 3);
  for (Index row = 0; row < x.size() / width; ++row) {
    if (row % 3 == 0) continue;
    if (call.op == "cross_entropy") {
      const Index label = std::clamp<Index>(static_cast<Index>(call.inputs[1][row]), 0, width - 1);
      x.set(row * width + label, (row % 3 == 1 ? -900 : 20) / call.number("scale", 1));
    }
    for (Index i = row * width; call.is_normalization() && i < (row + 1) * width; ++i) {
      x.set(i, row % 3 == 1 ? x[i] / 16 * huge : x[i] + 50);
    }
  }
}

struct Seam {
  const char* name;
  Shape shape;
  std::vector<Layout> layouts;
  std::vector<std::string> ops{kRowOps.begin(), kRowOps.end()};
};

void PrintTo(const Seam& seam, std::ostream* out) { *out << seam.name; }

std::vector<Seam> seams() {
  using enum Layout;
  return {
      {"SeveralLeadingAxes", {3, 5, 2, 37, 20}, {Dense, ChannelsLast, Scrambled, Transposed}},
      {"ManyHeads", {2, 5, 33, 64}, {Dense, ChannelsLast, Heads}},
      {"AFewShortHeads", {2, 131, 3, 32}, {Heads}},
      {"ManyShortRows", {20'011, 3}, {Dense, Transposed}},
      {"ManyChunksOfSums", {2'900, 65}, {Dense, Padded}, {"layer_norm", "cross_entropy"}},
      {"TransposedRowsInPieces", {19, 3'301}, {Transposed}},
      {"StridedRowsInPieces", {4, 30'001}, {Stepped}},
      {"AFewRowsForManyThreads", {2, 66'001}, {Dense, Reversed, Transposed}},
      {"SumsOfVeryManyColumns", {4, 131'137}, {Dense}, {"rms_norm"}},
      {"AVeryLongRow", {(1 << 20) + 77}, {Dense}, {"rms_norm"}},
  };
}

class RowSeams : public testing::TestWithParam<Seam> {
 protected:
  void TearDown() override { set_num_threads(threads_before_); }

  static void expect_same_bits_on_any_threads(const Call& call, const Placement& placement,
                                              const std::vector<Array>& expected) {
    if (!on_cpu() || expected.empty()) return;
    set_num_threads(get_num_threads() == 1 ? 3 : 1);
    EXPECT_TRUE(same_bits(run(call, placement), expected)) << describe(call);
  }

 private:
  int threads_before_ = get_num_threads();
};

TEST_P(RowSeams, StayInsideTheBound) {
  const Seam& seam = GetParam();
  if (!fits_target(product(seam.shape))) GTEST_SKIP() << "too large for " << target().name;
  Random random(product(seam.shape));
  for (const std::string& op : seam.ops) {
    if (!takes_step(random)) continue;
    const DType dtype = random.one_in(2) ? DType::Float32 : random.pick(kFloats);
    Call forward = random_row_call(op, dtype, seam.shape, random);
    while (op == "gated" && forward.integer("interleaved", 0) == 0) {
      forward = random_row_call(op, dtype, seam.shape, random);
    }
    if (forward.is_normalization()) {
      forward.inputs[op == "add_rms_norm" ? 2 : 1] = random.values(dtype, {seam.shape.back()});
    }
    make_some_rows_hard(forward);
    std::vector<Placement> placements;
    std::ranges::transform(seam.layouts, std::back_inserter(placements), everything);
    const std::vector<Array> results = check_each(forward, placements);
    if (results.empty()) continue;
    expect_same_bits_on_any_threads(forward, placements.back(), results);

    const Call backward = full_backward(forward, results, random);
    Placement in_place = ways_in_place(backward, seam.layouts[0]).front();
    if (op == "cross_entropy") in_place.outputs.push_back(Layout::Unwanted);
    placements.insert(placements.begin(), in_place);
    expect_same_bits_on_any_threads(backward, placements.back(), check_each(backward, placements));
  }
}

INSTANTIATE_TEST_SUITE_P(, RowSeams, testing::ValuesIn(seams()), testing::PrintToStringParamName());

TEST(Rows, ThatAreCutIntoPiecesAreAddedToOnce) {
  constexpr Index kWidth = 53'001;
  if (!fits_target(4 * kWidth)) GTEST_SKIP() << "too large for " << target().name;
  Random random;
  for (const char* op : {"layer_norm", "rope", "cross_entropy"}) {
    Call forward = random_row_call(op, DType::BFloat16, {2, kWidth}, random);
    make_some_rows_hard(forward);
    HeldOutputs(full_backward(forward, run(forward), random), HeldOutputs::kAll, 5).check();
  }
}

}  // namespace
}  // namespace pullback::test
