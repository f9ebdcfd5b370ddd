#include "cpu/sweep/tile_runner.h"

#include <cstring>

namespace pullback::cpu {

TileRunner::TileRunner(const Routes& routes)
    : routes_(routes),
      constants_(routes.constants()),
      spread_(routes.lane_bytes, routes.block / 4, routes.loops.splits_even_and_odd) {
  // Four streams that are only added up are read faster with the hardware's prefetcher alone.
  const bool only_reads = routes.takes_four_tiles && routes.copies_input;
  args_.prefetches = routes.non_temporal && !only_reads;
  for (int i = 0; i < kMaxOutputs; ++i) {
    const Routes::Route& output = routes.outputs[i];
    if (output.size == 0) continue;
    args_.outputs[i].sink = output.dtype == routes.sweep.dtype ? Sink::Stored : Sink::Wide;
  }
  if (routes.sweep.also_reduced >= 0) other_reducer_.emplace(routes, routes.sweep.also_reduced);
}

void TileRunner::run(const Odometer& tile, TileReducer* reducer, std::int64_t gap) {
  const Tiling& tiling = routes_.tiling;
  rows_ = tiling.rows_at(tile);
  columns_ = tiling.columns_at(tile);
  apply_ = gap != 0 ? routes_.loops.apply_to_four_tiles : routes_.loops.apply;
  place_inputs(tile, gap);
  if (routes_.copies_input && tiling.short_rows && reducer != nullptr &&
      reducer->take_in_place(args_.inputs[0].data, rows_, columns_)) {
    return;
  }
  place_outputs(tile, reducer);

  const std::int64_t runs = tiling.short_rows ? 1 : rows_;
  const std::int64_t count = tiling.short_rows ? rows_ * columns_ : columns_;
  for (std::int64_t run = 0; run < runs; ++run) {
    if (run > 0) {
      for (int i = 0; i < kMaxInputs; ++i) args_.inputs[i].data += input_pitches_[i];
      for (int i = 0; i < kMaxOutputs; ++i) args_.outputs[i].data += output_pitches_[i];
    }
    routes_.non_temporal ? run_non_temporal(count) : run_loop(args_, count);
  }
  deliver_outputs(tile);
}

void TileRunner::place_inputs(const Odometer& tile, std::int64_t gap) {
  const FormulaLoops& loops = routes_.loops;
  const int first_wide = loops.inputs - loops.wide_inputs;
  for (int i = 0; i < loops.inputs; ++i) {
    if (i == first_wide && loops.fold != nullptr && place_folded(tile, i)) return;
    const Routes::Route& route = routes_.inputs[i];
    if (route.size == 0) continue;
    const MatrixView view = route.walk.at(tile);
    if (route.staged) {
      const std::int64_t width = staged_width(route.source);
      place_staged(i, input_buffers_[i].load(routes_.target, view, rows_, width, route.dtype),
                   width);
    } else {
      args_.inputs[i] = {view.data, gap == 0 ? 0 : gap * route.walk.grid_strides.back(),
                         route.source};
      input_pitches_[i] = view.row_stride;
    }
  }
}

std::int64_t TileRunner::staged_width(Source source) const {
  return source == Source::Contiguous ? columns_
         : source == Source::Spread   ? spread_.copies(columns_)
                                      : 1;
}

void TileRunner::place_staged(int input, const std::byte* buffer, std::int64_t width) {
  const Routes::Route& route = routes_.inputs[input];
  const bool is_plain = route.source == Source::Spread && columns_ == 1;
  args_.inputs[input] = {buffer, 0, is_plain ? Source::Contiguous : route.source};
  input_pitches_[input] = width * route.size;
  if (args_.inputs[input].source == Source::Spread) args_.spread = spread_.over(rows_, columns_);
}

/// Folds the tile's two wide inputs into the first, unless some of them do not fold.
bool TileRunner::place_folded(const Odometer& tile, int first) {
  const Source source = routes_.inputs[first].source;
  const std::int64_t distinct = source == Source::Contiguous ? columns_ : 1;
  const std::int64_t width = staged_width(source);
  const std::array views{routes_.inputs[first].walk.at(tile),
                         routes_.inputs[first + 1].walk.at(tile)};
  const Folding::Key key{views[0].data, views[1].data, rows_, columns_};
  if (key != folding_.key) {
    const DType dtype = routes_.inputs[first].dtype;
    const std::int64_t count = rows_ * distinct;
    const auto dense = [&](int i) {
      const bool is_ready = views[i].dtype == dtype && count % routes_.block == 0 &&
                            is_one_run(views[i], rows_, distinct);
      return is_ready
                 ? views[i].data
                 : input_buffers_[first + i].load(routes_.target, views[i], rows_, distinct, dtype);
    };
    std::byte* folded = (width == distinct ? folding_.staged : folding_.distinct).data();
    folding_.key = key;
    folding_.serves = routes_.loops.fold(constants_, dense(0), dense(1), folded, count);
    if (width != distinct) {
      routes_.target.gather({folded, routes_.lane_bytes, 0, dtype}, rows_, width,
                            folding_.staged.data());
    }
  }
  if (!folding_.serves) return false;
  place_staged(first, folding_.staged.data(), width);
  args_.inputs[first + 1] = {};
  input_pitches_[first + 1] = 0;
  apply_ = routes_.loops.apply_folded;
  return true;
}

void TileRunner::place_outputs(const Odometer& tile, TileReducer* reducer) {
  for (int i = 0; i < kMaxOutputs; ++i) {
    const Routes::Route& route = routes_.outputs[i];
    if (route.size == 0) continue;
    LoopOutput& output = args_.outputs[i];
    if (i == routes_.sweep.reduced || i == routes_.sweep.also_reduced) {
      TileReducer& own = i == routes_.sweep.reduced ? *reducer : *other_reducer_;
      const TileReducer::Slot slot = own.slot_for(rows_, columns_);
      output = {slot.data, slot.sink};
      output_pitches_[i] = slot.pitch;
    } else {
      output.data = route.staged ? output_buffers_[i].data() : route.walk.at(tile).data;
      output_pitches_[i] = route.staged ? columns_ * route.size : route.walk.first.row_stride;
    }
  }
}

void TileRunner::deliver_outputs(const Odometer& tile) {
  for (int i = 0; i < kMaxOutputs; ++i) {
    const Routes::Route& route = routes_.outputs[i];
    if (route.staged) {
      routes_.deliver(i, output_buffers_[i].data(), rows_, columns_, route.walk.at(tile));
    } else if (i == routes_.sweep.also_reduced) {
      const Tiling::Axes reduces = other_reducer_->reduces();
      routes_.deliver(i, other_reducer_->take_totals(), reduces.rows ? 1 : rows_,
                      reduces.columns ? 1 : columns_, route.walk.at(tile));
    }
  }
}

/// It changes `args_` and puts them back. A copy would load fields that were just stored, and so
/// wait for the last run's stores to drain.
void TileRunner::run_non_temporal(std::int64_t count) {
  PageOffsets offsets;
  for (const LoopInput& input : args_.inputs) {
    if (input.source == Source::Contiguous) offsets.add_input(input.data);
  }
  for (int i = 0; i < kMaxOutputs; ++i) {
    LoopOutput& output = args_.outputs[i];
    if (output.sink != Sink::Stored || routes_.outputs[i].staged) continue;
    if (!suits_non_temporal(output.data, count * routes_.outputs[i].size)) continue;
    if (offsets.add_if_direct(output.data)) {
      output.sink = Sink::Streamed;
      continue;
    }
    output.bypass = offsets.add_output(output.data, output_buffers_[i].data());
    output.data = output.bypass.buffer;
  }

  run_loop(args_, count);

  for (int i = 0; i < kMaxOutputs; ++i) {
    LoopOutput& output = args_.outputs[i];
    const NonTemporalStore& bypass = output.bypass;
    if (output.sink == Sink::Streamed) output.sink = Sink::Stored;
    if (bypass.output == nullptr) continue;
    const auto copy_out = [&](std::int64_t begin, std::int64_t end) {
      routes_.target.copy_row_non_temporal(bypass.buffer + begin, bypass.output + begin,
                                           end - begin, 0, end - begin);
    };
    const std::int64_t size = routes_.outputs[i].size;
    const std::int64_t copied = (count & -routes_.block) * size - bypass.lag;
    if (copied > 0 && bypass.head > 0) copy_out(0, bypass.head);
    copy_out(copied > 0 ? bypass.head + copied : 0, count * size);
    output.data = bypass.output;
    output.bypass = {};
  }
}

void TileRunner::run_loop(const LoopArgs& args, std::int64_t count) {
  const std::int64_t in_blocks = count & -routes_.block;
  if (in_blocks > 0) apply_(constants_, args, in_blocks);
  if (in_blocks < count) run_partial_block(args, in_blocks, count - in_blocks);
}

/// The end of a run is copied out to a whole block, so that it meets the very same instructions.
void TileRunner::run_partial_block(const LoopArgs& args, std::int64_t done, std::int64_t count) {
  LoopArgs block = args;
  const int tiles = apply_ == routes_.loops.apply_to_four_tiles ? 4 : 1;
  for (int i = 0; i < routes_.loops.inputs; ++i) {
    const LoopInput& input = args.inputs[i];
    if (input.source == Source::Spread) {
      block.spread.places = args.spread.places + 4 * done / routes_.block;
    }
    if (input.source != Source::Contiguous) continue;
    const std::int64_t size = routes_.inputs[i].size;
    for (int tile = 0; tile < tiles; ++tile) {
      std::memcpy(partial_inputs_[i].data() + tile * kLargestBlockBytes,
                  input.data + tile * input.gap + done * size, count * size);
    }
    block.inputs[i] = {partial_inputs_[i].data(), kLargestBlockBytes, Source::Contiguous};
  }

  std::array<std::byte*, kMaxOutputs> ends{};
  for (int i = 0; i < kMaxOutputs; ++i) {
    const auto& [data, sink, bypass] = args.outputs[i];
    if (sink == Sink::None) continue;
    const std::int64_t size = routes_.outputs[i].size;
    ends[i] = data + (sink == Sink::Horizontal ? done / 4 : done) * size;
    block.outputs[i] = {partial_outputs_[i].data(), sink};
    if (sink == Sink::Streamed) block.outputs[i].sink = Sink::Stored;
    if (sink == Sink::Horizontal) block.outputs[i].sink = Sink::Wide;
    if (sink == Sink::Accumulate) std::memcpy(block.outputs[i].data, ends[i], count * size);
  }

  apply_(constants_, block, routes_.block);
  for (int i = 0; i < kMaxOutputs; ++i) {
    if (ends[i] == nullptr) continue;
    std::memcpy(ends[i], block.outputs[i].data, count * routes_.outputs[i].size);
  }
}

}  // namespace pullback::cpu
