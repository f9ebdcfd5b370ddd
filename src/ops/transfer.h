#pragma once

#include "pullback/tensor.h"

namespace pullback {

/// `copy` with a GPU's context, where x or a supplied output is on another device.
void transfer(const Context& ctx, const Tensor& x, Tensor* out);

}  // namespace pullback
