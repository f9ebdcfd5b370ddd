// The part of Call that plans a Rows launch.

#include <span>

#include "cpu/backend.h"
#include "gpu/backend.h"
#include "math/row_formulas.h"
#include "ops/reduction.h"
#include "plan/axes.h"

namespace pullback {

void Call::rows(const RowWork& work, Tensors operands) {
  if (ctx_.device() == Device::abstract()) return;
  Rows launch = work.launch;
  const int rank = launch.extents.size();
  const std::int64_t count = element_count(launch.extents);
  const auto& roles = math::kRowRoles.at(launch.formula);
  const bool is_empty = count == 0 || (launch.width == 0 && roles[0] != math::RowRole::Labels);

  std::array<Operand*, math::kMaxRowOperands> stepped{};
  std::size_t stepped_count = 0;
  bool any_wanted = false;
  bool any_summed = false;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Tensor& tensor = *operands.begin()[i].tensor;
    RowOperand& operand = launch.operands.at(i);
    operand.role = roles[i];
    if (!tensor.has_values() || tensor.size() == 0) continue;
    any_wanted |= is_output(operand.role);
    operand.summed = operand.role == math::RowRole::ColumnSum ||
                     (operand.role == math::RowRole::RowOutput && tensor.size() != count);
    if (operand.summed) {
      if (is_empty) fill(tensor);
      operand.dtype = wide_type(launch.dtype);
      any_summed = true;
      continue;
    }
    const int own_rank = has_columns(operand.role) ? rank + 1 : rank;
    static_cast<Operand&>(operand) =
        is_output(operand.role) ? output_operand(tensor, own_rank) : operand_of(tensor, own_rank);
    if (has_columns(operand.role)) {
      operand.column_stride = tensor.shape().back() == 1 ? 1 : operand.strides.back();
      operand.strides.erase(rank);
    }
    stepped.at(stepped_count++) = &operand;
  }
  if (is_empty || !any_wanted) return;
  simplify_axes(launch.extents, std::span(stepped).first(stepped_count));
  if (!any_summed) return add_launch(launch);

  const bool on_gpu = ctx_.device().backend == Backend::Cuda;
  launch.partials = on_gpu ? gpu::partials_of(launch) : cpu::partials_of(launch);
  const std::size_t place = launches_.size();
  add_launch(launch);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const RowOperand& operand = launch.operands[i];
    if (!operand.summed) continue;
    const Tensor& total = *operands.begin()[i].tensor;
    const Tensor partials =
        scratch({launch.partials, launch.partial_pitch(operand)}, operand.dtype);
    std::get<Rows>(launches_[place]).operands[i].data =
        static_cast<std::byte*>(partials.raw_data());
    sum_down(*this, partials.slice(1, 0, total.size()), total);
  }
}

}  // namespace pullback
