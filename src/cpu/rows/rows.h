#pragma once

#include "cpu/runtime/target.h"

namespace pullback::cpu {

std::size_t rows_scratch_bytes(const Rows& launch);
void run_rows(const Context& ctx, const Target& target, const Rows& launch, std::byte* scratch);

}  // namespace pullback::cpu
