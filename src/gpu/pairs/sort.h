#pragma once

#include <array>
#include <bit>

#include "gpu/pairs/bitonic.h"
#include "gpu/runtime/runtime.h"
#include "plan/axes.h"

// Runs of keys are sorted in shared memory. Each step that spans more is a kernel of its own.
namespace pullback::gpu {

/// As many as a block sorts in shared memory.
inline constexpr std::uint32_t kSortedRun = 2048;

template <class Key>
struct SortArgs {
  using Step = BitonicStep<Key>;

  Step first;            ///< In the first segment.
  std::uint32_t pieces;  ///< Of a segment. A block takes one at a time.
  std::uint32_t all_pieces;

  PULLBACK_DEVICE Step step_for(std::uint32_t piece) const {
    return {first.keys + piece / pieces * first.count, first.count, first.merged, first.gap};
  }
};

template <class Key>
PULLBACK_KERNEL(4)
void take_wide_step(PULLBACK_ARGUMENT SortArgs<Key> args) {
  for (std::uint32_t piece = block_index(); piece < args.all_pieces; piece += grid_size()) {
    args.step_for(piece).compare(piece % args.pieces * kThreads + thread_index());
  }
}

/// Takes the given step and all that follow it, for as long as they stay within a run.
template <class Key>
PULLBACK_KERNEL(4)
void take_narrow_steps(PULLBACK_ARGUMENT SortArgs<Key> args) {
  auto& run = shared<std::array<Key, kSortedRun>>();
  for (std::uint32_t piece = block_index(); piece < args.all_pieces; piece += grid_size()) {
    const BitonicStep<Key> whole = args.step_for(piece);
    const std::uint32_t first = piece % args.pieces * kSortedRun;
    const std::uint32_t count = whole.count - first < kSortedRun ? whole.count - first : kSortedRun;
    for (std::uint32_t at = thread_index(); at < count; at += kThreads)
      run[at] = whole.keys[first + at];
    barrier();
    for (BitonicStep<Key> step{run.data(), count, whole.merged, whole.gap};
         step.gap < kSortedRun && step.merged < whole.count; step.advance()) {
      step.take(thread_index(), kThreads);
      barrier();
    }
    for (std::uint32_t at = thread_index(); at < count; at += kThreads)
      whole.keys[first + at] = run[at];
  }
}

/// Sorts each of `segments` runs of `length` keys in place, in rising order.
template <class Key>
void enqueue_sort(Key* keys, std::uint32_t length, std::uint32_t segments, Stream stream) {
  if (length < 2) return;
  const auto take = [&](std::uint32_t merged, std::uint32_t gap) {
    const bool is_wide = gap >= kSortedRun;
    const auto pieces = static_cast<std::uint32_t>(is_wide ? std::bit_ceil(length) / 2 / kThreads
                                                           : divide_up(length, kSortedRun));
    const SortArgs<Key> args{{keys, length, merged, gap}, pieces, pieces * segments};
    launch(is_wide ? take_wide_step<Key> : take_narrow_steps<Key>, args, stream, args.all_pieces);
  };
  take(1, 1);
  for (std::uint32_t merged = kSortedRun; merged < length; merged *= 2) {
    for (std::uint32_t gap = merged; gap >= kSortedRun / 2; gap /= 2) take(merged, gap);
  }
}

}  // namespace pullback::gpu
