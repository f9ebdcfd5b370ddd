#pragma once

#include "plan/launch.h"
#include "pullback/device.h"

// Each kind of launch, on the current device. Scratch memory is aligned to 64 bytes.
namespace pullback::gpu {

std::size_t scratch_for(const Sweep& sweep);
std::size_t scratch_for(const NearestGrad& job);

void queue(const Sweep& sweep, Stream stream, std::byte* scratch);
void queue(const Move& move, Stream stream);
void queue(const Distances& job, Stream stream);
void queue(const DistancesGrad& job, Stream stream);
void queue(const Nearest& job, Stream stream);
void queue(const NearestGrad& job, Stream stream, std::byte* scratch);

}  // namespace pullback::gpu
