#include "cpu/rows/row_runner.h"

#include <cstring>
#include <span>
#include <utility>

#include "cpu/tiles/non_temporal.h"
#include "cpu/tiles/staging.h"
#include "plan/axes.h"

namespace pullback::cpu {
namespace {

using math::RowRole;

std::int64_t row_bytes_of(const RowOperand& operand, std::int64_t columns) {
  return columns * math::values_per_column(operand.role) * operand.element_bytes();
}

bool runs_in_place(const Rows& launch) {
  return std::ranges::any_of(launch.operands, [&](const RowOperand& operand) {
    return operand && math::is_output(operand.role) &&
           std::ranges::count(launch.operands, operand.data, &Operand::data) > 1;
  });
}

bool wants_non_temporal(const Rows& launch) {
  std::int64_t total = 0;
  for (const RowOperand& operand : launch.operands) {
    if (!operand || operand.summed || !math::has_columns(operand.role)) continue;
    const bool is_framed = launch.frame != 0 && operand.role != math::RowRole::Weight;
    const std::int64_t columns = is_framed ? launch.frame / 2 : launch.width;
    std::int64_t bytes = row_bytes_of(operand, operand.column_stride != 0 ? columns : 1);
    for (int axis = 0; axis < launch.extents.size(); ++axis) {
      if (operand.strides[axis] != 0) bytes *= launch.extents[axis];
    }
    total += std::min(bytes, kNonTemporalBytes);
  }
  return total >= kNonTemporalBytes;
}

/// Whether each row is whole, aligned vectors.
bool is_aligned(const RowOperand& operand, std::int64_t width, std::int64_t vector_bytes) {
  std::int64_t bits = std::bit_cast<std::intptr_t>(operand.data) | row_bytes_of(operand, width);
  for (const std::int64_t stride : operand.strides) bits |= stride * operand.element_bytes();
  return bits % vector_bytes == 0;
}

/// A narrow row's block of pairs reaches that far past it.
std::int64_t with_slack(std::int64_t bytes) {
  return round_up(bytes, kLineBytes) + 2 * kLargestBlockBytes;
}

void set_prefetch_distances(RowPort& port, std::int64_t row_bytes) {
  constexpr std::int64_t kBytesAhead = 2048;
  port.far_ahead = port.pitch * divide_up(kBytesAhead, row_bytes);
  port.near_ahead = row_bytes >= kBytesAhead ? kBytesAhead : port.far_ahead;
}

}  // namespace

RowRoutes::RowRoutes(const Target& target, const Rows& launch, const RowTiling& tiling)
    : target(target),
      launch(launch),
      tiling(tiling),
      loops(target.row_loops(launch.formula, launch.dtype)),
      lane_bytes(static_cast<std::int64_t>(size_of(wide_type(launch.dtype)))),
      first{.width = launch.width} {
  if (launch.dtype == DType::Float64) {
    std::memcpy(attributes.data(), launch.attributes.data(), sizeof launch.attributes);
  } else {
    std::ranges::copy(launch.attributes, reinterpret_cast<float*>(attributes.data()));
  }

  const bool is_narrow = tiling.width < 4 * target.vector_bytes / lane_bytes;
  const std::int64_t widest_piece =
      std::min(tiling.width, tiling.piece_columns + RowTiling::kPieceUnit - 1);
  const bool in_place = runs_in_place(launch);
  const bool is_large = !in_place && wants_non_temporal(launch);
  const std::int64_t frame_bytes = launch.frame * static_cast<std::int64_t>(size_of(launch.dtype));
  std::int64_t staged_so_far = launch.frame == 0 ? 0 : with_slack(tiling.rows * frame_bytes);
  non_temporal = is_large && launch.frame != 0;
  for (int i = 0; i < math::kMaxRowOperands; ++i) {
    const RowOperand& operand = launch.operands[i];
    if (operand) first.present |= 1U << i;
    writes_columns |= operand && math::is_output(operand.role) && math::has_columns(operand.role);
    if (!operand || operand.summed || !math::has_columns(operand.role) || tiling.width == 0)
      continue;
    RowPort& port = first.ports[i];
    if (launch.frame != 0 && operand.role != math::RowRole::Weight) {
      const RowOperand*& start = math::is_output(operand.role) ? frame_output : frame_input;
      if (start == nullptr) start = &operand;
      in_frame[i] = (&operand - start) * row_bytes_of(operand, tiling.width);
      port = {.pitch = frame_bytes, .takes_whole_blocks = false};
      continue;
    }
    Route& route = routes[route_count++] = {i, &operand};
    port.is_wide = operand.accumulates || operand.dtype != launch.dtype;
    port.takes_whole_blocks = !in_place;

    if (is_narrow || RowTiling::needs_staging(operand)) {
      route.staged_at = staged_so_far;
      const std::int64_t bytes = tiling.rows * widest_piece * RowTiling::staged_bytes(operand);
      staged_so_far += with_slack(bytes);
      continue;
    }
    const std::int64_t row_bytes = row_bytes_of(operand, tiling.width);
    port.pitch = operand.strides[tiling.row_axis] * operand.element_bytes();
    set_prefetch_distances(port, row_bytes);
    if (tiling.pieces > 1) port.far_ahead = 0;  // That row would not stay in the cache.
    if (!is_large || !math::is_output(operand.role)) continue;
    const bool aligned = is_aligned(operand, tiling.width, target.vector_bytes);
    if (aligned || (!tiling.has_column_sums && row_bytes >= kShortestRaggedRun)) {
      port.misalignment = target.vector_bytes - 1;
      first.aligns_output |= !aligned;
      port.takes_whole_blocks = false;
      non_temporal = true;
    }
  }
}

MatrixView RowRoutes::view(const RowOperand& operand, const Odometer& tile) const {
  const std::int64_t size = operand.element_bytes();
  const std::int64_t stride = operand.strides[tiling.row_axis];
  const std::int64_t offset =
      tile.offset(operand.strides) + tile[tiling.row_axis] * (tiling.rows - 1) * stride;
  return {operand.data + offset * size, stride * size, operand.column_stride * size, operand.dtype};
}

RowRunner::RowRunner(const RowRoutes& routes) : routes_(routes), tile_(routes.first) {
  for (int i = 0; routes.launch.frame != 0 && i < math::kMaxRowOperands; ++i) {
    tile_.ports[i].data = buffer_.data() + routes.in_frame[i];
  }
}

void RowRunner::run(const Odometer& tile, std::int64_t piece) {
  const std::span routes(routes_.routes.data(), routes_.route_count);
  tile_.rows = routes_.rows_at(tile);
  tile_.first_column = routes_.tiling.first_column(piece);
  tile_.columns = routes_.tiling.first_column(piece + 1) - tile_.first_column;
  const auto view_of = [&](const RowOperand& operand) {
    return routes_.view(operand, tile)
        .from(0, tile_.first_column * math::values_per_column(operand.role));
  };

  for (const auto& [i, operand, staged_at] : routes) {
    RowPort& port = tile_.ports[i];
    const MatrixView view = view_of(*operand);
    if (staged_at < 0) {
      port.data = view.data;
      continue;
    }
    const bool repeats = view.row_stride == 0;
    port.data = buffer_.data() + staged_at;
    port.pitch = repeats ? 0 : tile_.columns * RowTiling::staged_bytes(*operand);
    if (math::is_output(operand->role)) continue;
    const Staging wanted{view.data, repeats ? 1 : tile_.rows,
                         tile_.columns * math::values_per_column(operand->role)};
    if (std::exchange(staged_[i], wanted) != wanted) {
      routes_.target.gather(view, wanted.rows, wanted.columns, port.data);
    }
  }

  const std::int64_t frame = routes_.launch.frame;
  if (frame != 0) {
    routes_.target.gather(routes_.view(*routes_.frame_input, tile), tile_.rows, frame,
                          buffer_.data());
  }
  routes_.loops.run(routes_.attributes.data(), tile_);
  if (frame != 0) {
    store_tile(routes_.target, {buffer_.data(), routes_.launch.dtype, frame}, tile_.rows, frame,
               routes_.view(*routes_.frame_output, tile), routes_.non_temporal);
  }

  for (const auto& [i, operand, staged_at] : routes) {
    if (staged_at < 0 || !math::is_output(operand->role) || tile_.pass == RowPass::Measure)
      continue;
    const std::int64_t columns = tile_.columns * math::values_per_column(operand->role);
    std::byte* staged = tile_.ports[i].data;
    if (operand->accumulates) {
      add_to_tile(routes_.target, {staged, wide_type(operand->dtype), columns}, tile_.rows, columns,
                  view_of(*operand));
    } else {
      store_tile(routes_.target, {staged, operand->dtype, columns}, tile_.rows, columns,
                 view_of(*operand));
    }
  }
}

}  // namespace pullback::cpu
