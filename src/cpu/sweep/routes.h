#pragma once

#include "cpu/runtime/target.h"
#include "cpu/sweep/loops.h"
#include "cpu/tiles/tiling.h"
#include "math/formulas.h"

namespace pullback::cpu {

inline bool only_adds(const Sweep& sweep) { return sweep.formula == math::kFormula<math::Summand>; }

/// How each operand of a sweep reaches its formula's loop. It is the same for every tile.
struct Routes {
  Routes(const Target& target, const Sweep& sweep, const FormulaLoops& loops, const Tiling& tiling,
         bool non_temporal);

  struct Route {
    Tiling::Walk walk;
    DType dtype{};          ///< What the loop reads or writes.
    std::int64_t size = 0;  ///< Of that dtype. 0 for an operand that is absent.
    Source source = Source::Repeated;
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
  const Sweep& sweep;
  const Tiling& tiling;
  const FormulaLoops& loops;
  std::int64_t lane_bytes;
  std::int64_t block;  ///< In elements.
  bool non_temporal;
  bool takes_four_tiles;
  bool copies_input;  ///< The loop neither computes nor widens.
  std::array<Route, kMaxInputs> inputs;
  std::array<Route, kMaxOutputs> outputs;

 private:
  void route_inputs();
  Route route(const Operand& operand, DType dtype, Source source) const;

  std::variant<math::Constants<float>, math::Constants<double>, math::Constants<std::uint32_t>,
               math::Constants<std::uint64_t>>
      constants_;
};

}  // namespace pullback::cpu
