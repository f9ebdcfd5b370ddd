#pragma once

#include <cstring>

#include "gpu/runtime/runtime.h"
#include "gpu/tiles/pack.h"
#include "gpu/tiles/tiler.h"

// The kernel of every move. A Fragment says what becomes of a thread's part of one tile.
namespace pullback::gpu {

// A band is walked as an operand of bytes, whose offset is the sum of the indices times the slopes.
enum MoveSlot : std::uint8_t { kSource, kBand, kTarget = kFirstOutput };

struct MoveArgs {
  std::uint64_t fill;
  std::int64_t limit;
  Tiling tiling;
};

/// A bit for each lane that the band keeps.
template <int kLanes>
PULLBACK_DEVICE std::uint32_t kept_lanes(const MoveArgs& args, const ThreadCoord& coord,
                                         std::int64_t first_lane) {
  const TiledOperand& band = args.tiling.operands[kBand];
  if (band.access == Access::Absent) return (1U << kLanes) - 1;
  constexpr std::int64_t kFar = 1 << 20;  // Beyond any tile.
  const std::int64_t room = args.limit - first_lane;
  const auto near_room = static_cast<int>(room < -kFar ? -kFar : (room < kFar ? room : kFar));
  std::uint32_t kept = 0;
  for_each_lane<kLanes>(band, coord, [&](int lane, int offset) {
    if (offset <= near_room) kept |= 1U << lane;
  });
  return kept;
}

template <class Fragment>
PULLBACK_KERNEL(4)
void move_elements(PULLBACK_ARGUMENT MoveArgs args) {
  constexpr int kAhead = Fragment::kAhead;
  const ThreadCoord coord = args.tiling.coord_of<Fragment::kLanes>(thread_index());
  for (std::uint32_t index = block_index(); index < args.tiling.ranges; index += grid_size()) {
    const TileRange range = args.tiling.range_at(index);
    Cursor<Fragment::kLanes> cursor;
    for (std::uint32_t tile = range.begin; tile < range.end; tile += kAhead) {
      std::array<Fragment, kAhead> fragments;
      PULLBACK_UNROLLED
      for (int ahead = 0; ahead < kAhead; ++ahead) {
        cursor.move_to(args.tiling, coord, tile + ahead, range.end);
        fragments[ahead].fetch(args, coord, cursor);
      }
      PULLBACK_UNROLLED
      for (int ahead = 0; ahead < kAhead; ++ahead) fragments[ahead].write(args, coord);
    }
  }
}

/// The sizes are those of the elements in the Fragment's packs.
template <class Fragment>
void enqueue_walk(const Move& move, int source_bytes, int target_bytes, Stream stream) {
  static std::byte never_read;
  Operand band;
  if (move.band) band = {&never_read, DType::UInt8, move.band->slopes};
  Tiler::Operands operands{};
  operands[kSource] = &move.source;
  operands[kBand] = &band;
  operands[kTarget] = &move.target;
  Tiler tiler(move.extents, operands, kPackBytes / Fragment::kLanes);
  tiler.widen(kSource, source_bytes);
  tiler.widen(kTarget, target_bytes);

  // No index comes near this, so that the kernel's subtraction cannot overflow.
  constexpr std::int64_t kEndless = std::int64_t{1} << 62;
  MoveArgs args{0, move.band ? std::clamp(move.band->limit, -kEndless, kEndless) : 0,
                tiler.tiling(1)};
  std::memcpy(&args.fill, move.fill.data(), sizeof(args.fill));
  launch(move_elements<Fragment>, args, stream, args.tiling.ranges, tiler.threads());
}

/// For a move that casts or accumulates.
void enqueue_converting(const Move& move, Stream stream);

}  // namespace pullback::gpu
