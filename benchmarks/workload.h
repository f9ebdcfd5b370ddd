#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pullback/pullback.h"

namespace pullback::bench {

struct Operand {
  Shape shape;
  Dims order;  ///< Its axes in memory, outermost first. Empty for row-major.
};

/// One entry of a list of workloads, at one size and dtype.
struct Workload {
  std::string name;  ///< Such as "swiglu/large/float32".
  std::string op;
  DType dtype = DType::Float32;
  std::vector<Operand> operands;

  double p = 2;
  Axes axes;
  std::int64_t k = 1;
  std::int64_t diagonal = 0;
  std::optional<FusedOptions> fused;
};

std::vector<Workload> read_workloads(const std::string& path);

}  // namespace pullback::bench
