#include "cpu/sweep/routes.h"

#include "cpu/tiles/staging.h"

namespace pullback::cpu {
namespace {

bool spans_rows(const Tiling& tiling) { return tiling.short_rows && tiling.rows > 1; }

Source source_of(const Tiling& tiling, const Operand& input, bool is_wide) {
  if (!input) return Source::Repeated;
  const Tiling::Axes repeats = tiling.repeated_in(input);
  if (!repeats.columns) return Source::Contiguous;
  if (repeats.rows || !spans_rows(tiling)) return Source::Repeated;
  return is_wide ? Source::Spread : Source::Contiguous;
}

}  // namespace

Routes::Routes(const Target& target, const Sweep& sweep, const FormulaLoops& loops,
               const Tiling& tiling, bool non_temporal)
    : target(target),
      sweep(sweep),
      tiling(tiling),
      loops(loops),
      lane_bytes(static_cast<std::int64_t>(size_of(lane_type(sweep.dtype)))),
      block(4 * target.vector_bytes / lane_bytes),
      non_temporal(non_temporal) {
  route_inputs();
  const DType lanes = lane_type(sweep.dtype);
  for (int i = 0; i < kMaxOutputs; ++i) {
    const Operand& output = sweep.outputs[i];
    const DType wide = wide_type(sweep.dtype);
    const DType stored = output.accumulates || output.dtype == wide ? wide : sweep.dtype;
    const bool is_reduced = i == sweep.reduced || i == sweep.also_reduced;
    if (output) outputs[i] = route(output, is_reduced ? lanes : stored, Source::Contiguous);
    if (is_reduced) outputs[i].staged = false;  // Its buffers are a TileReducer's.
  }

  const auto same_in_all_or_direct = [](const Route& input) {
    return input.size == 0 || (!input.staged && input.source == Source::Contiguous) ||
           input.walk.grid_strides.back() == 0;
  };
  takes_four_tiles = loops.apply_to_four_tiles != nullptr && tiling.tiles_per_group >= 4 &&
                     std::ranges::all_of(inputs, same_in_all_or_direct);
  copies_input = only_adds(sweep) && sweep.dtype == lanes && inputs[0].source == Source::Contiguous;

  if (lanes == DType::Float32) constants_ = math::constants_for<float>(sweep.parameters);
  if (lanes == DType::Float64) constants_ = math::constants_for<double>(sweep.parameters);
  if (lanes == DType::Int32) constants_ = math::constants_for<std::uint32_t>(sweep.parameters);
  if (lanes == DType::Int64) constants_ = math::constants_for<std::uint64_t>(sweep.parameters);
}

void Routes::route_inputs() {
  const int first_wide = loops.inputs - loops.wide_inputs;
  std::array<Source, kMaxInputs> sources{};
  for (int i = 0; i < loops.inputs; ++i) {
    sources[i] = source_of(tiling, sweep.inputs[i], i >= first_wide);
  }
  if (loops.fold != nullptr) {  // The two become one, so they need one form.
    sources[first_wide] = sources[first_wide + 1] =
        std::max(sources[first_wide], sources[first_wide + 1]);
  }
  for (int i = 0; i < loops.inputs; ++i) {
    if (!sweep.inputs[i]) continue;
    const bool is_wide = i >= first_wide;
    inputs[i] = route(sweep.inputs[i], is_wide ? lane_type(sweep.dtype) : sweep.dtype, sources[i]);
  }
}

Routes::Route Routes::route(const Operand& operand, DType dtype, Source source) const {
  Route route{tiling.walk(operand), dtype, static_cast<std::int64_t>(size_of(dtype)), source};
  const MatrixView& view = route.walk.first;
  const bool contiguous = view.column_stride == route.size &&
                          (!spans_rows(tiling) || view.row_stride == tiling.columns * route.size);
  route.accumulates = operand.accumulates;
  route.staged =
      operand.dtype != dtype || route.accumulates || !(contiguous || source == Source::Repeated);
  return route;
}

void Routes::deliver(int output, std::byte* buffer, std::int64_t rows, std::int64_t columns,
                     const MatrixView& to, bool bypasses_cache) const {
  const Staged staged{buffer, outputs[output].dtype, columns};
  if (outputs[output].accumulates) return add_to_tile(target, staged, rows, columns, to);
  store_tile(target, staged, rows, columns, to, bypasses_cache);
}

}  // namespace pullback::cpu
