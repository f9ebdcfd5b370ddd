// A refusal has the right code, and names the op, the argument and what was received.
#include <algorithm>
#include <complex>

#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

Array f32(const Shape& shape) { return {DType::Float32, shape}; }
Array f64(const Shape& shape) { return {DType::Float64, shape}; }
Array i64(const Shape& shape) { return {DType::Int64, shape}; }

TEST(Errors, Swiglu) {
  EXPECT_TRUE(refuses({"swiglu", {f32({4, 7})}}, kArgument, {"x", "even", "(4, 7)"}));
  EXPECT_TRUE(refuses({"swiglu", {f32({})}}, kArgument, {"x", "()"}));
  EXPECT_TRUE(refuses({"swiglu", {f32({4, 8}), f32({1, 8})}}, kArgument, {"(4, 8)", "(1, 8)"}));
  EXPECT_TRUE(refuses({"swiglu", {f32({0, 8}), f32({2, 8})}}, kArgument, {"(0, 8)", "(2, 8)"}));
  EXPECT_TRUE(
      refuses({"swiglu_grad", {f32({4}), f32({4}), f32({1})}}, kArgument, {"grad", "(1,)"}));
  EXPECT_TRUE(refuses({"swiglu_grad", {f32({4}), {}, f32({4})}}, kArgument, {"grad", "(4,)"}));
  EXPECT_TRUE(
      refuses({"swiglu_grad", {f32({4}), f32({4}), f32({0})}}, kArgument, {"grad", "(0,)"}));
}

TEST(Errors, Reductions) {
  const Array x = f32({2, 3});
  for (const char* op : {"p_norm", "sum"}) {
    EXPECT_TRUE(refuses({op, {x}, {{"axis", Dims{2}}}}, kArgument, {"ax", "2"}));
    EXPECT_TRUE(refuses({op, {x}, {{"axis", Dims{-3}}}}, kArgument, {"ax", "-3"}));
    EXPECT_TRUE(refuses({op, {x}, {{"axis", Dims{1, -1}}}}, kArgument, {"ax", "1"}));
    EXPECT_TRUE(refuses({op, {x}, {{"axis", Dims{Index(1) << 32}}}}, kArgument, {"4294967296"}));
    EXPECT_TRUE(refuses({op, {f32({})}, {{"axis", Dims{0}}}}, kArgument, {"ax", "0"}));
    EXPECT_TRUE(refuses({op, {x}, {{"dtype", DType::Float16}}}, kType, {"dtype", "float16"}));
    EXPECT_TRUE(refuses({op, {x}, {{"dtype", DType::Float64}}}, kType, {"dtype", "float64"}));
  }
  EXPECT_TRUE(
      refuses({"sum", {Array(DType::Bool, {2})}, {{"dtype", DType::Bool}}}, kType, {"bool"}));
  EXPECT_TRUE(refuses({"p_norm", {x}, {{"p", kNan}}}, kArgument, {"p "}));
  EXPECT_TRUE(refuses({"dist", {x, f32({2})}}, kArgument, {"(2, 3)", "(2,)"}));
  EXPECT_TRUE(refuses({"p_norm_grad", {x, f32({2})}}, kArgument, {"grad", "(2,)"}));
  EXPECT_TRUE(refuses({"p_norm_grad", {x, f32({}), f32({1})}}, kArgument, {"result", "(1,)"}));
  EXPECT_TRUE(refuses({"dist_grad", {x, x, f32({}), f64({})}}, kType, {"result", "float64"}));
}

