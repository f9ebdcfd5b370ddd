#include <bit>

#include "gpu/launches.h"
#include "gpu/pairs/distances.h"
#include "gpu/pairs/pair_lanes.h"
#include "gpu/pairs/pair_tile.h"
#include "gpu/runtime/runtime.h"

namespace pullback::gpu {
namespace {

constexpr PairSlot kTiesWith = kFourth;
constexpr int kTall = 4;

/// Writes the unsafe pairs among kSide rows of a patch. The block goes over them together, so that
/// rows of zeros, of infinities or of huge values cost a few passes, however many they are.
template <bool kSquares, class W>
PULLBACK_OUT_OF_LINE void rescale_rows(const DistancesArgs<W>& args, std::uint32_t index,
                                       int first_row, Marks marks) {
  Patch patch = args.patches[index];
  patch.i += first_row;
  patch.rows = count_below(patch.rows, first_row, kSide);
  const PairTile<W, 1> tile(args.points, patch);
  const auto distances = rescaled_distances<kSquares>(args.points.constants, tile, marks);
  tile.for_each_pair([&](int pair, std::int64_t i, std::int64_t j) {
    if (Marks::has(marks.unsafe, pair)) args.write(patch, i, j, distances[pair]);
  });
}

template <class Norm, class W, int kDown>
PULLBACK_KERNEL(2)
void measure_distances(PULLBACK_ARGUMENT DistancesArgs<W> args) {
  using Tile = PairTile<W, kDown>;
  for (std::uint32_t index = block_index(); index < args.patches.size(); index += grid_size()) {
    const Patch patch = args.patches[index];
    if (patch.rows == 0) continue;
    const Tile tile(args.points, patch);
    const auto totals = plain_totals<Norm>(args.points.constants, tile);
    Marks marks;
    tile.for_each_pair([&](int pair, std::int64_t i, std::int64_t j) {
      if (is_unsafe<Norm>(args.points, totals[pair])) return marks.add(pair, totals[pair]);
      args.write(patch, i, j, plain_distance<Norm>(args.points, totals[pair]));
    });

    if constexpr (Norm::kSumsPowers) {
      PULLBACK_ROLLED
      for (int first_row = 0; Tile::any(marks.unsafe != 0); first_row += kSide) {
        if (Tile::any(marks.unsafe % (1U << Tile::kAcross) != 0)) {
          rescale_rows<kSumsSquares<Norm>>(args, index, first_row, marks);
        }
        marks = {marks.unsafe >> Tile::kAcross, marks.overflowed >> Tile::kAcross};
      }
    }
  }
}

template <class Norm, class W>
PULLBACK_KERNEL(2)
void measure_in_lanes(PULLBACK_ARGUMENT DistancesArgs<W> args) {
  const int row = thread_index() / args.lanes / args.patches.width();
  const int column = thread_index() / args.lanes % args.patches.width();
  for (std::uint32_t index = block_index(); index < args.patches.size(); index += grid_size()) {
    const Patch patch = args.patches[index];
    if (row >= patch.rows || column >= patch.columns) continue;
    const std::int64_t i = patch.i + row;
    const std::int64_t j = patch.j + column;
    const auto pair = args.points.pair(patch.origin, i, j);
    const PairLanes<W, kCheapSteps<Norm, W>> lanes(args.points, pair, args.lanes);
    const Lane<W> distance = measure_one<Norm>(args.points, lanes);
    if (thread_index() % args.lanes == 0) args.write(patch, i, j, distance);
  }
}

template <class W>
PULLBACK_KERNEL(2)
void count_ties(PULLBACK_ARGUMENT DistancesArgs<W> args) {
  using V = Lane<W>;
  for (std::uint32_t index = block_index(); index < args.patches.size(); index += grid_size()) {
    const Patch patch = args.patches[index];
    const PairTile<W, 1> tile(args.points, patch);
    typename PairTile<W, 1>::Grid norms{};
    tile.for_each_pair([&](int pair, std::int64_t i, std::int64_t j) {
      norms[pair] = args.ties_with.template get<W>(patch.origin[kTiesWith], i, j);
    });
    const auto ties = tile.template reduce<math::Sum>(
        [&](int pair, V total, V v) { return total + math::Extreme::tie(v, norms[pair]); });
    tile.for_each_pair(
        [&](int pair, std::int64_t i, std::int64_t j) { args.write(patch, i, j, ties[pair]); });
  }
}

template <int kDown>
constexpr Measuring kTiles{PairTile<float, kDown>::kRows, PairTile<float, kDown>::kColumns, 0};

int power_of_two_from(std::int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(count, most)));
}

