// Plans a sweep. A reduction that would leave the chip idle is cut into chunks, whose partial
// totals are reduced by another sweep.

#include "gpu/launches.h"
#include "gpu/runtime/runtime.h"
#include "gpu/sweep/plan.h"
#include "gpu/tiles/tiler.h"
#include "math/formulas.h"
#include "plan/axes.h"

namespace pullback::gpu {
namespace {

// These fix the order of a sum, so they are not read off the device.
constexpr std::int64_t kEnoughBlocks = 1024;
constexpr std::int64_t kMostStepsUncut = 16;
constexpr std::int64_t kFewestStepsPerChunk = 4;
constexpr std::int64_t kMostPartialBytes = 4 << 20;

template <class... Family>
const FormulaKernels& find_among(math::List<Family...> families, int formula) {
  static constexpr std::array kTables{&family_kernels<Family>...};
  const auto [family, member] = math::place_among(families, formula);
  return kTables.at(family)(member);
}

const FormulaKernels& kernels_for(int formula) { return find_among(math::Families(), formula); }

Tiler::Operands operands_of(const Sweep& sweep) {
  static_assert(kMaxInputs <= kFirstOutput && kFirstOutput + kMaxOutputs <= kSlots);
  Tiler::Operands operands{};
  for (int in = 0; in < kMaxInputs; ++in) operands[in] = &sweep.inputs[in];
  for (int out = 0; out < kMaxOutputs; ++out) operands[kFirstOutput + out] = &sweep.outputs[out];
  return operands;
}

/// A 16-bit sweep that stores a wide output takes the float32 kernel, which reads any of its
/// floats.
bool packs_halves(const Sweep& sweep) {
  for (int out = 0; out < kMaxOutputs; ++out) {
    const Operand& output = sweep.outputs[out];
    if (output && out != sweep.reduced && output.dtype != sweep.dtype) return false;
  }
  return wide_type(sweep.dtype) != sweep.dtype;
}

/// Narrows a tile's slots down along its reduced axes, to a few for each output.
void plan_passes(ReducePlan& plan, const Tiler& tiler, const Tiling& tiling) {
  const auto row_slots = static_cast<int>(tiling.row_slots.divisor);
  const Box pitches = {static_cast<int>(tiling.plane_slots.divisor), row_slots, 1};
  Box box = {tiling.extents[kPlane], tiling.extents[kRow], row_slots};
  const auto narrow = [&](BoxAxis axis, int terms, int kept) {
    if (terms > 1) box[axis] = kept;
    return ReducePass{Divider::by(box[kRow]),
                      Divider::by(box[kColumn]),
                      box[kPlane] * box[kRow] * box[kColumn],
                      axis,
                      pitches[axis],
                      terms,
                      kept};
  };

  std::optional<BoxAxis> last;
  for (const BoxAxis axis : {kColumn, kRow, kPlane}) {
    if (!tiler.reduces(axis)) continue;
    if (!last) last = axis;
    while (box[axis] > (axis == last ? ReducePlan::kLastTerms : 1)) {
      const auto kept = static_cast<int>(divide_up(box[axis], ReducePlan::kTermsPerPass));
      plan.passes.at(plan.pass_count++) = narrow(axis, box[axis], kept);
    }
  }
  plan.last = last ? narrow(*last, box[*last], 1) : narrow(kColumn, 1, 1);
}

/// One kernel of a sweep.
class KernelLaunch {
 public:
  explicit KernelLaunch(const Sweep& sweep, bool reads_partials = false)
      : sweep_(sweep),
        kernels_(kernels_for(sweep.formula)),
        reads_partials_(reads_partials),
        lane_(lane_type(sweep.dtype)),
        lane_bytes_(static_cast<int>(size_of(lane_))),
        halves_(packs_halves(sweep)),
        tiler_(sweep.extents, operands_of(sweep), halves_ ? 2 : lane_bytes_,
               sweep.reduced < 0 ? -1 : kFirstOutput + sweep.reduced),
        steps_per_chunk_(tiler_.steps()) {
    for (int in = kernels_.first_wide_input; in < kMaxInputs; ++in) {
      tiler_.widen(in, lane_bytes_);
    }
    const std::int64_t steps = tiler_.steps();
    if (steps <= kMostStepsUncut) return;
    for (int axis = 0; axis < sweep.extents.size(); ++axis) {
      if (reduced().strides[axis] != 0) totals_ *= sweep.extents[axis];
    }
    const std::int64_t wanted =
        std::min(kEnoughBlocks / tiler_.sets(), kMostPartialBytes / (totals_ * lane_bytes_));
    if (wanted < 2) return;
    steps_per_chunk_ = std::max(kFewestStepsPerChunk, divide_up(steps, wanted));
    chunks_ = divide_up(steps, steps_per_chunk_);
  }

