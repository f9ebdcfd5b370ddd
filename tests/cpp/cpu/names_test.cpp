// What is looked up by name: functors, and kernels in the registry.
#include <algorithm>
#include <tuple>

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

TEST(Functors, EveryFormulaReadsBackAsItself) {
  EXPECT_EQ(Functors::activations().size(), kActivations.size());
  for (const std::string& formula : formulas()) {
    const Functors functors(formula);
    EXPECT_EQ(functors.formula(), formula);
    EXPECT_EQ(functors.activation_is_outer(), formula[0] != 'x');
    EXPECT_EQ(functors.binary() == Functors::Binary::Mul, formula.find('*') != std::string::npos);
    EXPECT_EQ(functors.needs_scale(), functors.activation() == "scale");
    EXPECT_EQ(Functors::activations().at(functors.activation_index()), functors.activation());
  }
}

TEST(Functors, TakeOtherSpellings) {
  EXPECT_EQ(Functors(" ReLU( X+y ) ").formula(), "relu(x + y)");
  EXPECT_EQ(Functors("add", "relu").formula(), "x + relu(y)");
  EXPECT_EQ(Functors("relu, add").formula(), "relu(x + y)");
  EXPECT_EQ(Functors("elementwise_mul,Sigmoid").formula(), "x * sigmoid(y)");
  EXPECT_EQ(Functors("gelu", "elementwise_add").formula(), "gelu_tanh(x + y)");
  EXPECT_FALSE(Functors("tanh,mul").names_a_gradient());
  EXPECT_TRUE(Functors("tanh_grad,elementwise_mul_grad").names_a_gradient());
  EXPECT_EQ(Functors("tanh_grad,elementwise_mul_grad").formula(), "tanh(x * y)");
}

TEST(Functors, RefuseAnythingElse) {
  for (const std::string text :
       {"", "relu", "relu,tanh", "add,mul", "relu,add,mul", "relu,", ",", "softmax(x + y)",
        "relu(x - y)", "relu(x + y", "relu(x + y))", "relu(x) + y", "x + relu(x)", "x + y",
        "(x + y)", "x + (y)", "relu(x + tanh(y))", "_grad,add"}) {
    EXPECT_FALSE(Functors::is_valid(text)) << text;
    EXPECT_TRUE(throws(kArgument, {"functors", text}, [&] { return Functors(text); }));
  }
  EXPECT_TRUE(Functors::is_valid("mul", "silu"));
  EXPECT_FALSE(Functors::is_valid("silu", "silu"));
  EXPECT_TRUE(throws(kArgument, {"gelu_tanh", "gelu_erf"}, [] { return Functors("gelu(x + y)"); }));
}

TEST(Functors, AHugeFormulaGetsAShortMessage) {
  try {
    const Functors functors(std::string(1 << 20, '('));
    ADD_FAILURE() << "read as " << functors.formula();
  } catch (const Error& error) {
    EXPECT_LT(std::string(error.what()).size(), 500);
  }
}

TEST(Functors, SayWhatTheBackwardNeeds) {
  using Choices = std::vector<SavedValues>;
  const SavedValues both{.x = true, .y = true};
  const SavedValues inner{.intermediate = true};
  const auto needs = [](const char* formula) { return Functors(formula).backward_needs(); };
  EXPECT_EQ(needs("scale(x + y)"), Choices(1));
  EXPECT_EQ(needs("x + scale(y)"), Choices(1));
  EXPECT_EQ(needs("tanh(x + y)"), (Choices{both, inner, {.result = true}}));
  EXPECT_EQ(needs("silu(x + y)"), (Choices{both, inner}));
  EXPECT_EQ(needs("x + relu(y)"), (Choices{{.y = true}, inner}));
  EXPECT_EQ(needs("x + gelu_erf(y)"), (Choices{{.y = true}}));
  EXPECT_EQ(needs("x * scale(y)"), (Choices{both, {.x = true, .intermediate = true}}));
  EXPECT_EQ(needs("x * silu(y)"), Choices{both});
  EXPECT_EQ(needs("relu(x * y)"), Choices{both});
  EXPECT_TRUE(Functors("sigmoid,add").derivative_follows_from_output());
  EXPECT_FALSE(Functors("gelu,add").derivative_follows_from_output());
}