TEST(Errors, Pairwise) {
  const std::vector points{f32({4, 3}), f32({100, 3})};
  for (const char* op : {"cdist", "nearest"}) {
    EXPECT_TRUE(refuses({op, {f32({3}), f32({5, 3})}}, kArgument, {"x1", "(3,)"}));
    EXPECT_TRUE(refuses({op, {f32({4, 3}), f32({5, 1})}}, kArgument, {"(4, 3)", "(5, 1)"}));
    EXPECT_TRUE(refuses({op, {f32({2, 4, 3}), f32({3, 5, 3})}}, kArgument, {"(2,", "(3,"}));
    EXPECT_TRUE(refuses({op, points, {{"p", kNan}}}, kArgument, {"p "}));
    EXPECT_TRUE(refuses({op, points, {{"p", 1.0}, {"squared", Scalar(true)}}}, kArgument,
                        {"squared", "p = 2"}));
    const Array half(DType::Float16, {4, 3});
    EXPECT_TRUE(refuses({op, {half, Array(DType::BFloat16, {4, 3})}}, kType, {"x2", "bfloat16"}));
    EXPECT_TRUE(refuses({op, {f64({4, 3}), half}}, kType, {"x2", "float16"}));
    EXPECT_TRUE(refuses({op, {half, points[1]}, {{"dtype", DType::Float16}}}, kType, {"dtype"}));
  }
  const Array clouds = f32({2, 4, 3});
  EXPECT_TRUE(
      refuses({"nearest", {clouds, clouds, i64({3})}}, kArgument, {"lengths1", "(2,)", "(3,)"}));
  EXPECT_TRUE(
      refuses({"nearest", {clouds, clouds, {}, i64({1, 2})}}, kArgument, {"lengths2", "(1, 2)"}));
  EXPECT_TRUE(refuses({"nearest", {clouds, clouds, {}, f32({2})}}, kType, {"lengths2", "float32"}));
  for (const double p : {0.0, -1.0, -kInf}) {
    EXPECT_TRUE(refuses({"nearest", points, {{"p", p}}}, kArgument, {"p "}));
  }
  for (const Index k : {-1, 0, 101}) {
    EXPECT_TRUE(
        refuses({"nearest", points, {{"k", Scalar(k)}}}, kArgument, {"k ", std::to_string(k)}));
  }
  EXPECT_TRUE(
      refuses({"nearest", {f32({4, 3}), f32({5, 3})}, {{"k", Scalar(6)}}}, kArgument, {"k ", "6"}));
  EXPECT_TRUE(refuses({"nearest", {f32({4, 3}), f32({0, 3})}}, kArgument, {"k "}));

  const auto backward = [&](const Array& indices, const Array& grad) {
    return Call{"nearest_grad", {points[0], points[1], indices, grad}};
  };
  EXPECT_TRUE(
      refuses(backward(Array(DType::Int32, {4, 1}), f32({4, 1})), kType, {"indices", "int32"}));
  EXPECT_TRUE(refuses(backward(i64({5, 1}), f32({5, 1})), kArgument, {"indices", "(5, 1)"}));
  EXPECT_TRUE(refuses(backward(i64({4, 1}), f32({4, 2})), kArgument, {"grad", "(4, 2)"}));
  EXPECT_TRUE(refuses({"cdist_grad", {points[0], points[1], f32({100, 4})}}, kArgument,
                      {"grad", "(100, 4)"}));
}

TEST(Errors, Fused) {
  const auto at_axis = [](const Shape& y, Index axis) {
    Call call = fused_call("relu(x + y)", f32({2, 3, 4}), f32(y));
    call.attributes["axis"] = Scalar(axis);
    return call;
  };
  EXPECT_TRUE(refuses(at_axis({3}, -1), kArgument, {"(2, 3, 4)", "(3,)"}));
  EXPECT_TRUE(refuses(at_axis({4}, -2), kArgument, {"axis", "-2"}));
  EXPECT_TRUE(refuses(at_axis({3, 4}, 2), kArgument, {"axis", "2"}));
  EXPECT_TRUE(refuses(at_axis({4}, std::numeric_limits<Index>::max()), kArgument, {"axis"}));
  EXPECT_TRUE(refuses(at_axis({4}, 1), kArgument, {"(2, 3, 4)"}));

  const Array x = f32({3});
  const auto named = [&](const std::string& functors) {
    return Call{kFused, {x, x}, {{"functors", functors}}};
  };
  EXPECT_TRUE(refuses(named("scale(x + y)"), kArgument, {"scale"}));
  EXPECT_TRUE(refuses(named("relu_grad,add_grad"), kArgument, {"_grad"}));
  EXPECT_EQ(run(backward_of(named("relu_grad,add_grad"), x)).size(), 3);

  Call backward = backward_of(named("relu(x + y)"), f32({1}));
  EXPECT_TRUE(refuses(backward, kArgument, {"grad", "(1,)"}));
  backward.inputs = {x, x, f64({3})};
  EXPECT_TRUE(refuses(backward, kType, {"grad", "float64"}));
  backward.inputs = {Array::shape_only({3}), Array::shape_only({3}), x};
  EXPECT_TRUE(refuses(backward, kArgument, {"x and y", "intermediate", "result"}));
  backward.inputs.push_back(f32({4}));
  EXPECT_TRUE(refuses(backward, kArgument, {"result", "(4,)"}));
  backward.inputs.back() = f64({3});
  EXPECT_TRUE(refuses(backward, kType, {"result", "float64"}));
}

