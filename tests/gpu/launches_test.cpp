// Which kernels a call launches, as the emulator saw them.
#include "any_size.h"
#include "emulator/launch_log.h"
#include "gpu/move/lean.h"
#include "gpu/sweep/lean_plan.h"
#include "pullback/pullback.h"

namespace pullback::test {
namespace {

/// The walk, and after a slash the bytes of an access if they are not 16.
std::string name_of(const std::any& args) {
  using namespace gpu;
  const auto named = [](std::string walk, const auto* lean) {
    const int unit = lean->inputs[0].unit;
    return unit == 16 || unit == 0 ? walk : walk + "/" + std::to_string(unit);
  };
  if (const auto* lean = std::any_cast<MapArgs<float>>(&args)) return named("map", lean);
  if (const auto* lean = std::any_cast<RowReduceArgs<float>>(&args)) return named("rows", lean);
  if (const auto* lean = std::any_cast<RowReduceArgs<double>>(&args)) return named("rows", lean);
  if (args.type() == typeid(ColumnSumArgs)) return "columns";
  if (args.type() == typeid(VectorArgs)) return "vectors";
  if (args.type() == typeid(LeanMoveArgs)) return "move";
  return "general";
}

class Launches : public AnySize {
 protected:
  void SetUp() override {
    AnySize::SetUp();
    gpu::limits().tile_bytes = gpu::Limits().tile_bytes;  // Smaller tiles would need more chunks.
  }

  static std::string kernels_of(const std::function<void()>& action) {
    std::vector<std::any> log;
    emulator::launch_log = &log;
    action();
    emulator::launch_log = nullptr;
    std::string names;
    for (const std::any& args : log) names += (names.empty() ? "" : " ") + name_of(args);
    return names;
  }

  /// Checks the values too.
  static std::string kernels_of(const Call& call, Layout inputs = Layout::Dense) {
    Placement placement{{inputs}, {Layout::Dense, Layout::Dense, Layout::Unwanted}};
    if (call.op == kFused) placement.outputs[1] = Layout::Unwanted;
    return kernels_of([&] { EXPECT_FALSE(check(call, placement).empty()); });
  }

  /// The forward's, and after a bar the backward's.
  std::string both(Call call) {
    const std::string forward = kernels_of(call);
    if (call.op == "p_norm" || call.op == "dist") call.attributes["dtype"] = DType::Float32;
    const std::vector<Array> results = run(call);
    const Array grad = random_.values(call.inputs[0].dtype(), results.at(0).shape());
    return forward + " | " + kernels_of(backward_of(call, grad, results));
  }

  Array values(const Shape& shape) { return random_.values(dtype_, shape); }

