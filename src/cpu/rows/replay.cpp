#include "cpu/rows/replay.h"

#include <algorithm>
#include <functional>

#include "cpu/rows/host_total.h"

namespace pullback::cpu {

void Replay::add_piece(Reduction reduction, const Results& piece) {
  for (std::size_t i = 0; i < piece.size(); ++i) {
    HostTotal total{highs_[i], lows_[i]};
    if (!is_pending()) {
      total = {piece[i], 0};
    } else if (reduction == Reduction::Sum) {
      total.add(piece[i]);
    } else {
      total.high = std::fmax(highs_[i], piece[i]);
    }
    highs_[i] = total.high.value;
    lows_[i] = total.low.value;
  }
  pending_ = reduction;
}

Replay::Results Replay::pending_results() const {
  Results results;
  std::ranges::transform(highs_, lows_, results.begin(), std::plus());
  return results;
}

void Replay::merge(const Replay& other) {
  if (other.is_pending()) add_piece(other.pending_, other.pending_results());
}

void Replay::finish_pending() {
  if (is_pending()) results_.at(finished_++) = pending_results();
  pending_ = Reduction::None;
}

}  // namespace pullback::cpu
