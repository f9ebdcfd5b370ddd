#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/sweep/spread.h"
#include "cpu/tiles/non_temporal.h"
#include "plan/launch.h"

// How the host code of a sweep calls its SIMD loops.
namespace pullback::cpu {

/// What lies where an input points. Each can stand for those before it.
enum class Source : std::uint8_t {
  Repeated,  ///< One element for the whole run.
  Spread,    ///< One for each of the run's short rows, in a Buffer. Only for a wide input.
  Contiguous,
};

/// What the loop does with an output. The last three work in the wide type.
enum class Sink : std::uint8_t {
  Stored,
  Streamed,  ///< With non-temporal stores, from the start of a line on.
  None,
  Wide,
  Accumulate,  ///< Into what is there.
  Horizontal,  ///< A block's four vectors become one.
};

alignas(8) inline constexpr std::array<std::byte, 8> kAbsentInput{};

struct LoopInput {
  const std::byte* data = kAbsentInput.data();
  std::int64_t gap = 0;  ///< The bytes from one of four tiles to the next.
  Source source = Source::Repeated;
};

struct LoopOutput {
  std::byte* data = nullptr;
  Sink sink = Sink::None;
  NonTemporalStore bypass{};
};

/// The operands of one run of a formula's loop.
struct LoopArgs {
  std::array<LoopInput, kMaxInputs> inputs{};
  std::array<LoopOutput, kMaxOutputs> outputs{};
  Spread::View spread{};
  bool prefetches = false;  ///< For inputs that are beyond the caches.
};

/// For one reduce op in one wide type. All pointers are into Buffers.
struct ReduceLoops {
  /// Reduces each row of a dense matrix into an element of `sums`. It overwrites rows of more than
  /// kFewVectors. The others may lie anywhere, if they have five elements and a vector.
  void (*reduce_each_row)(std::byte* values, std::int64_t rows, std::int64_t columns,
                          std::byte* sums);
  static constexpr std::int64_t kFewVectors = 32;
  /// Reduces all the rows into the first.
  void (*reduce_rows_together)(std::byte* values, std::int64_t rows, std::int64_t columns);

  // The two halves of `count` math::Totals are kept apart. Terms without `term_lows` are plain.
  void (*add_to_totals)(std::byte* highs, std::byte* lows, const std::byte* terms,
                        const std::byte* term_lows, std::int64_t count, bool first);
  void (*round_totals)(std::byte* highs, const std::byte* lows, std::int64_t count);
};

/// For one formula in one dtype. `constants` is the math::Constants of its wide type.
struct FormulaLoops {
  /// `count` is a multiple of the block's length.
  using Apply = void (*)(const void* constants, const LoopArgs& args, std::int64_t count);

  int inputs = 0;
  int wide_inputs = 0;
  bool splits_even_and_odd = false;
  Apply apply = nullptr;
  /// If there is one, it reduces four tiles together as it reads them. One sequential read leaves a
  /// third of a core's bandwidth unused.
  Apply apply_to_four_tiles = nullptr;
  /// For a formula that has a Folded, in whole blocks. Says whether `apply_folded` serves for all.
  bool (*fold)(const void* constants, const std::byte* first, const std::byte* second,
               std::byte* folded, std::int64_t count) = nullptr;
  Apply apply_folded = nullptr;
  /// In place, in a Buffer. Says whether any value came out NaN.
  bool (*finish)(const void* constants, std::byte* totals, std::int64_t count) = nullptr;
  const ReduceLoops* reduce = nullptr;
};

}  // namespace pullback::cpu
