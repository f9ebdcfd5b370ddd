#include "gpu/sweep/vector_launch.h"

#include "gpu/runtime/runtime.h"
#include "plan/axes.h"

namespace pullback::gpu {

std::optional<VectorLaunch> VectorLaunch::find(const Sweep& sweep, const LeanFormula& formula) {
  const Shape& extents = sweep.extents;
  if (wide_type(sweep.dtype) != DType::Float32 || extents.size() != 2 ||
      extents[1] > kLongestVector || element_count(extents) > limits().lattice_reach) {
    return std::nullopt;
  }
  const VectorKernel kernel = formula.in(sweep.dtype).vectors.at(extents[1] - kShortestVector);
  if (kernel == nullptr) return std::nullopt;

  const auto lies = [&](const Operand& operand, const Strides& strides, bool may_be_wide) {
    return operand && operand.strides == strides && !operand.accumulates &&
           (operand.dtype == sweep.dtype || (may_be_wide && operand.dtype == DType::Float32)) &&
           reinterpret_cast<std::uintptr_t>(operand.data) % kPackBytes == 0;
  };
  const auto is_full = [&](const Operand& operand) {
    return lies(operand, {extents[1], 1}, false);
  };
  const auto is_per_vector = [&](const Operand& operand) { return lies(operand, {1, 0}, true); };
  const auto& [x, y, norms, grads] = sweep.inputs;
  const bool rest_fits = formula.wide_inputs == 0
                             ? is_per_vector(sweep.outputs[0])
                             : is_per_vector(norms) && is_per_vector(grads) &&
                                   is_full(sweep.outputs[0]) && !sweep.outputs[1];
  if (!is_full(x) || y || !rest_fits) return std::nullopt;
  return VectorLaunch(sweep, kernel);
}

void VectorLaunch::enqueue(Stream stream, std::byte* /*scratch*/) const {
  const auto per_vector = [](const Operand& operand) {
    return VectorArgs::PerVector{operand.data, Encoding::of(operand.dtype)};
  };
  const auto& [x, y, norms, grads] = sweep_.inputs;
  const std::int64_t vectors = sweep_.extents[0];
  const VectorArgs args{math::constants_for<float>(sweep_.parameters),
                        checked_count(vectors),
                        checked_count(divide_up(vectors, kPackBytes / x.element_bytes())),
                        x.data,
                        sweep_.outputs[0].data,
                        {per_vector(norms ? norms : sweep_.outputs[0]), per_vector(grads)}};
  launch(kernel_, args, stream, divide_up(args.packs, kThreads));
}

}  // namespace pullback::gpu
