#pragma once

#include "gpu/common/shuffles.h"
#include "gpu/pairs/bitonic.h"
#include "gpu/pairs/lists.h"

// Picks the best of a part of a row of distances. A first pass finds a ceiling that few of them are
// below, in whatever order they come. The second gathers those in shared memory, and sorts them.
namespace pullback::gpu {

/// The threads that share a part.
template <class W>
struct SelectionGroup {
  static constexpr int kEach = 32 / sizeof(W);  ///< The distances that a thread loads at once.

  int threads;  ///< kShuffleLanes, or the block.

  /// A part of this length is sorted whole.
  PULLBACK_MATH int capacity() const { return 2 * kEach * threads; }
  /// Of a longer one, the most that two passes pick. More take two more.
  PULLBACK_MATH int batch() const { return capacity() / 4; }
};

template <class W>
struct SelectionArgs {
  Patches patches;  ///< Each has one row.
  Lists lists;
  const W* strip;  ///< The distances of the patches' window, row by row.
  std::int64_t first_j;
  std::int64_t pitch;
  bool excludes_self;
  SelectionGroup<W> group;
};

template <class W>
class Selector {
  using Entry = Ranked<W>;
  static constexpr int kEach = SelectionGroup<W>::kEach;
  using Entries = std::array<Entry, kEach>;

 public:
  PULLBACK_DEVICE Selector(const SelectionArgs<W>& args, const Patch& patch)
      : args_(args),
        patch_(patch),
        group_(args.group),
        rank_(thread_index() & (group_.threads - 1)),
        buffer_(&shared<std::array<Entry, 2 * kEach * kThreads>>()[2 * kEach *
                                                                   (thread_index() - rank_)]),
        distances_(args.strip + (patch.query - args.lists.first_query) * args.pitch +
                   (patch.j - args.first_j)) {}

  /// The whole group calls it.
  PULLBACK_DEVICE void fill_list() {
    const int most = count_below(args_.lists.length, 0, patch_.columns);
    const int batch = patch_.columns <= group_.capacity() ? most : group_.batch();
    int done = 0;
    while (done < most) {
      const int wanted = count_below(most, done, batch);
      const int found = gather(wanted);
      PULLBACK_ROLLED
      for (int at = rank_; at < found; at += group_.threads) {
        args_.lists.put(patch_, 0, done + at, buffer_[at]);
      }
      done += found;
      if (found > 0) floor_ = buffer_[found - 1].successor();
      synchronize();
      if (found < wanted) break;
    }
    PULLBACK_ROLLED
    for (std::int64_t place = std::int64_t{done} + rank_; place < args_.lists.length;
         place += group_.threads) {
      args_.lists.put(patch_, 0, place, Entry::none());
    }
  }

 private:
  PULLBACK_DEVICE void synchronize() const {
    if (group_.threads == kThreads) return barrier();
    sync_lanes(kShuffleLanes);
  }

  /// The thread's share of the columns from `first` on. Those that are not in the running are none.
  PULLBACK_DEVICE Entries load(std::uint32_t first) const {
    const auto column = [&](int each) { return first + each * group_.threads + rank_; };
    const auto exists = [&](int each) {
      return column(each) < static_cast<std::uint32_t>(patch_.columns);
    };
    std::array<W, kEach> distances;
    PULLBACK_UNROLLED
    for (int each = 0; each < kEach; ++each) {
      distances[each] = exists(each) ? distances_[column(each)] : 0;
    }
    const auto self = args_.excludes_self ? static_cast<std::uint32_t>(patch_.i) : Entry::kNoRow;
    Entries entries;
    PULLBACK_UNROLLED
    for (int each = 0; each < kEach; ++each) {
      const Entry entry =
          Entry::of(distances[each], static_cast<std::uint32_t>(patch_.j) + column(each));
      entries[each] = entry;
      if (!exists(each) || entry.row == self || entry < floor_) entries[each] = Entry::none();
    }
    return entries;
  }

  template <class Visitor>
  PULLBACK_DEVICE void for_each_load(const Visitor& visit) const {
    const auto columns = static_cast<std::uint32_t>(patch_.columns);
    PULLBACK_ROLLED
    for (std::uint32_t first = 0; first < columns; first += kEach * group_.threads) {
      visit(load(first));
    }
  }