TEST(Functors, TheBroadcastSaysWhichAxesAreSummed) {
  const FusedBroadcast placed = fused_broadcast({2, 1, 4, 5}, {3, 4}, 1);
  EXPECT_EQ(placed.result, (Shape{2, 3, 4, 5}));
  EXPECT_EQ(placed.y, (Shape{1, 3, 4, 1}));
  EXPECT_EQ(placed.x_summed_axes, Dims{1});
  EXPECT_EQ(placed.y_summed_axes, (Dims{0, 3}));
  EXPECT_EQ(fused_broadcast({1}, {0}).x_summed_axes, Dims{0});
}

TEST(Registry, ListsEachOpForItsDtypesInOrder) {
  const std::vector<KernelKey> keys = kernels();
  EXPECT_TRUE(std::is_sorted(keys.begin(), keys.end(), [](const KernelKey& a, const KernelKey& b) {
    return std::tie(a.name, a.backend, a.dtype) < std::tie(b.name, b.backend, b.dtype);
  }));
  const auto listed = [&](const std::string& op, DType dtype) {
    return std::count(keys.begin(), keys.end(), KernelKey{op, Backend::Cpu, dtype});
  };
  for (const DType dtype : kAllDTypes) {
    for (const Call& call : sample_calls(dtype, 1))
      EXPECT_EQ(listed(call.op, dtype), 1) << describe(call);
    EXPECT_EQ(listed("swiglu", dtype), is_float(dtype) ? 1 : 0);
    EXPECT_EQ(listed("expand_grad", dtype), dtype == DType::Bool ? 0 : 1);
  }
}

TEST(Registry, AMissSaysWhatExists) {
  EXPECT_TRUE(throws(ErrorCode::NotFound, {"swigloo"}, [] { find_kernel({"swigloo"}); }));
  EXPECT_TRUE(throws(kType, {"swiglu", "int8", "float32"}, [] {
    find_kernel({"swiglu", Backend::Cpu, DType::Int8});
  }));
}

TEST(Registry, TakesAUsersKernelUnderANewKeyOnly) {
  const KernelKey key{"doubled_on_" + target().name};
  const Kernel doubled = [](const Context& ctx, const Arguments& arguments) {
    scale(ctx, arguments.inputs[0], {.scale = 2}, arguments.outputs[0]);
  };
  register_kernel(key, doubled);
  Tensor out;
  call(Context::cpu(), key.name, {{full(Context::cpu(), {}, 4)}, {}, {&out}});
  EXPECT_EQ(read(out)[0], 8);

  EXPECT_TRUE(throws(kArgument, {key.name}, [&] { register_kernel(key, doubled); }));
  EXPECT_TRUE(throws(kArgument, {"swiglu"}, [&] { register_kernel({"swiglu"}, doubled); }));
  EXPECT_TRUE(throws(ErrorCode::Device, {key.name, "cpu"}, [&] {
    find_kernel({key.name, Backend::Cuda});
  }));
}

TEST(Registry, ChecksAttributes) {
  const Tensor x = full(Context::cpu(), {2, 2}, 1);
  Tensor out;
  const auto calling = [&](const char* op, const Attributes& attributes) {
    return [&, op, attributes] { call(Context::cpu(), op, {{x}, attributes, {&out}}); };
  };
  EXPECT_TRUE(throws(kArgument, {"p_norm", "power"}, calling("p_norm", {{"power", 2}})));
  EXPECT_TRUE(throws(kType, {"p_norm", "p"}, calling("p_norm", {{"p", DType::Int8}})));
  EXPECT_TRUE(throws(kArgument, {"expand", "shape"}, calling("expand", {})));
  calling("p_norm", {{"p", 1}, {"axis", -1}, {"keepdim", true}})();
  EXPECT_EQ(out.shape(), (Shape{2, 1}));
  EXPECT_EQ(read(out)[1], 2);
}

}  // namespace
}  // namespace pullback::test
