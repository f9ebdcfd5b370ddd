#pragma once

#include <cmath>

#include "math/reduce_ops.h"

namespace pullback::cpu {

/// The least that math::Total needs of a lane type.
struct HostLane {
  using Element = double;
  HostLane(double value = 0) : value(value) {}

  friend HostLane operator+(HostLane a, HostLane b) { return a.value + b.value; }
  friend HostLane operator-(HostLane a, HostLane b) { return a.value - b.value; }
  friend bool is_nan(HostLane a) { return std::isnan(a.value); }
  friend HostLane zero_where(bool mask, HostLane a) { return mask ? 0 : a; }

  double value;
};
using HostTotal = math::Total<math::Sum, HostLane>;

}  // namespace pullback::cpu
