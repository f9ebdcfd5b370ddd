#include "pullback/c_api.h"

#include <gtest/gtest.h>

#include <array>

#include "device.h"
#include "pullback/pullback.h"

namespace pullback::test {
namespace {

TEST(CApi, RunsOnTheGpuOfItsTensorsAndOnItsStream) {
  const Context& gpu = target().context;
  std::array<std::int64_t, 2> shape{2, 2};
  std::array<float, 4> points{3, 4, 5, 12};
  std::array<float, 2> lengths{};
  const Tensor memory = Tensor::empty(gpu, {6}, DType::Float32);
  const auto floats = [&](void* data, DLDeviceType type, int ndim, std::uint64_t offset = 0) {
    return DLTensor{data, {type, 0}, ndim, {kDLFloat, 32, 1}, shape.data(), nullptr, offset};
  };
  const DLTensor host_x = floats(points.data(), kDLCPU, 2);
  const DLTensor host_norms = floats(lengths.data(), kDLCPU, 1);
  const DLTensor x = floats(memory.raw_data(), kDLCUDA, 2);
  const DLTensor norms = floats(memory.raw_data(), kDLCUDA, 1, sizeof points);

  const PullbackContext context{gpu.stream(), nullptr, nullptr};
  const std::int64_t last = -1;
  const PullbackAxes axis{&last, 1};
  PullbackPNormOptions rowwise = pullback_p_norm_options();
  rowwise.axis = &axis;
  EXPECT_EQ(pullback_copy(&context, &host_x, &x), PULLBACK_OK);
  EXPECT_EQ(pullback_p_norm(&context, &x, &rowwise, &norms), PULLBACK_OK);
  Tensor result = Tensor::view(lengths.data(), {2});
  copy(gpu, memory.slice(0, 4, 6), &result);  // It waits for that stream alone.
  EXPECT_EQ(lengths, (std::array<float, 2>{5, 13}));

  lengths = {};
  EXPECT_EQ(pullback_copy(&context, &norms, &host_norms), PULLBACK_OK);
  EXPECT_EQ(lengths, (std::array<float, 2>{5, 13}));

  EXPECT_EQ(pullback_p_norm(&context, &x, &rowwise, &host_norms), PULLBACK_INVALID_ARGUMENT);
  EXPECT_STREQ(pullback_last_error(), "p_norm: out must be on the call's device, cuda:0, got cpu");
}

}  // namespace
}  // namespace pullback::test
