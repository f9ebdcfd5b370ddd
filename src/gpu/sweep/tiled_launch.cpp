#include "gpu/sweep/tiled_launch.h"

#include <bit>

#include "gpu/runtime/runtime.h"

namespace pullback::gpu {
namespace {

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
  const auto narrow = [&](BoxAxis axis, int terms) {
    if (terms > 1) box[axis] = 1;
    const int size = box[kPlane] * box[kRow] * box[kColumn];
    const int spare_threads = std::min(static_cast<int>(tiler.threads()) / size, terms / 2);
    const auto sharers = static_cast<unsigned>(std::clamp(spare_threads, 1, kShuffleLanes));
    return ReducePass{Divider::by(box[kRow]),
                      Divider::by(box[kColumn]),
                      size,
                      pitches[axis],
                      terms,
                      std::countr_zero(std::bit_floor(sharers))};
  };

  std::optional<BoxAxis> last;
  for (const BoxAxis axis : {kColumn, kRow, kPlane}) {
    if (!tiler.reduces(axis)) continue;
    if (!last) last = axis;
    if (box[axis] > (axis == last ? ReducePlan::kLastTerms : 1)) {
      plan.passes.at(plan.pass_count++) = narrow(axis, box[axis]);
    }
  }
  plan.last = last ? narrow(*last, box[*last]) : narrow(kColumn, 1);
}

}  // namespace

TiledLaunch::TiledLaunch(const Sweep& sweep, const GeneralKernels& kernels, bool finishes)
    : sweep_(sweep),
      kernels_(finishes ? kernels.finishing : kernels.sweeping),
      lane_(lane_type(sweep.dtype)),
      halves_(packs_halves(sweep)),
      tiler_(sweep.extents, operands_of(sweep), halves_ ? 2 : static_cast<int>(size_of(lane_)),
             sweep.reduced < 0 ? -1 : kFirstOutput + sweep.reduced),
      partials_(sweep, tiler_.steps(), tiler_.sets(), lane_) {
  checked_count(tiler_.steps() * tiler_.sets());
  for (int in = kernels.first_wide_input; in < kMaxInputs; ++in) {
    tiler_.widen(in, static_cast<int>(size_of(lane_)));
  }
}

template <class W>
void TiledLaunch::start(SweepKernel<W> kernel, Stream stream, std::byte* scratch) const {
  Tiler tiler = tiler_;
  Operand totals;
  if (sweep_.reduced >= 0) {
    totals = partials_.target(scratch);
    tiler.replace(kFirstOutput + sweep_.reduced, &totals);
  }
  SweepArgs<W> args{sweep_.run_if, kernels_.choice, math::constants_for<W>(sweep_.parameters),
                    ReducePlan{}, tiler.tiling(partials_.steps_per_chunk())};
  args.reduce.output = sweep_.reduced;
  if (sweep_.reduced >= 0) {
    args.reduce.steps = tiler.steps();
    args.reduce.finishes = partials_.chunks() == 1;
    args.reduce.chunk_stride = args.reduce.finishes ? 0 : partials_.chunk_bytes();
    args.reduce.set_on_nan = sweep_.set_on_nan;
    plan_passes(args.reduce, tiler, args.tiling);
  }
  // A launch that seldom runs should cost little when it does not.
  const std::int64_t ranges = args.tiling.ranges;
  launch(kernel, args, stream, sweep_.run_if != nullptr ? std::min(ranges, kEnoughBlocks) : ranges,
         tiler.threads());
}

void TiledLaunch::enqueue(Stream stream, std::byte* scratch) const {
  const auto& [singles, doubles, words, long_words] = kernels_.full;
  if (lane_ == DType::Float64) return start(doubles, stream, scratch);
  if (lane_ == DType::Int32) return start(words, stream, scratch);
  if (lane_ == DType::Int64) return start(long_words, stream, scratch);
  start(halves_ ? kernels_.half : singles, stream, scratch);
}

}  // namespace pullback::gpu
