#pragma once

#include <optional>

#include "ops/call.h"

namespace pullback {

/// One of the int32 or int64 indices that is neither from 0 to below `count` nor `excused`. Only
/// the CPU looks: a GPU would have to synchronise its stream.
std::optional<std::int64_t> find_out_of_range(const Call& call, const Tensor& indices,
                                              std::int64_t count, std::int64_t excused = 0);

}  // namespace pullback
