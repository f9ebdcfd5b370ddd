// Runs the tests once for each instruction set that this processor has, or for the one that
// PULLBACK_TEST_INSTRUCTION_SET names.
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "support/target.h"

namespace pullback::test {
namespace {

class OnEachInstructionSet : public testing::EmptyTestEventListener {
 public:
  explicit OnEachInstructionSet(std::vector<std::string_view> names) : names_(std::move(names)) {}

  void OnTestIterationStart(const testing::UnitTest& /*tests*/, int iteration) override {
    set_instruction_set(names_.at(iteration));
    std::cout << "Instruction set: " << instruction_set() << std::endl;
    set_target(cpu_target());
  }

  void OnTestProgramEnd(const testing::UnitTest& /*tests*/) override {
    std::cout << "Ran on:";
    for (const std::string_view name : names_) std::cout << " " << name;
    std::cout << std::endl;
  }

 private:
  std::vector<std::string_view> names_;
};

}  // namespace
}  // namespace pullback::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  std::vector<std::string_view> names = pullback::instruction_sets();
  if (const char* only = std::getenv("PULLBACK_TEST_INSTRUCTION_SET")) names = {only};
  GTEST_FLAG_SET(repeat, static_cast<int>(names.size()));
  testing::UnitTest::GetInstance()->listeners().Append(
      new pullback::test::OnEachInstructionSet(names));
  return RUN_ALL_TESTS();
}
