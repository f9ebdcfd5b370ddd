#include "forward.h"

#include <algorithm>

#include "rules.h"
#include "support/indexing.h"
#include "support/row_calls.h"
#include "view.h"

namespace pullback::test {
namespace {

/// The other extents of an empty shape may be anything, and an operand may lack its 0.
Geometry small_geometry(Index max_elements, Random& random) {
  Geometry geometry;
  do geometry = random_geometry(random, max_elements);
  while (elements_but_for_zeros(broadcast(geometry.x, geometry.y)) > 4 * max_elements);
  return geometry;
}

Call random_pairwise(const std::string& op, DType dtype, Index max_elements, Random& random) {
  Shape batch = random.one_in(2) ? Shape() : random.shape(0, 6);
  while (batch.size() > kMaxRank - 2 || elements_but_for_zeros(batch) > 24) batch.erase(0);
  const Index width = random.between(0, random.one_in(2) ? 5 : 40);
  const Index pairs = max_elements / std::max<Index>(product(batch) * width, 1);
  const Index n = random.between(0, std::min<Index>(pairs, random.one_in(4) ? 300 : 20));
  const Index m = random.between(0, std::clamp<Index>(pairs / (n + 1), 10, 300));

  Call call{op, {}, {{"p", random.one_in(3) ? 2.0 : random.pick(kPowers)}}};
  for (const Index rows : {n, m}) {
    Shape shape = random.part_of(batch);
    shape.push_back(rows);
    shape.push_back(width);
    call.inputs.push_back(random.operand(dtype, shape));
  }
  if (random.one_in(call.number("p", 2) == 2 ? 3 : 30)) call.attributes["squared"] = Scalar(true);
  if (op == "nearest") {
    call.attributes["k"] = random.between(1, m + 1);
    if (random.one_in(3)) call.attributes["exclude_self"] = Scalar(true);
  }
  return call;
}

/// Paddle's way: y is a run of the axes of x, and "axis" says where it starts.
void place_at_axis(Call& call, Random& random) {
  const Array& x = call.inputs[0];
  const Index axis = random.between(0, x.shape().size());
  Shape run;
  for (Index i = axis, end = random.between(axis, x.shape().size()); i < end; ++i) {
    run.push_back(random.one_in(5) ? 1 : x.shape()[static_cast<int>(i)]);
  }
  call.inputs[1] = random.operand(x.dtype(), run);
  call.attributes["axis"] = axis;
  if (random.one_in(3)) std::swap(call.inputs[0], call.inputs[1]);
}

Index odd_number(Random& random) {
  return random.one_in(4) ? extreme_number(random) : random.between(-5, 5);
}

void tamper(Call& call, Random& random) {
  if (!call.inputs.empty() && random.one_in(2)) {
    Array& input = call.inputs[random.between(0, std::ssize(call.inputs) - 1)];
    if (!input.defined()) return;
    const Shape shape = tampered(input.shape(), random);
    input = input.has_values() ? random.values(input.dtype(), shape) : Array::shape_only(shape);
    if (call.op != "cross_entropy") return;
    // The rules know only shapes, so the labels must suit any number of classes.
    Array& labels = call.inputs[1];
    labels = Array::filled(labels.dtype(), labels.shape(), call.integer("ignore_index", kIgnored));
  } else if (call.has("shape")) {
    Shape shape = tampered(call.dims("shape"), random);
    for (Index& extent : shape) extent = random.one_in(4) ? random.between(-2, -1) : extent;
    call.attributes["shape"] = shape;
  } else if (call.has("keepdim")) {
    Dims axes = call.has("axis") ? call.dims("axis") : Dims();
    if (axes.size() < kMaxRank) axes.push_back(odd_number(random));
    call.attributes["axis"] = axes;
  } else if (call.has("functors") || call.has("k") || call.has("diagonal")) {
    call.attributes[call.has("k")          ? "k"
                    : call.has("diagonal") ? "diagonal"
                                           : "axis"] = odd_number(random);
    call.attributes.erase("exclude_self");  // It allows any k, so the result might not fit.
  }
}

}  // namespace

Shape tampered(Shape shape, Random& random) {
  const auto axis = static_cast<int>(random.between(0, shape.size()));
  const bool drops = axis < shape.size() && !random.one_in(3);
  if (drops) shape.erase(axis);
  if (!drops || !random.one_in(3)) shape.insert(axis, random.between(0, 3));
  return shape;
}

Call any_forward(Random& random, Index max_elements) {
  const DType dtype = random.one_in(4) ? random.pick(kAllDTypes) : random.pick(kFloats);
  std::vector<std::string> ops = ops_for(dtype);
  if (is_float(dtype)) ops.insert(ops.end(), {"cdist", "nearest", "dist", kFused, kFused});
  const std::string op = random.pick(ops);
  Call call = op == "cdist" || op == "nearest"
                  ? random_pairwise(op, dtype, max_elements, random)
                  : random_call(op, dtype, small_geometry(max_elements, random), random);
  if (op == kFused && random.one_in(3)) place_at_axis(call, random);
  if (random.one_in(5)) tamper(call, random);
  return call;
}

}  // namespace pullback::test
