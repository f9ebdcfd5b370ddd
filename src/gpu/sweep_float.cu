#include "gpu/sweep_kernel.h"

namespace pullback::gpu {

template struct SweepKernels<float>;

}  // namespace pullback::gpu
