#pragma once

#include "gpu/sweep/partials.h"
#include "gpu/sweep/plan.h"
#include "gpu/tiles/tiler.h"
#include "pullback/device.h"

namespace pullback::gpu {

/// A sweep's general kernel, which takes any layout.
class TiledLaunch {
 public:
  /// With `finishes`, the input is the partial totals of the sweep's formula, a math::Reduction.
  TiledLaunch(const Sweep& sweep, const GeneralKernels& kernels, bool finishes);

  const Partials& partials() const { return partials_; }
  void enqueue(Stream stream, std::byte* scratch) const;

 private:
  template <class W>
  void start(SweepKernel<W> kernel, Stream stream, std::byte* scratch) const;

  const Sweep& sweep_;
  const SharedKernels& kernels_;
  DType lane_;
  bool halves_;
  Tiler tiler_;
  Partials partials_;
};

}  // namespace pullback::gpu
