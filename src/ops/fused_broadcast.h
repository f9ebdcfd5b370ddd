#pragma once

#include "ops/call.h"
#include "pullback/fused.h"

namespace pullback {

/// fused_broadcast, with errors in the name of `call`.
FusedBroadcast line_up(const Call& call, const Shape& x, const Shape& y,
                       std::optional<std::int64_t> axis);

}  // namespace pullback
