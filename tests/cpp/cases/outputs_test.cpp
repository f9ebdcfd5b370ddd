// Supplied outputs: what is checked, what may run in place, and what counts as overlap.
#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

TEST(Outputs, ABadOneIsRefusedBeforeAnyIsWritten) {
  for (const Call& call : sample_calls(DType::Float32, 1)) {
    for (std::size_t i = 0; i < call.output_count(); ++i) {
      Operands operands(call, {});
      std::vector<Tensor*> outputs = operands.outputs();
      const Tensor good = *outputs[i];
      if (!good.defined()) continue;
      const auto expect_refusal = [&](Tensor bad, ErrorCode code, const std::string& word) {
        outputs[i] = &bad;
        EXPECT_TRUE(throws(code, {call.op, word},
                           [&] { invoke(target().context, call, operands.inputs(), outputs); }))
            << describe(call) << ", output " << i;
      };
      const auto viewed = [&](DType dtype, Device device, bool read_only) {
        return Tensor::view(good.raw_data(), dtype, good.shape(),
                            {.device = device, .read_only = read_only});
      };

      expect_refusal(good.unsqueeze(0), kArgument, to_string(good.unsqueeze(0).shape()));
      expect_refusal(viewed(DType::Int32, good.device(), false), kType, "int32");
      expect_refusal(viewed(good.dtype(), good.device(), true), kArgument, "read-only");
      if (call.op != "copy")
        expect_refusal(viewed(good.dtype(), Device::cuda(7), false), kArgument, "cuda:7");
      if (good.size() > 1) {
        expect_refusal(good.as_strided(good.shape(), Dims::filled(good.rank(), 0)), kArgument,
                       "overlap");
      }
      EXPECT_TRUE(operands.untouched()) << describe(call);
    }
  }
}

TEST(Outputs, NoneNeedBeWanted) {
  for (const Call& call : sample_calls(DType::Float32, 1)) {
    if (call.is_backward()) check(call, {.outputs = {Layout::Unwanted}});
  }
}

/// Tries each of `outputs` over each input of the same shape.
void check_in_place(const Call& call, const std::vector<std::pair<std::size_t, Shape>>& outputs,
                    Random& random) {
  for (const auto& [output, shape] : outputs) {
    for (std::size_t input = 0; input < call.inputs.size(); ++input) {
      if (call.inputs[input].shape() != shape || !takes_step(random)) continue;
      check(call, {{random.one_in(2) ? Layout::Dense : random.pick(kLayouts)},
                   {Layout::Dense},
                   {{output, input}}});
    }
  }
}

TEST(InPlace, AnOutputMayBeTheSameViewAsAnInput) {
  Random random;
  for (const Shape& shape : {Shape{3, 22}, Shape{40, 6}, Shape{3, 2100}}) {
    const DType dtype = random.pick(kFloats);
    const auto fresh = [&] { return random.values(dtype, shape); };
    const Array row = random.values(dtype, {shape[1]});
    const Array column = random.values(dtype, {shape[0]});
    const std::vector<Call> first_output{
        {"swiglu", {fresh(), fresh()}},
        {"swiglu_grad", {fresh(), {}, random.values(dtype, {shape[0], shape[1] / 2})}},
        {"tril", {fresh()}},
        {"triu_grad", {fresh()}},
        {"subtract", {row, fresh()}},
        {"scale", {fresh()}, {{"scale", 2.5}}},
        {"copy", {fresh()}},
        {"expand", {fresh()}, {{"shape", shape}}}};
    for (const Call& call : first_output) check_in_place(call, {{0, shape}}, random);
    check_in_place({"swiglu_grad", {fresh(), fresh(), fresh()}}, {{0, shape}, {1, shape}}, random);

    for (const double p : {2.0, 1.5, kInf}) {
      const Attributes rowwise{{"p", p}, {"axis", Dims{1}}};
      check_in_place({"p_norm_grad", {fresh(), column}, rowwise}, {{0, shape}}, random);
      check_in_place({"dist_grad", {fresh(), row, column}, rowwise}, {{0, shape}}, random);
      check_in_place({"dist_grad", {row, fresh(), column}, rowwise}, {{1, shape}}, random);
      check_in_place({"dist_grad", {fresh(), fresh(), column}, rowwise}, {{0, shape}, {1, shape}},
                     random);
    }
    for (const std::string& formula : formulas("tanh")) {
      const Call same = fused_call(formula, fresh(), fresh());
      check_in_place(same, {{0, shape}, {1, shape}}, random);
      check_in_place(backward_of(same, fresh()), {{0, shape}, {1, shape}, {2, shape}}, random);
      check_in_place(backward_of(fused_call(formula, fresh(), row), fresh()), {{0, shape}}, random);
      check_in_place(backward_of(fused_call(formula, row, fresh()), fresh()), {{1, shape}}, random);
    }
  }
}

TEST(InPlace, BothGradientsMayOverwriteTheInputs) {
  Random random;
  const auto fresh = [&] { return random.values(DType::Float32, {5, 301}); };
  check({"swiglu_grad", {fresh(), fresh(), fresh()}}, {.in_place = {{0, 1}, {1, 0}}});
}

