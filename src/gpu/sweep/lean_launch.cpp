#include "gpu/sweep/lean_launch.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "gpu/runtime/runtime.h"
#include "plan/axes.h"

namespace pullback::gpu {
namespace {

/// A thread takes about so many terms before it is worth sharing them with another.
constexpr std::int64_t kTermsPerThread = 8;
/// A group's accesses cover 64 bytes or more, and a block's cover 256 in each row of a strip.
constexpr std::int64_t kSmallestGroup = 4;
constexpr std::int64_t kNarrowestStrip = 16;
constexpr std::int64_t kWarpsPerBlock = kThreads / kShuffleLanes;
/// Beyond this, a norm's narrow loads would outweigh the launches that they save.
constexpr std::int64_t kMostLoneElements = 1 << 20;

int power_of_two_from(std::int64_t count, std::int64_t most) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::min(count, most))));
}

int log2_of(int power) { return std::countr_zero(static_cast<unsigned>(power)); }

}  // namespace

std::optional<LeanLaunch> LeanLaunch::find(const Sweep& sweep, const LeanFormula& formula) {
  LeanLaunch lean(sweep, formula);
  const DTypeKernels& kernels = formula.in(sweep.dtype);
  if (lean.try_packs(kernels.whole, kPackBytes) || lean.try_packs(kernels.halves, kPackBytes / 2) ||
      lean.try_elements()) {
    return lean;
  }
  return std::nullopt;
}

bool LeanLaunch::is_reduced(int axis) const {
  return sweep_.reduced >= 0 && sweep_.outputs[sweep_.reduced].strides[axis] == 0;
}

bool LeanLaunch::try_packs(const PackKernels& kernels, int bytes) {
  kernels_ = &kernels;
  if (wide_type(sweep_.dtype) != DType::Float32) return false;
  if (sweep_.reduced >= 0 && sweep_.reduced != formula_.outputs - 1) return false;
  const int innermost = sweep_.extents.size() - 1;
  walk_ = sweep_.reduced < 0 ? Walk::Map : is_reduced(innermost) ? Walk::Rows : Walk::Columns;
  const bool has_kernel = walk_ == Walk::Map    ? kernels.map != nullptr
                          : walk_ == Walk::Rows ? kernels.rows != nullptr
                                                : kernels.columns != nullptr;
  if (!has_kernel || !lay_out(innermost, bytes / static_cast<int>(size_of(sweep_.dtype)))) {
    return false;
  }

  for (int in = 0; in < formula_.inputs; ++in) {
    if (sweep_.inputs[in] && !fits(in)) return false;
  }
  for (int out = 0; out < kMaxOutputs; ++out) {
    const Operand& output = sweep_.outputs[out];
    if (!output || out == sweep_.reduced) continue;
    if (out >= formula_.outputs || output.accumulates || output.dtype != sweep_.dtype ||
        outputs_[out].access != Access::Packed) {
      return false;
    }
  }
  if (walk_ == Walk::Rows) plan_rows();
  return walk_ != Walk::Columns || plan_columns();
}

/// Then a thread's four loads keep as many bytes in flight as two packs would, and are coalesced.
bool LeanLaunch::reduces_long_runs_of_doubles() const {
  const int innermost = sweep_.extents.size() - 1;
  return sweep_.dtype == DType::Float64 && is_reduced(innermost) &&
         sweep_.extents[innermost] >= kShuffleLanes * kTermsPerThread &&
         std::ranges::all_of(sweep_.inputs, [&](const Operand& input) {
           return !input || std::abs(input.strides[innermost]) <= 1;
         });
}

bool LeanLaunch::try_elements() {
  if (formula_.single_norms == nullptr) return false;
  if (element_count(sweep_.extents) > kMostLoneElements && !reduces_long_runs_of_doubles()) {
    return false;
  }
  walk_ = Walk::Elements;
  if (!lay_out(sweep_.extents.size(), 1)) return false;
  plan_rows();
  return true;
}

/// Of the first `movable` axes, the reduced ones go inside the others. So a set's terms are a run.
bool LeanLaunch::lay_out(int movable, int lanes) {
  Dims order;
  terms_ = 1;
  for (const bool reduced : {false, true}) {
    for (int axis = 0; axis < movable; ++axis) {
      if (is_reduced(axis) != reduced) continue;
      order.push_back(axis);
      if (reduced) terms_ *= sweep_.extents[axis];
    }
  }
  if (movable < sweep_.extents.size()) order.push_back(movable);
  const std::optional<LatticePlan> plan = LatticePlan::find(sweep_.extents, order, lanes);
  if (!plan) return false;
  plan_ = *plan;
  lanes_ = lanes;
  const auto place_all = [&](const auto& operands, auto& placed) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      placed[i] = plan_.place(operands[i]);
      if (operands[i] && placed[i].access == Access::Absent) return false;
    }
    return true;
  };
  return place_all(sweep_.inputs, inputs_) && place_all(sweep_.outputs, outputs_);
}