TEST(Errors, TrianglesAndExpand) {
  for (const char* op : {"tril", "triu", "tril_triu", "tril_grad", "triu_grad", "tril_triu_grad"}) {
    EXPECT_TRUE(refuses({op, {f32({20})}}, kArgument, {"(20,)"}));
  }
  for (const Shape& shape :
       {Shape{3}, Shape{4, 3}, Shape{1, 3}, Shape{0, 3}, Shape{-1, 2, 3}, Shape{2, -2}}) {
    EXPECT_TRUE(
        refuses({"expand", {f32({2, 3})}, {{"shape", shape}}}, kArgument, {to_string(shape)}));
  }
  const Shape overflowing{Index(1) << 40, Index(1) << 40};
  EXPECT_TRUE(
      refuses({"expand", {f32({1})}, {{"shape", overflowing}}}, kArgument, {"1099511627776"}));
  EXPECT_TRUE(refuses({"expand_as", {f32({2}), f32({2, 3})}}, kArgument, {"(2,)", "(2, 3)"}));
  EXPECT_TRUE(
      refuses({"expand_grad", {f32({2, 3}), f32({1, 3})}}, kArgument, {"(2, 3)", "(1, 3)"}));
  EXPECT_TRUE(refuses({"expand_as_grad", {f32({2}), f32({0})}}, kArgument, {"(2,)", "(0,)"}));
  EXPECT_TRUE(
      refuses({"expand_grad", {f32({1}), Array(DType::Bool, {2})}}, kType, {"grad", "bool"}));
}

TEST(Errors, ARankAbove16) {
  const auto deepened = [](Shape shape) {
    while (shape.size() <= kMaxRank) shape.insert(0, 1);
    return shape;
  };
  for (Call call : sample_calls(DType::Float32, 1)) {
    if (call.op == "full" || call.op == "expand") {
      call.attributes["shape"] = deepened(call.dims("shape"));
    } else {
      call.inputs[0] = call.inputs[0].reshaped(deepened(call.inputs[0].shape()));
    }
    EXPECT_TRUE(refuses(call, kArgument, {"rank", "16"}));
  }
}

TEST(Errors, ASizeThatOverflowsOnlyAsPairsOfReals) {
  const Tensor x = Tensor::abstract({Index{1} << 62}, DType::Complex64, Strides{0});
  const Context ctx = Context::abstract();
  EXPECT_TRUE(throws(kArgument, {"sum: ", "overflows"}, [&] { sum(ctx, x); }));
  const Tensor empty = Tensor::abstract({0, Index{1} << 62}, DType::Complex64);
  EXPECT_TRUE(throws(kArgument, {"add: ", "overflows"}, [&] { add(ctx, empty, empty); }));
  EXPECT_TRUE(throws(kArgument, {"scale: ", "overflows"}, [&] { scale(ctx, empty, {}); }));
}

