// The overlap checks, against a list of every element's address. They may be too careful with
// strange views, but never with slices of one array.
#include "plan/overlap.h"

#include <algorithm>

#include "support/indexing.h"
#include "trials.h"
#include "view.h"

namespace pullback::test {
namespace {

Shape small_shape(Random& random) {
  Shape shape = Shape::filled(static_cast<int>(random.between(0, 4)), 0);
  for (Index& extent : shape) extent = random.one_in(30) ? 0 : random.between(1, 5);
  return shape;
}

View strange_view(DType dtype, Random& random) {
  View view{dtype, small_shape(random)};
  view.strides = (random.one_in(2) ? wild_strides : nested_strides)(view.shape, random);
  view.lowest = random_start(dtype, 20 * view.width(), random);
  return view;
}

/// A range of each axis of a dense array, whose axes are then reversed and swapped at random.
View slice_of(DType dtype, const Shape& whole, Random& random) {
  View view{dtype, whole, dense_strides(whole)};
  for (int axis = 0; axis < whole.size(); ++axis) {
    const Index begin = random.between(0, std::max<Index>(whole[axis] - 1, 0));
    view.shape[axis] = std::min(random.between(1, 5), whole[axis] - begin);
    view.lowest += begin * view.strides[axis] * view.width();
    if (random.one_in(6)) view.strides[axis] *= -1;
    const int other = random.one_in(4) ? static_cast<int>(random.between(0, axis)) : axis;
    std::swap(view.shape[axis], view.shape[other]);
    std::swap(view.strides[axis], view.strides[other]);
  }
  return view;
}

void check_pair(const View& a, const View& b, bool must_be_exact) {
  std::vector<std::byte> block(std::max({a.end(), b.end(), Index{1}}));
  const Tensor of_a = a.in(block.data());
  const Tensor of_b = b.in(block.data());
  const auto judge = [&](const char* check, bool said, bool truth, bool exact) {
    if (said != truth && (truth || exact)) report(check, " says ", said, " of ", a, " and ", b);
  };
  judge("may_overlap", may_overlap(of_a, of_b), a.overlaps(b), must_be_exact || a.is_clear_of(b));
  judge("may_overlap_itself", may_overlap_itself(of_a), a.overlaps_itself(), must_be_exact);
  if (of_a.size() > 0 && of_b.size() > 0) {
    judge("not same_view", !same_view(of_a, of_b), !a.is_same_as(b), a.shape == b.shape);
  }
}

}  // namespace

void try_overlap(Random& random) {
  const DType dtype = random.pick(kAllDTypes);
  if (random.one_in(3)) {
    const Shape whole = small_shape(random);
    const View first = slice_of(dtype, whole, random);
    return check_pair(first, slice_of(dtype, whole, random), /*must_be_exact=*/true);
  }
  const View first = strange_view(dtype, random);
  View second = strange_view(random.one_in(3) ? random.pick(kAllDTypes) : dtype, random);
  if (random.one_in(3)) second = {second.dtype, first.shape, first.strides, second.lowest};
  check_pair(first, second, /*must_be_exact=*/false);
}

}  // namespace pullback::test
