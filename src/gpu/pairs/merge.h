#pragma once

#include "gpu/pairs/lists.h"
#include "gpu/runtime/runtime.h"

// Merges a few lists into one, round after round. A thread has one entry, and finds its place by
// counting those before it in the other lists. So a single query's merge is as parallel as any.
namespace pullback::gpu {

struct MergeArgs {
  Lists from;
  Lists to;
  Patches queries;  ///< One patch for each.
  std::int64_t fan_in;
  std::int64_t slots;  ///< The threads for each list of `to`.

  PULLBACK_MATH std::int64_t threads() const { return queries.size() * to.parts * slots; }
};

/// How many entries of a list come before this one. Only those that are no neighbour can be equal.
template <class W>
PULLBACK_DEVICE std::int64_t count_before(const Ranked<W>* list, std::int64_t length,
                                          Ranked<W> entry, bool counts_equals) {
  std::uint32_t low = 0;
  for (auto high = static_cast<std::uint32_t>(length); low < high;) {
    const std::uint32_t middle = low + (high - low) / 2;
    if (counts_equals ? !(entry < list[middle]) : list[middle] < entry) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

template <class W>
PULLBACK_KERNEL(4)
void merge_lists(PULLBACK_ARGUMENT MergeArgs args) {
  const Lists& from = args.from;
  for (std::int64_t index = std::int64_t{block_index()} * kThreads + thread_index();
       index < args.threads(); index += std::int64_t{grid_size()} * kThreads) {
    const std::int64_t merged = index / args.slots;
    const std::int64_t slot = index - merged * args.slots;
    const std::int64_t query = merged / args.to.parts;
    const std::int64_t part = merged - query * args.to.parts;
    const Ranked<W>* lists = from.list<W>(from.first_query + query, part * args.fan_in);
    const int count = count_below(from.parts, part * args.fan_in, static_cast<int>(args.fan_in));

    Ranked<W> entry = Ranked<W>::none();
    std::int64_t place = slot;
    if (slot < count * from.length) {
      const auto own = static_cast<int>(slot / from.length);
      entry = lists[slot];
      place = slot - own * from.length;
      PULLBACK_ROLLED
      for (int other = 0; other < count && place < args.to.length; ++other) {
        if (other == own) continue;
        place += count_before(lists + other * from.length, from.length, entry, other < own);
      }
    }
    if (place >= args.to.length) continue;
    Patch patch = args.queries[static_cast<std::uint32_t>(query)];
    patch.part = part;
    args.to.put(patch, 0, place, entry);
  }
}

/// The rounds for up to `queries` at a time, with b in parts of `width`. They take turns with two
/// halves of the scratch.
class Merges {
 public:
  Merges(const Nearest& job, std::int64_t queries, std::int64_t width)
      : job_(job), first_(lists_of(divide_up(job.pairs.m, width), width)) {
    const auto entry_bytes = static_cast<std::int64_t>(2 * size_of(wide_type(job.pairs.dtype)));
    int round = 0;
    for (Lists lists = first_; lists.parts > 1; lists = after(lists), ++round) {
      std::int64_t& half = halves_.at(round % 2);
      half = std::max(half, queries * lists.parts * lists.length * entry_bytes);
    }
  }

  std::int64_t scratch_bytes() const { return halves_[0] + halves_[1]; }

  /// For the search to fill.
  Lists first(std::byte* scratch, std::int64_t first_query) const {
    Lists lists = first_;
    lists.scratch = scratch;
    lists.first_query = first_query;
    return lists;
  }

  template <class W>
  void enqueue(Lists from, std::int64_t end_query, Stream stream) const {
    if (from.parts == 1) return;
    const Pairs& pairs = job_.pairs;
    const Patches queries = Patches(pairs, {job_.distances, job_.indices}, 1, pairs.m)
                                .window(from.first_query, end_query, 0, pairs.m);
    for (std::int64_t to_other_half = halves_[0]; from.parts > 1; to_other_half *= -1) {
      Lists to = after(from);
      to.scratch = from.scratch + to_other_half;
      const std::int64_t slots = std::max(fan_in(from) * from.length, to.length);
      const MergeArgs args{from, to, queries, fan_in(from), slots};
      launch(merge_lists<W>, args, stream, divide_up(args.threads(), kThreads));
      from = to;
    }
  }

 private:
  /// Launches cost more than searches of short lists do.
  static std::int64_t fan_in(const Lists& lists) {
    return std::min<std::int64_t>(lists.parts, lists.length <= 64 ? 16 : 4);
  }

  Lists lists_of(std::int64_t parts, std::int64_t candidates) const {
    const std::int64_t length = parts == 1 ? job_.k : std::min(job_.k, candidates);
    return {parts, length, 0, nullptr, Matrix::of(job_.distances), Matrix::of(job_.indices)};
  }

  Lists after(const Lists& lists) const {
    Lists next = lists_of(divide_up(lists.parts, fan_in(lists)), fan_in(lists) * lists.length);
    next.first_query = lists.first_query;
    return next;
  }

  const Nearest& job_;
  Lists first_;
  std::array<std::int64_t, 2> halves_{};
};

}  // namespace pullback::gpu
