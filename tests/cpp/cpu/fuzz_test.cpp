// The fuzzers' trials on fixed seeds.
#include <gtest/gtest.h>

#include "support/target.h"
#include "trials.h"

namespace pullback::test {
namespace {

void run_on_seeds(void (*trial)(Random&), int seeds) {
  for (int seed = 0; seed < seeds; seed += target().thinning) {
    Random random(seed);
    ASSERT_NO_THROW(trial(random)) << "seed " << seed;
  }
}

TEST(Fuzz, Formulas) { run_on_seeds(try_formula, 5'000); }
TEST(Fuzz, Overlap) { run_on_seeds(try_overlap, 50'000); }
TEST(Fuzz, Sizes) { run_on_seeds(try_sizes, 20'000); }
TEST(Fuzz, Calls) { run_on_seeds(try_call, 10'000); }

}  // namespace
}  // namespace pullback::test
