#include "gpu/sweep_kernel.h"

namespace pullback::gpu {
namespace {

template <class... F>
HalfKernel half_kernel_at(int formula, math::List<F...> /*formulas*/) {
  static const std::array kernels{HalfKernel{kernel_of<F, float, 2>(), F::kInputs - F::kWideInputs}...};
  return kernels.at(formula);
}

}  // namespace

HalfKernel half_kernel(int formula) { return half_kernel_at(formula, math::Formulas()); }

}  // namespace pullback::gpu
