#include "unaligned.h"

#include <cstring>

#include "plan/overlap.h"
#include "pullback/basic.h"

namespace pullback::python {
namespace {

/// It rides along as the deleter of the copy's owner, which costs other tensors nothing.
struct Copied {
  Tensor original;  ///< As bytes, with a last axis for those of an element.
  Tensor span;      ///< The copy, from its lowest address to its highest.

  void operator()(void* /*nothing*/) const {}
};

const Copied* copied(const Tensor& tensor) { return std::get_deleter<Copied>(tensor.owner()); }

Tensor aligned_copy(std::byte* data, const Tensor& layout, ViewOptions options) {
  const std::int64_t width = size_of(layout.dtype());
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  Shape shape = layout.shape();
  Strides steps;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t stride = shape[axis] > 1 ? layout.strides()[axis] : 0;
    (stride < 0 ? lowest : highest) += (shape[axis] - 1) * stride;
    steps.push_back(stride * width);
  }
  const Tensor span = Tensor::empty(Context::cpu(), {highest - lowest + 1}, layout.dtype());
  std::memcpy(span.raw_data(), data + lowest * width, span.size() * width);

  shape.push_back(width);
  steps.push_back(1);
  const Tensor original =
      Tensor::view(data, DType::UInt8, shape, {.strides = steps, .owner = options.owner});
  options.owner = {nullptr, Copied{original, span}};
  return Tensor::view(static_cast<std::byte*>(span.raw_data()) - lowest * width, layout.dtype(),
                      layout.shape(), std::move(options));
}

}  // namespace

Tensor view_or_aligned_copy(std::byte* data, DType dtype, const Shape& shape,
                            ViewOptions&& options) {
  if (reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0 ||
      options.device != Device::cpu() || element_count(shape) == 0) {
    return Tensor::view(data, dtype, shape, std::move(options));
  }
  const Tensor layout = Tensor::abstract(shape, dtype, options.strides);
  return aligned_copy(data, layout, std::move(options));
}

bool originals_may_overlap(const Tensor& a, const Tensor& b) {
  const Copied* of_a = copied(a);
  const Copied* of_b = copied(b);
  return (of_a != nullptr || of_b != nullptr) &&
         may_overlap(of_a != nullptr ? of_a->original : a, of_b != nullptr ? of_b->original : b);
}

void write_back(const Tensor& tensor) {
  const Copied* of_tensor = copied(tensor);
  if (of_tensor == nullptr) return;
  // A byte of each element at a time, since an op takes no 17th axis.
  const Tensor& original = of_tensor->original;
  Strides steps = original.strides();
  steps.erase(tensor.rank());
  const Tensor from =
      Tensor::view(tensor.raw_data(), DType::UInt8, tensor.shape(), {.strides = steps});
  for (std::int64_t byte = 0; byte < original.shape().back(); ++byte) {
    Tensor to = original.as_strided(tensor.shape(), steps, byte);
    copy(Context::cpu(), from.as_strided(tensor.shape(), steps, byte), &to);
  }
}

}  // namespace pullback::python
