#pragma once

#include "gpu/pairs/lists.h"
#include "gpu/pairs/pair_tile.h"
#include "gpu/pairs/shortlist.h"
#include "gpu/pairs/sieve.h"

// A thread keeps a point of a and its best neighbours in registers, while tiles of b pass through
// shared memory. Nearly every pair is turned away by its plain total, before any root is taken.
namespace pullback::gpu {

struct ScanArgs {
  Points<float> points;
  Patches patches;
  Lists lists;
  bool excludes_self;
  int sharers;  ///< The lanes that share a point of a.
};

/// Coordinates from d on are zeros, which leave a total's bits as they are.
template <class Norm, int kCoordinates, int kCapacity>
class Scanner {
  using V = Lane<float>;
  using Entry = Ranked<float>;
  using Point = std::array<V, kCoordinates>;

  static constexpr int kBundle = 4;  ///< The points whose coordinates one 16-byte load brings.
  static constexpr int kColumns = kCoordinates <= 4 ? 4 : 8;
  static constexpr int kLength = 4096 / kColumns;

  struct alignas(16) Bundle {
    std::array<V, kBundle> at;
  };
  /// From one coordinate to the next. The spare bundles spread the coordinates of a point over the
  /// banks.
  static constexpr int kPitch = kLength / kBundle + 8 / kColumns;
  using Staged = std::array<Bundle, kCoordinates * kPitch>;

 public:
  static PULLBACK_DEVICE void clear_tile() {
    for (int at = thread_index(); at < kCoordinates * kPitch; at += kThreads) {
      staged()[at] = {{0, 0, 0, 0}};
    }
  }

  PULLBACK_DEVICE Scanner(const ScanArgs& args, const Patch& patch)
      : args_(args),
        patch_(patch),
        row_(thread_index() / args.sharers),
        lane_(thread_index() % args.sharers),
        own_(own_point()),
        best_(static_cast<int>(args.lists.length), Entry::none()),
        sieve_(own_) {}

  /// The whole block calls it. If the part is long, an even sample of it first shows how near a
  /// neighbour must be. Points in sorted order would otherwise join the list one after another.
  PULLBACK_DEVICE void fill_list() {
    constexpr int kFewestTilesToSample = 8;
    const int tiles = patch_.columns / kLength;
    PULLBACK_ROLLED
    for (int step = tiles >= kFewestTilesToSample ? tiles : 1;; step = 1) {
      scan(step, step == 1 ? patch_.columns : kLength);
      Entry ceiling = Entry::none();
      if (patch_.i + row_ < args_.points.n) {
        best_.drain(args_.sharers, [&](int place, Entry found) {
          if (step == 1 && lane_ == 0) args_.lists.put(patch_, row_, place, found);
          ceiling.rank = found.rank;
        });
      }
      if (step == 1) return;
      best_ = Shortlist<kCapacity>(static_cast<int>(args_.lists.length), ceiling);
      sieve_.tighten(args_.points.constants, own_, ceiling);
    }
  }

 private:
  static PULLBACK_DEVICE Staged& staged() { return shared<Staged>(); }

  PULLBACK_DEVICE Point own_point() const {
    Point own;
    PULLBACK_UNROLLED
    for (int at = 0; at < kCoordinates; ++at) {
      const bool exists = row_ < patch_.rows && at < args_.points.d;
      own[at] = exists ? args_.points.a.get<float>(patch_.origin[kA], patch_.i + row_, at) : 0;
    }
    return own;
  }

  /// Nothing later beats a list of NaN.
  PULLBACK_DEVICE bool is_settled() const {
    return best_.worst().rank == 0 && best_.worst().is_real();
  }

  /// `count` points of the part, `step` apart.
  PULLBACK_DEVICE void scan(int step, int count) {
    Matrix b = args_.points.b;
    const std::int64_t origin = patch_.origin[kB] + patch_.j * b.row_stride;
    b.row_stride *= step;
    for (std::int64_t first = 0; first < count; first += kLength) {
      const Submatrix part{origin, first, 0, count_below(count, first, kLength),
                           static_cast<int>(args_.points.d)};
      barrier();
      read_submatrix<float, kLength, kColumns>(b, part, [](int j, int at, V value) {
        staged()[at * kPitch + j / kBundle].at[j % kBundle] = value;
      });
      barrier();
      if (row_ < patch_.rows) sift(static_cast<int>(patch_.j + first), step, part.rows);
    }
  }

  PULLBACK_DEVICE void sift(int first_j, int step, int count) {
    const Bundle* bundle = &staged()[lane_];
    PULLBACK_ROLLED
    for (int first = lane_ * kBundle; first < count;
         first += args_.sharers * kBundle, bundle += args_.sharers) {
      std::array<Bundle, kCoordinates> others;
      PULLBACK_UNROLLED
      for (int at = 0; at < kCoordinates; ++at) others[at] = bundle[at * kPitch];
      std::array<bool, kBundle> stopped;
      PULLBACK_UNROLLED
      for (int other = 0; other < kBundle; ++other) {
        stopped[other] =
            sieve_.stops(args_.points.constants, [&](int at) { return others[at].at[other]; });
      }
      if (stopped[0] && stopped[1] && stopped[2] && stopped[3]) continue;
      if (is_settled()) return;

      unsigned passed = 0;
      PULLBACK_UNROLLED
      for (int other = 0; other < kBundle; ++other) passed |= stopped[other] ? 0 : 1U << other;
      PULLBACK_ROLLED
      for (int other = 0; passed != 0 && first + other < count; ++other, passed >>= 1) {
        if ((passed & 1) != 0) consider(first_j + (first + other) * step, bundle, other);
      }
    }
  }

  PULLBACK_DEVICE V distance_to(const Bundle* bundle, int other) const {
    const Points<float>& points = args_.points;
    Point differences;
    V total = 0;
    PULLBACK_UNROLLED
    for (int at = 0; at < kCoordinates; ++at) {
      differences[at] = own_[at] - bundle[at * kPitch].at[other];
      total = Norm::accumulate(points.constants, total, differences[at]);
    }
    if (!is_unsafe<Norm>(points, total)) return plain_distance<Norm>(points, total);
    const ScaledSquares<float> squares{total == math::Format<V>::kInfinity};
    total = 0;
    PULLBACK_UNROLLED
    for (const V v : differences) total = squares.accumulate(total, v);
    return squares.distance(points.constants, total);
  }

  PULLBACK_DEVICE void consider(int j, const Bundle* bundle, int other) {
    const Entry entry = Entry::of(distance_to(bundle, other), j);
    if (!(entry < best_.worst()) || (args_.excludes_self && j == patch_.i + row_)) return;
    best_.insert(entry);
    sieve_.tighten(args_.points.constants, own_, best_.worst());
  }

  const ScanArgs& args_;
  const Patch& patch_;
  int row_;
  int lane_;
  Point own_;
  Shortlist<kCapacity> best_;
  Sieve<Norm, kCoordinates> sieve_;
};

template <class Norm, int kCoordinates, int kCapacity>
PULLBACK_KERNEL(2)
void scan_for_nearest(PULLBACK_ARGUMENT ScanArgs args) {
  Scanner<Norm, kCoordinates, kCapacity>::clear_tile();
  for (std::uint32_t index = block_index(); index < args.patches.size(); index += grid_size()) {
    const Patch patch = args.patches[index];
    Scanner<Norm, kCoordinates, kCapacity>(args, patch).fill_list();
  }
}

}  // namespace pullback::gpu
