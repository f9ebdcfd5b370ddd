#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/float_mode.h"
#include "pullback/context.h"

namespace pullback::cpu {

/// Items from 0 up, which threads claim in ranges.
class Queue {
 public:
  struct Range {
    std::int64_t begin;
    std::int64_t end;

    explicit operator bool() const { return begin < end; }
  };

  Queue(std::int64_t items, std::int64_t smallest_claim, int threads)
      : items_(items), smallest_claim_(smallest_claim), threads_(threads) {}

  /// Claims start long, which suits the prefetchers, and shrink so that all threads end together.
  Range claim() {
    std::int64_t begin = next_.load(std::memory_order_relaxed);
    std::int64_t end = items_;
    do {
      if (threads_ == 1) continue;
      end = std::min(items_, begin + std::max(smallest_claim_, (items_ - begin) / (2 * threads_)));
    } while (!next_.compare_exchange_weak(begin, end, std::memory_order_relaxed));
    return {begin, end};
  }

 private:
  std::atomic<std::int64_t> next_ = 0;
  std::int64_t items_;
  std::int64_t smallest_claim_;
  std::int64_t threads_;
};

/// A thread is worth waking for about this many elements.
inline constexpr std::int64_t kElementsPerThread = 1 << 15;

/// Has as many threads as the work is worth call `drain(queue)`. No result may depend on which of
/// them claims an item.
template <class Drain>
void in_parallel(const Context& ctx, std::int64_t items, std::int64_t elements_per_item,
                 const Drain& drain) {
  const std::int64_t items_per_thread =
      std::max<std::int64_t>(kElementsPerThread / elements_per_item, 1);
  const int threads = static_cast<int>(std::clamp<std::int64_t>(
      items / items_per_thread, 1, std::max(ctx.parallel_for()->threads(), 1)));
  Queue queue(items, std::max<std::int64_t>(items_per_thread / 4, 1), threads);
  const auto task = [&](int /*index*/) {
    const FloatMode mode(Subnormals::Flushed);
    drain(queue);
  };
  threads == 1 ? task(0) : ctx.parallel_for()->run(threads, task);
}

}  // namespace pullback::cpu
