#include "copy.h"

#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <new>
#include <thread>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace pullback::bench {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = 2 << 20;

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

void stream(std::byte* to, const std::byte* from, std::size_t bytes) {
#ifdef __SSE2__
  auto* out = reinterpret_cast<__m128i*>(to);
  const auto* in = reinterpret_cast<const __m128i*>(from);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < bytes / sizeof(__m128i); ++i) _mm_stream_si128(out + i, in[i]);
  _mm_sfence();
#else
  std::memcpy(to, from, bytes);
#endif
}

}  // namespace

Copy::Buffer Copy::allocate(std::size_t bytes) {
  const std::size_t padded = round_up(bytes, kHugePage);
  Buffer buffer(static_cast<std::byte*>(std::aligned_alloc(kHugePage, padded)), &std::free);
  if (!buffer) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(buffer.get(), padded, MADV_HUGEPAGE);
#endif
  std::memset(buffer.get(), 1, bytes);
  return buffer;
}

Copy::Copy(std::int64_t traffic, int threads)
    : threads_(threads),
      bytes_per_thread_(round_up(traffic / 2 / threads + 1, kCacheLine)),
      from_(allocate(bytes_per_thread_ * threads)),
      to_(allocate(bytes_per_thread_ * threads)) {}

void Copy::measure(Method method, int repeats, std::vector<double>& seconds) const {
  // The threads spin between copies, so that none of the time goes on waking them.
  std::atomic<int> finished = 0;
  const auto copy_share = [&](int thread, int round) {
    std::byte* to = to_.get() + thread * bytes_per_thread_;
    const std::byte* from = from_.get() + thread * bytes_per_thread_;
    if (method == Method::Memcpy) {
      std::memcpy(to, from, bytes_per_thread_);
    } else {
      stream(to, from, bytes_per_thread_);
    }
    ++finished;
    while (finished < (round + 1) * threads_) std::this_thread::yield();
  };

  std::vector<std::jthread> helpers;
  for (int thread = 1; thread < threads_; ++thread) {
    helpers.emplace_back([&, thread] {
      for (int round = 0; round <= repeats; ++round) copy_share(thread, round);
    });
  }
  copy_share(0, 0);
  for (int round = 1; round <= repeats; ++round) {
    seconds.push_back(seconds_of([&] { copy_share(0, round); }));
  }
}

}  // namespace pullback::bench
