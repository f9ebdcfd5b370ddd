#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <variant>

#include "math/constants.h"
#include "math/row_operands.h"
#include "pullback/dtype.h"
#include "pullback/shape.h"

// All that a back end is told: plain data that has been checked, and that names no op.
// No launch is empty, and no extent is 0.
namespace pullback {

/// Memory seen through a launch's axes. A stride of 0 repeats an input, or reduces into an output.
struct Operand {
  std::byte* data = nullptr;  ///< Null for an input that reads as 0, or an unwanted output.
  DType dtype = DType::Float32;
  Strides strides{};

  /// An output gets what it holds plus the unrounded value. It may then have the wide type.
  bool accumulates = false;

  explicit operator bool() const { return data != nullptr; }
  std::int64_t element_bytes() const { return static_cast<std::int64_t>(size_of(dtype)); }
};

inline constexpr int kMaxInputs = 4;
inline constexpr int kMaxOutputs = 3;

/// Applies a formula at every point of a shape, and stores each output or reduces it.
///
/// An operand nearly always has the launch's dtype, or the wide type if it is one of the formula's
/// wide inputs. It may also be narrower: a 16-bit float for float32, and, for an input, bool or any
/// integer for int64. An output may be wide if it is reduced or accumulates, or on the CPU. A
/// stored one may be the same view as an input.
struct Sweep {
  int formula = 0;  ///< Its place in math::Formulas.
  DType dtype = DType::Float32;
  math::Parameters parameters{};
  Shape extents{};  ///< Merged, and outermost first. None is 1, unless it is the only one.
  std::array<Operand, kMaxInputs> inputs{};
  std::array<Operand, kMaxOutputs> outputs{};

  /// The one output, if any, that is reduced over the axes where its stride is 0 (there may be
  /// none), and then finished.
  int reduced = -1;
  int also_reduced = -1;  ///< Only for the CPU, where it says that it can: a second, plain sum.

  /// Flags in the device's memory, which spare a GPU the round trip to the host.
  const std::int32_t* run_if = nullptr;  ///< The launch does nothing if this is 0.
  std::int32_t* set_on_nan = nullptr;    ///< Set to 1 if a finished value is NaN.
};

/// The lanes that a sweep of this dtype computes in.
constexpr DType lane_type(DType dtype) {
  return is_integer(dtype) && dtype != DType::Int64 ? DType::Int32 : wide_type(dtype);
}

/// `strides` are those of the axes before the row's.
struct RowOperand : Operand {
  math::RowRole role = math::RowRole::Input;
  std::int64_t column_stride = 0;  ///< From one value to the next, also within a pair.

  /// For a ColumnSum, and a RowOutput whose rows are added up. The back end writes all of
  /// `Rows::partials` partial sums, `Rows::partial_pitch` apart, in the wide type.
  bool summed = false;
};

/// Runs a row formula on every row. An Output or OutputPairs may be the same view as an input, and
/// only those two may accumulate.
struct Rows {
  int formula = 0;  ///< Its place in math::RowFormulas.
  DType dtype = DType::Float32;
  std::array<double, math::kMaxRowAttributes> attributes{};  ///< The formula's Attributes<double>.
  Shape extents{};         ///< Of the axes before the row's, as in Sweep.
  std::int64_t width = 0;  ///< With labels it may be 0, and then nothing with columns is there.
  std::array<RowOperand, math::kMaxRowOperands> operands{};
  std::int64_t ignored_label = 0;

  /// Only for the CPU, if not 0. The inputs lie side by side at the start of rows of this many
  /// elements, and so do the outputs, which do not accumulate. The rest of each row is copied.
  std::int64_t frame = 0;
  static constexpr std::int64_t kWidestFrame = 512;

  std::int64_t partials = 0;  ///< As many as the back end asked for.

