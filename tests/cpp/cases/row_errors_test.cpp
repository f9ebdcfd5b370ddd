// What the ops over rows refuse, forward and backward alike.
#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

using Words = std::vector<std::string>;

Array halves(const Shape& shape) { return {DType::Float16, shape}; }

/// Calls that are good until they are changed.
class RowErrors : public testing::Test {
 protected:
  void expect_refusals(const std::string& op, const std::function<void(Call&)>& spoil,
                       ErrorCode code, const Words& words) const {
    int tried = 0;
    for (const Call& good : calls_) {
      if (good.forward_op() != op) continue;
      ++tried;
      Call bad = good;
      spoil(bad);
      EXPECT_TRUE(refuses(bad, code, words));

      std::vector<Tensor> inputs;
      for (const Array& input : bad.inputs)
        inputs.push_back(input.defined() ? place(input) : Tensor());
      Operands operands(good, {});
      EXPECT_TRUE(
          throws(code, words, [&] { invoke(target().context, bad, inputs, operands.outputs()); }));
      EXPECT_TRUE(operands.untouched()) << describe(bad);
    }
    EXPECT_GE(tried, 2);
  }

  void expect_refused_values(const std::string& op, const char* attribute,
                             const std::vector<double>& values) const {
    for (const double value : values) {
      expect_refusals(op, [&](Call& call) { call.attributes[attribute] = value; }, kArgument,
                      {attribute, to_string(Scalar(value))});
    }
  }

  /// `place_in(call)` says which input to replace, by one with each wrong shape and dtype.
  void expect_refused_weights(const std::string& op, const std::string& name,
                              const std::function<std::size_t(const Call&)>& place_in) const {
    const auto with = [&](const Array& weight) {
      return [&, weight](Call& call) {
        call.inputs.resize(std::max(call.inputs.size(), place_in(call) + 1));
        call.inputs[place_in(call)] = weight;
      };
    };
    for (const Shape& shape : {Shape{66}, Shape{1}, Shape{1, 67}, Shape{}}) {
      expect_refusals(op, with(halves(shape)), kArgument, {name, "(67,)", to_string(shape)});
    }
    for (const DType dtype : {DType::BFloat16, DType::Float64, DType::Int32}) {
      expect_refusals(op, with({dtype, {67}}), kType, {name, std::string(pullback::name(dtype))});
    }
  }

  const std::vector<Call> calls_ = sample_calls(DType::Float16, 1);
};

TEST_F(RowErrors, AnInputWithoutAxes) {
  for (const std::string op : kRowOps) {
    expect_refusals(op, [](Call& call) { call.inputs[0] = halves({}); }, kArgument, {"()"});
  }
}

TEST_F(RowErrors, AGradientOfAnotherShapeOrDtype) {
  for (const Call& good : calls_) {
    if (!good.is_backward() || !is_row_op(good.forward_op()) || good.op == "rope_grad") continue;
    for (std::size_t i = 2; i < (good.op == "add_rms_norm_grad" ? 4 : 3); ++i) {
      const std::string name = i == 2 ? "grad" : "grad_total";
      Call call = good;
      call.inputs[i] = halves({1, 67});
      EXPECT_TRUE(refuses(call, kArgument, {name, "(1, 67)"}));
      const DType other = good.op == "cross_entropy_grad" ? DType::BFloat16 : DType::Float32;
      call.inputs[i] = Array(other, good.inputs[i].shape());
      EXPECT_TRUE(refuses(call, kType, {name, std::string(pullback::name(other))}));
    }
  }
}

TEST_F(RowErrors, Normalizations) {
  for (const std::string op : kNormalizations) {
    expect_refused_values(op, "eps", {-1e-9, -1e-300, kNan, kInf, 1e39});
    if (op != "layer_norm") expect_refused_values(op, "offset", {kNan, -kInf, 1e39});
    expect_refused_weights(op, "weight",
                           [](const Call& call) { return call.op == "add_rms_norm" ? 2 : 1; });
  }
  const Array x = halves({2, 4});
  EXPECT_TRUE(refuses({"layer_norm", {x, {}, halves({2})}}, kArgument, {"bias", "(4,)", "(2,)"}));
  EXPECT_TRUE(
      refuses({"layer_norm", {x, {}, Array(DType::Float64, {4})}}, kType, {"bias", "float64"}));
  EXPECT_TRUE(
      refuses({"add_rms_norm", {x, halves({4})}}, kArgument, {"residual", "(2, 4)", "(4,)"}));
  EXPECT_TRUE(refuses({"add_rms_norm", {x, Array(DType::Float32, {2, 4})}}, kType,
                      {"residual", "float32"}));
}

TEST_F(RowErrors, Gated) {
  expect_refused_values("gated", "alpha", {0, -1, kNan, kInf, 1e-50});
  expect_refused_values("gated", "limit", {-1, kNan, -kInf});
  expect_refused_values("gated", "offset", {kNan, kInf});
  for (const std::string name : {"scale", "gelu", "SiLU", "swish", ""}) {
    expect_refusals("gated", [&](Call& call) { call.attributes["activation"] = name; }, kArgument,
                    {"activation", "gelu_tanh", name});
  }
  const Attributes interleaved{{"interleaved", Scalar(true)}};
  EXPECT_TRUE(refuses({"gated", {halves({4, 7})}}, kArgument, {"x", "even", "(4, 7)"}));
  EXPECT_TRUE(refuses({"gated", {halves({4, 7})}, interleaved}, kArgument, {"even", "(4, 7)"}));
  EXPECT_TRUE(
      refuses({"gated", {halves({4}), halves({4})}, interleaved}, kArgument, {"y", "interleaved"}));
  EXPECT_TRUE(refuses({"gated", {halves({4, 8}), halves({8})}}, kArgument, {"(4, 8)", "(8,)"}));
}

