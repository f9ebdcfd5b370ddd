#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "plan/launch.h"
#include "pullback/context.h"

// The loops of one instruction set. The sources in folders named simd/ are compiled once for each,
// and the rest of the back end, compiled once, cuts a launch into pieces for them.
namespace pullback::cpu {

struct FormulaLoops;
struct MatrixView;
struct RowLoops;
struct Windows;

struct Target {
  std::string_view name;
  std::int64_t vector_bytes;

  const FormulaLoops& (*formula_loops)(int formula, DType dtype);
  const RowLoops& (*row_loops)(int formula, DType dtype);

  /// To a dense Buffer, and from rows that are each contiguous. Neither converts.
  void (*gather)(const MatrixView& from, std::int64_t rows, std::int64_t columns, std::byte* to);
  void (*scatter)(const std::byte* from, std::int64_t pitch, std::int64_t rows,
                  std::int64_t columns, const MatrixView& to);

  /// Copies what is inside the windows of contiguous rows, and zeroes the rest. It may be in place.
  void (*copy_band)(const MatrixView& from, std::int64_t rows, std::int64_t bytes,
                    const Windows& kept, const MatrixView& to);

  /// Copies the bytes from `begin` to `end` of a row, and zeroes its others.
  void (*copy_row_non_temporal)(const std::byte* from, std::byte* to, std::int64_t bytes,
                                std::int64_t begin, std::int64_t end);
  /// Orders this thread's non-temporal stores before whatever it does next.
  void (*store_fence)();

  /// Between a dtype and the type that it is computed in, in whole blocks. Integers widen to int64.
  void (*widen)(DType from, const std::byte* narrow, std::byte* wide, std::int64_t count);
  void (*narrow)(DType to, const std::byte* wide, std::byte* narrow, std::int64_t count);

  /// For contiguous rows, anywhere in memory. In a sum, one side may have the other's lane type,
  /// and a term of 0 leaves the bits as they are. A cast is between two different floats.
  void (*add_row)(const MatrixView& from, std::int64_t count, const MatrixView& to);
  void (*cast_row)(const MatrixView& from, std::int64_t count, const MatrixView& to,
                   bool non_temporal);

  void (*distances)(const Context&, const Distances&);
  void (*distances_grad)(const Context&, const DistancesGrad&);
  void (*nearest)(const Context&, const Nearest&, std::byte* scratch);
  void (*nearest_grad)(const Context&, const NearestGrad&, std::byte* scratch);
};

const Target& current_target();

/// One whose vectors are shorter and whose arithmetic is the same, or else `target`.
const Target& narrower_than(const Target& target);

}  // namespace pullback::cpu
