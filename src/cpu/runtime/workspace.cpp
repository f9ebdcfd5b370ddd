#include "cpu/runtime/workspace.h"

#include <pthread.h>

#include <cstdlib>
#include <optional>

namespace pullback::cpu {
namespace {

/// Not a thread_local, whose destructor would run before the calls that atexit handlers and other
/// destructors make. In a process that has used up its keys, no block is kept.
std::optional<pthread_key_t> kept_block() {
  static const std::optional<pthread_key_t> key = [] {
    pthread_key_t created{};
    return pthread_key_create(&created, std::free) == 0 ? std::optional(created) : std::nullopt;
  }();
  return key;
}

}  // namespace

Workspace::Workspace() noexcept {
  const std::optional<pthread_key_t> key = kept_block();
  block_ = key ? static_cast<Block*>(pthread_getspecific(*key)) : nullptr;
  if (block_ == nullptr || block_->in_use) {
    const bool is_first = key && block_ == nullptr;
    block_ = static_cast<Block*>(std::aligned_alloc(alignof(Block), sizeof(Block)));
    if (block_ == nullptr) return;
    is_kept_ = is_first && pthread_setspecific(*key, block_) == 0;
  }
  block_->in_use = true;
}

Workspace::~Workspace() {
  if (block_ == nullptr) return;
  block_->in_use = false;
  if (!is_kept_) std::free(block_);
}

}  // namespace pullback::cpu
