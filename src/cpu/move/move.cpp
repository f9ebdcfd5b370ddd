#include "cpu/move/move.h"

#include "cpu/move/windows.h"
#include "cpu/runtime/parallel.h"
#include "cpu/tiles/non_temporal.h"
#include "cpu/tiles/staging.h"

namespace pullback::cpu {
namespace {

class Mover {
 public:
  Mover(const Target& target, const Move& move, const Operand& source)
      : target_(target),
        band_(move.band),
        accumulates_(move.target.accumulates),
        casts_(source.dtype != move.target.dtype),
        size_(source.element_bytes()),
        tiling_(move.extents, std::array{&move.target, &source}, size_),
        from_(tiling_.walk(source)),
        to_(tiling_.walk(move.target)),
        non_temporal_(source.data != move.target.data && !accumulates_ &&
                      worth_non_temporal(move.extents, std::array{&move.target, &source})) {
    if (band_) levels_ = tiling_.walk({.strides = band_->slopes}, 1);
  }

  const Tiling& tiling() const { return tiling_; }

  void drain(WorkQueue& queue, Workspace& workspace) const {
    auto& [staging, masked] = workspace.emplace<Buffers>();
    while (const WorkQueue::Range range = queue.claim()) {
      Odometer tile(tiling_.grid, range.begin);
      for (std::int64_t item = range.begin; item < range.end; ++item, tile.advance()) {
        if (accumulates_) {
          add_tile(tile, masked);
        } else if (casts_) {
          cast_tile(target_, from_.at(tile), tiling_.rows_at(tile), tiling_.columns_at(tile),
                    to_.at(tile), non_temporal_);
        } else {
          move_tile(tile, staging, masked);
        }
      }
    }
    if (non_temporal_) target_.store_fence();
  }

 private:
  struct Buffers {
    StagingBuffer<kTileBytes> staging;
    TileBuffer masked;
  };

  Windows windows(const Odometer& tile, std::int64_t bytes) const {
    if (!band_) return {0, bytes};
    // How far inside the band the tile starts. Past a tile's size, more makes no difference.
    const std::int64_t room = std::clamp(band_->limit - tile.offset(levels_.grid_strides),
                                         -2 * kTileBytes, 2 * kTileBytes);
    const std::int64_t fall = levels_.first.row_stride;
    if (levels_.first.column_stride < 0) return {-room * size_, bytes, fall * size_, 0};
    const std::int64_t unit = levels_.first.column_stride > 0 ? size_ : bytes;
    return {0, (room + 1) * unit, 0, -fall * unit};
  }

  void write_rows(const MatrixView& from, std::int64_t rows, std::int64_t bytes,
                  const Windows& kept, const MatrixView& to) const {
    if (!non_temporal_ || !suits_non_temporal(to.data, bytes) ||
        (rows > 1 && !suits_non_temporal(to.from(1, 0).data, bytes))) {
      return target_.copy_band(from, rows, bytes, kept, to);
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      target_.copy_row_non_temporal(from.from(row, 0).data, to.from(row, 0).data, bytes,
                                    kept.begin_at(row, bytes), kept.end_at(row, bytes));
    }
  }

  void move_tile(const Odometer& tile, StagingBuffer<kTileBytes>& staging,
                 TileBuffer& masked) const {
    const std::int64_t rows = tiling_.rows_at(tile);
    const std::int64_t columns = tiling_.columns_at(tile);
    const std::int64_t bytes = columns * size_;
    const MatrixView to = to_.at(tile);
    MatrixView from = from_.at(tile);

    // Rows that are neither tiny nor strided go straight to their place.
    const bool by_rows = to.column_stride == size_ && bytes >= 64;
    if (from.column_stride != size_ || (!by_rows && from.row_stride == 0)) {
      from = {staging.load(target_, from, rows, columns, from.dtype), bytes};
    }
    if (!band_ && to.column_stride == size_ && to.row_stride == bytes && from.row_stride == bytes) {
      write_rows(from, 1, rows * bytes, {0, rows * bytes}, to);
    } else if (by_rows) {
      write_rows(from, rows, bytes, windows(tile, bytes), to);
    } else if (band_) {
      target_.copy_band(from, rows, bytes, windows(tile, bytes), {masked.data(), bytes});
      target_.scatter(masked.data(), bytes, rows, columns, to);
    } else if (from.data != to.data) {
      target_.scatter(from.data, from.row_stride, rows, columns, to);
    }
  }

  void add_tile(const Odometer& tile, TileBuffer& masked) const {
    const std::int64_t rows = tiling_.rows_at(tile);
    const std::int64_t columns = tiling_.columns_at(tile);
    if (!band_) return add_to_tile(target_, from_.at(tile), rows, columns, to_.at(tile));

    // Only the columns that some row keeps are touched.
    std::int64_t bytes = columns * size_;
    Windows kept = windows(tile, bytes);
    const std::int64_t begin = std::min(kept.begin_at(0, bytes), kept.begin_at(rows - 1, bytes));
    bytes = std::max(kept.end_at(0, bytes), kept.end_at(rows - 1, bytes)) - begin;
    if (bytes <= 0) return;
    kept.begin -= begin;
    kept.end -= begin;

    MatrixView from = from_.at(tile).from(0, begin / size_);
    if (rows > 1) {
      const MatrixView staged{masked.data(), bytes, size_, from.dtype};
      if (from.column_stride != size_) {
        target_.gather(from, rows, bytes / size_, staged.data);
        from = staged;
      }
      target_.copy_band(from, rows, bytes, kept, staged);
      from = staged;
    }
    add_to_tile(target_, from, rows, bytes / size_, to_.at(tile).from(0, begin / size_));
  }

  const Target& target_;
  const std::optional<Move::Band>& band_;
  bool accumulates_;
  bool casts_;
  std::int64_t size_;  ///< Of the source's elements.
  Tiling tiling_;
  Tiling::Walk from_;
  Tiling::Walk to_;
  Tiling::Walk levels_;  ///< The band's sum of indices, walked as if it were an operand.
  bool non_temporal_;
};

}  // namespace

void run_move(const Context& ctx, const Target& target, const Move& move) {
  auto element = move.fill;
  const Operand source = move.source ? move.source
                                     : Operand{element.data(), move.target.dtype,
                                               Strides::filled(move.extents.size(), 0)};
  const Mover mover(target, move, source);
  const Tiling& tiling = mover.tiling();
  in_parallel(ctx, tiling.groups, tiling.rows * tiling.columns,
              [&](WorkQueue& queue, Workspace& workspace) { mover.drain(queue, workspace); });
}

}  // namespace pullback::cpu
