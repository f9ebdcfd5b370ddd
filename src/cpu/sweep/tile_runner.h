#pragma once

#include <optional>
#include <tuple>

#include "cpu/sweep/routes.h"
#include "cpu/sweep/tile_reducer.h"
#include "cpu/tiles/staging.h"

namespace pullback::cpu {

/// One thread's buffers, and the way of a tile through them.
class TileRunner {
 public:
  explicit TileRunner(const Routes& routes);

  /// `reducer` takes the reduced output, and is null if there is none. With a `gap`, this also runs
  /// the three tiles that follow at that distance along the grid's last axis.
  void run(const Odometer& tile, TileReducer* reducer, std::int64_t gap = 0);

 private:
  /// The last fold, which serves every tile with the same wide inputs.
  struct Folding {
    using Key = std::tuple<const std::byte*, const std::byte*, std::int64_t, std::int64_t>;
    Key key{};  ///< Their places, and the tile's size.
    bool serves = false;
    TileBuffer distinct;
    TileBuffer staged;
  };

  void place_inputs(const Odometer& tile, std::int64_t gap);
  std::int64_t staged_width(Source source) const;
  void place_staged(int input, const std::byte* buffer, std::int64_t width);
  bool place_folded(const Odometer& tile, int first);
  void place_outputs(const Odometer& tile, TileReducer* reducer);
  void deliver_outputs(const Odometer& tile);

  void run_non_temporal(std::int64_t count);
  void run_loop(const LoopArgs& args, std::int64_t count);
  void run_partial_block(const LoopArgs& args, std::int64_t done, std::int64_t count);

  const Routes& routes_;
  const void* constants_;

  // Of the tile at hand.
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  FormulaLoops::Apply apply_ = nullptr;
  LoopArgs args_;
  std::array<std::int64_t, kMaxInputs> input_pitches_{};
  std::array<std::int64_t, kMaxOutputs> output_pitches_{};

  std::array<StagingBuffer<kTileBytes>, kMaxInputs> input_buffers_;
  Folding folding_;
  Spread spread_;
  std::optional<TileReducer> other_reducer_;  ///< For Sweep::also_reduced.
  std::array<Buffer<kTileBytes + kPageBytes>, kMaxOutputs> output_buffers_;
  std::array<Buffer<3 * kLargestBlockBytes>, kMaxInputs> partial_inputs_;
  std::array<Buffer<0>, kMaxOutputs> partial_outputs_;
};

}  // namespace pullback::cpu
