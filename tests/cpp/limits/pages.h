#pragma once

#include <sys/mman.h>

#include <memory>
#include <new>

#include "pullback/tensor.h"
#include "support/indexing.h"

namespace pullback::test {

/// Zeros, of which only the pages that are written take memory.
inline Tensor on_fresh_pages(DType dtype, const Shape& shape, const Strides& strides,
                             int advice = MADV_NORMAL) {
  const Reach reach = reach_of(shape, strides);
  const std::size_t bytes = reach.length * size_of(dtype);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  madvise(start, bytes, advice);
  return Tensor::view(
      static_cast<std::byte*>(start) + reach.before * size_of(dtype), dtype, shape,
      {.strides = strides, .owner = {start, [bytes](void* data) { munmap(data, bytes); }}});
}

}  // namespace pullback::test
