#include "c_api/callers_context.h"

#include "core/message.h"

namespace pullback::c_api {
namespace {

template <class T>
std::shared_ptr<T> unowned(T* object) {
  return {std::shared_ptr<void>(), object};
}

}  // namespace

CallersContext::CallersContext(std::string_view op, const PullbackContext* given)
    : given_(given != nullptr ? *given : PullbackContext{}) {
  const auto& [stream, allocator, parallel_for] = given_;
  if (allocator != nullptr &&
      (allocator->allocate == nullptr || allocator->deallocate == nullptr)) {
    fail(ErrorCode::InvalidArgument, op, ": the allocator's functions must not be NULL");
  }
  if (parallel_for == nullptr) return;
  if (parallel_for->run == nullptr) {
    fail(ErrorCode::InvalidArgument, op, ": parallel_for->run must not be NULL");
  }
  if (parallel_for->threads < 1) {
    fail(ErrorCode::InvalidArgument, op, ": parallel_for->threads must be at least 1, got ",
         parallel_for->threads);
  }
}

Context CallersContext::on(Device device) {
  Context ctx =
      device.backend == Backend::Cuda ? Context::cuda(device.index, given_.stream) : Context::cpu();
  if (given_.allocator != nullptr) ctx = ctx.with_allocator(unowned<Allocator>(this));
  if (given_.parallel_for != nullptr) ctx = ctx.with_parallel_for(unowned<ParallelFor>(this));
  return ctx;
}

void* CallersContext::allocate(std::size_t bytes, std::size_t alignment, Stream stream) {
  void* data = given_.allocator->allocate(given_.allocator->user, bytes, alignment, stream);
  if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    deallocate(data, bytes, alignment, stream);
    fail(ErrorCode::InvalidArgument, "the allocator must align its memory to ", alignment,
         " bytes");
  }
  return data;
}

void CallersContext::deallocate(void* data, std::size_t bytes, std::size_t alignment,
                                Stream stream) noexcept {
  given_.allocator->deallocate(given_.allocator->user, data, bytes, alignment, stream);
}

void CallersContext::run(int count, const Task& task) {
  const PullbackTask call = [](void* closure, std::int32_t index) {
    (*static_cast<const Task*>(closure))(index);
  };
  given_.parallel_for->run(given_.parallel_for->user, count, call, const_cast<Task*>(&task));
}

}  // namespace pullback::c_api
