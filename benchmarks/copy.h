#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

namespace pullback::bench {

template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The yardstick: a threaded copy whose reads plus writes are a given number of bytes. It uses
/// nothing of the library's.
class Copy {
 public:
  enum class Method { Memcpy, StreamingStores };

  Copy(std::int64_t traffic, int threads);

  /// Appends the time of each of `repeats` copies, after one that warms the caches.
  void measure(Method method, int repeats, std::vector<double>& seconds) const;

 private:
  using Buffer = std::unique_ptr<std::byte, decltype(&std::free)>;
  static Buffer allocate(std::size_t bytes);

  int threads_;
  std::size_t bytes_per_thread_;
  Buffer from_;
  Buffer to_;
};

}  // namespace pullback::bench
