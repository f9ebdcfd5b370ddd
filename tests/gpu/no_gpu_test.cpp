// Runs with every GPU hidden, if there is a driver at all.
#include <gtest/gtest.h>

#include <array>

#include "pullback/pullback.h"

namespace pullback {
namespace {

TEST(WithoutAGpu, AskingForOneIsADeviceErrorThatSaysWhy) {
  EXPECT_EQ(gpu_count(), 0);
  const std::string reason = built_with_gpu() ? "could not find a GPU: " : "has no GPU kernels";
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      Context::cuda();
      FAIL() << "no error";
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::Device);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, reason, error.what());
    }
  }
}

TEST(WithoutAGpu, TheCpuStillRuns) {
  const std::array<float, 2> sides = {3, 4};
  EXPECT_EQ(*p_norm(Context::cpu(), Tensor::view(sides.data(), {2})).data<float>(), 5);
}

}  // namespace
}  // namespace pullback
