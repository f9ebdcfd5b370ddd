// The half of Call that plans launches and runs them.

#include <span>

#include "cpu/backend.h"
#include "gpu/backend.h"
#include "ops/call.h"
#include "ops/reinterpret.h"
#include "plan/axes.h"

namespace pullback {

Tensor Call::scratch(const Shape& shape, DType dtype) {
  Tensor tensor = named([&] { return Tensor::empty(ctx_, shape, dtype); });
  scratch_.push_back(tensor.owner());
  return tensor;
}

math::Precision Call::precision() const {
  const bool any_wide = std::ranges::any_of(
      std::span(outputs_).first(output_count_),
      [](auto& output) { return output.tensor.defined() && size_of(output.tensor.dtype()) > 2; });
  return any_wide ? math::Precision::Full : math::Precision::Coarse;
}

void Call::add_launch(const Launch& launch) {
  if (ctx_.device() != Device::abstract()) launches_.push_back(launch);
}

Operand Call::output_operand(const Tensor& output, int rank) const {
  Operand operand = operand_of(output, rank);
  operand.accumulates = accumulates(output);
  return operand;
}

void Call::add_sweep(const Work& work, Tensors inputs,
                     const std::array<const Tensor*, kMaxOutputs>& outputs, int reduced) {
  Sweep& sweep = std::get<Sweep>(launches_.emplace_back(std::in_place_type<Sweep>));
  sweep.formula = work.formula;
  sweep.dtype = work.dtype;
  sweep.parameters = work.parameters;
  sweep.extents = work.shape;
  sweep.reduced = reduced;
  sweep.run_if = work.run_if;
  sweep.set_on_nan = work.set_on_nan;

  std::array<Operand*, kMaxInputs + kMaxOutputs> operands{};
  std::size_t count = 0;
  const auto place = [&](const Tensor* tensor, Operand& operand) {
    if (tensor == nullptr || !tensor->has_values()) return;
    operand = operand_of(*tensor, work.shape.size());
    operands.at(count++) = &operand;
  };
  // The inputs come first, so that a tie between a read and a write goes to the read.
  for (std::size_t i = 0; const TensorRef input : inputs) place(input.tensor, sweep.inputs.at(i++));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    place(outputs[i], sweep.outputs[i]);
    sweep.outputs[i].accumulates = outputs[i] != nullptr && accumulates(*outputs[i]);
  }
  simplify_axes(sweep.extents, std::span(operands).first(count));
}

void Call::sweep(const Work& work, Tensors inputs, Tensors outputs) {
  if (ctx_.device() == Device::abstract()) return;
  const std::int64_t size = element_count(work.shape);
  if (size == 0) {
    for (const TensorRef output : outputs) fill(*output.tensor);
    return;
  }

  // The stored outputs go with the last launch, since they may overwrite inputs.
  std::array<const Tensor*, kMaxOutputs> last{};
  Dims reduced;
  for (int index = 0; index < static_cast<int>(outputs.size()); ++index) {
    const Tensor* output = outputs.begin()[index].tensor;
    if (!output->defined()) continue;
    last.at(index) = output;
    if (output->size() != size || work.always_reduces) reduced.push_back(index);
  }
  if (last == decltype(last){}) return;
  for (; reduced.size() > 1; reduced.erase(0)) {
    const int first = static_cast<int>(reduced[0]);
    if (reduced.size() == 2 && sweep_if_it_reduces_both(work, inputs, last, first, int(reduced[1])))
      return;
    std::array<const Tensor*, kMaxOutputs> alone{};
    std::swap(alone.at(first), last.at(first));
    add_sweep(work, inputs, alone, first);
  }
  add_sweep(work, inputs, last, reduced.empty() ? -1 : static_cast<int>(reduced[0]));
}

bool Call::sweep_if_it_reduces_both(const Work& work, Tensors inputs,
                                    const std::array<const Tensor*, kMaxOutputs>& outputs,
                                    int first, int second) {
  if (ctx_.device().backend != Backend::Cpu) return false;
  add_sweep(work, inputs, outputs, first);
  Sweep& sweep = std::get<Sweep>(launches_.back());
  sweep.also_reduced = second;
  if (cpu::can_reduce_both(sweep)) return true;
  std::swap(sweep.reduced, sweep.also_reduced);
  if (cpu::can_reduce_both(sweep)) return true;
  launches_.pop_back();
  return false;
}

bool Call::sweep_if_it_rescales(const Work& work, Tensors inputs, const Tensor& norm) {
  if (ctx_.device().backend != Backend::Cuda) return false;
  add_sweep(work, inputs, {&norm}, 0);
  if (gpu::rescales_on_the_spot(std::get<Sweep>(launches_.back()))) return true;
  launches_.pop_back();
  return false;
}

void Call::add_move(Move move, const Tensor& target) {
  if (target.size() == 0 || ctx_.device() == Device::abstract()) return;
  move.extents = target.shape();
  move.target = output_operand(target, target.rank());
  simplify_axes(move.extents, std::array{&move.target, &move.source},
                move.band ? &move.band->slopes : nullptr);
  launches_.emplace_back(move);
}

void Call::move(const Tensor& source, const Tensor& target, std::optional<Move::Band> band) {
  if (is_complex(target.dtype()) && accumulates(target)) {
    if (band) band->slopes.push_back(0);
    return move(as_reals(*this, source), as_reals(*this, target), band);
  }
  add_move({.source = operand_of(source, target.rank()), .band = band}, target);
}

void Call::fill(const Tensor& target, const std::array<std::byte, 16>& element) {
  if (!accumulates(target)) add_move({.fill = element}, target);  // A gradient of zeros.
}

void Call::finish() {
  const bool on_gpu = ctx_.device().backend == Backend::Cuda;
  std::size_t bytes = 0;
  for (const Launch& launch : launches_) {
    bytes = std::max(bytes, on_gpu ? gpu::scratch_bytes(launch) : cpu::scratch_bytes(launch));
  }
  std::byte* shared = nullptr;
  if (bytes > 0) {
    shared = static_cast<std::byte*>(scratch({std::int64_t(bytes)}, DType::UInt8).raw_data());
  }
  named([&] {
    for (const Launch& launch : launches_) (on_gpu ? gpu::run : cpu::run)(ctx_, launch, shared);
  });
  for (Output& output : std::span(outputs_).first(output_count_)) {
    *output.destination = std::move(output.tensor);
  }
}

void Context::synchronize() const {
  if (device_.backend == Backend::Cuda) gpu::synchronize(*this);
}

}  // namespace pullback
