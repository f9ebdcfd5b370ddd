#pragma once

#include <bit>
#include <limits>
#include <span>

#include "plan/launch.h"

// Non-temporal stores bypass the cache, which spares memory the read of each line before its write.
namespace pullback::cpu {

inline constexpr std::int64_t kLineBytes = 64;

/// If operands span this much, an output has left L3 before it is read.
inline constexpr std::int64_t kNonTemporalBytes = 24 << 20;

bool worth_non_temporal(const Shape& extents, std::span<const Operand* const> operands);

/// Odd bytes at the ends of a run of non-temporal stores have to be ordinary stores, and a line
/// that gets both kinds costs as much as dozens of others.
inline constexpr std::int64_t kShortestRaggedRun = 8192;

inline bool suits_non_temporal(const std::byte* to, std::int64_t bytes) {
  return bytes >= kShortestRaggedRun || (bytes | std::bit_cast<std::intptr_t>(to)) % 16 == 0;
}

/// An output that bypasses the cache. The loop writes it to a buffer, and copies it on from there
/// `lag` bytes later, in whole cache lines. The `head` before the first line, and the tail, are
/// left to the caller.
struct NonTemporalStore {
  std::byte* buffer = nullptr;
  std::byte* output = nullptr;
  std::int64_t head = 0;
  std::int64_t lag = std::numeric_limits<std::int64_t>::max();  ///< In whole blocks.
};

inline constexpr std::int64_t kPageBytes = 4096;

/// The page offsets of one loop's pointers, which move on together, for avoiding 4K aliasing.
///
/// A processor matches a load to earlier stores by the page offset alone, and non-temporal stores
/// linger. So loads stall if an output's offset is a few cache lines past an input's, which is how
/// malloc lays out arrays of one size. Two outputs at one offset slow each other too.
class PageOffsets {
 public:
  void add_input(const std::byte* input);

  /// Whether the loop can stream straight to `output`, which is faster than a buffer. The stores of
  /// one output drain in time, wherever it lies.
  bool add_if_direct(const std::byte* output);

  /// The way to `output` through `buffer`, which has a page to spare. Its lag, and its start in the
  /// buffer, keep it clear of the inputs and of the outputs before it.
  NonTemporalStore add_output(std::byte* output, std::byte* buffer);

 private:
  void add_load(std::int64_t address);
  void add_store(std::int64_t address);

  // A bit for each line of a page.
  std::uint64_t bad_for_loads_ = 0;
  std::uint64_t bad_for_stores_ = 0;
};

}  // namespace pullback::cpu