TEST(InPlace, TheGradientAtTheIntermediateMayOverwriteGWhenBothOperandsAreBroadcast) {
  Random random;
  const Call forward = fused_call("silu(x * y)", random.values(DType::Float32, {7, 1}),
                                  random.values(DType::Float32, {33}));
  check(backward_of(forward, random.values(DType::Float32, {7, 33})), {.in_place = {{2, 2}}});
}

class Overlap : public testing::Test {
 protected:
  testing::AssertionResult is_refused(const std::function<void()>& action) const {
    testing::AssertionResult thrown = throws(kArgument, {"overlap"}, action);
    if (thrown && !buffer.unchanged()) return testing::AssertionFailure() << "memory was written";
    return thrown;
  }

  const Context& ctx = target().context;
  const Placed buffer{Random().values(DType::Float32, {8, 8}), Layout::Dense,
                      Placed::Access::Writable};
  Tensor whole = buffer.tensor();
  Tensor left = whole.slice(1, 0, 4);
  Tensor right = whole.slice(1, 4, 8);
};

TEST_F(Overlap, DisjointSlicesOfOneBufferAreAccepted) {
  const Array x = read(left);
  swiglu(ctx, left, left, &right);
  EXPECT_TRUE(same_bits({read(left), read(right)}, {x, run({"swiglu", {x, x}}).at(0)}));

  const Tensor input = place(x);
  swiglu_grad(ctx, {input, input}, input, {&left, &right});
  EXPECT_TRUE(same_bits({read(left), read(right)}, run({"swiglu_grad", {x, x, x}})));

  Tensor bottom = whole.slice(0, 4, 8);
  copy(ctx, whole.slice(0, 0, 4), &bottom);
  EXPECT_TRUE(same_bits({read(bottom)}, {read(whole.slice(0, 0, 4))}));
}

TEST_F(Overlap, AShiftedOrReorderedViewOfAnInputIsRefused) {
  Tensor shifted = whole.slice(1, 3, 7);
  Tensor transposed = whole.transpose(0, 1);
  Tensor reversed = whole.as_strided({8, 8}, {-8, 1}, 56);
  EXPECT_TRUE(is_refused([&] { copy(ctx, left, &shifted); }));
  EXPECT_TRUE(is_refused([&] { tril(ctx, whole, {}, &transposed); }));
  EXPECT_TRUE(is_refused([&] { add(ctx, whole, whole, &reversed); }));
  EXPECT_TRUE(is_refused([&] { add(ctx, whole, transposed, &whole); }));
  EXPECT_TRUE(is_refused([&] { swiglu(ctx, whole, {}, &left); }));
}

TEST_F(Overlap, ABroadcastInputOrAReductionIsNeverInPlace) {
  Tensor row = whole.slice(0, 0, 1);
  const Tensor other = place(read(whole));
  EXPECT_TRUE(is_refused([&] { add(ctx, whole, row, &whole); }));
  EXPECT_TRUE(is_refused([&] { expand(ctx, row, {8, 8}, &whole); }));
  EXPECT_TRUE(is_refused([&] { sum(ctx, whole, {.axes = 0, .keepdim = true}, &row); }));
  EXPECT_TRUE(is_refused([&] { cdist(ctx, whole, other, {}, &whole); }));
  EXPECT_TRUE(is_refused([&] { cdist_grad(ctx, {whole, other}, other, {}, {.dx1 = &whole}); }));
  EXPECT_TRUE(is_refused([&] {
    fused_elemwise_activation_grad(ctx, {other, row}, other, {"x * tanh(y)"}, {.dy = &row});
  }));
  EXPECT_TRUE(is_refused(
      [&] { fused_elemwise_activation(ctx, other, row, {"x * tanh(y)"}, {.result = &whole}); }));
}

TEST_F(Overlap, TwoOutputsMayNotMeet) {
  const Tensor x = place(read(left));
  Tensor same = left;
  Tensor shifted = whole.slice(1, 1, 5);
  Tensor undefined;
  EXPECT_TRUE(is_refused([&] { swiglu_grad(ctx, {x, x}, x, {&left, &same}); }));
  EXPECT_TRUE(is_refused([&] { swiglu_grad(ctx, {x, x}, x, {&left, &shifted}); }));
  EXPECT_TRUE(throws(kArgument, {"swiglu_grad"}, [&] {
    swiglu_grad(ctx, {x, x}, x, {&undefined, &undefined});
  }));
}

TEST_F(Overlap, AnOutputMayNotMeetItself) {
  Tensor windows = whole.as_strided({8, 4}, {3, 1});
  EXPECT_TRUE(is_refused([&] { full(ctx, {8, 4}, 1, {}, &windows); }));
}

TEST_F(Overlap, EmptyViewsAndStridesOfUnitAxesDoNotCount) {
  Tensor empty = whole.as_strided({0, 8}, {0, 0});
  EXPECT_NO_THROW(copy(ctx, whole.slice(0, 0, 0), &empty));
  EXPECT_TRUE(buffer.unchanged());

  const Real first = read(whole)[0];
  Tensor same_row = whole.as_strided({1, 8}, {0, 1});
  scale(ctx, whole.slice(0, 0, 1), {.scale = 2}, &same_row);
  EXPECT_EQ(read(whole)[0], 2 * first);
}

}  // namespace
}  // namespace pullback::test
