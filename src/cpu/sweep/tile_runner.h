#pragma once

#include "cpu/sweep/tile_reducer.h"
#include "cpu/tiles/non_temporal.h"
#include "cpu/tiles/staging.h"

namespace pullback::cpu {

/// How each operand of a sweep reaches its formula's loop. It is the same for every tile.
struct Routes {
  Routes(const Target& target, const Sweep& sweep, const Tiling& tiling, bool non_temporal);

  struct Route {
    Tiling::Walk walk;
    DType dtype{};          ///< What the loop reads or writes.
    std::int64_t size = 0;  ///< Of that dtype. 0 for an operand that is absent.
    bool repeats = false;   ///< It is one element for a whole run of the loop.
    bool staged = false;
    bool accumulates = false;
  };

  const void* constants() const {
    return std::visit([](const auto& c) -> const void* { return &c; }, constants_);
  }

  /// Takes a tile of an output from a buffer to its place.
  void deliver(int output, std::byte* buffer, std::int64_t rows, std::int64_t columns,
               const MatrixView& to, bool bypasses_cache = false) const;

  const Target& target;
  const Tiling& tiling;
  const FormulaLoops& loops;
  int reduced;
  std::int64_t lane_bytes;
  std::int64_t block;  ///< In elements.
  bool non_temporal;
  bool takes_four_tiles;
  std::array<Route, kMaxInputs> inputs;
  std::array<Route, kMaxOutputs> outputs;

 private:
  std::variant<math::Constants<float>, math::Constants<double>, math::Constants<std::uint32_t>,
               math::Constants<std::uint64_t>>
      constants_;
};

/// One thread's buffers, and the way of a tile through them.
class TileRunner {
 public:
  explicit TileRunner(const Routes& routes);

  /// `reducer` takes the reduced output, and is null if there is none. With a `gap`, this also runs
  /// the three tiles that follow at that distance along the grid's last axis.
  void run(const Odometer& tile, TileReducer* reducer, std::int64_t gap = 0);

 private:
  void run_non_temporal(LoopArgs args, std::int64_t count);
  void run_loop(const LoopArgs& args, std::int64_t count);
  void apply(const LoopArgs& args, std::int64_t count) const;
  void run_partial_block(const LoopArgs& args, std::int64_t done, std::int64_t count);

  const Routes& routes_;
  const void* constants_;
  LoopArgs args_;
  bool four_tiles_ = false;
  std::array<StagingBuffer<kTileBytes>, kMaxInputs> input_buffers_;
  std::array<Buffer<kTileBytes + kPageBytes>, kMaxOutputs> output_buffers_;
  std::array<Buffer<3 * kLargestBlockBytes>, kMaxInputs> partial_inputs_;
  std::array<Buffer<0>, kMaxOutputs> partial_outputs_;
};

}  // namespace pullback::cpu
