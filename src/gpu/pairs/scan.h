#pragma once

#include "gpu/pairs/merge.h"
#include "gpu/pairs/scanner.h"

namespace pullback::gpu {

/// How `nearest` finds few neighbours in few dimensions.
class Scan {
 public:
  static constexpr int kMostCoordinates = 8;
  static constexpr int kMostNeighbours = 16;

  static bool takes(const Nearest& job) {
    const Pairs& pairs = job.pairs;
    return pairs.dtype != DType::Float64 && pairs.d >= 1 && pairs.d <= kMostCoordinates &&
           job.k <= kMostNeighbours &&
           (uses<math::Euclidean>(pairs) || uses<math::Manhattan>(pairs));
  }

  explicit Scan(const Nearest& job)
      : job_(job), width_(part_width(job.pairs)), merges_(job, queries_of(job.pairs), width_) {}

  std::int64_t scratch_bytes() const { return merges_.scratch_bytes(); }

  void enqueue(Stream stream, std::byte* scratch) const {
    const Pairs& pairs = job_.pairs;
    const int sharers = sharers_for(pairs);
    const ScanArgs args{Points<float>::of(pairs),
                        Patches(pairs, Lists::operands_of(job_), kThreads / sharers, width_).all(),
                        merges_.first(scratch, 0), job_.exclude_self, sharers};
    launch(uses<math::Euclidean>(pairs) ? kernel<math::Euclidean>() : kernel<math::Manhattan>(),
           args, stream, args.patches.size());
    merges_.enqueue<float>(args.lists, queries_of(pairs), stream);
  }

 private:
  using Kernel = void (*)(ScanArgs);

  /// Each sharer and each part has a list of its own to fill, so there are no more than it takes to
  /// keep a large chip busy.
  static constexpr std::int64_t kEnoughBlocks = 256;

  template <class Norm>
  static bool uses(const Pairs& pairs) {
    return pairs.norm == math::PNorms::index_of<Norm>();
  }

  static std::int64_t bands_of(const Pairs& pairs, int sharers) {
    return element_count(pairs.batch) * divide_up(pairs.n, kThreads / sharers);
  }

  static std::int64_t part_width(const Pairs& pairs) {
    constexpr std::int64_t kShortestPart = 2048;
    const std::int64_t most_parts = divide_up(kEnoughBlocks, bands_of(pairs, kShuffleLanes));
    return std::min(round_up(divide_up(pairs.m, most_parts), kShortestPart), pairs.m);
  }

  static int sharers_for(const Pairs& pairs) {
    constexpr std::int64_t kShortestShare = 16;
    int sharers = 1;
    while (sharers < kShuffleLanes && 2 * kShortestShare * sharers <= pairs.m &&
           (bands_of(pairs, sharers) < kEnoughBlocks || pairs.n * sharers < kThreads)) {
      sharers *= 2;
    }
    return sharers;
  }

  template <class Norm, int kCoordinates>
  Kernel kernel() const {
    if (job_.k == 1) return scan_for_nearest<Norm, kCoordinates, 1>;
    if constexpr (kSumsSquares<Norm>) {
      if (job_.k <= 4) return scan_for_nearest<Norm, kCoordinates, 4>;
    }
    return scan_for_nearest<Norm, kCoordinates, kMostNeighbours>;
  }

  template <class Norm>
  Kernel kernel() const {
    return job_.pairs.d <= 3 ? kernel<Norm, 3>() : kernel<Norm, kMostCoordinates>();
  }

  const Nearest& job_;
  std::int64_t width_;
  Merges merges_;
};

}  // namespace pullback::gpu
