#include "view.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "support/indexing.h"

namespace pullback::test {
namespace {

Index origin_of(const View& view) {
  return view.lowest + reach_of(view.shape, view.strides).before * view.width();
}

/// A stride that is never stepped along may be anything at all.
Strides with_any_unused(Strides strides, const Shape& shape, Random& random) {
  if (!random.one_in(4)) return strides;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1 || product(shape) == 0) strides[axis] = extreme_number(random);
  }
  return strides;
}

}  // namespace

Index View::end() const { return lowest + reach_of(shape, strides).length * width(); }

std::vector<Index> View::addresses() const {
  std::vector<Index> result = offsets(shape, strides);
  const Index origin = origin_of(*this);
  for (Index& offset : result) offset = origin + offset * width();
  return result;
}

Tensor View::in(std::byte* block) const {
  return Tensor::view(block + origin_of(*this), dtype, shape, {.strides = strides});
}

bool View::overlaps_itself() const {
  std::vector<Index> sorted = addresses();
  std::sort(sorted.begin(), sorted.end());
  return std::adjacent_find(sorted.begin(), sorted.end()) != sorted.end();
}

bool View::overlaps(const View& other) const {
  if (is_clear_of(other)) return false;
  std::vector<bool> covered(std::max(end(), other.end()));
  for (const Index address : addresses()) std::fill_n(covered.begin() + address, width(), true);
  for (const Index address : other.addresses()) {
    if (std::count(covered.begin() + address, covered.begin() + address + other.width(), true) >
        0) {
      return true;
    }
  }
  return false;
}

bool View::is_clear_of(const View& other) const {
  return std::max(lowest, other.lowest) >= std::min(end(), other.end());
}

bool View::is_same_as(const View& other) const {
  return dtype == other.dtype && addresses() == other.addresses();
}

std::ostream& operator<<(std::ostream& out, const View& view) {
  return out << name(view.dtype) << to_string(view.shape) << " by " << to_string(view.strides)
             << " from byte " << view.lowest;
}

Index extreme_number(Random& random) {
  if (random.one_in(8)) return std::numeric_limits<Index>::min();
  const Index size = random.one_in(4)
                         ? std::numeric_limits<Index>::max() - random.between(0, 2)
                         : (Index{1} << random.between(29, 62)) + random.between(-1, 1);
  return random.one_in(3) ? -size : size;
}

Strides nested_strides(const Shape& shape, Random& random) {
  const int rank = shape.size();
  std::vector<int> inner_first(rank);
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  for (Index swaps = rank > 1 ? random.between(-2, 3) : 0; swaps > 0; --swaps) {
    const Index axis = random.between(0, rank - 1);
    std::swap(inner_first[axis], inner_first[random.between(0, rank - 1)]);
  }
  Strides strides = shape;
  Index stride = random.one_in(6) ? random.between(2, 3) : 1;
  for (const int axis : inner_first) {
    strides[axis] = random.one_in(8) ? -stride : stride;
    stride *= std::max<Index>(shape[axis], 1);
    if (random.one_in(6)) stride += random.between(1, 9);
  }
  return with_any_unused(strides, shape, random);
}

Strides wild_strides(const Shape& shape, Random& random) {
  const Index most = Index{1} << random.between(0, 6);
  Strides strides = shape;
  for (Index& stride : strides) stride = random.between(-most / 2, most);
  return with_any_unused(strides, shape, random);
}

Index random_start(DType dtype, Index most, Random& random) {
  const auto alignment = static_cast<Index>(size_of(dtype) / (is_complex(dtype) ? 2 : 1));
  return alignment * random.between(0, most / alignment + 1);
}

}  // namespace pullback::test
