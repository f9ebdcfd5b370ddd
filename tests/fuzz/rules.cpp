#include "rules.h"

#include <algorithm>
#include <set>

#include "support/indexing.h"
#include "support/row_calls.h"

namespace pullback::test {
namespace {

using Walked = std::optional<Shape>;

Walked only_if(bool holds, const Walked& shape) { return holds ? shape : std::nullopt; }

bool is_empty(const Shape& shape) { return std::count(shape.begin(), shape.end(), 0) > 0; }

Real size_of_shape(const Shape& shape) {
  return is_empty(shape) ? 0 : elements_but_for_zeros(shape);
}

Walked both_ways(const Shape& a, const Shape& b) {
  return only_if(broadcast(a, b) == broadcast(b, a), broadcast(a, b));
}

Walked expanded(const Shape& x, Shape to) {
  for (int back = 1; back <= std::min(x.size(), to.size()); ++back) {
    if (to[to.size() - back] == -1) to[to.size() - back] = x[x.size() - back];
  }
  return only_if(both_ways(x, to) == to, to);
}

Walked reduced(const Call& call, const Walked& shape) {
  if (!shape || !call.has("axis")) return shape;
  std::set<Index> seen;
  for (const Index axis : call.dims("axis")) {
    const bool exists = axis >= -shape->size() && axis < shape->size();
    if (!exists || !seen.insert((axis + shape->size()) % shape->size()).second) return std::nullopt;
  }
  return shape;
}

Walked fused(Shape x, Shape y, Index axis) {
  if (axis < 0 || x == y) return only_if(axis >= -1, both_ways(x, y));
  if (std::pair(x.size(), size_of_shape(x)) < std::pair(y.size(), size_of_shape(y)))
    std::swap(x, y);
  while (!y.empty() && y.back() == 1) y.erase(y.size() - 1);
  if (axis > x.size() - y.size()) return std::nullopt;
  while (axis + y.size() < x.size()) y.push_back(1);
  return both_ways(x, y);
}

Walked pairwise(const Call& call, Shape x1, Shape x2) {
  if (x1.size() < 2 || x2.size() < 2 || x1.back() != x2.back()) return std::nullopt;
  const Index k = call.integer("k", 1);
  const bool has_k = k >= 1 && (k <= x2[x2.size() - 2] || call.has("exclude_self"));
  if (call.has("squared") && call.number("p", 2) != 2) return std::nullopt;
  x1.insert(x1.size() - 1, 1);
  x2.insert(x2.size() - 2, 1);
  return only_if(call.op == "cdist" || (has_k && call.number("p", 2) > 0), both_ways(x1, x2));
}

/// Of a norm, rope or cross_entropy, whose x has a last axis.
bool suit_rows(const Call& call, const std::vector<Shape>& in) {
  const Shape& x = in[0];
  if (call.op == "rope") {
    return in[1] == in[2] && !in[1].empty() && in[1].back() <= x.back() / 2 &&
           both_ways(leading_axes(in[1]), leading_axes(x)) == leading_axes(x);
  }
  for (std::size_t i = 1; i < in.size(); ++i) {
    const Shape wanted = call.is_optional(i)         ? Shape{x.back()}
                         : call.op == "add_rms_norm" ? x
                                                     : leading_axes(x);
    if (call.inputs[i].defined() && in[i] != wanted) return false;
  }
  return true;
}

Walked by_op(const Call& call, const std::vector<Shape>& in) {
  const std::string& op = call.op;
  if (op == "full") return call.dims("shape");
  if (op == "expand") return expanded(in[0], call.dims("shape"));
  if (op == "expand_as") return expanded(in[0], in[1]);
  if (op == "cdist" || op == "nearest") return pairwise(call, in[0], in[1]);
  if (op == kFused) return fused(in[0], in[1], call.integer("axis", -1));
  if (op.starts_with("tri")) return only_if(in[0].size() >= 2, in[0]);
  if (is_row_op(op) && op != "gated") return only_if(!in[0].empty() && suit_rows(call, in), in[0]);
  if (op != "swiglu" && op != "gated") return reduced(call, both_ways(in.front(), in.back()));
  if (in.size() == 1) return only_if(!in[0].empty() && in[0].back() % 2 == 0, in[0]);
  return only_if(in[0] == in[1] || is_empty(in[0]) || is_empty(in[1]), both_ways(in[0], in[1]));
}

}  // namespace

Real elements_but_for_zeros(const Shape& shape) {
  Real count = 1;
  for (const Index extent : shape) count *= extent == 0 ? 1 : extent;
  return count;
}

std::optional<Shape> shape_walked(const Call& call, const std::vector<Shape>& inputs) {
  const auto too_many_axes = [](const Shape& shape) { return shape.size() > kMaxRank; };
  if (std::any_of(inputs.begin(), inputs.end(), too_many_axes)) return std::nullopt;
  if (call.has("shape") && too_many_axes(call.dims("shape"))) return std::nullopt;
  const Walked shape = by_op(call, inputs);
  return only_if(shape && std::all_of(shape->begin(), shape->end(), [](Index e) { return e >= 0; }),
                 shape);
}

}  // namespace pullback::test