  /// In elements. A row of partial sums ends in a whole block of any back end.
  std::int64_t partial_pitch(const RowOperand& operand) const {
    return operand.role == math::RowRole::ColumnSum ? (width + 63) & -64 : 1;
  }
};

/// Copies elements bit for bit, or fills with one value. Without a band, it also casts one float to
/// another. A target that accumulates has a source, and is neither bool nor complex.
struct Move {
  /// Keeps the points where the indices times `slopes` add up to at most `limit`, and zeroes the
  /// rest. One slope is 1, one is -1 and the others are 0, less any whose axis had extent 1.
  struct Band {
    Strides slopes{};
    std::int64_t limit = 0;
  };

  Shape extents{};  ///< As in Sweep.
  Operand source{};
  Operand target{};                  ///< May be the same view as the source.
  std::array<std::byte, 16> fill{};  ///< The element to write if there is no source.
  std::optional<Band> band{};
};

/// For each index of `batch`, n points of a and m points of b, with d coordinates each. An
/// operand's strides are those of the batch axes, then of the two axes that its comment gives.
///
/// If the dtype is float32, one of a and b may be a 16-bit float, and its gradient then is too. A
/// pair whose weight is 0 adds nothing to a gradient, whatever its points hold.
struct Pairs {
  int norm = 0;  ///< Its place in math::PNorms. Never that of p = 0.
  DType dtype = DType::Float32;
  math::Parameters parameters{};
  Shape batch{};  ///< May have rank 0.
  std::int64_t n = 0;
  std::int64_t m = 0;
  std::int64_t d = 0;
  Operand a{};  ///< (n, d)
  Operand b{};  ///< (m, d)
};

/// The norm of every a[i] - b[j]. One that would overflow or underflow is rescaled on the spot.
struct Distances {
  Pairs pairs{};
  Operand out{};  ///< (n, m), in the dtype or its wide type.

  /// (n, m), wide. If present, `out` gets the count of coordinates whose difference has this size.
  Operand ties_with{};
};

/// For every a[i], the sum over j of the gradient of its distance to b[j].
struct DistancesGrad {
  Pairs pairs{};
  Operand distances{};  ///< (n, m), wide. Absent if the norm does not use it.
  Operand weights{};    ///< (n, m), in the dtype or its wide type: g, already shared among ties.

  /// j is cut into runs of `chunk`, and run r is summed into `out` + r * `chunk_stride`.
  Operand out{};  ///< (n, d), in the dtype or its wide type. It has no stride of 0.
  std::int64_t chunk = 0;
  std::int64_t chunk_stride = 0;

  /// Only for the CPU, at p = 2. If present, it is i that is cut into runs, and `out` gets whole
  /// sums or is absent. The gradient of b is the sum of two terms from each run, `chunk_stride`
  /// apart.
  Operand other_sums{};  ///< (m, d), wide. Its rows are contiguous and end in whole 64 bytes.
};

/// For every a[i], the k nearest b[j] by the wide distance: NaN first, and of equals the lowest j.
/// Where there is none, the distance is infinite and the index -1. Here d may be 0, and then a and
/// b are absent.
struct Nearest {
  Pairs pairs{};
  std::int64_t k = 0;   ///< It may be more than m.
  Operand distances{};  ///< (n, k), in the dtype or its wide type. Either output may be absent.
  Operand indices{};    ///< (n, k)

  /// Optional int32 or int64, with the batch's axes alone: how many leading rows are real. The rest
  /// are not read. A length is clamped to its range.
  Operand a_lengths{};
  Operand b_lengths{};
  bool exclude_self = false;  ///< b[i] is no neighbour of a[i].

  int threads = 1;  ///< Only for the CPU: the most that may work on it, each with its own scratch.
};

/// The gradient of the distances from a[i] to b[indices[i, l]], added up in a fixed order. Where a
/// gradient's batch stride is 0, it is summed over that axis. Rows that nothing picked get zeros.
struct NearestGrad {
  Pairs pairs{};
  std::int64_t k = 0;
  Operand indices{};  ///< (n, k). One that is out of range adds nothing.
  Operand weights{};  ///< (n, k), in the dtype or its wide type.
  Operand da{};       ///< (n, d). Either output may be absent.
  Operand db{};       ///< (m, d)
};

using Launch = std::variant<Sweep, Rows, Move, Distances, DistancesGrad, Nearest, NearestGrad>;

}  // namespace pullback
