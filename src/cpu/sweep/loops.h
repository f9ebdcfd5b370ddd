#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/tiles/non_temporal.h"
#include "plan/launch.h"

// How the host code of a sweep calls its SIMD loops.
namespace pullback::cpu {

/// How a formula's loop leaves a reduced output, in the wide type.
enum class ReduceMode : std::uint8_t {
  Write,
  Accumulate,  ///< Into what is there.
  Horizontal,  ///< A block's four vectors become one.
};

/// The operands of one run of a formula's loop, each contiguous.
struct LoopArgs {
  std::array<const std::byte*, kMaxInputs> inputs{};
  std::array<bool, kMaxInputs> repeats{};       ///< The input is one element, over and over.
  std::array<std::int64_t, kMaxInputs> gaps{};  ///< The bytes from one of four tiles to the next.
  std::array<std::byte*, kMaxOutputs> outputs{};
  std::array<NonTemporalStore, kMaxOutputs> non_temporal_stores{};
  std::array<bool, kMaxOutputs> unrounded{};  ///< The output is stored in the wide type.
  bool prefetches = false;                    ///< For inputs that are beyond the caches.
  int reduced = -1;                           ///< This output is reduced, and not stored.
  ReduceMode mode = ReduceMode::Write;
};

/// For one reduce op in one wide type. All pointers are into Buffers.
struct ReduceLoops {
  /// Reduces each row of a dense matrix, which it overwrites, into an element of `sums`.
  void (*reduce_each_row)(std::byte* values, std::int64_t rows, std::int64_t columns,
                          std::byte* sums);
  /// Reduces all the rows into the first.
  void (*reduce_rows_together)(std::byte* values, std::int64_t rows, std::int64_t columns);

  // The two halves of `count` math::Totals are kept apart. Terms without `term_lows` are plain.
  void (*add_to_totals)(std::byte* highs, std::byte* lows, const std::byte* terms,
                        const std::byte* term_lows, std::int64_t count, bool first);
  void (*round_totals)(std::byte* highs, const std::byte* lows, std::int64_t count);
};

/// For one formula in one dtype. `constants` is the math::Constants of its wide type.
struct FormulaLoops {
  int inputs = 0;
  int wide_inputs = 0;
  /// `count` is a multiple of the block's length.
  void (*apply)(const void* constants, const LoopArgs& args, std::int64_t count) = nullptr;
  /// If there is one, it reduces four tiles together as it reads them. One sequential read leaves a
  /// third of a core's bandwidth unused.
  void (*apply_to_four_tiles)(const void* constants, const LoopArgs& args,
                              std::int64_t count) = nullptr;
  /// In place, in a Buffer. Says whether any value came out NaN.
  bool (*finish)(const void* constants, std::byte* totals, std::int64_t count) = nullptr;
  const ReduceLoops* reduce = nullptr;
};

}  // namespace pullback::cpu