  std::size_t scratch_bytes() const {
    checked_count(tiler_.steps() * tiler_.sets());
    if (chunks_ == 1) return 0;
    static std::byte anywhere;
    return partial_bytes() + KernelLaunch(next_sweep(partials_at(&anywhere)), true).scratch_bytes();
  }

  void enqueue(Stream stream, std::byte* scratch) {
    if (chunks_ == 1) return enqueue_own(stream);
    const Operand partials = partials_at(scratch);
    tiler_.replace(kFirstOutput + sweep_.reduced, &partials);
    enqueue_own(stream);
    KernelLaunch(next_sweep(partials), true).enqueue(stream, scratch + partial_bytes());
  }

 private:
  const Operand& reduced() const { return sweep_.outputs[sweep_.reduced]; }
  std::int64_t partial_bytes() const { return round_up(chunks_ * totals_ * lane_bytes_, 64); }

  /// The first chunk's totals. Those of the others follow.
  Operand partials_at(std::byte* data) const {
    Operand partials{data, lane_, reduced().strides};
    std::int64_t stride = 1;
    for (int axis = sweep_.extents.size() - 1; axis >= 0; --axis) {
      if (partials.strides[axis] == 0) continue;
      partials.strides[axis] = stride;
      stride *= sweep_.extents[axis];
    }
    return partials;
  }

  Sweep next_sweep(const Operand& partials) const {
    Sweep next{.formula = sweep_.formula,
               .dtype = lane_,
               .parameters = sweep_.parameters,
               .extents = {chunks_},
               .inputs = {Operand{partials.data, lane_, {totals_}}},
               .outputs = {Operand{reduced().data, reduced().dtype, {0}, reduced().accumulates}},
               .reduced = 0,
               .run_if = sweep_.run_if,
               .set_on_nan = sweep_.set_on_nan};
    for (int axis = 0; axis < sweep_.extents.size(); ++axis) {
      if (partials.strides[axis] == 0) continue;
      next.extents.push_back(sweep_.extents[axis]);
      next.inputs[0].strides.push_back(partials.strides[axis]);
      next.outputs[0].strides.push_back(reduced().strides[axis]);
    }
    simplify_axes(next.extents, std::array{next.inputs.data(), next.outputs.data()});
    return next;
  }

  void enqueue_own(Stream stream) const {
    if (lane_ == DType::Float64) return start(full_kernel<double>(), stream);
    if (lane_ == DType::Int32) return start(full_kernel<std::uint32_t>(), stream);
    if (lane_ == DType::Int64) return start(full_kernel<std::uint64_t>(), stream);
    start(halves_ ? kernels_.half : full_kernel<float>(), stream);
  }

  template <class W>
  SweepKernel<W> full_kernel() const {
    const LaneKernels& plain_sum = kernels_for(math::kFormula<math::Summand>).full;
    return std::get<SweepKernel<W>>(reads_partials_ ? kernels_.finishing.value_or(plain_sum)
                                                    : kernels_.full);
  }

  template <class W>
  void start(SweepKernel<W> kernel, Stream stream) const {
    SweepArgs<W> args{sweep_.run_if, math::constants_for<W>(sweep_.parameters), ReducePlan{},
                      tiler_.tiling(steps_per_chunk_)};
    args.reduce.output = sweep_.reduced;
    if (sweep_.reduced >= 0) {
      args.reduce.steps = tiler_.steps();
      args.reduce.finishes = chunks_ == 1;
      args.reduce.chunk_stride = chunks_ == 1 ? 0 : totals_ * lane_bytes_;
      args.reduce.set_on_nan = sweep_.set_on_nan;
      plan_passes(args.reduce, tiler_, args.tiling);
    }
    // A launch that seldom runs should cost little when it does not.
    const std::int64_t ranges = args.tiling.ranges;
    launch(kernel, args, stream,
           sweep_.run_if != nullptr ? std::min(ranges, kEnoughBlocks) : ranges, tiler_.threads());
  }

  const Sweep& sweep_;
  const FormulaKernels& kernels_;
  bool reads_partials_;
  DType lane_;
  int lane_bytes_;
  bool halves_;
  Tiler tiler_;
  std::int64_t steps_per_chunk_;
  std::int64_t chunks_ = 1;
  std::int64_t totals_ = 1;  ///< In each chunk.
};

}  // namespace

std::size_t scratch_for(const Sweep& sweep) {
  return sweep.reduced < 0 ? 0 : KernelLaunch(sweep).scratch_bytes();
}

void enqueue(const Sweep& sweep, Stream stream, std::byte* scratch) {
  KernelLaunch(sweep).enqueue(stream, scratch);
}

}  // namespace pullback::gpu
