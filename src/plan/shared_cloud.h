#pragma once

#include "plan/launch.h"

// Clouds of a that share one b become one longer cloud, as far as the strides allow. Then they
// share each pass over b, and count together when a back end picks its method.
namespace pullback {

Distances with_clouds_joined(Distances launch);
Nearest with_clouds_joined(Nearest launch);

}  // namespace pullback
