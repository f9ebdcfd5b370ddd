#include "cpu/simd/entry_points.h"

#include "cpu/rows/simd/tables.h"
#include "cpu/sweep/simd/tables.h"

namespace pullback::cpu::PULLBACK_TARGET {

constinit const Target kTarget{
    .name = PULLBACK_TARGET_NAME,
    .vector_bytes = hn::MaxLanes(hn::ScalableTag<std::uint8_t>()),
    .formula_loops = formula_loops,
    .row_loops = row_loops,
    .gather = gather,
    .scatter = scatter,
    .copy_band = copy_band,
    .copy_row_non_temporal = copy_row_non_temporal,
    .store_fence = store_fence,
    .widen = widen,
    .narrow = narrow,
    .add_row = add_row,
    .cast_row = cast_row,
    .distances = distances,
    .distances_grad = distances_grad,
    .nearest = nearest,
    .nearest_grad = nearest_grad,
};

}  // namespace pullback::cpu::PULLBACK_TARGET