  static constexpr std::array kDTypes = {DType::Float16, DType::BFloat16, DType::Float32};
  DType dtype_ = DType::Float32;
};

TEST_F(Launches, DenseOperandsAndPackedHalvesAreMapped) {
  for (const DType dtype : kDTypes) {
    dtype_ = dtype;
    const Array x = values({6, 48});
    EXPECT_EQ(both({"swiglu", {x, x}}), "map | map");
    EXPECT_EQ(both({"swiglu", {x}}), "map | map");
    EXPECT_EQ(both({"gated", {x, x}, {{"activation", std::string("gelu_tanh")}}}), "map | map");
    EXPECT_EQ(both(fused_call("x * tanh(y)", x, x)), "map | map");
  }
}

TEST_F(Launches, ABroadcastOperandIsMappedAndItsGradientSummed) {
  for (const DType dtype : kDTypes) {
    dtype_ = dtype;
    const Array x = values({4, 6, 200});
    EXPECT_EQ(both(fused_call("gelu_tanh(x + y)", x, values({200}))), "map | columns");
    EXPECT_EQ(both(fused_call("relu(x + y)", x, values({4, 6, 1}))), "map | rows");
    EXPECT_EQ(both(fused_call("relu(x + y)", x, values({6, 1}))), "map | rows");
  }
}

// The small kernels round it compute U(y), and take its gradient through U.
TEST_F(Launches, SoIsAHoistedOne) {
  EXPECT_EQ(both(fused_call("x * sigmoid(y)", values({24, 196}), values({24, 1}))),
            "map map | map rows map");
  dtype_ = DType::BFloat16;
  EXPECT_EQ(both(fused_call("x * sigmoid(y)", values({24, 196}), values({24, 1}))),
            "general map/8 | general rows/8 general");
  EXPECT_EQ(both(fused_call("x * sigmoid(y)", values({24, 200}), values({200}))),
            "general map | general columns general");
}

TEST_F(Launches, ASumTakesASecondKernelOnlyToFillTheChip) {
  for (const DType dtype : kDTypes) {
    dtype_ = dtype;
    const auto sum = [&](const Shape& shape, const Dims& axes) {
      return kernels_of({"sum", {values(shape)}, {{"axis", axes}}});
    };
    EXPECT_EQ(sum({30, 64}, {1}), "rows");
    EXPECT_EQ(sum({30, 64}, {0}), "columns");
    EXPECT_EQ(sum({30, 64}, {0, 1}), "rows");
    EXPECT_EQ(sum({3, 10, 64}, {0, 2}), "rows");
    EXPECT_EQ(sum({300, 128}, {0}), "columns columns");
    EXPECT_EQ(sum({1 << 16}, {0}), "rows rows");
  }
}

TEST_F(Launches, ASmallNormIsOneKernelInAnyLayout) {
  for (const DType dtype : kFloats) {
    dtype_ = dtype;
    const Array x = values({16, 72});
    const std::string narrow = "rows/" + std::to_string(size_of(dtype));
    const std::string widest = dtype == DType::Float64 ? narrow : "rows";
    for (const double p : {2.0, 3.0, 1.5, 1.7}) {
      EXPECT_EQ(kernels_of({"p_norm", {x}, {{"p", p}}}), widest);
      EXPECT_EQ(kernels_of({"dist", {x, values({72})}, {{"p", p}}}), widest);
      EXPECT_EQ(kernels_of({"p_norm", {x}, {{"p", p}, {"axis", Dims{1}}}}), widest);
      EXPECT_EQ(kernels_of({"p_norm", {x}, {{"p", p}, {"axis", Dims{0}}}}), narrow);
      EXPECT_EQ(kernels_of({"p_norm", {x}, {{"p", p}}}, Layout::Padded), narrow);
    }
    for (const double p : {0.0, 1.0, kInf}) {
      EXPECT_EQ(kernels_of({"p_norm", {x}, {{"p", p}}}),
                dtype == DType::Float64 ? "general" : "rows");
    }
  }
}

TEST_F(Launches, ALargeNormIsTwo) {
  EXPECT_EQ(both({"dist", {values({20000}), values({20000})}}), "rows rows/8 | map");
  EXPECT_EQ(kernels_of({"p_norm", {values({20001})}}), "rows/4 rows/8");
}

TEST_F(Launches, NothingStandsByForALargeNormOfDoubles) {
  const Context& ctx = target().context;
  constexpr Index kSide = 1025;
  for (const double value : {3.0, 0x1p600}) {  // The second's square overflows.
    const Tensor x = full(ctx, {kSide, kSide}, value, {DType::Float64});
    Tensor norm;
    EXPECT_EQ(kernels_of([&] { p_norm(ctx, x, {}, &norm); }), "rows/8 rows/8");
    EXPECT_DOUBLE_EQ(static_cast<double>(read(norm).to_vector().at(0)), kSide * value);
  }
}

TEST_F(Launches, TheGradientOfANormIsLean) {
  for (const DType dtype : kDTypes) {
    dtype_ = dtype;
    const Array x = values({16, 72});
    EXPECT_EQ(both({"dist", {x, values({72})}, {{"p", 1.5}}}), "rows | columns");
    EXPECT_EQ(both({"p_norm", {values({50, 3})}, {{"axis", Dims{1}}}}), "vectors | vectors");
    // It counts the ties and splits the gradient among them, so that no kernel stands by.
    EXPECT_EQ(both({"dist", {x, values({16, 72})}, {{"p", kInf}}}), "rows | rows general map");
  }
}

TEST_F(Launches, ALargeBackwardAtInfinityGuessesThatNothingTies) {
  const Context& ctx = target().context;
  const Tensor x = full(ctx, {1 << 20}, 0, {DType::BFloat16});
  const Tensor norm = place(Array(DType::Float32, {}, {3}));
  Tensor first = x.slice(0, 0, 2);
  for (const Real rival : {1, -3}) {
    copy(ctx, place(Array(DType::BFloat16, {2}, {3, rival})), &first);
    Tensor dx;
    const std::string kernels = kernels_of([&] {
      p_norm_grad(ctx, {x, norm}, norm, {.p = kInf}, {&dx});
    });
    EXPECT_TRUE(kernels.starts_with("rows rows general")) << kernels;
    const auto expected = rival == 1 ? std::vector<Real>{3, 0, 0} : std::vector<Real>{1.5, -1.5, 0};
    EXPECT_EQ(read(dx.slice(0, 0, 3)).to_vector(), expected);
  }
}

TEST_F(Launches, CopiesCastsAndTrianglesMovePacks) {
  for (const DType dtype : kDTypes) {
    dtype_ = dtype;
    const Array x = values({2, 16, 16});
    EXPECT_EQ(kernels_of({"copy", {x}}), "move");
    EXPECT_EQ(both({"tril", {x}}), "move | move");
    EXPECT_EQ(both({"expand", {values({16, 1})}, {{"shape", x.shape()}}}), "move | rows");

    const Tensor narrow = place(x);
    Tensor wide = place(Array(DType::Float32, x.shape()));
    Tensor back = place(Array(dtype, x.shape()));
    EXPECT_EQ(kernels_of([&] {
                copy(target().context, narrow, &wide);
                copy(target().context, wide, &back);
              }),
              "move move");
    EXPECT_TRUE(same_bits({read(wide), read(back)}, {x.converted(DType::Float32), x}));
  }
}

TEST_F(Launches, OtherLayoutsTakeTheGeneralKernel) {
  const Array x = values({8, 16});
  for (const Layout layout : {Layout::Unaligned, Layout::Transposed, Layout::Stepped}) {
    EXPECT_EQ(kernels_of({"swiglu", {x, x}}, layout), "general");
    EXPECT_EQ(kernels_of({"copy", {x}}, layout), "general");
  }
  EXPECT_EQ(kernels_of({"swiglu", {values({7}), values({7})}}), "general");
  allow_lean_kernels(false);
  EXPECT_EQ(kernels_of({"swiglu", {x, x}}), "general");
}

}  // namespace
}  // namespace pullback::test
