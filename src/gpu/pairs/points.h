#pragma once

#include "gpu/common/element.h"
#include "gpu/common/odometer.h"
#include "math/pair_grad.h"
#include "plan/launch.h"

// What the pairwise kernels share.
namespace pullback::gpu {

/// The last two axes of an operand.
struct Matrix {
  std::byte* data;
  std::int64_t row_stride;  ///< In bytes.
  std::int64_t column_stride;
  Encoding encoding;
  bool accumulates;

  static Matrix of(const Operand& operand) {
    if (!operand) return {};
    const std::int64_t* end = operand.strides.end();
    return {operand.data, end[-2] * operand.element_bytes(), end[-1] * operand.element_bytes(),
            Encoding::of(operand.dtype), operand.accumulates};
  }

  PULLBACK_DEVICE bool present() const { return data != nullptr; }
  PULLBACK_DEVICE std::byte* at(std::int64_t origin, std::int64_t row, std::int64_t column) const {
    return data + (origin + row * row_stride + column * column_stride);
  }
  template <class W>
  PULLBACK_DEVICE Lane<W> get(std::int64_t origin, std::int64_t row, std::int64_t column) const {
    return read<W>(at(origin, row, column), encoding);
  }
  template <class W>
  PULLBACK_DEVICE void set(std::int64_t origin, std::int64_t row, std::int64_t column,
                           Lane<W> value) const {
    deliver(at(origin, row, column), encoding, accumulates, value);
  }
};

/// The slots of a pairwise kernel's odometer. Each kernel names its other operands.
enum PairSlot : std::uint8_t { kA, kB, kThird, kFourth, kFifth, kSixth, kI, kJ };

/// An odometer's steps along one axis of some operands, which take the first slots.
inline Offsets steps_along(int axis, std::initializer_list<const Operand*> operands) {
  Offsets steps{};
  std::int64_t* step = steps.data();
  for (const Operand* operand : operands) {
    *step++ = *operand ? operand->strides[axis] * operand->element_bytes() : 0;
  }
  return steps;
}

inline void add_batch(Odometer& odometer, const Shape& batch,
                      std::initializer_list<const Operand*> operands) {
  for (int axis = batch.size() - 1; axis >= 0; --axis) {
    odometer.add_axis(batch[axis], steps_along(axis, operands));
  }
}

/// Adds an axis that counts from 0 to below `extent` in one slot.
inline void add_counter(Odometer& odometer, PairSlot slot, std::int64_t extent, std::int64_t step,
                        Offsets steps = {}) {
  steps[slot] = step;
  odometer.add_axis((extent + step - 1) / step, steps);
}

/// How many of the `size` from `first` on are below `end`.
PULLBACK_DEVICE int count_below(std::int64_t end, std::int64_t first, int size) {
  return end - first < size ? static_cast<int>(end - first) : size;
}

template <class W>
struct Points {
  using V = Lane<W>;

  math::Constants<W> constants;
  Matrix a;
  Matrix b;
  std::int64_t n;
  std::int64_t m;
  std::int64_t d;

  static Points of(const Pairs& pairs) {
    return {math::constants_for<W>(pairs.parameters),
            Matrix::of(pairs.a),
            Matrix::of(pairs.b),
            pairs.n,
            pairs.m,
            pairs.d};
  }

  /// Two points, as the offsets of their first coordinates.
  struct Pair {
    std::int64_t a;
    std::int64_t b;
  };

  PULLBACK_DEVICE Pair pair(const Offsets& origin, std::int64_t i, std::int64_t j) const {
    return {origin[kA] + i * a.row_stride, origin[kB] + j * b.row_stride};
  }

  PULLBACK_DEVICE V difference(Pair pair, std::int64_t coordinate) const {
    return a.get<W>(pair.a, 0, coordinate) - b.get<W>(pair.b, 0, coordinate);
  }
};

/// A math::PairGrad for every distance. One that it does not take is kept, negated, as its scale.
template <class Norm, class W>
struct AnyPairGrad {
  using V = Lane<W>;
  using Grad = math::PairGrad<Norm, V>;

  Grad grad;

  static PULLBACK_DEVICE AnyPairGrad prepare(const math::Constants<W>& c, V norm, V g) {
    if (Norm::kHasSlope && !Grad::takes(norm)) return {{-norm, g}};
    return {Grad::prepare(c, norm, g)};
  }

  /// Then a pair must be left out, since its differences may be infinite or NaN.
  PULLBACK_DEVICE bool is_zero() const { return grad.gain == 0; }

  PULLBACK_DEVICE V add_to(const math::Constants<W>& c, V total, V v) const {
    if (Norm::kHasSlope && !(grad.scale.value >= 0)) {
      return total + Norm::grad(c, v, -grad.scale, grad.gain);
    }
    return grad.add_to(c, total, v);
  }
};

template <class W, class Visitor, class... Norm>
void with_p_norm_from(int norm, const Visitor& visit, math::List<Norm...> /*norms*/) {
  ((norm == math::PNorms::index_of<Norm>() ? visit(Norm(), W()) : void()), ...);
}

/// Calls `visit` with values of the norm's type and of the wide type.
template <class Visitor>
void with_p_norm(const Pairs& pairs, const Visitor& visit) {
  if (pairs.dtype == DType::Float64) {
    with_p_norm_from<double>(pairs.norm, visit, math::PNormsWithGrad());
  } else {
    with_p_norm_from<float>(pairs.norm, visit, math::PNormsWithGrad());
  }
}

}  // namespace pullback::gpu
