#pragma once

#include "cpu/target.h"

namespace pullback::cpu {

void run_move(const Context& ctx, const Target& target, const Move& move);

}  // namespace pullback::cpu
