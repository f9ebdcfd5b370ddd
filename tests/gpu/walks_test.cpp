// That the rows of real models take the lean kernels, and those kernels' own seams. Never thinned.
#include <gtest/gtest.h>

#include <cmath>

#include "gpu/rows/plan.h"
#include "gpu/runtime/limits.h"
#include "support/check.h"

namespace pullback::test {
namespace {

using gpu::Walk;

constexpr std::array kLeanDTypes = {DType::Float16, DType::BFloat16, DType::Float32};

class Walks : public testing::Test {
 protected:
  void TearDown() override { gpu::limits() = saved_; }

  static std::vector<Array> check_walk(const Call& call, Walk walk,
                                       const Placement& placement = {}) {
    std::vector<Array> results = check(call, placement);
    EXPECT_FALSE(results.empty()) << describe(call);
    EXPECT_EQ(gpu::latest_walk(), walk) << describe(call);
    return results;
  }

  Call backward(const Call& forward, const std::vector<Array>& results) {
    const auto grad = [&] {
      return random_.values(forward.inputs[0].dtype(), results.at(0).shape());
    };
    Call call = backward_of(forward, grad(), results);
    if (forward.op == "add_rms_norm") call.inputs.push_back(grad());
    return call;
  }

  void check_both(const Call& forward, Walk walk, Walk backward_walk) {
    check_walk(backward(forward, check_walk(forward, walk)), backward_walk);
  }

  /// Of every three rows, one is rescaled and one recentred, so the groups of a warp diverge.
  Array unequal_rows(DType dtype, Index rows, Index width) {
    Array x = random_.values(dtype, {rows, width});
    const Real huge = dtype == DType::Float16 ? 1e3L : 1e25L;
    for (Index i = 0; i < x.size(); ++i) {
      if (const Index kind = i / width % 3; kind > 0) x.set(i, kind == 1 ? x[i] * huge : x[i] + 50);
    }
    return x;
  }

  Random random_;

