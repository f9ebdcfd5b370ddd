#include "cpu/backend.h"

#include "cpu/move/move.h"
#include "cpu/pairs/search_plan.h"
#include "cpu/rows/rows.h"
#include "cpu/runtime/allocator.h"
#include "cpu/runtime/thread_pool.h"
#include "cpu/sweep/sweep.h"

namespace pullback {

Context Context::cpu() {
  return {Device::cpu(), nullptr, cpu::default_allocator(), cpu::default_parallel_for()};
}

namespace cpu {
namespace {

struct Runner {
  void operator()(const Sweep& launch) const { run_sweep(ctx, target, launch, scratch); }
  void operator()(const Rows& launch) const { run_rows(ctx, target, launch, scratch); }
  void operator()(const Move& launch) const { run_move(ctx, target, launch); }
  void operator()(const Distances& launch) const { target.distances(ctx, launch); }
  void operator()(const DistancesGrad& launch) const { target.distances_grad(ctx, launch); }
  void operator()(const Nearest& launch) const { target.nearest(ctx, launch, scratch); }
  void operator()(const NearestGrad& launch) const { target.nearest_grad(ctx, launch, scratch); }

  const Context& ctx;
  const Target& target;
  std::byte* scratch;
};

}  // namespace

std::size_t scratch_bytes(const Launch& launch) {
  if (const auto* sweep = std::get_if<Sweep>(&launch)) return sweep_scratch_bytes(*sweep);
  if (const auto* rows = std::get_if<Rows>(&launch)) return rows_scratch_bytes(*rows);
  if (const auto* nearest = std::get_if<Nearest>(&launch))
    return SearchPlan(*nearest).scratch_bytes();
  if (const auto* picks = std::get_if<NearestGrad>(&launch)) return PicksLayout(*picks).bytes;
  return 0;
}

void run(const Context& ctx, const Launch& launch, std::byte* scratch) {
  std::visit(Runner{ctx, current_target(), scratch}, launch);
}

}  // namespace cpu
}  // namespace pullback