/// Lanes beyond one slab's only wait for each other, so they join only to fill the chip.
Measuring in_lanes(const Pairs& pairs, std::int64_t rows) {
  constexpr std::int64_t kEnoughThreads = 1 << 17;
  constexpr int kMostRows = 8;
  const std::int64_t wanted =
      divide_up(kEnoughThreads, element_count(pairs.batch) * pairs.n * pairs.m);
  const int lanes = power_of_two_from(
      std::min(divide_up(pairs.d, kRun), std::max<std::int64_t>(wanted, kDepth / kRun)),
      kShuffleLanes);
  const int teams = kThreads / lanes;
  const int width = power_of_two_from(pairs.m, teams / power_of_two_from(rows, kMostRows));
  return {teams / width, width, lanes};
}

}  // namespace

Measuring Measuring::of(const Pairs& pairs, std::int64_t most_rows) {
  constexpr std::int64_t kFewestPoints = 8;
  constexpr std::int64_t kLongVector = 256;
  const std::int64_t enough_tiles = std::min<std::int64_t>(128, limits().blocks);
  const std::int64_t rows = std::min(pairs.n, most_rows);
  const std::int64_t columns_of_tiles = element_count(pairs.batch) * (pairs.m / kTiles<1>.width);
  if (std::min(rows, pairs.m) < kFewestPoints ||
      (pairs.d >= kLongVector &&
       columns_of_tiles * divide_up(rows, kTiles<1>.height) < enough_tiles)) {
    return in_lanes(pairs, rows);
  }
  bool has_cheap_steps = false;
  with_p_norm(pairs, [&]<class Norm, class W>(Norm, W) { has_cheap_steps = kCheapSteps<Norm, W>; });
  const bool fills_chip = columns_of_tiles * (rows / kTiles<kTall>.height) >= enough_tiles;
  return has_cheap_steps && fills_chip ? kTiles<kTall> : kTiles<1>;
}

void Measuring::enqueue(const Pairs& pairs, const Patches& patches, const Operand& out,
                        std::int64_t shift, Stream stream) const {
  with_p_norm(pairs, [&]<class Norm, class W>(Norm, W) {
    constexpr int kDown = kCheapSteps<Norm, W> ? kTall : 1;
    const auto kernel = lanes > 0                    ? measure_in_lanes<Norm, W>
                        : height == kTiles<1>.height ? measure_distances<Norm, W, 1>
                                                     : measure_distances<Norm, W, kDown>;
    launch(kernel, DistancesArgs<W>{Points<W>::of(pairs), patches, Matrix::of(out), shift, lanes},
           stream, patches.size());
  });
}

void enqueue(const Distances& job, Stream stream) {
  const Pairs& pairs = job.pairs;
  const Measuring measuring = job.ties_with ? kTiles<1> : Measuring::of(pairs, pairs.n);
  const Patches patches =
      Patches(pairs, {job.out, job.ties_with}, measuring.height, measuring.width).all();
  if (!job.ties_with) return measuring.enqueue(pairs, patches, job.out, 0, stream);
  with_p_norm(pairs, [&]<class Norm, class W>(Norm, W) {
    const DistancesArgs<W> args{.points = Points<W>::of(pairs),
                                .patches = patches,
                                .out = Matrix::of(job.out),
                                .ties_with = Matrix::of(job.ties_with)};
    launch(count_ties<W>, args, stream, patches.size());
  });
}

}  // namespace pullback::gpu
