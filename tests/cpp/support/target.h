#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>

#include "pullback/context.h"

namespace pullback::test {

/// The back end that the cases run on. A test program sets it before RUN_ALL_TESTS.
struct Target {
  using Transfer = std::function<void(void* to, const void* from, std::size_t bytes)>;

  std::string name;
  Context context;

  /// Memory on the context's device. Cases that want aligned operands count on 64-byte alignment.
  /// An input ends exactly where its block does, so a sanitizer sees a read past it.
  std::function<std::shared_ptr<void>(std::size_t bytes)> allocate;

  /// Both are done when they return. The context is synchronised before a download.
  Transfer upload;
  Transfer download;

  /// For slow targets: calls that visit more elements than this are left out,
  std::int64_t max_elements = std::numeric_limits<std::int64_t>::max();
  /// and sweeps over shapes, dtypes and attributes run one call in this many.
  int thinning = 1;
};

/// The instruction set in use. With PULLBACK_TEST_GUARD_PAGES set, every input ends at an unmapped
/// page. PULLBACK_TEST_MAX_ELEMENTS and PULLBACK_TEST_THINNING are for emulators.
Target cpu_target();

void set_target(Target target);
const Target& target();

inline bool on_cpu() { return target().context.device() == Device::cpu(); }
inline bool fits_target(std::int64_t elements) { return elements <= target().max_elements; }

}  // namespace pullback::test
