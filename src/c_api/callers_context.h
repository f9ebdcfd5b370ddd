#pragma once

#include "pullback/c_api.h"
#include "pullback/context.h"

namespace pullback::c_api {

/// A Context over the caller's callbacks, for one call.
class CallersContext final : private Allocator, private ParallelFor {
 public:
  CallersContext(std::string_view op, const PullbackContext* given);

  /// It must not outlive this.
  Context on(Device device);

 private:
  void* allocate(std::size_t bytes, std::size_t alignment, Stream stream) override;
  void deallocate(void* data, std::size_t bytes, std::size_t alignment,
                  Stream stream) noexcept override;
  int threads() const override { return given_.parallel_for->threads; }
  void run(int count, const Task& task) override;

  PullbackContext given_;
};

}  // namespace pullback::c_api
