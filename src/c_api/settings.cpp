#include "c_api/status.h"
#include "core/message.h"
#include "pullback/context.h"
#include "pullback/version.h"

namespace {

PullbackStatus report(const char* function, int (*find)(), std::int32_t* count) {
  using namespace pullback;
  return c_api::guarded([&] {
    if (count == nullptr) fail(ErrorCode::InvalidArgument, function, ": count must not be NULL");
    *count = find();
  });
}

}  // namespace

const char* pullback_version() { return pullback::kVersion.data(); }

PullbackStatus pullback_set_num_threads(std::int32_t count) {
  return pullback::c_api::guarded([&] { pullback::set_num_threads(count); });
}

PullbackStatus pullback_get_num_threads(std::int32_t* count) {
  return report("get_num_threads", pullback::get_num_threads, count);
}

PullbackStatus pullback_gpu_count(std::int32_t* count) {
  return report("gpu_count", pullback::gpu_count, count);
}

PullbackStatus pullback_release_cached_memory() {
  return pullback::c_api::guarded([] { pullback::release_cached_memory(); });
}
