// Picks a sweep's kernel, and follows it with another sweep if it leaves partial totals.

#include <utility>

#include "gpu/backend.h"
#include "gpu/common/family.h"
#include "gpu/launches.h"
#include "gpu/sweep/lean_launch.h"
#include "gpu/sweep/tiled_launch.h"
#include "gpu/sweep/vector_launch.h"
#include "math/formulas.h"

namespace pullback::gpu {
namespace {

struct Kernels {
  const GeneralKernels& general;
  const LeanFormula& lean;
};

Kernels kernels_for(int formula) {
  return {find_kernels<GeneralKernels>(math::Families(), formula),
          find_kernels<LeanFormula>(math::Families(), formula)};
}

/// Calls `visit(launch)` for each kernel of the sweep, which returns where its partial totals lie.
template <class Visitor>
void for_each_launch(const Sweep& sweep, const Visitor& visit, bool finishes = false) {
  const Kernels kernels = kernels_for(sweep.formula);
  const auto chain = [&](const auto& launch, bool leaves_norms) {
    std::byte* const scratch = visit(launch);
    if (launch.partials().chunks() == 1) return;
    // The norm of the chunks' norms is that of the whole.
    const bool is_reduction = kernels.general.is_reduction;
    const int formula = is_reduction ? sweep.formula : math::kFormula<math::Summand>;
    for_each_launch(launch.partials().next_sweep(formula, scratch), visit,
                    is_reduction && !leaves_norms);
  };
  if (!finishes && sweep.run_if == nullptr && sweep.set_on_nan == nullptr) {
    if (const auto vectors = VectorLaunch::find(sweep, kernels.lean)) return chain(*vectors, false);
    if (const auto lean = LeanLaunch::find(sweep, kernels.lean)) {
      return chain(*lean, kernels.lean.single_norms != nullptr);
    }
  }
  chain(TiledLaunch(sweep, kernels.general, finishes), false);
}

}  // namespace

bool rescales_on_the_spot(const Sweep& norm) {
  const LeanFormula& formula = kernels_for(norm.formula).lean;
  return VectorLaunch::find(norm, formula) || LeanLaunch::find(norm, formula);
}

std::size_t scratch_for(const Sweep& sweep) {
  if (sweep.reduced < 0) return 0;
  alignas(64) static std::byte anywhere;
  std::size_t bytes = 0;
  for_each_launch(sweep, [&](const auto& launch) {
    bytes += launch.partials().bytes();
    return &anywhere;
  });
  return bytes;
}

void enqueue(const Sweep& sweep, Stream stream, std::byte* scratch) {
  for_each_launch(sweep, [&](const auto& launch) {
    launch.enqueue(stream, scratch);
    return std::exchange(scratch, scratch + launch.partials().bytes());
  });
}

}  // namespace pullback::gpu
