#include "plan/overlap.h"

#include <cstdlib>
#include <numeric>

namespace pullback {
namespace {

/// The bytes that a view covers: from its lowest address, by positive steps.
struct Footprint {
  explicit Footprint(const Tensor& tensor)
      : start(reinterpret_cast<std::intptr_t>(tensor.raw_data())),
        element(static_cast<std::int64_t>(size_of(tensor.dtype()))) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const std::int64_t extent = tensor.shape()[axis];
      if (extent == 1) continue;
      const std::int64_t step = tensor.strides()[axis] * element;
      start += std::min<std::int64_t>(step, 0) * (extent - 1);
      steps.push_back(step);
      extents.push_back(extent);
    }
  }

  /// The length of the run of bytes that the steps shorter than `limit` span.
  std::int64_t length_below(std::int64_t limit) const {
    std::int64_t length = element;
    for (int axis = 0; axis < steps.size(); ++axis) {
      if (std::abs(steps[axis]) < limit) length += std::abs(steps[axis]) * (extents[axis] - 1);
    }
    return length;
  }

  /// What all the other steps are multiples of.
  std::int64_t period_from(std::int64_t limit) const {
    std::int64_t period = 0;
    for (const std::int64_t step : steps) {
      if (std::abs(step) >= limit) period = std::gcd(period, step);
    }
    return period;
  }

  std::int64_t start;
  std::int64_t element;
  Dims steps;
  Dims extents;
};

/// Whether, modulo the long steps, the short steps of a and b cover separate runs of bytes.
bool interleave(const Footprint& a, const Footprint& b, std::int64_t limit) {
  const std::int64_t period = std::gcd(a.period_from(limit), b.period_from(limit));
  if (period == 0) return false;
  const std::int64_t gap = ((b.start - a.start) % period + period) % period;
  return a.length_below(limit) <= gap && b.length_below(limit) <= period - gap;
}

}  // namespace

bool same_view(const Tensor& a, const Tensor& b) {
  if (a.raw_data() != b.raw_data() || a.dtype() != b.dtype()) return false;
  const Footprint of_a(a);
  const Footprint of_b(b);
  return of_a.steps == of_b.steps && of_a.extents == of_b.extents;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.size() == 0 || b.size() == 0 || a.device() != b.device()) return false;
  const Footprint of_a(a);
  const Footprint of_b(b);
  if (of_b.start - of_a.start >= of_a.length_below(INT64_MAX) ||
      of_a.start - of_b.start >= of_b.length_below(INT64_MAX)) {
    return false;
  }
  const auto separates = [&](std::int64_t step) { return interleave(of_a, of_b, std::abs(step)); };
  return std::ranges::none_of(of_a.steps, separates) && std::ranges::none_of(of_b.steps, separates);
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.size() == 0) return false;
  const Footprint footprint(tensor);
  return std::ranges::any_of(footprint.steps, [&](std::int64_t step) {
    const auto as_long = [&](std::int64_t other) { return std::abs(other) == std::abs(step); };
    return footprint.length_below(std::abs(step)) > std::abs(step) ||
           std::ranges::count_if(footprint.steps, as_long) > 1;
  });
}

}  // namespace pullback
