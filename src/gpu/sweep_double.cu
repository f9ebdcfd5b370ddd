#include "gpu/sweep_kernel.h"

namespace pullback::gpu {

template struct SweepKernels<double>;

}  // namespace pullback::gpu