TEST_F(RowErrors, Rope) {
  const auto with_tables = [](const Array& cos, const Array& sin) {
    return [=](Call& call) { call.inputs = {call.inputs[0], cos, sin}; };
  };
  for (const Shape& shape : {Shape{}, Shape{68}, Shape{3, 4}, Shape{0, 4}, Shape{1, 2, 4}}) {
    expect_refusals("rope", with_tables(halves(shape), halves(shape)), kArgument,
                    {"cos", to_string(shape)});
  }
  expect_refusals("rope", with_tables(halves({2, 4}), halves({4})), kArgument,
                  {"cos", "sin", "(2, 4)", "(4,)"});
  expect_refusals("rope", with_tables(halves({4}), {DType::BFloat16, {4}}), kType,
                  {"sin", "bfloat16"});
  EXPECT_TRUE(refuses({"rope", {halves({1, 7}), halves({4}), halves({4})}}, kArgument, {"(1, 7)"}));
  EXPECT_TRUE(
      refuses({"rope", {halves({1, 8}), halves({2, 4}), halves({2, 4})}}, kArgument, {"(1, 8)"}));
}

TEST_F(RowErrors, CrossEntropy) {
  const std::string op = "cross_entropy";
  expect_refused_values(op, "label_smoothing", {-0.1, 1.5, kNan});
  expect_refused_values(op, "z_loss", {-1, kNan, kInf});
  expect_refused_values(op, "scale", {kNan, kInf, 1e39});
  expect_refused_values(op, "softcap", {0, -30, kNan, kInf});
  expect_refused_weights(op, "class_weight",
                         [](const Call& call) { return call.is_backward() ? 3 : 2; });
  for (const Shape& shape : {Shape{}, Shape{1}, Shape{2, 1}, Shape{2, 67}}) {
    expect_refusals(op, [&](Call& call) { call.inputs[1] = Array(DType::Int64, shape); }, kArgument,
                    {"labels", "(2,)", to_string(shape)});
  }
  for (const DType dtype : {DType::Bool, DType::UInt8, DType::Int16, DType::Float16}) {
    expect_refusals(op, [&](Call& call) { call.inputs[1] = Array(dtype, {2}); }, kType,
                    {"labels", std::string(name(dtype))});
  }

  Call backward{op + "_grad",
                {halves({2, 5}), Array(DType::Int32, {2}), halves({}), {}, halves({2, 2})}};
  EXPECT_TRUE(refuses(backward, kType, {"stats", "float32", "float16"}));
  backward.inputs[4] = Array(DType::Float32, {2});
  EXPECT_TRUE(refuses(backward, kArgument, {"stats", "(2, 2)", "(2,)"}));

  Operands operands({op, {backward.inputs[0], backward.inputs[1]}}, {});
  EXPECT_TRUE(throws(kArgument, {op + ": ", "reduction", "average"}, [&] {
    call(target().context, op,
         {operands.inputs(), {{"reduction", std::string("average")}}, operands.outputs()});
  }));
}

TEST_F(RowErrors, AnOutputOverAWeightOrASumOverAnything) {
  const Context& ctx = target().context;
  const Placed buffer(Random().values(DType::Float32, {4, 8}), Layout::Dense,
                      Placed::Access::Writable);
  Tensor whole = buffer.tensor();
  Tensor row = whole.as_strided({8}, {1});
  Tensor left = whole.slice(1, 0, 4);
  Tensor column = whole.as_strided({4}, {8});
  const Tensor other = place(read(whole));
  const Tensor labels = place(Array(DType::Int64, {4}));
  const CrossEntropyOptions per_row{.reduction = LossReduction::None};
  for (const std::function<void()>& action : std::vector<std::function<void()>>{
           [&] { rms_norm(ctx, other, row, {}, &whole); },
           [&] { layer_norm(ctx, other, {}, row, {}, &whole); },
           [&] {
             add_rms_norm(ctx, other, other, {}, {}, {&whole, &whole});
           },
           [&] {
             rms_norm_grad(ctx, {other, row}, other, {}, {.dweight = &row});
           },
           [&] { layer_norm_grad(ctx, {whole}, other, {}, {.dbias = &row}); },
           [&] { gated(ctx, whole, {}, {.interleaved = true}, &left); },
           [&] { rope(ctx, other, left, left, {}, &whole); },
           [&] { cross_entropy(ctx, whole, labels, per_row, {&column}); },
           [&] {
             cross_entropy_grad(ctx, {other, labels}, column, per_row, {&whole});
           },
       }) {
    EXPECT_TRUE(throws(kArgument, {"overlap"}, action));
  }
  EXPECT_TRUE(buffer.unchanged());
}

}  // namespace
}  // namespace pullback::test
