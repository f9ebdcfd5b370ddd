#include "support/random.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <utility>

#include "support/indexing.h"
#include "support/row_calls.h"

namespace pullback::test {
namespace {

Scalar random_scalar(DType dtype, Random& random) {
  if (dtype == DType::Bool) return random.between(0, 1);
  if (is_integer(dtype)) return random.between(dtype == DType::UInt8 ? 0 : -100, 100);
  const double real = 6 * random.uniform() - 3;
  if (is_complex(dtype) && !random.one_in(3)) return std::complex(real, random.uniform());
  return real;
}

Attributes reduction_attributes(DType dtype, const Geometry& geometry, Random& random) {
  const int rank = std::max(geometry.x.size(), geometry.y.size());
  Attributes attributes{{"keepdim", Scalar(random.one_in(2))}};
  Dims axes = geometry.axes;
  for (Index& axis : axes) axis -= random.one_in(2) ? rank : 0;
  if (random.one_in(2)) std::reverse(axes.begin(), axes.end());
  if (axes.size() < rank || random.one_in(2)) attributes["axis"] = axes;
  if (dtype != DType::Bool && random.one_in(3)) attributes["dtype"] = wide_type(dtype);
  return attributes;
}

Call random_triangle(const std::string& op, DType dtype, const Shape& shape, Random& random) {
  const Shape matrices = padded_to_rank(shape, 2);
  const Index rows = matrices[matrices.size() - 2];
  const Index diagonal = random.one_in(3) ? 0 : random.between(-rows - 1, matrices.back() + 1);
  Call call{op, {random.bits(dtype, matrices)}, {{"diagonal", Scalar(diagonal)}}};
  if (op == "tril_triu") call.attributes["lower"] = Scalar(random.one_in(2));
  return call;
}

Call random_swiglu(DType dtype, Shape shape, Random& random) {
  if (shape.empty() || !random.one_in(3)) {
    return {"swiglu", {random.operand(dtype, shape), random.operand(dtype, shape)}};
  }
  shape.back() *= 2;
  return {"swiglu", {random.operand(dtype, shape)}};
}

/// Norms with each kind of loop, and the pairwise ops.
void add_distance_samples(DType dtype, Index rows, Random& random, std::vector<Call>& calls) {
  const Array matrix = random.values(dtype, {rows, 67});
  const Array row = random.values(dtype, {67});
  for (const double p : {1.0, 2.0, 1.5, 1.7, kInf}) {
    calls.push_back({"p_norm", {matrix}, {{"p", p}}});
    calls.push_back({"dist", {matrix, row}, {{"p", p}, {"axis", Dims{p < 2 ? 0 : 1}}}});
  }
  for (const Index width : {3, 21}) {
    const auto points = static_cast<Index>(std::sqrt(rows * 67 / width)) + 3;
    const std::vector clouds{random.values(dtype, {points, width}),
                             random.values(dtype, {points + 5, width})};
    calls.push_back({"cdist", clouds, {{"p", width == 3 ? 2.0 : 3.0}}});
    calls.push_back({"nearest", clouds, {{"k", Scalar(width == 3 ? 1 : 4)}}});
  }
}

Call random_backward(const Call& forward, DType dtype, Random& random) {
  std::vector<Tensor> inputs;
  for (const Array& input : forward.inputs) {
    inputs.push_back(input.defined() ? Tensor::abstract(input.shape(), input.dtype()) : Tensor());
  }
  Tensor result;
  invoke(Context::abstract(), forward, inputs, {&result});
  const Array grad = random.values(dtype, result.shape());
  if (forward.op == "add_rms_norm") {
    Call backward = backward_of(forward, grad);
    backward.inputs.push_back(random.values(dtype, result.shape()));
    return backward;
  }
  if (forward.op != "nearest") return backward_of(forward, grad);
  const Index last_row = forward.inputs[1].shape()[0] - 1;
  return backward_of(forward, grad,
                     {{}, random.integers(DType::Int64, result.shape(), 0, last_row)});
}

}  // namespace

Index Random::between(Index low, Index high) {
  const auto range = static_cast<std::uint64_t>(high - low);
  std::uint64_t word = script_.empty() ? engine_() : 0;
  for (std::uint64_t left = range; left > 0 && !script_.empty(); left >>= 8) {
    word = word << 8 | script_.front();
    script_ = script_.subspan(1);
  }
  return low + static_cast<Index>(word % (range + 1));
}

Array Random::values(DType dtype, const Shape& shape, Real spread) {
  if (!is_float(dtype) && !is_complex(dtype)) return bits(dtype, shape);
  Array array(dtype, shape);
  for (Index i = 0; i < array.numbers(); ++i) {
    const double size = uniform();
    array.set(i, spread * 6 * size * (uniform() - uniform()));
  }
  return array;
}

Array Random::integers(DType dtype, const Shape& shape, Index low, Index high) {
  Array array(dtype, shape);
  const auto script = std::exchange(script_, {});
  for (Index i = 0; i < array.numbers(); ++i) array.set(i, between(low, high));
  script_ = script;
  return array;
}

Array Random::bits(DType dtype, const Shape& shape) {
  if (dtype == DType::Bool) return integers(dtype, shape, 0, 1);
  Array array(dtype, shape);
  std::uint64_t word = 0;
  int used = 0;
  for (std::byte& byte : array.bytes()) {
    word = used++ % 8 == 0 ? engine_() : word >> 8;
    byte = static_cast<std::byte>(word);
  }
  return array;
}

Array Random::operand(DType dtype, const Shape& shape) {
  if (one_in(10)) return values(dtype, part_of(shape)).broadcast_to(shape);
  if (is_float(dtype) && one_in(8)) return integers(dtype, shape, -3, 3);
  return values(dtype, shape);
}

Shape Random::shape(int min_rank, Index max_elements) {
  constexpr std::array<Index, 14> kEdges = {1, 2, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 64, 129};
  Shape shape;
  const Index rank = between(min_rank, one_in(10) ? kMaxRank : 4);
  while (shape.size() < rank) {
    const Index room = std::max<Index>(max_elements / std::max<Index>(product(shape), 1), 1);
    const Index extent = one_in(50)  ? 0
                         : rank > 4  ? between(1, 3)
                         : one_in(2) ? pick(kEdges)
                                     : between(1, one_in(4) ? room : 12);
    shape.insert(static_cast<int>(between(0, shape.size())), std::min(extent, room));
  }
  return shape;
}

Shape Random::part_of(const Shape& shape) {
  Shape part = shape;
  for (Index& extent : part) extent = one_in(2) ? 1 : extent;
  while (!part.empty() && part[0] == 1 && one_in(2)) part.erase(0);
  return part;
}

std::vector<std::string> formulas(const std::string& activation) {
  return {activation + "(x + y)", activation + "(x * y)", "x + " + activation + "(y)",
          "x * " + activation + "(y)"};
}

std::vector<std::string> formulas() {
  std::vector<std::string> all;
  for (const char* activation : kActivations) {
    for (const std::string& formula : formulas(activation)) all.push_back(formula);
  }
  return all;
}

Call fused_call(const std::string& formula, const Array& x, const Array& y) {
  Call call{kFused, {x, y}, {{"functors", formula}}};
  if (formula.find("scale") != std::string::npos) call.attributes["scale"] = -0.3;
  return call;
}

Geometry random_geometry(Random& random, Index max_elements) {
  const Shape shape = random.shape(0, max_elements);
  Geometry geometry{random.one_in(3) ? random.part_of(shape) : shape,
                    random.one_in(3) ? shape : random.part_of(shape)};
  const bool all_axes = random.one_in(4);
  for (int axis = 0; axis < std::max(geometry.x.size(), geometry.y.size()); ++axis) {
    if (all_axes || random.one_in(2)) geometry.axes.push_back(axis);
  }
  return geometry;
}

std::vector<std::string> ops_for(DType dtype) {
  std::vector<std::string> ops{"tril",      "triu", "tril_triu", "expand",
                               "expand_as", "sum",  "full",      "copy"};
  if (dtype != DType::Bool) ops.insert(ops.end(), {"add", "subtract", "scale"});
  if (is_float(dtype)) ops.insert(ops.end(), {"swiglu", "p_norm", "dist", kFused});
  if (is_float(dtype)) ops.insert(ops.end(), kRowOps.begin(), kRowOps.end());
  return ops;
}

Call random_call(const std::string& op, DType dtype, const Geometry& geometry, Random& random) {
  const Shape shape = broadcast(geometry.x, geometry.y);
  if (is_row_op(op)) return random_row_call(op, dtype, padded_to_rank(shape, 1), random);
  if (op == "swiglu") return random_swiglu(dtype, shape, random);
  if (op.starts_with("tri")) return random_triangle(op, dtype, shape, random);
  if (op == "expand") return {op, {random.bits(dtype, geometry.y)}, {{"shape", shape}}};
  if (op == "expand_as") return {op, {random.bits(dtype, geometry.y), Array::shape_only(shape)}};
  if (op == "copy") return {op, {random.bits(dtype, shape)}};
  if (op == "full") {
    return {op, {}, {{"shape", shape}, {"value", random_scalar(dtype, random)}, {"dtype", dtype}}};
  }

  const bool binary = op == "add" || op == "subtract" || op == "dist" || op == kFused;
  Call call{op, {random.operand(dtype, binary ? geometry.x : shape)}};
  if (binary) call.inputs.push_back(random.operand(dtype, geometry.y));
  if (op == kFused) return fused_call(random.pick(formulas()), call.inputs[0], call.inputs[1]);
  if (op == "scale") {
    call.attributes = {{"scale", random_scalar(dtype, random)},
                       {"bias", random.one_in(4) ? Scalar(0) : random_scalar(dtype, random)},
                       {"bias_after_scale", Scalar(random.one_in(2))}};
  } else if (op != "add" && op != "subtract") {
    call.attributes = reduction_attributes(dtype, geometry, random);
    if (op != "sum") call.attributes["p"] = random.one_in(4) ? 2.0 : random.pick(kPowers);
  }
  return call;
}

std::vector<Call> sample_calls(DType dtype, Index elements) {
  Random random;
  const Index rows = std::max<Index>(elements / 67, 2);
  std::vector<Call> calls;
  for (const std::string& op : ops_for(dtype)) {
    if (is_row_op(op)) continue;
    calls.push_back(random_call(op, dtype, {{rows, 67}, {67}, {0}}, random));
    if (op == "sum" || op == "expand" || op == "dist" || op == kFused) {
      calls.push_back(random_call(op, dtype, {{rows, 67}, {}, {0, 1}}, random));
      calls.push_back(random_call(op, dtype, {{1, 67}, {rows, 1}, {1}}, random));
    }
  }
  if (is_float(dtype)) {
    add_distance_samples(dtype, rows, random, calls);
    for (const Call& call : row_samples(dtype, {rows, 67}, random)) calls.push_back(call);
  }

  for (std::size_t i = 0, forwards = calls.size(); i < forwards; ++i) {
    if (has_backward(calls[i])) calls.push_back(random_backward(calls[i], dtype, random));
  }
  return calls;
}

}  // namespace pullback::test