TEST(Errors, ScalarsThatDoNotFit) {
  const std::vector<std::pair<DType, Scalar>> cases{{DType::Bool, 2},
                                                    {DType::Int8, 128},
                                                    {DType::UInt8, -1},
                                                    {DType::Int32, 1.5},
                                                    {DType::Int32, kNan},
                                                    {DType::Int64, 0x1p63},
                                                    {DType::Int64, kInf},
                                                    {DType::Float16, 70000},
                                                    {DType::BFloat16, 1e39},
                                                    {DType::Float32, -1e39},
                                                    {DType::Complex64, std::complex(0.0, 1e39)}};
  for (const auto& [dtype, value] : cases) {
    const Call call{"full", {}, {{"shape", Dims{2}}, {"value", value}, {"dtype", dtype}}};
    EXPECT_TRUE(refuses(call, kArgument, {"value", to_string(value)}));
  }
  EXPECT_TRUE(refuses({"full", {}, {{"shape", Dims{2, -1}}}}, kArgument, {"(2, -1)"}));
  EXPECT_TRUE(
      refuses({"full", {}, {{"shape", Dims{Index(1) << 62}}}}, kArgument, {"4611686018427387904"}));
  EXPECT_TRUE(refuses({"scale", {i64({2})}, {{"scale", 0.5}}}, kArgument, {"scale", "0.5"}));
  EXPECT_TRUE(refuses({"scale", {i64({2})}, {{"bias", kNan}}}, kArgument, {"bias"}));
  EXPECT_TRUE(refuses({"add", {f32({2}), f32({3})}}, kArgument, {"(2,)", "(3,)"}));
}

TEST(Errors, DtypesThatAnOpLacks) {
  for (const DType dtype : kAllDTypes) {
    const std::vector<std::string> supported = ops_for(dtype);
    for (Call call : sample_calls(DType::Float32, 1)) {
      const std::string forward = call.forward_op();
      if (is_float(dtype) || std::count(supported.begin(), supported.end(), forward) > 0) continue;
      for (Array& input : call.inputs) {
        if (input.dtype() == DType::Float32) input = Array(dtype, input.shape());
      }
      call.attributes.erase("dtype");
      EXPECT_TRUE(refuses(call, kType, {std::string(name(dtype))}));
    }
  }
}

TEST(Errors, AnInputThatIsMissingOrOfAnotherDtype) {
  for (const Call& good : sample_calls(DType::Float32, 1)) {
    if (good.has("functors") && good.is_backward()) continue;  // What it reads has its own test.
    const auto read_inputs = std::ranges::count_if(good.inputs, [](const Array& input) {
      return input.has_values() && is_float(input.dtype());
    });
    for (std::size_t i = 0; i < good.inputs.size(); ++i) {
      if (!good.inputs[i].has_values()) continue;
      Call call = good;
      call.inputs[i] = f64(good.inputs[i].shape());
      EXPECT_TRUE(read_inputs == 1 && is_float(good.inputs[i].dtype())
                      ? testing::AssertionSuccess()
                      : refuses(call, kType, {"float64"}));
      call.inputs[i] = Array::shape_only(good.inputs[i].shape());
      EXPECT_TRUE(refuses(call, kArgument, {}));
      call.inputs[i] = {};
      if (call.is_optional(i)) continue;
      EXPECT_TRUE(refuses(call, kArgument, {}));
    }
  }
}

TEST(Errors, AnInputOnAnotherDevice) {
  const Tensor here = place(f32({4}));
  const Tensor elsewhere =
      Tensor::view(here.raw_data(), DType::Float32, {4}, {.device = Device::cuda(7)});
  const Context& ctx = target().context;
  EXPECT_TRUE(throws(kArgument, {"swiglu", "y", "cuda:7"}, [&] { swiglu(ctx, here, elsewhere); }));
  EXPECT_TRUE(throws(kArgument, {"p_norm", "x", "cuda:7"}, [&] { p_norm(ctx, elsewhere); }));
  EXPECT_TRUE(throws(kArgument, {"tril", "x", "abstract"}, [&] {
    tril(ctx, Tensor::abstract({2, 2}, DType::Float32));
  }));
  EXPECT_EQ(expand_as(ctx, here, elsewhere).shape(), here.shape());
}

}  // namespace
}  // namespace pullback::test
