#include "reference/reference.h"
#include "support/indexing.h"
#include "support/row_calls.h"

namespace pullback::test {

std::vector<Expected> rope_reference(const Call& call) {
  const Array& x = call.input(0);
  const Array& cos = call.input(1);
  const Array& sin = call.input(2);
  const Index width = x.shape().back();
  const Index pairs = cos.shape().back();
  const bool interleaved = call.integer("interleaved", 0) != 0;
  const Real largest = format_of(wide_type(x.dtype())).largest;
  // Each product has two inputs.
  const auto sum_of = [&](Real first, Real second) {
    const Real size = std::abs(first) + std::abs(second);
    const auto overflows = [&](Real v) { return std::isfinite(v) && std::abs(v) > largest; };
    return overflows(first) || overflows(second) ? kUnspecified : Bounded{first + second, 2 * size};
  };

  std::vector<Expected> out;
  Expected& result = out.emplace_back(x.dtype(), x.shape());
  if (x.size() == 0) return out;
  Index start = 0;
  for (const Index table_row : sources(leading_axes(cos.shape()), leading_axes(x.shape()))) {
    for (Index pair = 0; pair < pairs; ++pair) {
      const Index a = start + (interleaved ? 2 * pair : pair);
      const Index b = a + (interleaved ? 1 : pairs);
      const Real c = cos[table_row * pairs + pair];
      // The backward applies the transposed matrix.
      const Real s = sin[table_row * pairs + pair] * (call.is_backward() ? -1 : 1);
      result[a] = sum_of(x[a] * c, -x[b] * s);
      result[b] = sum_of(x[b] * c, x[a] * s);
    }
    for (Index i = start + 2 * pairs; i < start + width; ++i) result[i] = {x[i]};
    start += width;
  }
  return out;
}

}  // namespace pullback::test