  PULLBACK_DEVICE void sort(int count) const {
    synchronize();
    PULLBACK_ROLLED
    for (BitonicStep<Entry> step{buffer_, static_cast<std::uint32_t>(count)};
         step.merged < step.count; step.advance()) {
      step.take(rank_, group_.threads);
      synchronize();
    }
  }

  /// Deals the columns out to at least twice as many hands as are wanted. So many of the hands'
  /// best are below the ceiling, and usually few others.
  PULLBACK_DEVICE Entry find_ceiling(int wanted) const {
    Entries best;
    PULLBACK_UNROLLED
    for (Entry& entry : best) entry = Entry::none();
    for_each_load([&](const Entries& entries) {
      PULLBACK_UNROLLED
      for (int each = 0; each < kEach; ++each) best[each] = earliest(best[each], entries[each]);
    });
    int hands = group_.threads;
    while (hands < 2 * wanted) hands *= 2;
    PULLBACK_UNROLLED
    for (int each = 0; each < kEach; ++each) {
      const int hand = each * group_.threads + rank_;
      Entry& held = buffer_[hand & (hands - 1)];
      held = hand < hands ? best[each] : earliest(held, best[each]);
    }
    sort(hands);
    const Entry ceiling = buffer_[wanted - 1].successor();
    synchronize();
    return ceiling;
  }

  struct Counts {
    int before;  ///< In the threads of lower rank.
    int all;
  };

  PULLBACK_DEVICE Counts count_in_group(int own) const {
    Counts counts{0, own};
    PULLBACK_UNROLLED
    for (int apart = 1; apart < kShuffleLanes; apart *= 2) {
      const int others = shuffle_xor(counts.all, apart, kShuffleLanes);
      if ((rank_ & apart) != 0) counts.before += others;
      counts.all += others;
    }
    if (group_.threads != kThreads) return counts;

    auto& of_warps = shared<std::array<int, kThreads / kShuffleLanes>>();
    if (rank_ % kShuffleLanes == 0) of_warps[rank_ / kShuffleLanes] = counts.all;
    barrier();
    counts.all = 0;
    PULLBACK_UNROLLED
    for (int warp = 0; warp < kThreads / kShuffleLanes; ++warp) {
      if (warp < rank_ / kShuffleLanes) counts.before += of_warps[warp];
      counts.all += of_warps[warp];
    }
    barrier();
    return counts;
  }

  /// Leaves the best from the floor on in the buffer, in order, and returns their count.
  PULLBACK_DEVICE int gather(int wanted) const {
    const bool is_choosy = patch_.columns > group_.threads && patch_.columns / 4 >= wanted;
    Entry ceiling = is_choosy ? find_ceiling(wanted) : Entry::none();
    int size = 0;
    for_each_load([&](const Entries& entries) {
      int own = 0;
      PULLBACK_UNROLLED
      for (const Entry& entry : entries) own += entry < ceiling ? 1 : 0;
      const Counts counts = count_in_group(own);
      Entry next_ceiling = ceiling;
      if (size + counts.all > group_.capacity()) {
        sort(size);
        size = wanted;
        next_ceiling = buffer_[wanted - 1];
      }
      Entry* free = buffer_ + size + counts.before;
      PULLBACK_UNROLLED
      for (const Entry& entry : entries) {
        if (entry < ceiling) *free++ = entry;
      }
      size += counts.all;
      ceiling = next_ceiling;
    });
    sort(size);
    return size < wanted ? size : wanted;
  }

  const SelectionArgs<W>& args_;
  const Patch& patch_;
  SelectionGroup<W> group_;
  int rank_;
  Entry* buffer_;
  const W* distances_;
  Entry floor_ = Entry::first();  ///< Those before it are in the list.
};

template <class W>
PULLBACK_KERNEL(2)
void select_nearest(PULLBACK_ARGUMENT SelectionArgs<W> args) {
  const std::uint32_t groups = kThreads / args.group.threads;
  for (std::uint32_t index = block_index() * groups + thread_index() / args.group.threads;
       index < args.patches.size(); index += grid_size() * groups) {
    const Patch patch = args.patches[index];
    Selector<W>(args, patch).fill_list();
  }
}

}  // namespace pullback::gpu
