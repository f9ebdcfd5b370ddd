#pragma once

#include "gpu/pairs/distances.h"
#include "gpu/pairs/merge.h"
#include "gpu/pairs/selection.h"

namespace pullback::gpu {

/// How `nearest` searches where no scan applies. The kernels of `cdist` write a strip of the
/// distances at a time, which is small enough to stay in a large card's cache, and the best of each
/// row are selected from it.
template <class W>
class Strips {
 public:
  /// A strip has the rows of a tall tile at least, so that b is not read too often, unless their
  /// lists would take too much memory.
  static Strips of(const Nearest& job) {
    constexpr std::int64_t kTallTile = 64;
    for (std::int64_t rows = std::max(most_bytes() / kBytes / job.pairs.m, kTallTile);; rows /= 2) {
      const Strips strips(job, rows);
      if (rows == 1 || strips.merges().scratch_bytes() <= 4 * most_bytes()) return strips;
    }
  }

  std::int64_t scratch_bytes() const {
    return merges().scratch_bytes() + rows_ * columns_ * kBytes;
  }

  void enqueue(Stream stream, std::byte* scratch) const {
    const Pairs& pairs = job_.pairs;
    const Merges rounds = merges();
    const Operand strip = as_if_whole(scratch + rounds.scratch_bytes());
    const Patches tiles(pairs, {strip, {}, job_.a_lengths, job_.b_lengths}, measuring_.height,
                        measuring_.width);
    const Patches parts(pairs, Lists::operands_of(job_), 1, part_width_);

    for (std::int64_t band = 0; band < tiles.bands(); band += bands_) {
      const std::int64_t end_band = std::min(band + bands_, tiles.bands());
      const std::int64_t query = tiles.first_query(band);
      const std::int64_t end_query = tiles.first_query(end_band);
      const Lists lists = rounds.first(scratch, query);
      for (std::int64_t j = 0; j < pairs.m; j += columns_) {
        const std::int64_t end_j = std::min(j + columns_, pairs.m);
        measuring_.enqueue(pairs, tiles.window(band, end_band, j, end_j), strip,
                           -(query * columns_ + j) * kBytes, stream);
        const SelectionArgs<W> args{.patches = parts.window(query, end_query, j, end_j),
                                    .lists = lists,
                                    .strip = reinterpret_cast<const W*>(strip.data),
                                    .first_j = j,
                                    .pitch = columns_,
                                    .excludes_self = job_.exclude_self,
                                    .group = group_};
        launch(select_nearest<W>, args, stream,
               divide_up(args.patches.size(), kThreads / group_.threads));
      }
      rounds.enqueue<W>(lists, end_query, stream);
    }
  }

 private:
  static constexpr std::int64_t kBytes = sizeof(W);

  static std::int64_t most_bytes() { return std::min<std::int64_t>(32 << 20, limits().tile_bytes); }

  static SelectionGroup<W> group_for(const Nearest& job) {
    constexpr int kLongestRowOfAWarp = 8192;
    const SelectionGroup<W> warp{kShuffleLanes};
    const int longest = job.k <= warp.batch() ? kLongestRowOfAWarp : warp.capacity();
    return {job.pairs.m <= longest ? kShuffleLanes : kThreads};
  }

  Strips(const Nearest& job, std::int64_t most_rows)
      : job_(job), measuring_(Measuring::of(job.pairs, most_rows)), group_(group_for(job)) {
    constexpr std::int64_t kEnoughThreads = 1 << 16;
    constexpr std::int64_t kMostBatches = 16;
    const Pairs& pairs = job.pairs;
    const std::int64_t height = std::min<std::int64_t>(measuring_.height, pairs.n);
    bands_ = std::max<std::int64_t>(most_rows / height, 1);
    rows_ = std::min(bands_ * height, queries_of(pairs));

    columns_ = std::clamp<std::int64_t>(most_bytes() / kBytes / rows_, 1, pairs.m);
    part_width_ = divide_up(columns_, divide_up(kEnoughThreads, rows_ * group_.threads));
    // Where much of a part is wanted, it costs less to sort short ones whole.
    if (part_width_ < group_.capacity() ||
        job.k > std::min(part_width_ / 4, kMostBatches * group_.batch())) {
      part_width_ = std::min<std::int64_t>(group_.capacity(), pairs.m);
    }
    if (columns_ < pairs.m) columns_ = std::max(columns_ - columns_ % part_width_, part_width_);
  }

  Merges merges() const { return {job_, rows_, part_width_}; }

  /// With the strides that it would have if it held every query's row.
  Operand as_if_whole(std::byte* strip) const {
    const Pairs& pairs = job_.pairs;
    Operand operand{strip, wide_type(pairs.dtype), {columns_, 1}};
    std::int64_t stride = pairs.n * columns_;
    for (int axis = pairs.batch.size() - 1; axis >= 0; --axis) {
      operand.strides.insert(0, stride);
      stride *= pairs.batch[axis];
    }
    return operand;
  }

  const Nearest& job_;
  Measuring measuring_;
  SelectionGroup<W> group_;
  std::int64_t bands_;  ///< Of the patches that are measured.
  std::int64_t rows_;   ///< At most.
  std::int64_t columns_;
  std::int64_t part_width_;
};

}  // namespace pullback::gpu
