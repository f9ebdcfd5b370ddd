#pragma once

#include <cstddef>

#include "plan/launch.h"
#include "pullback/context.h"

namespace pullback::cpu {

/// What `run` needs. A call allocates all its memory before its first launch, so that running out
/// leaves nothing half written.
std::size_t scratch_bytes(const Launch& launch);

/// How many partial sums it leaves for each summed output. Those have no memory yet.
std::int64_t partials_of(const Rows& launch);

/// Whether it can run with this `also_reduced`: each of those sums must lie within one tile.
bool can_reduce_both(const Sweep& sweep);

void run(const Context& ctx, const Launch& launch, std::byte* scratch);

}  // namespace pullback::cpu
