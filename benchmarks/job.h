#pragma once

#include <cstdint>
#include <functional>

#include "workload.h"

namespace pullback::bench {

/// A workload on normal random values. The first run of each half allocates its outputs, and later
/// runs write into them.
struct Job {
  std::function<void()> forward;
  std::function<void()> backward;

  /// Each needed input read once and each output written once, forward and backward.
  std::int64_t bytes = 0;
};

Job make_job(const Workload& workload);

}  // namespace pullback::bench
