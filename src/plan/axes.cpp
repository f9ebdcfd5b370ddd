#include "plan/axes.h"

#include <cstdlib>

namespace pullback {
namespace {

/// Positive if the operands would have axis a outside axis b, negative if inside, 0 if none cares.
int vote_outside(std::span<Operand* const> operands, int a, int b) {
  int votes = 0;
  for (const Operand* operand : operands) {
    if (!*operand) continue;
    const std::int64_t along_a = std::abs(operand->strides[a]);
    const std::int64_t along_b = std::abs(operand->strides[b]);
    if (along_a == 0 || along_b == 0 || along_a == along_b) continue;
    const int weight = votes == 0 ? 3 : 2;
    votes += along_a > along_b ? weight : -weight;
  }
  return votes;
}

/// The axes longer than 1, outermost first. An insertion sort, since the order is only partial.
Dims memory_order(const Shape& extents, std::span<Operand* const> operands) {
  Dims order;
  for (int axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) continue;
    int place = order.size();
    for (int before = order.size() - 1; before >= 0; --before) {
      const int votes = vote_outside(operands, axis, static_cast<int>(order[before]));
      if (votes < 0) break;
      if (votes > 0) place = before;
    }
    order.insert(place, axis);
  }
  return order;
}

}  // namespace

Operand operand_of(const Tensor& tensor, int rank) {
  if (!tensor.has_values()) return {};
  Operand operand{static_cast<std::byte*>(tensor.raw_data()), tensor.dtype(),
                  Strides::filled(rank - tensor.rank(), 0)};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    // A stride that is never stepped may be anything, and would overflow an offset.
    const bool stepped = tensor.shape()[axis] != 1 && tensor.size() != 0;
    operand.strides.push_back(stepped ? tensor.strides()[axis] : 0);
  }
  return operand;
}

void simplify_axes(Shape& extents, std::span<Operand* const> operands, Strides* bystander) {
  const auto for_all_strides = [&](const auto& visit) {
    for (Operand* operand : operands) {
      if (*operand) visit(operand->strides);
    }
    if (bystander != nullptr) visit(*bystander);
  };

  Shape merged;
  Dims innermost;  // Of each merged axis, whose strides it takes.
  for (const std::int64_t next : memory_order(extents, operands)) {
    const int axis = static_cast<int>(next);
    bool continues = !merged.empty();
    for_all_strides([&](const Strides& strides) {
      continues =
          continues && strides[static_cast<int>(innermost.back())] == strides[axis] * extents[axis];
    });
    if (continues) {
      merged.back() *= extents[axis];
      innermost.back() = axis;
    } else {
      merged.push_back(extents[axis]);
      innermost.push_back(axis);
    }
  }

  for_all_strides([&](Strides& strides) {
    Strides picked;
    for (const std::int64_t axis : innermost) picked.push_back(strides[static_cast<int>(axis)]);
    if (picked.empty()) picked.push_back(0);
    strides = picked;
  });
  if (merged.empty()) merged.push_back(1);
  extents = merged;
}

Strides dense_strides_like(const Tensor& model) {
  const Shape& shape = model.shape();
  Strides strides = row_major_strides(shape);
  if (model.size() == 0 || strides == model.strides()) return strides;

  // Axes of extent 1 keep their places, and the others are sorted into the places that are left.
  Dims sorted;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) sorted.push_back(axis);
  }
  std::ranges::sort(sorted, {}, [&](std::int64_t axis) {
    return std::pair(std::abs(model.strides()[static_cast<int>(axis)]), -axis);
  });
  const std::int64_t* next = sorted.begin();
  std::int64_t stride = 1;
  for (int place = shape.size() - 1; place >= 0; --place) {
    const int axis = shape[place] > 1 ? static_cast<int>(*next++) : place;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

bool repeats_elements(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] == 0) return true;
  }
  return false;
}

}  // namespace pullback
