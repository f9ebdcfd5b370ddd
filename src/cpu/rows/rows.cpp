#include "cpu/rows/rows.h"

#include <cstring>
#include <memory>
#include <span>

#include "cpu/backend.h"
#include "cpu/rows/row_scalars.h"
#include "cpu/runtime/parallel.h"

namespace pullback::cpu {
namespace {

using Replays = std::array<Replay, RowTiling::kMostRowsInPieces>;

bool is_column_sum(const RowOperand& operand) {
  return operand.summed && operand.role == math::RowRole::ColumnSum;
}

/// The scratch holds a run for each column sum of each chunk, and then Replays for each span.
std::int64_t runs_bytes(const Rows& launch) {
  std::int64_t bytes = 0;
  for (const RowOperand& operand : launch.operands) {
    if (is_column_sum(operand)) bytes += launch.partial_pitch(operand) * operand.element_bytes();
  }
  return bytes * launch.partials;
}

class RowsJob {
 public:
  RowsJob(const Context& ctx, const RowRoutes& routes, std::byte* scratch)
      : ctx_(ctx), routes_(routes), tiling_(routes.tiling), scratch_(scratch) {}

  /// Each thread takes whole chunks.
  void run_chunks() const {
    const std::int64_t elements = tiling_.tiles / tiling_.chunks * tile_elements();
    in_parallel(ctx_, tiling_.chunks, elements, [&](WorkQueue& queue, Workspace& workspace) {
      auto& buffers = workspace.emplace<Buffers>(routes_);
      while (const WorkQueue::Range chunks = queue.claim()) {
        walk(chunks, buffers.scalars, [&](const Place& place) {
          const auto run = [&](RowPass pass, Replay* replays) {
            run_pieces(buffers.runner, place, {0, tiling_.pieces}, pass, replays, queue.poller());
          };
          tiling_.pieces == 1 ? run(RowPass::Whole, nullptr) : replay(place, run);
        });
      }
      fence();
    });
  }

  /// The threads share each pass over each tile.
  void run_spans() const {
    TileScalars scalars(routes_);
    auto* of_spans = reinterpret_cast<Replays*>(scratch_ + runs_bytes(routes_.launch));
    Interrupt interrupt(ctx_.interrupt_check());
    walk({0, 1}, scalars, [&](const Place& place) {
      interrupt.check_if_due();
      interrupt.rethrow_if_raised();
      replay(place, [&](RowPass pass, Replay* replays) {
        const std::int64_t rows = routes_.rows_at(place.tile);
        in_parallel(ctx_, tiling_.spans, tile_elements() / tiling_.spans,
                    [&](WorkQueue& queue, Workspace& workspace) {
                      auto& runner = workspace.emplace<RowRunner>(routes_);
                      while (const WorkQueue::Range spans = queue.claim()) {
                        for (std::int64_t span = spans.begin; span < spans.end; ++span) {
                          Replay* own = of_spans[span].data();
                          std::uninitialized_copy_n(replays, rows, own);
                          run_pieces(runner, place,
                                     {tiling_.first_piece(span), tiling_.first_piece(span + 1)},
                                     pass, own, queue.poller());
                        }
                      }
                      fence();
                    });
        for (const Replays& of_span : std::span(of_spans, tiling_.spans)) {
          for (std::int64_t row = 0; row < rows; ++row) replays[row].merge(of_span[row]);
        }
      });
    });
  }

 private:
  struct Buffers {
    explicit Buffers(const RowRoutes& routes) : runner(routes), scalars(routes) {}

    RowRunner runner;
    TileScalars scalars;
  };

  /// A tile, and its step among those of its chunk.
  struct Place {
    const Odometer& tile;
    RowScalars* scalars;
    std::int64_t chunk;
    std::int64_t step;
    bool is_last;
  };

  std::int64_t tile_elements() const {
    return tiling_.rows * std::max(tiling_.width, RowTiling::kPieceUnit);
  }

  void fence() const {
    if (routes_.non_temporal) routes_.target.store_fence();
  }

  template <class Run>
  void walk(WorkQueue::Range chunks, TileScalars& scalars, const Run& run) const {
    std::int64_t begin = tiling_.first_tile(chunks.begin);
    Odometer tile(tiling_.grid, begin);
    for (std::int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      const std::int64_t end =
          tiling_.chunks == tiling_.tiles ? begin + 1 : tiling_.first_tile(chunk + 1);
      for (std::int64_t step = 0; begin < end; ++begin, ++step, tile.advance()) {
        scalars.load(tile);
        run(Place{tile, scalars.data(), chunk, step, begin + 1 == end});
        scalars.store(tile);
      }
      scalars.finish_sums(chunk);
    }
  }

