#pragma once

#include <cstdint>
#include <functional>
#include <limits>

#include "cpu/runtime/work_queue.h"
#include "cpu/runtime/workspace.h"
#include "pullback/context.h"

namespace pullback::cpu {

using Drain = std::function<void(WorkQueue&, Workspace&)>;

void drain_in_parallel(const Context& ctx, std::int64_t items, std::int64_t elements_per_item,
                       const Drain& drain, int most_threads);

/// Has as many threads as the work is worth call `drain(queue, workspace)`. No result may depend on
/// which of them claims an item. Throws what the context's interrupt check throws.
template <class Function>
void in_parallel(const Context& ctx, std::int64_t items, std::int64_t elements_per_item,
                 const Function& drain, int most_threads = std::numeric_limits<int>::max()) {
  // By reference, it needs no heap: an earlier launch may have written by now.
  drain_in_parallel(ctx, items, elements_per_item, std::cref(drain), most_threads);
}

}  // namespace pullback::cpu
