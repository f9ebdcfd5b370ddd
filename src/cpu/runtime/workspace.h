#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <type_traits>
#include <utility>

namespace pullback::cpu {

/// Room for one thread's tile buffers, which are too large for a small stack.
///
/// A thread keeps one block until it exits. A call from within an interrupt check finds that
/// block in use, and gets another for its own duration.
class Workspace {
 public:
  static constexpr std::size_t kBytes = 704 << 10;
  static constexpr std::size_t kAlignment = 64;

  Workspace() noexcept;
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// False if there was no memory.
  explicit operator bool() const { return block_ != nullptr; }

  /// The one object that it holds, in place of any before.
  template <class T, class... Arguments>
  T& emplace(Arguments&&... arguments) {
    static_assert(sizeof(T) <= kBytes);
    static_assert(alignof(T) <= kAlignment);
    static_assert(std::is_trivially_destructible_v<T>);
    if constexpr (sizeof...(Arguments) == 0) {
      return *new (block_->bytes.data()) T;  // With parentheses, it would be zeroed.
    } else {
      return *new (block_->bytes.data()) T(std::forward<Arguments>(arguments)...);
    }
  }

 private:
  struct alignas(kAlignment) Block {
    bool in_use;
    alignas(kAlignment) std::array<std::byte, kBytes> bytes;
  };

  Block* block_;
  bool is_kept_ = true;
};

}  // namespace pullback::cpu
