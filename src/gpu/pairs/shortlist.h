#pragma once

#include <array>

#include "gpu/common/shuffles.h"
#include "gpu/pairs/ranked.h"

namespace pullback::gpu {

/// A thread's best k, in order. Registers cannot be indexed at run time, so the k end where the
/// array does, after entries that nothing displaces.
template <int kCapacity>
class Shortlist {
  using Entry = Ranked<float>;

 public:
  /// Full of copies of `filler`.
  PULLBACK_DEVICE Shortlist(int k, Entry filler) : k_(k) {
    PULLBACK_UNROLLED
    for (int at = 0; at < kCapacity; ++at) {
      entries_[at] = at < kCapacity - k ? Entry::first() : filler;
    }
  }

  PULLBACK_DEVICE Entry worst() const { return entries_[kCapacity - 1]; }

  /// It must come before the worst.
  PULLBACK_DEVICE void insert(Entry entry) {
    PULLBACK_UNROLLED
    for (int at = kCapacity - 1; at > 0; --at) {
      const Entry earlier = entries_[at - 1];
      entries_[at] = earliest(entries_[at], latest(entry, earlier));
    }
    entries_[0] = earliest(entries_[0], entry);
  }

  /// Merges the lists of an aligned run of lanes. Each calls `visit(place, entry)` for the best k.
  template <class Visitor>
  PULLBACK_DEVICE void drain(int lanes, const Visitor& visit) {
    PULLBACK_ROLLED
    for (int place = k_ - kCapacity; place < k_; ++place) {
      if (place >= 0) {
        const Entry first = butterfly<Earliest>(entries_[0], lanes);
        visit(place, first);
        if (first < entries_[0]) continue;
      }
      PULLBACK_UNROLLED
      for (int at = 1; at < kCapacity; ++at) entries_[at - 1] = entries_[at];
      entries_[kCapacity - 1] = Entry::none();
    }
  }

 private:
  struct Earliest {
    static PULLBACK_DEVICE Entry exchange(Entry own, int distance, int lanes) {
      const std::uint32_t row = shuffle_xor(own.row, distance, lanes);
      return earliest(own, Entry{row, shuffle_xor(own.rank, distance, lanes)});
    }
  };

  int k_;
  std::array<Entry, kCapacity> entries_;
};

}  // namespace pullback::gpu
