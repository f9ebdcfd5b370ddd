#pragma once

#include <optional>

#include "ops/call.h"

namespace pullback {

/// A dist that compares every point of x with every point of y, as with shapes (n, 1, d) and
/// (1, m, d). That is bound by arithmetic, and has loops that are tiled like a matrix product.
/// All tensors here have the rank of the broadcast shape.
class PairLoops {
 public:
  static constexpr std::int64_t kFewestPoints = 8;

  /// These loops never split the coordinates among threads, so long vectors need many pairs.
  static bool needs_split_coordinates(std::int64_t d, std::int64_t pairs) {
    return d > 4096 && pairs < 16384;
  }

  /// Nothing if the shapes are of another kind, or there are too few points to fill a tile.
  /// `pairs` brings the norm, the dtype and the parameters.
  static std::optional<PairLoops> find(const Tensor& x, const Tensor& y, const Shape& shape,
                                       const Shape& kept, Pairs pairs);

  /// With x and y exchanged, which turns dy into dx.
  PairLoops swapped() const;

  void distances(Call& call, const Tensor& out, const Tensor& ties_with = {}) const;

  /// False, with nothing launched, if dx is not wanted or would need too much scratch memory.
  bool gradient(Call& call, const Tensor& norm, const Tensor& g, const Tensor& dx) const;

  /// The same for both at once, either of which may be unwanted. It suits wide points at p = 2.
  bool both_gradients(Call& call, const Tensor& norm, const Tensor& g, const Tensor& dx,
                      const Tensor& dy) const;

 private:
  /// The batch axes of the tensor, then these two.
  Tensor arranged(const Tensor& tensor, int rows, int columns) const;
  Operand operand(const Tensor& tensor, int rows, int columns) const;

  Pairs pairs_;
  Dims batch_axes_;
  int n_axis_ = -1;
  int m_axis_ = -1;
  int d_axis_ = -1;
};

}  // namespace pullback
