#include "support/target.h"

#include <stdexcept>
#include <utility>

namespace pullback::test {
namespace {

std::unique_ptr<Target> current;

}  // namespace

void set_target(Target target) { current = std::make_unique<Target>(std::move(target)); }

const Target& target() {
  if (!current) throw std::logic_error("call set_target before running the cases");
  return *current;
}

}  // namespace pullback::test
