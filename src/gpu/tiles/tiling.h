#pragma once

#include <algorithm>
#include <cstddef>

#include "gpu/common/encoding.h"
#include "gpu/common/odometer.h"

// How sweeps and moves walk a shape. It is cut into tiles: boxes of planes, rows and columns, which
// a block visits one after another. A tile's points are numbered in slots, and each thread has a
// pack of neighbouring slots, as many as make 16 bytes. Offsets within a tile have 32 bits, and
// those of the tile itself 64.
namespace pullback::gpu {

inline constexpr int kPackBytes = 16;

/// Inputs take the first slots, and outputs those from here on.
inline constexpr int kFirstOutput = 4;

enum BoxAxis : std::uint8_t { kPlane, kRow, kColumn };
using Box = std::array<int, 3>;

enum class Access {
  Absent,
  Repeated,   ///< A pack's lanes are all one element.
  Packed,     ///< They are next to each other, and aligned to 16 bytes.
  Scattered,  ///< They lie in any other way.
  Reduced,
};

struct TiledOperand {
  std::byte* data;
  Box strides;      ///< In bytes, like the next two.
  int lane_stride;  ///< From one lane to the next in the same row,
  int wrap_stride;  ///< and to one that starts the next row.
  Encoding encoding;
  Access access;
  bool accumulates;

  PULLBACK_MATH int offset_of(const Box& point) const {
    return point[kPlane] * strides[kPlane] + point[kRow] * strides[kRow] +
           point[kColumn] * strides[kColumn];
  }
};

/// A thread's coordinates, the same in every tile.
struct ThreadCoord {
  Box point;            ///< Of its first lane.
  std::uint32_t wraps;  ///< A bit for each lane that starts a new row.
  int lanes;            ///< How many are inside a whole tile.
};

/// The tiles that a block visits in a row.
struct TileRange {
  std::uint32_t begin;
  std::uint32_t end;
  std::uint32_t chunk;  ///< Which of its group's ranges this is.
};

struct Tiling {
  std::array<TiledOperand, kSlots> operands;

  Box extents;
  Box last_extents;                        ///< Of the last tile along each axis,
  std::array<std::uint32_t, 3> edge_bits;  ///< which this bit of a reading marks, if it is smaller.
  Divider plane_slots;
  Divider row_slots;

  /// A pack runs on from one row into the next. So short, odd rows get 16-byte accesses too.
  bool straddles;
  /// The columns from one lane to the next. Where there can be no 16-byte accesses,
  /// neighbouring threads take neighbouring columns, so that each narrow access is coalesced.
  Divider lane_step;

  /// The tiles come in groups, and each group is cut into ranges.
  Divider groups;
  std::uint32_t tiles_per_group;
  std::uint32_t tiles_per_range;
  std::uint32_t ranges;

  Odometer tiles;

  PULLBACK_MATH TileRange range_at(std::uint32_t index) const {
    const auto [chunk, group] = groups.divide(index);
    const std::uint32_t begin = group * tiles_per_group + chunk * tiles_per_range;
    return {begin, std::min(begin + tiles_per_range, (group + 1) * tiles_per_group), chunk};
  }

  PULLBACK_MATH Box extents_at(std::uint32_t at_end) const {
    Box box;
    PULLBACK_UNROLLED
    for (int axis = 0; axis < 3; ++axis) {
      box[axis] = (at_end & edge_bits[axis]) != 0 ? last_extents[axis] : extents[axis];
    }
    return box;
  }

  /// The column that a slot of a row holds.
  template <int kLanes>
  PULLBACK_MATH int column_of(std::uint32_t slot) const {
    const std::uint32_t step = lane_step.divisor;
    return static_cast<int>(step == 1 ? slot : slot / kLanes + slot % kLanes * step);
  }

  template <int kLanes>
  PULLBACK_MATH ThreadCoord coord_of(int thread) const {
    const auto [plane, in_plane] = plane_slots.divide(thread * kLanes);
    const auto [row, in_row] = row_slots.divide(in_plane);
    ThreadCoord coord{
        {static_cast<int>(plane), static_cast<int>(row), column_of<kLanes>(in_row)}, 0, 0};
    PULLBACK_ROLLED
    for (auto lane = row_slots.divisor - in_row; lane < kLanes; lane += row_slots.divisor) {
      coord.wraps |= 1U << lane;
    }
    coord.lanes = lanes_inside<kLanes>(coord.point, extents);
    return coord;
  }

  /// How many of a thread's lanes are inside this tile. They are the first ones.
  template <int kLanes>
  PULLBACK_MATH int lanes_at(const ThreadCoord& coord, std::uint32_t at_end) const {
    if ((at_end & (edge_bits[kPlane] | edge_bits[kRow] | edge_bits[kColumn])) == 0) {
      return coord.lanes;
    }
    return lanes_inside<kLanes>(coord.point, extents_at(at_end));
  }

  static PULLBACK_MATH bool inside(const Box& point, const Box& box) {
    return point[kPlane] < box[kPlane] && point[kRow] < box[kRow] && point[kColumn] < box[kColumn];
  }

  template <int kLanes>
  PULLBACK_MATH int lanes_inside(const Box& point, const Box& box) const {
    if (!inside(point, box)) return 0;
    const int rows = straddles ? box[kRow] - point[kRow] : 1;
    const int columns = rows * box[kColumn] - point[kColumn];
    return std::min(static_cast<int>(lane_step.divide(columns - 1).quotient) + 1, kLanes);
  }
};

/// Takes a thread through the tiles of a range. Most steps are along the fastest axis, and cost an
/// addition for each operand.
template <int kLanes>
class Cursor {
 public:
  /// For each tile in turn. Past the range's end, the thread has no lanes.
  PULLBACK_MATH void move_to(const Tiling& tiling, const ThreadCoord& coord, std::uint32_t tile,
                             std::uint32_t end) {
    const Odometer::Axis& fastest = tiling.tiles.axes[0];
    if (easy_steps_ > 0) {
      if (--easy_steps_ == 0) at_end |= 1;
      PULLBACK_UNROLLED
      for (int slot = 0; slot < kSlots; ++slot) offsets[slot] += fastest.steps[slot];
    } else if (tile < end) {
      const Odometer::Reading origin = tiling.tiles.read(tile);
      at_end = origin.at_end;
      PULLBACK_UNROLLED
      for (int slot = 0; slot < kSlots; ++slot) {
        const TiledOperand& operand = tiling.operands[slot];
        const bool per_thread = coord.lanes > 0 && operand.access != Access::Reduced;
        offsets[slot] = origin.offsets[slot] + (per_thread ? operand.offset_of(coord.point) : 0);
      }
      if (tiling.tiles.rank > 0) {
        easy_steps_ = fastest.extent.divisor - 1 - fastest.extent.divide(tile).remainder;
      }
    }
    lanes = tile < end ? tiling.lanes_at<kLanes>(coord, at_end) : 0;
  }

  Offsets offsets{};  ///< Of the thread's first lane, or for a reduced operand of the tile.
  std::uint32_t at_end = 0;
  int lanes = 0;

 private:
  std::uint32_t easy_steps_ = 0;
};

}  // namespace pullback::gpu