 private:
  gpu::Limits saved_ = gpu::limits();
};

TEST_F(Walks, NormsStayInRegistersFromAHeadToAModelsWidth) {
  for (const char* op : kNormalizations) {
    for (const DType dtype : kLeanDTypes) {
      for (const Index width : {8, 64, 256, 576, 2880}) {
        const Array x = unequal_rows(dtype, width <= 256 ? 11 : 3, width);
        Call call = normalization_call(op, x, 1e-6);
        if (random_.one_in(2)) call.inputs.back() = call.inputs.back().converted(dtype);
        if (random_.one_in(4)) call.inputs.back() = {};
        check_both(call, Walk::Resident, Walk::Resident);
      }
    }
  }
}

TEST_F(Walks, TheWidestNormsFillABlock) {
  for (const char* op : kNormalizations) {
    const auto call = [&](DType dtype, Index width) {
      return normalization_call(op, unequal_rows(dtype, 2, width), 1e-6);
    };
    const bool has_bias = op == std::string_view("layer_norm");
    check_both(call(DType::BFloat16, 16384), Walk::Resident,
               has_bias ? Walk::Refetched : Walk::Resident);
    check_both(call(DType::Float32, op == kNormalizations[0] ? 16384 : 8200), Walk::Resident,
               Walk::Refetched);
  }
}

TEST_F(Walks, ALayerNormsBackwardStaysInRegistersUpTo8192Columns) {
  for (const Index width : {8192, 8200}) {
    check_both(normalization_call("layer_norm", unequal_rows(DType::BFloat16, 3, width), 1e-6),
               Walk::Resident, width == 8192 ? Walk::Resident : Walk::Refetched);
  }
}

TEST_F(Walks, TransposedHeadsAreLean) {
  for (const DType dtype : kLeanDTypes) {
    const Placed heads(random_.values(dtype, {2, 5, 3, 128}));
    const Tensor x = heads.tensor().transpose(1, 2);
    const Tensor table = place(random_.values(wide_type(dtype), {5, 64}));
    const Tensor weight = place(random_.values(dtype, {128}));
    const Tensor dense = place(read(x));
    for (const Call& call : {Call{"rms_norm", {read(x), read(weight)}},
                             Call{"rope", {read(x), read(table), read(table)}}}) {
      const std::vector<Array> expected = check_walk(call, Walk::Resident);
      for (Tensor out : {Tensor(), dense}) {
        invoke(target().context, call,
               call.op == "rope" ? std::vector{x, table, table} : std::vector{x, weight}, {&out});
        EXPECT_EQ(gpu::latest_walk(), Walk::Resident);
        EXPECT_TRUE(same_bits({read(out)}, expected));
      }
    }
  }
}

TEST_F(Walks, PairsAreLean) {
  for (const DType dtype : kLeanDTypes) {
    const Array x = random_.values(dtype, {2, 3, 80});
    for (const bool interleaved : {false, true}) {
      const Array cos = random_.values(dtype, {3, 16});
      const Array sin = random_.values(wide_type(dtype), {3, 16});
      check_both({"rope", {x, cos, sin}, {{"interleaved", Scalar(interleaved)}}}, Walk::Resident,
                 Walk::Resident);
    }
    for (const char* gate : kGates) {
      const Attributes attributes{
          {"activation", std::string(gate)}, {"interleaved", Scalar(true)}, {"limit", 1.5}};
      check_both({"gated", {x}, attributes}, Walk::Resident, Walk::Resident);
    }
  }
}

TEST_F(Walks, AGroupFlushesItsColumnSumsRunAfterRun) {
  gpu::limits().blocks = 2;
  for (const DType dtype : {DType::BFloat16, DType::Float32}) {
    for (const char* op : {"rms_norm", "layer_norm"}) {
      check_both(normalization_call(op, unequal_rows(dtype, 193, 40), 1e-6), Walk::Resident,
                 Walk::Resident);
    }
  }
}

// Each of the two groups starts with a term that the sum of a whole run is too small to change.
TEST_F(Walks, AColumnSumKeepsWhatAFlushRoundsOff) {
  constexpr Index kRows = 2 * 32 * 65;
  gpu::limits().blocks = 2;
  for (const Index width : {4, 3}) {
    Array ones(DType::Float32, {kRows, width});
    Array grad = ones;
    for (Index i = 0; i < ones.size(); ++i) {
      ones.set(i, 1);
      grad.set(i, i < 2 * width ? 0x1p30 : i < 64 * width ? 0 : 1);
    }
    const Call call{
        "rms_norm_grad", {ones, random_.values(DType::Float32, {width}), grad}, {{"eps", 0.0}}};
    EXPECT_EQ(run(call).at(1).to_vector(), std::vector<Real>(width, 0x1p31 + kRows - 64));
    EXPECT_EQ(gpu::latest_walk(), width == 4 ? Walk::Resident : Walk::Strided);
  }
}

// Rows of 67 start at every offset. The label goes over the head, the packs and the tail.
TEST_F(Walks, AnOddVocabularyIsStreamedWhereverItsLabelIs) {
  gpu::limits() = {};
  constexpr Index kClasses = 67;
  Array labels(DType::Int32, {8, 20});
  for (Index i = 0; i < labels.size(); ++i) {
    const Index place = i / 8;
    labels.set(i, place == 19 && i % 3 == 0 ? kIgnored
                  : place < 10              ? place
                                            : kClasses + place - 20);
  }
  for (const DType dtype : kLeanDTypes) {
    const Array logits = random_.values(dtype, {8, 20, kClasses}, 20);
    for (const Attributes& attributes :
         {Attributes{}, Attributes{{"softcap", 30.0}, {"label_smoothing", 0.1}}}) {
      const Call forward{"cross_entropy", {logits, labels}, attributes};
      const Call call = backward(forward, check_walk(forward, Walk::Streamed));
      check_walk(call, Walk::Streamed, {.in_place = {{0, 0}}});
      check_walk(call, Walk::Streamed,
                 {.outputs = {Layout::Dense, Layout::Unwanted}, .in_place = {{0, 0}}});
    }
  }
}

TEST_F(Walks, ABlockStreamsARealVocabularyInPlace) {
  gpu::limits() = {};
  for (const auto& [dtype, classes] :
       {std::pair(DType::BFloat16, 32001), std::pair(DType::Float32, 5003)}) {
    const Call forward{"cross_entropy",
                       {random_.values(dtype, {3, classes}, 3),
                        random_.integers(DType::Int64, {3}, 0, classes - 1)}};
    check_walk(backward(forward, check_walk(forward, Walk::Streamed)), Walk::Streamed,
               {.outputs = {Layout::Dense, Layout::Unwanted}, .in_place = {{0, 0}}});
  }
}

TEST_F(Walks, ALabelOutOfRangeSpoilsOnlyItsOwnRow) {
  const std::array<Index, 6> wrong = {-1, 75, 76, 1 << 30, Index{1} << 32, -(Index{1} << 62)};
  for (const DType dtype : {DType::BFloat16, DType::Float64}) {
    Array labels = random_.integers(DType::Int64, {12}, 0, 74);
    const Call forward{"cross_entropy",
                       {random_.values(dtype, {12, 75}), labels},
                       {{"reduction", std::string("none")}}};
    Call call = backward_of(forward, random_.values(dtype, {12}));
    const std::vector<Array> right = check(call);
    for (std::size_t i = 0; i < wrong.size(); ++i) call.inputs[1].set(2 * i + 1, wrong[i]);
    const std::vector<Array> results = run(call);
    EXPECT_EQ(gpu::latest_walk(), dtype == DType::Float64 ? Walk::Strided : Walk::Streamed);
    for (const int output : {0, 1}) {
      for (Index i = 0; i < results.at(output).size(); ++i) {
        const bool is_spoiled = (output == 0 ? i / 75 : i) % 2 == 1;
        ASSERT_TRUE(is_spoiled ? std::isnan(results[output][i])
                               : results[output][i] == right.at(output)[i]);
      }
    }
  }
}

}  // namespace
}  // namespace pullback::test
