#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/runtime/interrupt.h"

namespace pullback::cpu {

/// A thread is worth waking for about this many elements.
inline constexpr std::int64_t kElementsPerThread = 1 << 15;

/// Items from 0 up, in one part for each of as many threads as they are worth.
class Parts {
 public:
  Parts(std::int64_t items, std::int64_t elements_per_item, int most_threads);

  int threads() const { return threads_; }
  std::int64_t item_cost() const { return item_cost_; }  ///< In elements.

 private:
  friend class WorkQueue;
  static constexpr int kMost = 128;

  struct alignas(64) Part {
    std::int64_t next;  ///< Threads change it atomically.
    std::int64_t end;
  };

  int threads_;
  int count_;
  std::int64_t item_cost_;
  std::int64_t shortest_claim_;
  std::int64_t longest_claim_;
  std::array<Part, kMost> parts_;
};

/// The items as one thread claims them. Its own part comes first, so that call after call it meets
/// the memory that is in its cache. Then it helps with the others.
class WorkQueue {
 public:
  struct Range {
    std::int64_t begin;
    std::int64_t end;

    explicit operator bool() const { return begin < end; }
  };

  WorkQueue(Parts& parts, int thread, const Poller& poller)
      : parts_(parts), at_(thread), last_(thread + parts.count_), poller_(poller) {}

  /// From 0 up. No two that run at once have the same.
  int thread() const { return last_ - parts_.count_; }

  /// Claims start long, which suits the prefetchers, and shrink so that all threads end together.
  Range claim();

  /// Each claim is counted. Only an item that can be long has to count its own work.
  Poller& poller() { return poller_; }

 private:
  Parts& parts_;
  int at_;
  int last_;
  Poller poller_;
};

}  // namespace pullback::cpu
