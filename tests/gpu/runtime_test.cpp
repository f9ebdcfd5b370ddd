#include <gtest/gtest.h>

#include <array>

#include "device.h"
#include "pullback/pullback.h"
#include "support/check.h"

namespace pullback::test {
namespace {

const Context& gpu() { return target().context; }

/// Views of shape (4, 6) into 96 elements: dense, transposed, padded, stepped and reversed.
std::vector<Tensor> views_of(const Tensor& memory) {
  const Shape shape = {4, 6};
  return {memory.as_strided(shape, {6, 1}), memory.as_strided(shape, {1, 4}),
          memory.as_strided(shape, {9, 1}, 1), memory.as_strided(shape, {2, 16}),
          memory.as_strided(shape, {-6, -1}, 23)};
}

Tensor on_host(Array& array) {
  return Tensor::view(array.bytes().data(), array.dtype(), array.shape());
}

/// Row-major, by the CPU back end.
Array host_values(const Tensor& tensor) {
  Array values(tensor.dtype(), tensor.shape());
  Tensor out = on_host(values);
  copy(Context::cpu(), tensor, &out);
  return values;
}

// tests/python/test_docs.py checks that the example of docs/gpu.md is here word for word.
TEST(Manual, ToTheGpuAndBack) {
  Stream stream = target_stream();
  const std::int64_t rows = 2;
  const std::int64_t columns = 2;
  const std::array<float, 4> points{3, 4, 5, 12};
  std::array<float, 2> lengths{};
  const float* host_data = points.data();
  float* host_result = lengths.data();

  const Context gpu = Context::cuda(/*device=*/0, stream);
  const Tensor x = copy(gpu, Tensor::view(host_data, {rows, columns}));  // to the GPU
  const Tensor norms = p_norm(gpu, x, {.axes = -1});                     // queued on the stream
  Tensor result = Tensor::view(host_result, {rows});
  copy(gpu, norms, &result);  // back, and waits

  EXPECT_EQ(lengths, (std::array<float, 2>{5, 13}));
}

TEST(Transfer, KeepsEveryBitBetweenAnyLayouts) {
  Random random;
  for (const DType dtype : kAllDTypes) {
    Array source = random.bits(dtype, {96});
    Array returned(dtype, {96});
    for (const Tensor& x : views_of(on_host(source))) {
      const Array expected = host_values(x);
      EXPECT_TRUE(read(copy(gpu(), x)) == expected);
      for (Tensor there : views_of(place(Array(dtype, {96})))) {
        copy(gpu(), x, &there);
        EXPECT_TRUE(read(there) == expected);
        for (Tensor back : views_of(on_host(returned))) {
          copy(gpu(), there, &back);
          ASSERT_TRUE(host_values(back) == expected);
        }
      }
    }
  }
}

TEST(Transfer, LeavesTheGapsOfAnOutputAlone) {
  Array memory(DType::Int32, {5}, {9, 9, 9, 9, 9});
  Tensor out = on_host(memory).as_strided({2}, {2}, 1);
  copy(gpu(), place(Array(DType::Int32, {2}, {1, 2})), &out);
  EXPECT_EQ(memory.to_vector(), (std::vector<Real>{9, 1, 9, 2, 9}));
}

TEST(Transfer, TakesRepeatedEmptyAndScalarTensors) {
  Array row(DType::Float32, {2}, {1, 2});
  EXPECT_EQ(read(copy(gpu(), on_host(row).as_strided({2, 2}, {0, 1}))).to_vector(),
            (std::vector<Real>{1, 2, 1, 2}));
  EXPECT_EQ(read(copy(gpu(), on_host(row).as_strided({}, {}, 1)))[0], 2);
  const Tensor empty = copy(gpu(), on_host(row).as_strided({0, 3}, {3, 1}));
  EXPECT_EQ(empty.shape(), (Shape{0, 3}));
  EXPECT_EQ(empty.device(), gpu().device());
}

TEST(Transfer, RefusesWhatCopyRefuses) {
  Array values(DType::Float32, {3});
  Array others(DType::Float32, {3});
  const Tensor x = on_host(values);
  const auto into = [&](Tensor out) { return [&x, out]() mutable { copy(gpu(), x, &out); }; };
  EXPECT_TRUE(throws(ErrorCode::InvalidArgument, {"copy", "shape", "(4,)"},
                     into(place(Array(DType::Float32, {4})))));
  EXPECT_TRUE(
      throws(ErrorCode::InvalidType, {"copy", "int32"}, into(place(Array(DType::Int32, {3})))));
  EXPECT_TRUE(throws(ErrorCode::InvalidArgument, {"copy", "cuda:0", "cpu"}, into(on_host(others))));
}

TEST(Devices, ACallOnAnotherGpuLeavesTheCurrentOneAsItWas) {
  if (gpu_count() < 2) GTEST_SKIP() << "needs two GPUs";
  const Context other = Context::cuda(1);
  Array values = Random().integers(DType::Float32, {96}, -9, 9);
  const Tensor there = scale(other, copy(other, on_host(values)), {.scale = -1});
  other.synchronize();
  const std::vector<Tensor> expected = views_of(on_host(values));
  for (std::size_t at = 0; const Tensor& view : views_of(there)) {
    const Array back = read(scale(gpu(), copy(gpu(), view), {.scale = -1}));
    EXPECT_EQ(back.to_vector(), host_values(expected[at++]).to_vector());
  }
  EXPECT_TRUE(throws(ErrorCode::InvalidArgument, {"cuda:0", "cuda:1"}, [&] { sum(gpu(), there); }));

  int current = -1;
  must(cudaGetDevice(&current));
  EXPECT_EQ(current, 0);
}

TEST(Devices, OneThatDoesNotExistIsADeviceError) {
  EXPECT_TRUE(throws(ErrorCode::Device, {"GPU 1000"}, [] { Context::cuda(1000); }));
  EXPECT_TRUE(throws(ErrorCode::Device, {"GPU -1"}, [] { Context::cuda(-1); }));
}

TEST(Allocator, RunningOutLeavesNoErrorBehind) {
  EXPECT_TRUE(
      throws(ErrorCode::OutOfMemory, {"full", "cuda:0"}, [] { full(gpu(), {Index{1} << 40}, 0); }));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(read(full(gpu(), {1}, 2))[0], 2);
}

TEST(Limits, MoreTilesThan32BitsCountAreRefused) {
  const Tensor endless = full(gpu(), {1}, 1).as_strided({Index{1} << 50}, {0});
  EXPECT_TRUE(
      throws(ErrorCode::InvalidArgument, {"too large for a GPU"}, [&] { sum(gpu(), endless); }));
}

}  // namespace
}  // namespace pullback::test
