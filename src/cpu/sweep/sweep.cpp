#include "cpu/sweep/sweep.h"

#include "cpu/backend.h"
#include "cpu/runtime/parallel.h"
#include "cpu/sweep/guard.h"
#include "cpu/sweep/tile_runner.h"
#include "plan/axes.h"

namespace pullback::cpu {
namespace {

using Operands = std::array<const Operand*, kMaxInputs + kMaxOutputs>;

Operands operands_of(const Sweep& sweep) {
  Operands operands{};
  for (int i = 0; i < kMaxInputs; ++i) operands[i] = &sweep.inputs[i];
  for (int i = 0; i < kMaxOutputs; ++i) operands[kMaxInputs + i] = &sweep.outputs[i];
  return operands;
}

std::int64_t lane_bytes_of(const Sweep& sweep) {
  return static_cast<std::int64_t>(size_of(lane_type(sweep.dtype)));
}

/// If nothing is reduced, the tiles are grouped by an input that is `folded`, so that it is folded
/// once.
Tiling tiling_of(const Sweep& sweep, const Operand* folded = nullptr) {
  return {sweep.extents, operands_of(sweep), lane_bytes_of(sweep),
          sweep.reduced < 0 ? folded : &sweep.outputs[sweep.reduced],
          /*small_groups=*/Guard::input_of(sweep) >= 0};
}

/// With too few groups to keep many threads busy, each is cut into ranges of tiles, whose partial
/// totals are merged after.
struct TileRanges {
  /// Whether it is too small to cut, however it is tiled.
  static bool is_small(const Sweep& sweep) {
    return element_count(sweep.extents) <= kElementsPerThread;
  }

  TileRanges(const Sweep& sweep, const Tiling& tiling)
      : bytes(TileReducer::partial_bytes(tiling, tiling.repeated_in(sweep.outputs[sweep.reduced]),
                                         lane_bytes_of(sweep))),
        tiles(tiling.tiles_per_group) {
    if (is_small(sweep)) return;
    constexpr std::int64_t kEnoughTasks = 128;
    constexpr std::int64_t kFewestTasks = 16;
    // Saving and merging a total costs as much as a few terms. A range has 64 terms for each, and
    // up to 256 if that leaves enough tasks.
    const std::int64_t totals = bytes / (2 * lane_bytes_of(sweep));
    const std::int64_t terms = tiling.tiles_per_group * tiling.rows * tiling.columns;
    const std::int64_t smallest =
        std::max((only_adds(sweep) ? 4 : 1) * kElementsPerThread,
                 std::clamp(terms * tiling.groups / kFewestTasks, 64 * totals, 256 * totals));
    tiles = std::max(divide_up(smallest, tiling.rows * tiling.columns),
                     divide_up(tiling.tiles_per_group, divide_up(kEnoughTasks, tiling.groups)));
    tiles = std::min(tiles, tiling.tiles_per_group);
    per_group = divide_up(tiling.tiles_per_group, tiles);
  }

  std::int64_t bytes;
  std::int64_t tiles;
  std::int64_t per_group = 1;
};

bool runs_in_place(const Sweep& sweep) {
  return std::ranges::any_of(sweep.outputs, [&](const Operand& output) {
    return output && std::ranges::count(sweep.inputs, output.data, &Operand::data) > 0;
  });
}

struct MapBuffers {
  explicit MapBuffers(const Routes& routes) : guard(routes), runner(routes) {}

  Guard guard;
  TileRunner runner;
};

void map_tiles(const Routes& routes, WorkQueue& queue, Workspace& workspace) {
  const Tiling& tiling = routes.tiling;
  auto& [guard, runner] = workspace.emplace<MapBuffers>(routes);
  while (const WorkQueue::Range range = queue.claim()) {
    Odometer tile(tiling.grid, range.begin);
    for (std::int64_t item = range.begin; item < range.end; ++item, tile.advance()) {
      if (!guard.skips(tile, tiling.rows_at(tile), tiling.columns_at(tile)))
        runner.run(tile, nullptr);
    }
  }
}

class ReducingSweep {
 public:
  ReducingSweep(const Sweep& sweep, const Routes& routes, std::byte* scratch)
      : routes_(routes),
        tiling_(routes.tiling),
        output_(sweep.reduced),
        reduces_(tiling_.repeated_in(sweep.outputs[output_])),
        ranges_(sweep, tiling_),
        set_on_nan_(sweep.set_on_nan),
        scratch_(scratch) {}

  void run(const Context& ctx) const {
    in_parallel(ctx, tiling_.groups * ranges_.per_group,
                ranges_.tiles * tiling_.rows * tiling_.columns,
                [&](WorkQueue& queue, Workspace& workspace) {
                  reduce_ranges(queue, workspace);
                  if (routes_.non_temporal) routes_.target.store_fence();
                });
    if (ranges_.per_group == 1) return;
    in_parallel(ctx, tiling_.groups, ranges_.per_group * ranges_.bytes / routes_.lane_bytes,
                [&](WorkQueue& queue, Workspace& workspace) {
                  merge_partials(queue, workspace);
                  if (routes_.non_temporal) routes_.target.store_fence();
                });
  }

 private:
  struct Buffers {
    explicit Buffers(const Routes& routes)
        : guard(routes), runner(routes), reducer(routes, routes.sweep.reduced) {}

    Guard guard;
    TileRunner runner;
    TileReducer reducer;
  };

