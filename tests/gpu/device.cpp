#include "device.h"

#include <stdexcept>

namespace pullback::test {
namespace {

cudaStream_t own_stream() {
  static cudaStream_t stream = [] {
    cudaStream_t made = nullptr;
    must(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }();
  return stream;
}

/// Not from a pool, so that a sanitizer knows where each block ends.
std::shared_ptr<void> allocate(std::size_t bytes) {
  void* data = nullptr;
  must(cudaMalloc(&data, bytes));
  return {data, [](void* block) {
            must(cudaStreamSynchronize(own_stream()));
            must(cudaFree(block));
          }};
}

Target::Transfer copier(cudaMemcpyKind kind) {
  return [kind](void* to, const void* from, std::size_t bytes) {
    if (bytes > 0) must(cudaMemcpyAsync(to, from, bytes, kind, own_stream()));
    must(cudaStreamSynchronize(own_stream()));
  };
}

}  // namespace

void must(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

Target gpu_target() {
  return {.name = "gpu",
          .context = Context::cuda(0, own_stream()),
          .allocate = allocate,
          .upload = copier(cudaMemcpyHostToDevice),
          .download = copier(cudaMemcpyDeviceToHost)};
}

}  // namespace pullback::test
