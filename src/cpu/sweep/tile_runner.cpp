#include "cpu/sweep/tile_runner.h"

#include <cstring>

namespace pullback::cpu {
namespace {

alignas(8) constexpr std::array<std::byte, 8> kZero{};

Routes::Route route(const Tiling& tiling, const Operand& operand, DType dtype) {
  Routes::Route route{tiling.walk(operand), dtype, static_cast<std::int64_t>(size_of(dtype))};
  const MatrixView& view = route.walk.first;
  const bool spans_rows = tiling.short_rows && tiling.rows > 1;
  route.repeats = view.column_stride == 0 && (!spans_rows || view.row_stride == 0);
  const bool contiguous = view.column_stride == route.size &&
                          (!spans_rows || view.row_stride == tiling.columns * route.size);
  route.accumulates = operand.accumulates;
  route.staged = operand.dtype != dtype || !(contiguous || route.repeats) || route.accumulates;
  return route;
}

}  // namespace

Routes::Routes(const Target& target, const Sweep& sweep, const Tiling& tiling, bool non_temporal)
    : target(target),
      tiling(tiling),
      loops(target.formula_loops(sweep.formula, sweep.dtype)),
      reduced(sweep.reduced),
      lane_bytes(static_cast<std::int64_t>(size_of(lane_type(sweep.dtype)))),
      block(4 * target.vector_bytes / lane_bytes),
      non_temporal(non_temporal) {
  const DType lanes = lane_type(sweep.dtype);
  for (int i = 0; i < loops.inputs; ++i) {
    const bool wide = i >= loops.inputs - loops.wide_inputs;
    if (sweep.inputs[i]) inputs[i] = route(tiling, sweep.inputs[i], wide ? lanes : sweep.dtype);
  }
  for (int i = 0; i < kMaxOutputs; ++i) {
    const Operand& output = sweep.outputs[i];
    const DType stored = output.accumulates ? wide_type(sweep.dtype) : sweep.dtype;
    if (output) outputs[i] = route(tiling, output, i == reduced ? lanes : stored);
  }

  const auto same_in_all_or_direct = [](const Route& input) {
    return input.size == 0 || !(input.staged || input.repeats) ||
           input.walk.grid_strides.back() == 0;
  };
  takes_four_tiles = loops.apply_to_four_tiles != nullptr && tiling.tiles_per_group >= 4 &&
                     std::ranges::all_of(inputs, same_in_all_or_direct);

  if (lanes == DType::Float32) constants_ = math::constants_for<float>(sweep.parameters);
  if (lanes == DType::Float64) constants_ = math::constants_for<double>(sweep.parameters);
  if (lanes == DType::Int32) constants_ = math::constants_for<std::uint32_t>(sweep.parameters);
  if (lanes == DType::Int64) constants_ = math::constants_for<std::uint64_t>(sweep.parameters);
}

void Routes::deliver(int output, std::byte* buffer, std::int64_t rows, std::int64_t columns,
                     const MatrixView& to, bool bypasses_cache) const {
  const Staged staged{buffer, outputs[output].dtype, columns};
  if (outputs[output].accumulates) return add_to_tile(target, staged, rows, columns, to);
  store_tile(target, staged, rows, columns, to, bypasses_cache);
}

TileRunner::TileRunner(const Routes& routes) : routes_(routes), constants_(routes.constants()) {
  args_.prefetches = routes.non_temporal;
  args_.reduced = routes.reduced;
  for (int i = 0; i < kMaxOutputs; ++i) args_.unrounded[i] = routes.outputs[i].accumulates;
  for (int i = 0; i < routes.loops.inputs; ++i) {
    args_.inputs[i] = kZero.data();
    args_.repeats[i] = routes.inputs[i].size == 0 || routes.inputs[i].repeats;
  }
}

void TileRunner::run(const Odometer& tile, TileReducer* reducer, std::int64_t gap) {
  four_tiles_ = gap != 0;
  const Tiling& tiling = routes_.tiling;
  const std::int64_t rows = tiling.rows_at(tile);
  const std::int64_t columns = tiling.columns_at(tile);
  std::array<std::int64_t, kMaxInputs> input_pitches{};
  std::array<std::int64_t, kMaxOutputs> output_pitches{};

  for (int i = 0; i < routes_.loops.inputs; ++i) {
    const Routes::Route& input = routes_.inputs[i];
    if (input.size == 0) continue;
    if (input.staged) {
      const std::int64_t width = input.repeats ? 1 : columns;
      args_.inputs[i] =
          input_buffers_[i].load(routes_.target, input.walk.at(tile), rows, width, input.dtype);
      input_pitches[i] = width * input.size;
    } else {
      args_.inputs[i] = input.walk.at(tile).data;
      input_pitches[i] = input.walk.first.row_stride;
    }
    if (four_tiles_) args_.gaps[i] = gap * input.walk.grid_strides.back();
  }

  for (int i = 0; i < kMaxOutputs; ++i) {
    const Routes::Route& output = routes_.outputs[i];
    if (i == routes_.reduced) {
      const TileReducer::Slot slot = reducer->slot_for(rows, columns);
      args_.outputs[i] = slot.data;
      output_pitches[i] = slot.pitch;
      args_.mode = slot.mode;
    } else if (output.size != 0) {
      args_.outputs[i] = output.staged ? output_buffers_[i].data() : output.walk.at(tile).data;
      output_pitches[i] = output.staged ? columns * output.size : output.walk.first.row_stride;
    }
  }

  const std::int64_t runs = tiling.short_rows ? 1 : rows;
  const std::int64_t count = tiling.short_rows ? rows * columns : columns;
  for (std::int64_t run = 0; run < runs; ++run) {
    if (run > 0) {
      for (int i = 0; i < kMaxInputs; ++i) args_.inputs[i] += input_pitches[i];
      for (int i = 0; i < kMaxOutputs; ++i) args_.outputs[i] += output_pitches[i];
    }
    routes_.non_temporal ? run_non_temporal(args_, count) : run_loop(args_, count);
  }

  for (int i = 0; i < kMaxOutputs; ++i) {
    const Routes::Route& output = routes_.outputs[i];
    if (!output.staged || i == routes_.reduced) continue;
    routes_.deliver(i, output_buffers_[i].data(), rows, columns, output.walk.at(tile));
  }
}

void TileRunner::run_non_temporal(LoopArgs args, std::int64_t count) {
  PageOffsets offsets;
  for (int i = 0; i < routes_.loops.inputs; ++i) {
    if (!args.repeats[i]) offsets.add_input(args.inputs[i]);
  }
  for (int i = 0; i < kMaxOutputs; ++i) {
    const Routes::Route& output = routes_.outputs[i];
    if (output.size == 0 || output.staged || i == routes_.reduced) continue;
    if (!suits_non_temporal(args.outputs[i], count * output.size)) continue;
    args.non_temporal_stores[i] = offsets.add_output(args.outputs[i], output_buffers_[i].data());
    args.outputs[i] = args.non_temporal_stores[i].buffer;
  }

  run_loop(args, count);

  for (int i = 0; i < kMaxOutputs; ++i) {
    const NonTemporalStore& bypass = args.non_temporal_stores[i];
    if (bypass.output == nullptr) continue;
    const auto copy_out = [&](std::int64_t begin, std::int64_t end) {
      routes_.target.copy_row_non_temporal(bypass.buffer + begin, bypass.output + begin,
                                           end - begin, 0, end - begin);
    };
    const std::int64_t size = routes_.outputs[i].size;
    const std::int64_t copied = (count & -routes_.block) * size - bypass.lag;
    if (copied > 0 && bypass.head > 0) copy_out(0, bypass.head);
    copy_out(copied > 0 ? bypass.head + copied : 0, count * size);
  }
}

void TileRunner::run_loop(const LoopArgs& args, std::int64_t count) {
  const std::int64_t in_blocks = count & -routes_.block;
  if (in_blocks > 0) apply(args, in_blocks);
  if (in_blocks < count) run_partial_block(args, in_blocks, count - in_blocks);
}

void TileRunner::apply(const LoopArgs& args, std::int64_t count) const {
  (four_tiles_ ? routes_.loops.apply_to_four_tiles : routes_.loops.apply)(constants_, args, count);
}

/// The end of a run is copied out to a whole block, so that it meets the very same instructions.
void TileRunner::run_partial_block(const LoopArgs& args, std::int64_t done, std::int64_t count) {
  LoopArgs block = args;
  block.non_temporal_stores = {};
  for (int i = 0; i < routes_.loops.inputs; ++i) {
    if (args.repeats[i]) continue;
    const std::int64_t size = routes_.inputs[i].size;
    for (int tile = 0; tile < (four_tiles_ ? 4 : 1); ++tile) {
      std::memcpy(partial_inputs_[i].data() + tile * kLargestBlockBytes,
                  args.inputs[i] + tile * args.gaps[i] + done * size, count * size);
    }
    block.inputs[i] = partial_inputs_[i].data();
    block.gaps[i] = kLargestBlockBytes;
  }

  std::array<std::byte*, kMaxOutputs> ends{};
  for (int i = 0; i < kMaxOutputs; ++i) {
    if (args.outputs[i] == nullptr) continue;
    const std::int64_t size = routes_.outputs[i].size;
    const ReduceMode mode = i == args.reduced ? args.mode : ReduceMode::Write;
    ends[i] = args.outputs[i] + (mode == ReduceMode::Horizontal ? done / 4 : done) * size;
    block.outputs[i] = partial_outputs_[i].data();
    if (mode == ReduceMode::Accumulate) std::memcpy(block.outputs[i], ends[i], count * size);
    if (mode == ReduceMode::Horizontal) block.mode = ReduceMode::Write;
  }

  apply(block, routes_.block);
  for (int i = 0; i < kMaxOutputs; ++i) {
    if (ends[i] != nullptr) std::memcpy(ends[i], block.outputs[i], count * routes_.outputs[i].size);
  }
}

}  // namespace pullback::cpu
