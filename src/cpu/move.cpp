#include "cpu/move.h"

#include <cstring>

#include "cpu/staging.h"
#include "cpu/streaming.h"

namespace pullback::cpu {
namespace {

class Mover {
 public:
  Mover(const Target& target, const Move& move, const Operand& source)
      : target_(target),
        band_(move.band),
        size_(move.target.element_bytes()),
        tiling_(move.extents, std::array{&move.target, &source}, size_),
        from_(tiling_.walk(source)),
        to_(tiling_.walk(move.target)),
        streams_(source.data != move.target.data &&
                 worth_streaming(move.extents, std::array{&move.target, &source})) {
    if (band_) levels_ = tiling_.walk({.strides = band_->slopes}, 1);
  }

  const Tiling& tiling() const { return tiling_; }

  void drain(Queue& queue) const {
    Stage<kTileBytes> stage;
    TileBuffer masked;
    while (const Queue::Range range = queue.claim()) {
      Odometer tile(tiling_.grid, range.begin);
      for (std::int64_t item = range.begin; item < range.end; ++item, tile.advance()) {
        move_tile(tile, stage, masked);
      }
    }
    if (streams_) target_.flush_streams();
  }

 private:
  /// The bytes of a row that the band keeps.
  struct Window {
    std::int64_t begin;
    std::int64_t end;
  };

  /// `room` is how far the first element of a tile is inside the band.
  Window window(std::int64_t room, std::int64_t row, std::int64_t columns) const {
    if (!band_) return {0, columns * size_};
    room -= row * levels_.first.row_stride;
    const auto at = [&](std::int64_t column) {
      return std::clamp<std::int64_t>(column, 0, columns) * size_;
    };
    if (levels_.first.column_stride > 0) return {0, at(room + 1)};
    if (levels_.first.column_stride < 0) return {at(-room), at(columns)};
    return {0, room >= 0 ? at(columns) : 0};
  }

  static void zero_outside(Window kept, std::byte* row, std::int64_t bytes) {
    if (kept.begin > 0) std::memset(row, 0, kept.begin);
    if (kept.end < bytes) std::memset(row + kept.end, 0, bytes - kept.end);
  }

  void write_row(const std::byte* from, std::byte* to, std::int64_t bytes, Window kept) const {
    if (streams_ && streams_cleanly(to, bytes)) {
      return target_.stream_row(from, to, bytes, kept.begin, kept.end);
    }
    if (from != to) std::memcpy(to + kept.begin, from + kept.begin, kept.end - kept.begin);
    zero_outside(kept, to, bytes);
  }

  void move_tile(const Odometer& tile, Stage<kTileBytes>& stage, TileBuffer& masked) const {
    const std::int64_t rows = tiling_.rows_at(tile);
    const std::int64_t columns = tiling_.columns_at(tile);
    const std::int64_t bytes = columns * size_;
    const Patch to = to_.at(tile);
    Patch from = from_.at(tile);
    const std::int64_t room = band_ ? band_->limit - tile.offset(levels_.grid_strides) : 0;

    // Rows of a cache line or more go straight to their place.
    const bool by_rows = to.column_stride == size_ && bytes >= 64;
    if (band_ && !by_rows) {
      target_.gather(from, rows, columns, masked.data());
      for (std::int64_t row = 0; row < rows; ++row) {
        zero_outside(window(room, row, columns), masked.data() + row * bytes, bytes);
      }
      from = {masked.data(), bytes};
    } else if (from.column_stride != size_ || (!by_rows && from.row_stride != bytes)) {
      from = {stage.load(target_, from, rows, columns, from.dtype), bytes};
    }

    if (!band_ && to.column_stride == size_ && to.row_stride == bytes && from.row_stride == bytes) {
      write_row(from.data, to.data, rows * bytes, {0, rows * bytes});
    } else if (by_rows) {
      for (std::int64_t row = 0; row < rows; ++row) {
        write_row(from.data + row * from.row_stride, to.data + row * to.row_stride, bytes,
                  window(room, row, columns));
      }
    } else if (from.data != to.data) {
      target_.scatter(from.data, from.row_stride, rows, columns, to);
    }
  }

  const Target& target_;
  const std::optional<Move::Band>& band_;
  std::int64_t size_;
  Tiling tiling_;
  Tiling::Walk from_;
  Tiling::Walk to_;
  Tiling::Walk levels_;  ///< The band's sum of indices, walked as if it were an operand.
  bool streams_;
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
              [&](Queue& queue) { mover.drain(queue); });
}

}  // namespace pullback::cpu
