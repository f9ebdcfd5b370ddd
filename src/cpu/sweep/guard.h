#pragma once

#include <cmath>

#include "cpu/sweep/routes.h"
#include "cpu/tiles/staging.h"
#include "math/formulas.h"

namespace pullback::cpu {

/// Says which tiles of a sweep matter: all, unless its formula has a kGuard.
class Guard {
 public:
  static int input_of(const Sweep& sweep) {
    return math::guard_among(math::Formulas(), sweep.formula);
  }

  explicit Guard(const Routes& routes)
      : target_(routes.target),
        route_(input_of(routes.sweep) < 0 ? nullptr : &routes.inputs[input_of(routes.sweep)]) {}

  bool skips(const Odometer& tile, std::int64_t rows, std::int64_t columns) {
    if (route_ == nullptr) return false;
    const MatrixView view = route_->walk.at(tile);
    return route_->dtype == DType::Float64 ? !has_nan<double>(view, rows, columns)
                                           : !has_nan<float>(view, rows, columns);
  }

 private:
  template <class W>
  bool has_nan(const MatrixView& view, std::int64_t rows, std::int64_t columns) {
    load_tile(target_, view, rows, columns, dtype_of<W>(), values_.data());
    const W* first = values_.as<W>();
    return std::count_if(first, first + rows * columns, [](W w) { return std::isnan(w); }) > 0;
  }

  const Target& target_;
  const Routes::Route* route_;
  TileBuffer values_;
};

}  // namespace pullback::cpu
