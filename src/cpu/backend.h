#pragma once

#include <cstddef>

#include "plan/launch.h"
#include "pullback/context.h"

namespace pullback::cpu {

/// What `run` needs. A call allocates all its memory before its first launch, so that running out
/// leaves nothing half written.
std::size_t scratch_bytes(const Launch& launch);

void run(const Context& ctx, const Launch& launch, std::byte* scratch);

}  // namespace pullback::cpu