bool LeanLaunch::fits(int in) const {
  const DType dtype = sweep_.inputs[in].dtype;
  const bool is_packed = inputs_[in].access == Access::Packed;
  const bool is_repeated = inputs_[in].access == Access::Repeated;
  const LeanInput kind = lean_input(in, formula_.inputs, formula_.wide_inputs);
  if (kind == LeanInput::Repeated) {
    return is_repeated && (dtype == sweep_.dtype || dtype == DType::Float32);
  }
  const bool is_wide = in >= formula_.inputs - formula_.wide_inputs;
  return dtype == (is_wide ? DType::Float32 : sweep_.dtype) &&
         (is_packed ||
          (is_repeated && kind == LeanInput::PackedOrRepeated && walk_ != Walk::Columns));
}

/// A block shares a set only if that is long, and warps alone would not fill the chip.
void LeanLaunch::plan_rows() {
  if (walk_ == Walk::Rows) terms_ *= plan_.columns();
  sets_ = plan_.size() / terms_;
  const std::int64_t wanted = divide_up(terms_, kTermsPerThread);
  if (wanted <= kShuffleLanes || sets_ >= std::min(2 * terms_, kEnoughBlocks * kWarpsPerBlock)) {
    const std::int64_t fewest = walk_ == Walk::Rows ? std::min(terms_, kSmallestGroup) : 1;
    group_ = power_of_two_from(std::max(wanted, fewest), kShuffleLanes);
    partials_ = Partials(sweep_, divide_up(terms_, group_));
    return;
  }
  group_ = kThreads;
  const std::int64_t steps = divide_up(terms_, kThreads);
  // An element is a quarter of a pack of float32, so as many of them stay in one kernel.
  const bool is_short = walk_ == Walk::Elements && steps <= kMostStepsUncut * 4;
  const DType dtype = formula_.single_norms != nullptr ? DType::Float64 : DType::Float32;
  partials_ = is_short ? Partials(sweep_, steps) : Partials(sweep_, steps, sets_, dtype);
}

bool LeanLaunch::plan_columns() {
  const std::int64_t columns = plan_.columns();
  const int depth =
      power_of_two_from(divide_up(terms_, kTermsPerThread), kThreads / kNarrowestStrip);
  const int width = power_of_two_from(columns, kThreads / depth);
  group_ = kThreads / width;
  sets_ = plan_.size() / (terms_ * columns) * divide_up(columns, width);
  partials_ = Partials(sweep_, divide_up(terms_, group_), sets_, DType::Float32);
  // A thread's index must not wrap when it steps past the end.
  return ColumnSumArgs::kRun * group_ * columns <= std::numeric_limits<std::int32_t>::max();
}

template <class W>
MapArgs<W> LeanLaunch::map_args() const {
  return {math::constants_for<W>(sweep_.parameters), plan_.lattice(), inputs_, outputs_};
}

template <class W>
ReduceArgs<W> LeanLaunch::reduce_args(std::byte* scratch) const {
  const Operand totals = partials_.target(scratch);
  return {map_args<W>(),
          Divider::by(sets_),
          checked_count(sets_ * partials_.chunks()),
          checked_count(terms_),
          checked_count(std::min(terms_, partials_.steps_per_chunk() * group_)),
          plan_.place(totals),
          partials_.chunk_bytes(),
          totals.accumulates,
          partials_.chunks() == 1 || formula_.single_norms != nullptr};
}

template <class W>
void LeanLaunch::start_rows(void (*kernel)(RowReduceArgs<W>), Stream stream,
                            std::byte* scratch) const {
  const RowReduceArgs<W> args{reduce_args<W>(scratch), log2_of(group_)};
  launch(kernel, args, stream, divide_up(args.tasks, kThreads / group_));
}

void LeanLaunch::enqueue(Stream stream, std::byte* scratch) const {
  if (walk_ == Walk::Map) {
    launch(kernels_->map, map_args<float>(), stream,
           divide_up(plan_.size(), std::int64_t{kernels_->map_ahead} * kThreads));
  } else if (walk_ == Walk::Columns) {
    const int width = kThreads / group_;
    const int sharers = std::clamp(group_ / lanes_, 1, kShuffleLanes);
    const ColumnSumArgs args{reduce_args<float>(scratch), log2_of(width), log2_of(sharers),
                             Divider::by(divide_up(plan_.columns(), width))};
    launch(kernels_->columns, args, stream, args.tasks);
  } else if (sweep_.dtype == DType::Float64) {
    start_rows(formula_.double_norms, stream, scratch);
  } else {
    start_rows(walk_ == Walk::Rows ? kernels_->rows : formula_.single_norms, stream, scratch);
  }
}

}  // namespace pullback::gpu
