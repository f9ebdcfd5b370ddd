#pragma once

#include "gpu/tiles/lattice.h"
#include "math/constants.h"

// What a lean sweep's kernel is told, and how the host finds it.
namespace pullback::gpu {

template <class W>
struct MapArgs {
  math::Constants<W> constants;
  Lattice lattice;
  std::array<LatticeOperand, kMaxInputs> inputs;
  std::array<LatticeOperand, kMaxOutputs> outputs;  ///< Those that are stored.
};

/// The lattice's points come in sets, whose terms are reduced into each other. The terms of each
/// set are cut into chunks, and a chunk of a set is a task.
template <class W>
struct ReduceArgs : MapArgs<W> {
  Divider sets;
  std::uint32_t tasks;
  std::uint32_t terms;
  std::uint32_t terms_per_chunk;

  LatticeOperand totals;
  std::int64_t chunk_stride;  ///< In bytes.
  bool accumulates;
  bool finishes;  ///< False if it leaves partial totals for another launch.
};

/// A term is a pack, and a set is a run of them. A group of threads takes a task.
template <class W>
struct RowReduceArgs : ReduceArgs<W> {
  int group_shift;  ///< A group has 2^shift threads: up to kShuffleLanes, or a whole block.
};

/// A term is a row, and a set is a strip of its columns. A block takes a task.
struct ColumnSumArgs : ReduceArgs<float> {
  static constexpr int kRun = 8;  ///< The rows that a thread adds up in registers.

  int strip_shift;    ///< A strip is 2^shift packs wide.
  int sharers_shift;  ///< 2^shift threads merge the totals of a column.
  Divider strips;     ///< In a row.
};

inline constexpr int kShortestVector = 2;
inline constexpr int kLongestVector = 4;

/// For a norm of short vectors, or its gradient. Every operand is dense.
struct VectorArgs {
  struct PerVector {
    std::byte* data;
    Encoding encoding;
  };

  math::Constants<float> constants;
  std::uint32_t vectors;
  std::uint32_t packs;  ///< Of norms. The last may be partial.
  const std::byte* x;
  std::byte* dx;
  std::array<PerVector, 2> per_vector;  ///< The norms, and their gradient.
};

/// Which inputs a formula's lean kernels take in which way. Any may be absent.
enum class LeanInput : std::uint8_t {
  Packed,
  PackedOrRepeated,
  Repeated,  ///< In the wide type or the launch's own.
};

/// Only the last plain input and the wide ones are often broadcast. Packs of two wide ones would
/// take too many registers.
constexpr LeanInput lean_input(int in, int inputs, int wide_inputs) {
  const int plain = inputs - wide_inputs;
  if (in >= plain) return wide_inputs == 1 ? LeanInput::PackedOrRepeated : LeanInput::Repeated;
  return in > 0 && in == plain - 1 ? LeanInput::PackedOrRepeated : LeanInput::Packed;
}

/// Null where a formula has no such kernel.
struct PackKernels {
  void (*map)(MapArgs<float>);
  void (*rows)(RowReduceArgs<float>);
  void (*columns)(ColumnSumArgs);
  int map_ahead;  ///< The packs that a thread of a map takes.
};

using VectorKernel = void (*)(VectorArgs);

struct DTypeKernels {
  PackKernels whole;
  PackKernels halves;  ///< With packs of 8 bytes, for 16-bit rows such as those of 14 x 14.
  std::array<VectorKernel, kLongestVector - kShortestVector + 1> vectors;
};

struct LeanFormula {
  int inputs;
  int wide_inputs;
  int outputs;  ///< It takes only the first so many, and reduces only the last of those.
  DTypeKernels float16;
  DTypeKernels bfloat16;
  DTypeKernels float32;

  /// For a norm that may need rescaling. They take any strides and dtype, an element at a time.
  void (*single_norms)(RowReduceArgs<float>);
  void (*double_norms)(RowReduceArgs<double>);

  const DTypeKernels& in(DType dtype) const {
    return dtype == DType::Float16 ? float16 : dtype == DType::BFloat16 ? bfloat16 : float32;
  }

  template <class F, class Family>
  static LeanFormula of();
};

}  // namespace pullback::gpu
