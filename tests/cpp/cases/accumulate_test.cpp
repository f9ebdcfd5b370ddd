// Every backward can add its gradients to what the outputs hold.

#include <set>

#include "pullback/pullback.h"
#include "support/held_outputs.h"
#include "support/indexing.h"

namespace pullback::test {
namespace {

constexpr unsigned kEveryOutput = HeldOutputs::kAll;

std::vector<Call> sample_backwards(DType dtype, Index elements) {
  std::vector<Call> calls = sample_calls(dtype, elements);
  std::erase_if(calls, [](const Call& call) { return !call.is_backward(); });
  return calls;
}

Call backward_with_values(const Call& forward) {
  const std::vector<Array> results = run(forward);
  const Array grad = Random(3).values(forward.inputs[0].dtype(), results.at(0).shape());
  return forward.op == "nearest" ? backward_of(forward, grad, results) : backward_of(forward, grad);
}

void check_narrow_and_wide(const Call& backward, const Placement& placement = {}) {
  HeldOutputs(backward, kEveryOutput, 0, placement).check();
  const auto is_narrow = [](const Array& a) { return wide_type(a.dtype()) != a.dtype(); };
  if (std::ranges::any_of(backward.inputs, is_narrow)) {
    HeldOutputs(backward, kEveryOutput, kEveryOutput, placement).check();
  }
}

TEST(Accumulate, EveryBackwardInTheRegistryDoes) {
  for (const DType dtype : kAllDTypes) {
    if (dtype == DType::Bool) continue;
    std::set<std::string> untried;
    for (const KernelKey& key : kernels()) {
      if (key.name.ends_with("_grad") && key.dtype == dtype) untried.insert(key.name);
    }
    for (const Call& backward : sample_backwards(dtype, 700)) {
      untried.erase(backward.op);
      check_narrow_and_wide(backward);
      HeldOutputs by_name(backward, kEveryOutput);
      call(target().context, backward.op,
           {by_name.operands.inputs(), by_name.call.attributes, by_name.pointers});
      EXPECT_TRUE(same_bits(by_name.operands.results(), HeldOutputs(backward, kEveryOutput).run()))
          << describe(backward);
    }
    for (const std::string& op : untried)
      ADD_FAILURE() << op << " has no sample in " << name(dtype);
  }
}

TEST(Accumulate, AnyFlagsShapesAndLayouts) {
  Random random;
  for (int step = 0; step < 600 && !HasFailure(); ++step) {
    const DType dtype = random.one_in(4) ? random.pick(kAllDTypes) : random.pick(kFloats);
    const Geometry geometry = random_geometry(random, 10'000);
    const Call forward = random_call(random.pick(ops_for(dtype)), dtype, geometry, random);
    if (dtype == DType::Bool || !has_backward(forward) || !takes_step(random)) continue;
    const Call backward = backward_with_values(forward);
    Placement placement = random_placement(backward, random);
    std::ranges::replace(placement.outputs, Layout::Allocated, Layout::Dense);
    if (placement.outputs.back() == Layout::Unwanted) placement.outputs.push_back(Layout::Stepped);
    HeldOutputs(backward, random.between(1, 7), random.between(0, 7), placement).check();
  }
}

TEST(Accumulate, EveryOutputLayout) {
  Random random;
  for (const Call& backward : sample_backwards(DType::BFloat16, 700)) {
    for (const Layout layout : kLayouts) {
      if (!takes_step(random)) continue;
      HeldOutputs(backward, random.between(1, 7), random.between(0, 7), {{Layout::Dense}, {layout}})
          .check();
    }
  }
}

TEST(Accumulate, InPlace) {
  Random random;
  for (const DType dtype : {DType::Float16, DType::Float32}) {
    const Array x = random.values(dtype, {9, 301});
    const Array y = random.values(dtype, {9, 301});
    const Array table = random.values(dtype, {9, 100});
    const Array labels = random.integers(DType::Int64, {9}, 0, 300);
    for (const Call& forward :
         {Call{"swiglu", {x, y}}, Call{"triu", {x}}, Call{"p_norm", {x}},
          Call{"dist", {x, y}, {{"p", kInf}}}, fused_call("x * silu(y)", x, y),
          fused_call("tanh(x * y)", x, y), Call{"expand_as", {x, y}}, Call{"layer_norm", {x}},
          Call{"gated", {x, y}, {{"limit", 1.0}}}, Call{"rope", {x, table, table}},
          Call{"cross_entropy", {x, labels}}}) {
      const Call backward = backward_with_values(forward);
      for (std::size_t input = 0; input < backward.inputs.size(); ++input) {
        const Array& array = backward.inputs[input];
        if (!array.has_values() || array.shape() != x.shape()) continue;
        for (const Layout layout : {Layout::Dense, Layout::Scrambled}) {
          HeldOutputs(backward, kEveryOutput, 0, {{layout}, {layout}, {{0, input}}}).check();
        }
      }
    }
  }
}

TEST(Accumulate, OpsOfSeveralLaunchesAddOnce) {
  Random random;
  for (const DType dtype : {DType::BFloat16, DType::Float64}) {
    const auto values = [&](const Shape& shape) { return random.values(dtype, shape); };
    const Array tied = random.integers(dtype, {3, 500}, -4, 4);
    for (const Call& forward : {
             Call{"p_norm", {tied}, {{"p", kInf}}},
             Call{"dist", {tied, random.integers(dtype, {3, 500}, 0, 1)}, {{"p", kInf}}},
             Call{"p_norm", {tied}, {{"p", 5000.0}}},
             fused_call("x * silu(y)", values({200, 50}), values({50})),
             fused_call("relu(x + y)", values({200, 1}), values({1, 50})),
             Call{"cdist", {values({9, 3}), values({700, 3})}},
             Call{"cdist", {values({32, 35}), values({33, 35})}},
             Call{"cdist", {values({2, 20, 150}), values({12, 150})}, {{"p", kInf}}},
             Call{"nearest", {values({2, 40, 3}), values({90, 3})}, {{"k", 2}}},
             Call{"swiglu", {values({7, 600})}},
             Call{"tril", {values({300, 4, 5})}},
             Call{"tril", {values({3, 5000})}, {{"diagonal", 4200}}},
             Call{"expand", {values({2})}, {{"shape", Dims{45'000, 2}}}},
         }) {
      check_narrow_and_wide(backward_with_values(forward));
    }
  }
}

TEST(Accumulate, WhatGetsNoGradientKeepsItsBits) {
  Random random;
  for (const DType dtype : kFloats) {
    for (const Shape& shape : {Shape{70, 300}, Shape{500, 5, 6}}) {
      const Array nans = Array::filled(dtype, shape, kNan);
      const Array zeros(dtype, shape);
      Shape none_of_them = shape;
      none_of_them.insert(0, 0);
      Array contents = random.bits(dtype, shape);
      contents.set(contents.size() - 1, -0.0);
      for (Call backward :
           {Call{"tril_grad", {nans}, {{"diagonal", -70}}}, Call{"triu_grad", {zeros}},
            Call{"p_norm_grad", {nans, Array(dtype, {})}, {{"p", 0.0}}},
            Call{"expand_grad", {Array::shape_only(shape), Array(dtype, none_of_them)}}}) {
        const Placed dx(contents, Layout::Dense, Placed::Access::Writable);
        Tensor output = dx.tensor();
        const Operands operands(backward, {});
        backward.attributes["accumulate"] = Scalar(1);
        invoke(target().context, backward, operands.inputs(), {&output});
        EXPECT_TRUE(dx.unchanged()) << describe(backward);
      }
    }
  }
}

TEST(Accumulate, SameBitsOnAnyNumberOfThreads) {
  if (!on_cpu()) GTEST_SKIP();
  const int before = get_num_threads();
  for (const Call& backward : sample_backwards(DType::BFloat16, 100'000)) {
    const auto on = [&](int threads) {
      set_num_threads(threads);
      return HeldOutputs(backward, kEveryOutput, 2).run();
    };
    EXPECT_TRUE(same_bits(on(1), on(3))) << describe(backward);
  }
  set_num_threads(before);
}

TEST(Accumulate, RefusalsWriteNothing) {
  const auto expect_refusal = [](HeldOutputs& outputs, ErrorCode code, const char* rule) {
    EXPECT_TRUE(throws(code, {outputs.call.op + ": ", rule}, [&] { outputs.run(); }));
    EXPECT_TRUE(outputs.untouched()) << describe(outputs.call);
  };
  for (const Call& backward : sample_backwards(DType::Float16, 100)) {
    HeldOutputs outputs(backward, kEveryOutput);
    const Tensor first = std::exchange(*outputs.pointers[0], {});
    expect_refusal(outputs, kArgument, "must be supplied to accumulate");
    *outputs.pointers[0] = place(Array(DType::Float64, first.shape()));
    expect_refusal(outputs, kType, "must be float16 or float32, got float64");
    *outputs.pointers[0] = place(Array(DType::Float32, first.shape()));
    outputs.call.attributes["accumulate"] = Scalar(0);
    expect_refusal(outputs, kType, "must be float16, got float32");
    *outputs.pointers[0] = first;
    outputs.call.attributes["accumulate"] = Dims{1, 1, 1, 1};
    expect_refusal(outputs, kArgument, "accumulate must be one flag or have one for each");
  }
  HeldOutputs flags({"tril_grad", {Array(DType::Bool, {3, 3})}}, kEveryOutput);
  expect_refusal(flags, kType, "dx must have a numeric dtype to accumulate into it, got bool");
}

}  // namespace
}  // namespace pullback::test
