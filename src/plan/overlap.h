#pragma once

#include "pullback/tensor.h"

namespace pullback {

/// The same elements in the same order, whatever axes of extent 1 they have. Neither is empty.
bool same_view(const Tensor& a, const Tensor& b);

// These two never miss an overlap. Exactness would be an integer program, so they may see one in
// views that interleave irregularly.
bool may_overlap(const Tensor& a, const Tensor& b);
bool may_overlap_itself(const Tensor& tensor);

}  // namespace pullback