  /// `run(pass, replays)` goes over all the pieces.
  template <class Run>
  [[gnu::noinline]] void replay(const Place& place, const Run& run) const {
    Replays replays;
    for (;;) {
      Replays probed = replays;
      RowTile probe = routes_.first;
      probe.pass = RowPass::Probe;
      probe.rows = routes_.rows_at(place.tile);
      probe.scalars = place.scalars;
      probe.replays = probed.data();
      for (RowPort& port : probe.ports) port.pitch = 0;
      routes_.loops.run(routes_.attributes.data(), probe);
      if (std::ranges::none_of(probed, &Replay::is_pending)) break;
      run(RowPass::Measure, replays.data());
      std::ranges::for_each(replays, &Replay::finish_pending);
    }
    if (routes_.writes_columns) run(RowPass::Write, replays.data());
  }

  void run_pieces(RowRunner& runner, const Place& place, WorkQueue::Range pieces, RowPass pass,
                  Replay* replays, Poller& poller) const {
    RowTile& tile = runner.tile();
    tile.pass = pass;
    tile.scalars = place.scalars;
    tile.replays = replays;
    for (std::int64_t piece = pieces.begin; piece < pieces.end; ++piece) {
      const bool sums = tiling_.has_column_sums && pass != RowPass::Measure;
      if (sums) open_column_sums(tile, place, piece);
      runner.run(place.tile, piece);
      if (sums) flush_column_sums(tile, place);
      poller.count(tile.rows * std::max(tile.columns, RowTiling::kPieceUnit));
    }
  }

  void open_column_sums(RowTile& tile, const Place& place, std::int64_t piece) const {
    const Rows& launch = routes_.launch;
    std::byte* runs = scratch_;
    for (int i = 0; i < math::kMaxRowOperands; ++i) {
      if (!is_column_sum(launch.operands[i])) continue;
      const std::int64_t pitch = launch.partial_pitch(launch.operands[i]);
      const std::int64_t begin = tiling_.first_column(piece);
      const std::int64_t end =
          piece + 1 == tiling_.pieces ? pitch : tiling_.first_column(piece + 1);
      tile.ports[i].data = runs + (place.chunk * pitch + begin) * routes_.lane_bytes;
      if (place.step == 0) std::memset(tile.ports[i].data, 0, (end - begin) * routes_.lane_bytes);
      runs += launch.partials * pitch * routes_.lane_bytes;
    }
  }

  void flush_column_sums(const RowTile& tile, const Place& place) const {
    const std::int64_t steps_per_run = math::kLongestColumnRun / tiling_.rows;
    if (!place.is_last && (place.step + 1) % steps_per_run != 0) return;
    for (int i = 0; i < math::kMaxRowOperands; ++i) {
      const RowOperand& operand = routes_.launch.operands[i];
      if (!is_column_sum(operand)) continue;
      const std::int64_t at =
          place.chunk * routes_.launch.partial_pitch(operand) + tile.first_column;
      routes_.loops.flush_column_sums(operand.data + at * routes_.lane_bytes, tile.ports[i].data,
                                      tile.columns, place.step < steps_per_run, place.is_last);
    }
  }

  const Context& ctx_;
  const RowRoutes& routes_;
  const RowTiling& tiling_;
  std::byte* scratch_;
};

}  // namespace

std::int64_t partials_of(const Rows& launch) { return RowTiling(launch).chunks; }

std::size_t rows_scratch_bytes(const Rows& launch) {
  const std::int64_t spans = RowTiling(launch).spans;
  return runs_bytes(launch) + (spans > 1 ? spans * sizeof(Replays) : 0);
}

void run_rows(const Context& ctx, const Target& target, const Rows& launch, std::byte* scratch) {
  const RowTiling tiling(launch);
  // A row that is shorter than a block would be staged.
  const bool is_short =
      launch.width * std::int64_t(size_of(wide_type(launch.dtype))) < 4 * target.vector_bytes;
  const RowRoutes routes(is_short ? narrower_than(target) : target, launch, tiling);
  const RowsJob job(ctx, routes, scratch);
  tiling.spans > 1 ? job.run_spans() : job.run_chunks();
}

}  // namespace pullback::cpu
