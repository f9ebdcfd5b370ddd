#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "gpu/common/divider.h"
#include "gpu/common/encoding.h"
#include "gpu/runtime/limits.h"
#include "plan/launch.h"

// What a row kernel is told, and how the host finds it. A group of threads takes a row at a time:
// group g takes rows g, g + groups, g + 2 groups and so on.
namespace pullback::gpu {

/// A group of up to kShuffleLanes threads is a power of two, and shares its warp with others. A
/// larger one is a whole block.
inline constexpr int kLargestGroup = 1024;
/// For the kernels that need up to 128 registers a thread.
inline constexpr int kLargestHeavyGroup = 512;

/// The 16-byte packs of each input that a thread loads together, and can hold.
inline constexpr int kResidentPacks = 4;
/// The column sums that fit beside them in 128 registers.
inline constexpr int kResidentSums = 32;

/// For a resident row, in packs of so many lanes. Half as many threads have twice the registers.
constexpr int largest_resident_group(int column_sums, int lanes) {
  if (column_sums == 0) return kLargestGroup;
  const bool sums_fit = column_sums * lanes * kResidentPacks <= kResidentSums;
  return sums_fit ? kLargestHeavyGroup : kLargestHeavyGroup / 2;
}

/// A thread's share of a refetched row.
inline constexpr int kRefetchedColumns = 32;
inline constexpr int kWidestRefetched = kRefetchedColumns * kLargestHeavyGroup;

/// The lean kernels take so many axes before the row's. A map's columns make one more.
inline constexpr int kLeanAxes = 3;

struct RowPort {
  std::byte* data;
  /// In bytes, and innermost first. For a summed output, the first is that of its partial sums.
  std::array<std::int64_t, kMaxRank> strides;
  std::int64_t column_stride;
  Encoding encoding;
  bool accumulates;
  bool summed;
};

struct RowArgs {
  std::int64_t rows;
  std::int64_t width;
  std::int64_t ignored_label;
  Encoding encoding;

  std::int64_t groups;
  std::int64_t first_group;  ///< Of this grid. More than fill one take several.
  int groups_per_block;
  int group_size;
  int group_shift;  ///< Takes a thread's index to that of its group in the block.

  int rank;
  std::array<std::int64_t, kMaxRank> extents;
  std::array<Divider, kLeanAxes> dividers;  ///< The first extents again, for a lean kernel.

  std::array<float, math::kMaxRowAttributes> single_attributes;
  std::array<double, math::kMaxRowAttributes> double_attributes;
  std::array<RowPort, math::kMaxRowOperands> ports;
};

/// How a thread goes over its columns. All but the last are lean: they take contiguous rows of
/// float32 or a 16-bit float, 16 bytes at a time.
enum class Walk : std::uint8_t {
  Resident,   ///< The row stays in registers between its passes.
  Refetched,  ///< Twice as wide: only the column sums stay, and each pass reads the cache.
  Streamed,   ///< A row with a label, which may start anywhere.
  Strided,
};

/// That of this thread's latest launch, for tests.
Walk latest_walk();

using RowKernel = void (*)(RowArgs);

/// For float16, bfloat16 and float32. Null where there is none.
using LeanKernels = std::array<RowKernel, 3>;

struct RowKernels {
  bool is_map;
  int column_sums;
  RowKernel strided_single;
  RowKernel strided_double;
  LeanKernels lean;
  LeanKernels refetched;

  template <class F, class Family>
  static RowKernels of();
};

}  // namespace pullback::gpu
