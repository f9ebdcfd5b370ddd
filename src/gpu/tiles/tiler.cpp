#include "gpu/tiles/tiler.h"

#include <cstdlib>
#include <numeric>

#include "gpu/runtime/limits.h"
#include "plan/axes.h"

namespace pullback::gpu {
namespace {

constexpr std::array kBoxAxes = {kPlane, kRow, kColumn};

// Widths of a tile in packs, best first.
using Widths = std::array<int, 5>;
constexpr Widths kLongRuns = {256, 128, 64, 32, 16};
// For a reduction, whose last step costs most.
constexpr Widths kManySteps = {32, 64, 128, 256, 16};
constexpr Widths kSquare = {8, 16, 32, 64, 256};  // A transposed operand uses its sectors whole.
constexpr double kFullEnough = 0.9;

// Short ranges even out the last wave of blocks, and longer ones pay for a block's start.
constexpr std::int64_t kManyRanges = 2048;
constexpr std::int64_t kShortestRange = 2;
constexpr std::int64_t kLongestRange = 8;

}  // namespace

Tiler::Tiler(const Shape& extents, const Operands& operands, int element_bytes, int reduced)
    : extents_(extents),
      operands_(operands),
      lanes_(kPackBytes / element_bytes),
      reduced_(reduced) {
  slot_bytes_.fill(element_bytes);
  for (const Operand*& operand : operands_) {
    if (operand != nullptr && !*operand) operand = nullptr;
  }
  for (int axis = 0; reduced >= 0 && axis < extents.size(); ++axis) {
    if (operands_[reduced]->strides[axis] == 0) reduced_axes_ |= 1U << axis;
  }
  choose_axes();
  choose_extents();
}

/// The two innermost axes and the longest of the rest, among those whose offsets within a tile fit
/// 32 bits.
void Tiler::choose_axes() {
  for (int axis = extents_.size() - 1; axis >= 0; --axis) {
    const std::int64_t reach = std::min<std::int64_t>(extents_[axis], kThreads * lanes_) + lanes_;
    const std::int64_t longest_stride = limits().tile_bytes / (4 * reach);
    const bool fits = std::ranges::all_of(operands_, [&](const Operand* operand) {
      return operand == nullptr ||
             std::abs(operand->strides[axis]) * operand->element_bytes() <= longest_stride;
    });
    if (!fits) continue;
    if (cut_.axes[kColumn] < 0) {
      cut_.axes[kColumn] = axis;
    } else if (cut_.axes[kRow] < 0) {
      cut_.axes[kRow] = axis;
    } else if (extents_[axis] > extent(kPlane)) {
      cut_.axes[kPlane] = axis;
    }
  }
}

void Tiler::choose_extents() {
  const std::int64_t columns = extent(kColumn);
  const std::int64_t odd_rows_in_step = lanes_ / std::gcd(columns, lanes_);
  if (odd_rows_in_step > 1 && extent(kRow) > 1 && odd_rows_in_step * columns <= kThreads * lanes_) {
    cut_ = cut_with(static_cast<int>(columns), true);
    return;
  }
  double best = 0;
  for (const int width : reduced_ >= 0 ? kManySteps : (crosses_rows() ? kSquare : kLongRuns)) {
    const std::int64_t packs = std::min<std::int64_t>(width, divide_up(columns, lanes_));
    const Cut cut = cut_with(static_cast<int>(packs) * lanes_, false);
    if (const double filled = fill(cut); filled > best) {
      best = filled;
      cut_ = cut;
    }
    if (best >= kFullEnough) break;
  }
}

Tiler::Cut Tiler::cut_with(int columns, bool straddles) const {
  const int slots = kThreads * lanes_;
  Cut cut{cut_.axes, {1, slots / columns, columns}, straddles};
  if (cut.extents[kRow] >= extent(kRow)) {
    cut.extents[kRow] = static_cast<int>(extent(kRow));
    cut.extents[kPlane] =
        static_cast<int>(std::min<std::int64_t>(slots / plane_slots(cut), extent(kPlane)));
  } else {
    // Whole packs, so that the next tile is aligned too.
    cut.extents[kRow] -= cut.extents[kRow] % (lanes_ / std::gcd(columns, lanes_));
  }
  return cut;
}

/// The fraction of a full block's lanes that have a point.
double Tiler::fill(const Cut& cut) const {
  double points = 1;
  for (const BoxAxis axis : kBoxAxes) {
    const std::int64_t tiles = divide_up(extent(axis), cut.extents[axis]);
    points *= static_cast<double>(extent(axis)) / static_cast<double>(tiles);
  }
  return points / (kThreads * lanes_);
}

bool Tiler::crosses_rows() const {
  return std::ranges::any_of(operands_, [&](const Operand* operand) {
    if (operand == nullptr) return false;
    const std::int64_t along_rows = std::abs(stride(*operand, kRow));
    return along_rows != 0 && along_rows < std::abs(stride(*operand, kColumn));
  });
}

bool Tiler::interleaves() const {
  if (cut_.straddles) return false;
  if (reduced_ >= 0) return extents_.size() > 1 && extent(kColumn) % lanes_ != 0;
  for (int slot = kFirstOutput; slot < kSlots; ++slot) {
    if (operands_[slot] != nullptr && !packs(slot)) return true;
  }
  return false;
}

bool Tiler::packs(int slot) const {
  const Operand& operand = *operands_[slot];
  const std::int64_t bytes = operand.element_bytes();
  if (bytes != slot_bytes_[slot] || stride(operand, kColumn) != 1) return false;
  if (cut_.straddles && stride(operand, kRow) != extent(kColumn)) return false;
  for (int axis = 0; axis < extents_.size(); ++axis) {
    if (axis == cut_.axes[kColumn] || (cut_.straddles && axis == cut_.axes[kRow])) continue;
    if (operand.strides[axis] * bytes % kPackBytes != 0) return false;
  }
  return reinterpret_cast<std::uintptr_t>(operand.data) % kPackBytes == 0;
}

TiledOperand Tiler::tiled(int slot, int lane_step) const {
  const Operand& operand = *operands_[slot];
  TiledOperand tiled{operand.data,       {}, 0, 0, Encoding::of(operand.dtype), Access::Scattered,
                     operand.accumulates};
  for (const BoxAxis axis : kBoxAxes) {
    tiled.strides[axis] = static_cast<int>(stride(operand, axis) * operand.element_bytes());
  }
  tiled.lane_stride = tiled.strides[kColumn] * lane_step;
  tiled.wrap_stride =
      cut_.straddles ? tiled.strides[kRow] - (cut_.extents[kColumn] - 1) * tiled.lane_stride : 0;
  if (tiled.lane_stride == 0 && tiled.wrap_stride == 0) {
    tiled.access = Access::Repeated;
  } else if (lane_step == 1 && packs(slot)) {
    tiled.access = Access::Packed;
  }
  return tiled;
}

void Tiler::add_axis(Tiling& tiling, int axis) const {
  const std::int64_t size = tile_extent(axis);
  const std::int64_t tiles = divide_up(extents_[axis], size);
  if (tiles == 1) return;
  Offsets steps{};
  for (int slot = 0; slot < kSlots; ++slot) {
    if (const Operand* operand = operands_[slot]) {
      steps[slot] = operand->strides[axis] * operand->element_bytes() * size;
    }
  }
  const std::uint32_t bit = tiling.tiles.add_axis(tiles, steps);
  for (const BoxAxis own : kBoxAxes) {
    if (cut_.axes[own] != axis || extents_[axis] % size == 0) continue;
    tiling.last_extents[own] = static_cast<int>(extents_[axis] % size);
    tiling.edge_bits[own] = bit;
  }
}

Tiling Tiler::tiling(std::int64_t steps_per_range) const {
  Tiling tiling{};
  const int lane_step = interleaves() ? cut_.extents[kColumn] / lanes_ : 1;
  for (int slot = 0; slot < kSlots; ++slot) {
    if (operands_[slot] != nullptr) tiling.operands[slot] = tiled(slot, lane_step);
  }
  if (reduced_ >= 0) tiling.operands[reduced_].access = Access::Reduced;
  for (const BoxAxis axis : kBoxAxes) {
    tiling.extents[axis] =
        static_cast<int>(std::min<std::int64_t>(cut_.extents[axis], extent(axis)));
  }
  tiling.plane_slots = Divider::by(plane_slots(cut_));
  tiling.row_slots = Divider::by(cut_.extents[kColumn]);
  tiling.straddles = cut_.straddles;
  tiling.lane_step = Divider::by(lane_step);

  for (const bool reduced : {true, false}) {
    for (int axis = extents_.size() - 1; axis >= 0; --axis) {
      if (reduces_axis(axis) == reduced) add_axis(tiling, axis);
    }
  }

  const std::int64_t tiles = tiling.tiles.size;
  const std::int64_t per_set = steps();
  const bool splits_sets = steps_per_range < per_set;
  const std::int64_t wanted = std::clamp(tiles / kManyRanges, kShortestRange, kLongestRange);
  tiling.groups = Divider::by(splits_sets ? tiles / per_set : 1);
  tiling.tiles_per_group = splits_sets ? per_set : tiles;
  tiling.tiles_per_range = splits_sets ? steps_per_range : round_up(wanted, per_set);
  tiling.ranges = tiling.groups.divisor * divide_up(tiling.tiles_per_group, tiling.tiles_per_range);
  return tiling;
}

unsigned Tiler::threads() const {
  constexpr int kWarp = 32;
  return round_up(cut_.extents[kPlane] * plane_slots(cut_) / lanes_, kWarp);
}

std::int64_t Tiler::extent(BoxAxis axis) const {
  return cut_.axes[axis] < 0 ? 1 : extents_[cut_.axes[axis]];
}

std::int64_t Tiler::stride(const Operand& operand, BoxAxis axis) const {
  return cut_.axes[axis] < 0 ? 0 : operand.strides[cut_.axes[axis]];
}

std::int64_t Tiler::tile_extent(int axis) const {
  for (const BoxAxis own : kBoxAxes) {
    if (cut_.axes[own] == axis) return cut_.extents[own];
  }
  return 1;
}

std::int64_t Tiler::count_tiles(bool reduced) const {
  std::int64_t tiles = 1;
  for (int axis = 0; axis < extents_.size(); ++axis) {
    if (reduces_axis(axis) == reduced) tiles *= divide_up(extents_[axis], tile_extent(axis));
  }
  return tiles;
}

int Tiler::plane_slots(const Cut& cut) const {
  return static_cast<int>(round_up(cut.extents[kRow] * cut.extents[kColumn], lanes_));
}

}  // namespace pullback::gpu
