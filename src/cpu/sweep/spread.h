#pragma once

#include <array>
#include <cstdint>

#include "cpu/tiles/tiling.h"

namespace pullback::cpu {

/// Lets a loop over a tile of short rows read an input with one value for each row, without that
/// value being written out along its row.
///
/// If no vector meets more than two rows, each value is staged as a whole vector, and a load from
/// the right place between two of those has each in the right lanes. For shorter rows, a vector of
/// neighbouring rows' values is permuted.
class Spread {
 public:
  /// Of one vector of the loop.
  struct Place {
    std::uint16_t offset;   ///< Where to load it.
    std::uint16_t pattern;  ///< Where its permutation starts.
  };
  struct View {
    const Place* places;
    const std::byte* patterns;  ///< Integers as wide as a lane, or null if nothing is permuted.
  };

  /// With `even_and_odd`, two vectors hold the even and the odd elements of their span.
  Spread(std::int64_t lane_bytes, std::int64_t lanes, bool even_and_odd)
      : lane_bytes_(lane_bytes), lanes_(lanes), step_(even_and_odd ? 2 : 1) {}

  /// How often to stage each row's value.
  std::int64_t copies(std::int64_t columns) const { return permutes(columns) ? 1 : lanes_; }

  /// For at least two columns.
  View over(std::int64_t rows, std::int64_t columns);

 private:
  static constexpr std::int64_t kSmallestVectorBytes = 16;

  bool permutes(std::int64_t columns) const { return columns < step_ * lanes_; }
  void list_patterns();
  void list_places();

  std::int64_t lane_bytes_;
  std::int64_t lanes_;
  std::int64_t step_;
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  std::array<Place, kTileBytes / kSmallestVectorBytes> places_;
  Buffer<kLargestBlockBytes> patterns_;
};

}  // namespace pullback::cpu
