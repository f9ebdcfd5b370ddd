// CPU memory whose address is no multiple of its elements' size, as that of weights that are mapped
// from a safetensors file may be. The kernels get an aligned copy.
#pragma once

#include "pullback/tensor.h"

namespace pullback::python {

/// Tensor::view, or for such memory a copy with the same strides, and so with the same results.
Tensor view_or_aligned_copy(std::byte* data, DType dtype, const Shape& shape,
                            ViewOptions&& options);

/// Whether either is such a copy, and the memory that they stand for may overlap.
bool originals_may_overlap(const Tensor& a, const Tensor& b);

/// If it is such a copy, writes its elements to the original, and nothing between them.
void write_back(const Tensor& tensor);

}  // namespace pullback::python
