// The emulator's own shuffles, and the faults that it must catch.
#include <gtest/gtest.h>

#include <array>

#include "gpu/runtime/platform.h"

namespace pullback::test {
namespace {

using gpu::shuffle_xor;
using gpu::thread_index;

TEST(Emulator, RunsOfLanesShuffleApartInABlockOf1024) {
  for (const int lanes : {1, 2, 8, 32}) {
    std::array<double, 1024> sums{};
    emulator::run_grid(1, sums.size(), [&] {
      const int thread = thread_index();
      // Neighbouring runs go round a different number of times.
      for (int round = 0; round <= thread / lanes % 3; ++round) {
        double sum = thread;
        for (int distance = 1; distance < lanes; distance *= 2) {
          sum += shuffle_xor(sum, distance, lanes);
        }
        sums.at(thread) += sum;
      }
      gpu::barrier();
    });
    for (int thread = 0; thread < std::ssize(sums); ++thread) {
      const int run = thread / lanes;
      ASSERT_EQ(sums.at(thread), (run % 3 + 1) * lanes * (run * lanes + (lanes - 1) / 2.0));
    }
  }
}

void expect_fault(unsigned threads, const std::function<void()>& kernel, const char* message) {
  EXPECT_DEATH(emulator::run_grid(1, threads, kernel), message);
}

TEST(EmulatorDeathTest, LanesMustMeetAtOneShuffle) {
  const char* message = "did not meet at one shuffle";
  const auto one_exits = [] {
    if (thread_index() != 37) shuffle_xor(1.0, 1, 8);
  };
  const auto one_is_at_a_barrier = [] {
    thread_index() == 0 ? gpu::barrier() : gpu::sync_lanes(4);
  };
  const auto two_lines = [] {
    if (thread_index() % 2 == 0) return gpu::sync_lanes(2);
    gpu::sync_lanes(2);
  };
  expect_fault(64, one_exits, message);
  expect_fault(64, one_is_at_a_barrier, message);
  expect_fault(64, two_lines, message);
  expect_fault(
      64, [] { shuffle_xor(1.0, 1 + thread_index() % 2, 4); }, message);
  expect_fault(
      64, [] { gpu::sync_lanes(thread_index() < 2 ? 2 : 4); }, message);
  expect_fault(
      20, [] { gpu::sync_lanes(8); }, message);
}

TEST(EmulatorDeathTest, AShuffleMustStayInItsLanes) {
  expect_fault(
      64, [] { shuffle_xor(1.0, 8, 8); }, "outside its lanes");
  expect_fault(
      64, [] { shuffle_xor(1.0, 32, 64); }, "outside a warp of 32");
}

TEST(EmulatorDeathTest, ABlockMustMeetAtOneBarrier) {
  const auto one_warp_exits = [] {
    gpu::sync_lanes(32);
    if (thread_index() < 96) gpu::barrier();
  };
  expect_fault(128, one_warp_exits, "did not meet at one barrier");
}

}  // namespace
}  // namespace pullback::test
