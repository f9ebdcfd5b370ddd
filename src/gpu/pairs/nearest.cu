// A search leaves a list for each query and each part of b, and merges them if there are several.

#include "gpu/launches.h"
#include "gpu/pairs/scan.h"
#include "gpu/pairs/strips.h"

namespace pullback::gpu {
namespace {

template <class Visitor>
auto with_method(const Nearest& job, const Visitor& visit) {
  checked_count(std::max(queries_of(job.pairs), job.pairs.m));
  if (Scan::takes(job)) return visit(Scan(job));
  if (job.pairs.dtype == DType::Float64) return visit(Strips<double>::of(job));
  return visit(Strips<float>::of(job));
}

}  // namespace

std::size_t scratch_for(const Nearest& job) {
  return with_method(job, [](const auto& method) { return method.scratch_bytes(); });
}

void enqueue(const Nearest& job, Stream stream, std::byte* scratch) {
  with_method(job, [&](const auto& method) { method.enqueue(stream, scratch); });
}

}  // namespace pullback::gpu
