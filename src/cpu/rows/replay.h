#pragma once

#include <array>

#include "math/row_operands.h"

namespace pullback::cpu {

/// Lets a formula that is written for a whole row run on pieces of one.
///
/// The formula starts over on each piece. Reductions that are finished answer from here at once.
/// The first that is not adds its piece to the pending result, and the rest of the formula is idle.
class Replay {
 public:
  using Results = std::array<double, math::kMaxRowSums>;
  enum class Reduction : std::uint8_t { None, Sum, Max };

  /// Null if it is not finished.
  const Results* finished(int reduction) const {
    return reduction < finished_ ? &results_[reduction] : nullptr;
  }
  bool is_pending() const { return pending_ != Reduction::None; }

  void add_piece(Reduction reduction, const Results& piece);
  /// From a copy that has run on other pieces.
  void merge(const Replay& other);
  void finish_pending();

 private:
  Results pending_results() const;

  int finished_ = 0;
  Reduction pending_ = Reduction::None;
  std::array<Results, math::kMaxRowReductions> results_{};
  Results highs_{};  ///< Of the pending totals.
  Results lows_{};
};

}  // namespace pullback::cpu