  /// Where a group's totals go.
  struct Place {
    MatrixView view;
    std::int64_t rows;
    std::int64_t columns;
  };

  Place place_of(const Odometer& tile) const {
    return {routes_.outputs[output_].walk.at(tile), reduces_.rows ? 1 : tiling_.rows_at(tile),
            reduces_.columns ? 1 : tiling_.columns_at(tile)};
  }

  void reduce_ranges(WorkQueue& queue, Workspace& workspace) const {
    auto& [guard, runner, reducer] = workspace.emplace<Buffers>(routes_);
    while (const WorkQueue::Range items = queue.claim()) {
      std::int64_t step = items.begin % ranges_.per_group * ranges_.tiles;
      Odometer tile(tiling_.grid, items.begin / ranges_.per_group * tiling_.tiles_per_group + step);
      for (std::int64_t range = items.begin; range < items.end; ++range) {
        const Place place = place_of(tile);
        const std::int64_t end = std::min(step + ranges_.tiles, tiling_.tiles_per_group);
        if (guard.skips(tile, place.rows, place.columns)) {
          for (; step < end; ++step) advance(tile, queue.poller());
        } else {
          while (step < end) step += reduce_some(runner, reducer, tile, end - step, queue.poller());
          ranges_.per_group == 1 ? finish(reducer, place)
                                 : reducer.save_partial(scratch_ + range * ranges_.bytes);
        }
        if (step == tiling_.tiles_per_group) step = 0;
      }
    }
  }

  void advance(Odometer& tile, Poller& poller) const {
    poller.count(tiling_.rows * tiling_.columns);
    tile.advance();
  }

  /// Reduces up to `most` tiles and says how many. Four at a time, they are taken far apart.
  std::int64_t reduce_some(TileRunner& runner, TileReducer& reducer, Odometer& tile,
                           std::int64_t most, Poller& poller) const {
    const std::int64_t gap =
        routes_.takes_four_tiles ? std::min(most, tiling_.full_tiles_ahead(tile)) / 4 : 0;
    const std::int64_t count = gap == 0 ? 1 : 4 * gap;
    for (std::int64_t i = 0; i < count; ++i, advance(tile, poller)) {
      if (gap == 0 || i < gap) runner.run(tile, &reducer, gap);
    }
    return count;
  }

  void merge_partials(WorkQueue& queue, Workspace& workspace) const {
    auto& [guard, runner, reducer] = workspace.emplace<Buffers>(routes_);
    while (const WorkQueue::Range groups = queue.claim()) {
      for (std::int64_t group = groups.begin; group < groups.end; ++group) {
        const Odometer tile(tiling_.grid, group * tiling_.tiles_per_group);
        const Place place = place_of(tile);
        if (guard.skips(tile, place.rows, place.columns)) continue;
        for (std::int64_t range = 0; range < ranges_.per_group; ++range) {
          reducer.merge_partial(scratch_ + (group * ranges_.per_group + range) * ranges_.bytes,
                                place.rows * place.columns);
        }
        finish(reducer, place);
      }
    }
  }

  void finish(TileReducer& reducer, const Place& place) const {
    std::byte* totals = reducer.take_totals();
    const auto finish_loop = routes_.loops.finish;
    if (finish_loop != nullptr &&
        finish_loop(routes_.constants(), totals, place.rows * place.columns) &&
        set_on_nan_ != nullptr) {
      __atomic_store_n(set_on_nan_, 1, __ATOMIC_RELAXED);
    }
    routes_.deliver(output_, totals, place.rows, place.columns, place.view, routes_.non_temporal);
  }

  const Routes& routes_;
  const Tiling& tiling_;
  int output_;
  Tiling::Axes reduces_;
  TileRanges ranges_;
  std::int32_t* set_on_nan_;
  std::byte* scratch_;
};

}  // namespace

std::size_t sweep_scratch_bytes(const Sweep& sweep) {
  if (sweep.reduced < 0 || TileRanges::is_small(sweep)) return 0;
  const Tiling tiling = tiling_of(sweep);
  const TileRanges ranges(sweep, tiling);
  return ranges.per_group == 1 ? 0 : tiling.groups * ranges.per_group * ranges.bytes;
}

bool can_reduce_both(const Sweep& sweep) {
  return tiling_of(sweep).keeps_apart(sweep.outputs[sweep.also_reduced]);
}

void run_sweep(const Context& ctx, const Target& target, const Sweep& sweep, std::byte* scratch) {
  if (sweep.run_if != nullptr && *sweep.run_if == 0) return;
  const FormulaLoops& loops = target.formula_loops(sweep.formula, sweep.dtype);
  const Tiling tiling =
      tiling_of(sweep, loops.fold == nullptr ? nullptr : &sweep.inputs[loops.inputs - 2]);
  const bool non_temporal =
      worth_non_temporal(sweep.extents, operands_of(sweep)) && !runs_in_place(sweep);
  const Routes routes(target, sweep, loops, tiling, non_temporal);
  if (sweep.reduced >= 0) return ReducingSweep(sweep, routes, scratch).run(ctx);
  in_parallel(ctx, tiling.groups * tiling.tiles_per_group, tiling.rows * tiling.columns,
              [&](WorkQueue& queue, Workspace& workspace) {
                map_tiles(routes, queue, workspace);
                if (non_temporal) target.store_fence();
              });
}

}  // namespace pullback::cpu
