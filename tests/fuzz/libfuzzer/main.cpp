// libFuzzer's entry point. PULLBACK_FUZZ names the trial.
#include <cstdlib>

#include "support/target.h"
#include "trials.h"

namespace pullback::test {
namespace {

Trial chosen_trial() {
  set_target(cpu_target());
  const char* name = std::getenv("PULLBACK_FUZZ");
  for (const Trial& trial : kTrials) {
    if (name != nullptr && trial.name == name) return trial;
  }
  report("PULLBACK_FUZZ must name one of the trials in tests/fuzz/trials.h");
}

}  // namespace
}  // namespace pullback::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const pullback::test::Trial trial = pullback::test::chosen_trial();
  pullback::test::Random random(std::span(data, size));
  trial.run(random);
  return 0;
}
