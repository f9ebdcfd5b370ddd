// Plans a Rows launch: which kernel it gets, and how many threads share a row.

#include <bit>

#include "gpu/backend.h"
#include "gpu/common/family.h"
#include "gpu/launches.h"
#include "gpu/rows/plan.h"
#include "gpu/runtime/runtime.h"
#include "gpu/tiles/tiling.h"
#include "math/row_formulas.h"
#include "plan/axes.h"

namespace pullback::gpu {
namespace {

using math::RowRole;

// These fix the order of a sum, so they are not read off the device.
constexpr std::int64_t kMultiprocessors = 132;  // An H100's.
constexpr std::int64_t kFewestRowsPerPartial = 4;
constexpr std::int64_t kMostColumnSumBytes = 11 << 20;  // The sweep that adds them up takes 4 MiB.
constexpr std::int64_t kMostRowSumBytes = 4 << 20;      // A mean has two such sums.

/// Fewer threads would not cover the 64 bytes that the memory reads at once.
constexpr std::int64_t kSmallestLeanGroup = 4;
constexpr std::int64_t kStreamedPacksPerThread = 16;
constexpr std::int64_t kStridedColumnsPerThread = 4;

thread_local Walk latest = Walk::Strided;

const RowKernels& row_kernels_for(const Rows& launch) {
  return find_kernels<RowKernels>(math::RowFamilies(), launch.formula);
}

/// The smallest that has this many threads, or the largest that there is.
int group_of(std::int64_t threads, int largest) {
  if (threads <= kShuffleLanes) return static_cast<int>(std::bit_ceil(std::uint64_t(threads)));
  return static_cast<int>(std::min<std::int64_t>(round_up(threads, kShuffleLanes), largest));
}

int lanes_of(const Rows& launch) { return kPackBytes / static_cast<int>(size_of(launch.dtype)); }

/// For a row that is held in registers.
std::int64_t resident_threads(const Rows& launch) {
  return std::max(divide_up(launch.width, lanes_of(launch) * kResidentPacks), kSmallestLeanGroup);
}

/// A step along an axis also takes back the steps of the one inside it.
void to_lean_strides(RowPort& port, const std::array<std::int64_t, kMaxRank>& extents) {
  for (int axis = kLeanAxes; axis > 0; --axis) {
    port.strides[axis] -= extents[axis - 1] * port.strides[axis - 1];
  }
}

class RowsPlan {
 public:
  explicit RowsPlan(const Rows& launch)
      : launch_(launch),
        kernels_(row_kernels_for(launch)),
        rows_(element_count(launch.extents)),
        lanes_(lanes_of(launch)),
        largest_resident_group_(largest_resident_group(kernels_.column_sums, lanes_)),
        walk_(choose_walk()) {}

  Walk walk() const { return walk_; }

  void enqueue(Stream stream) const {
    RowArgs args{};
    describe_operands(args);
    args.groups = launch_.partials == 0                                 ? args.rows
                  : walk_ == Walk::Resident || walk_ == Walk::Refetched ? launch_.partials
                                                                        : launch_.partials / 2;
    const int size = args.group_size = group_size();
    const bool is_block = size > kShuffleLanes;
    args.group_shift = std::countr_zero(unsigned(is_block ? kLargestGroup : size));
    const int per_block = args.groups_per_block =
        is_block ? 1 : static_cast<int>(std::min<std::int64_t>(args.groups, kThreads / size));
    for (; args.first_group < args.groups; args.first_group += limits().blocks * per_block) {
      launch(kernel(), args, stream, divide_up(args.groups - args.first_group, per_block),
             per_block * size);
    }
  }

 private:
  RowKernel of_dtype(const LeanKernels& kernels) const {
    return kernels[launch_.dtype == DType::Float16 ? 0 : launch_.dtype == DType::BFloat16 ? 1 : 2];
  }

  /// A formula that only counts labels does not, and has no lean kernel.
  bool reads_columns() const { return kernels_.lean.front() != nullptr; }

  Walk choose_walk() const {
    const std::int64_t packs = kernels_.is_map ? launch_.width / lanes_ : 1;
    constexpr std::int64_t kMostIndices = std::numeric_limits<std::int32_t>::max();
    if (launch_.dtype == DType::Float64 || !reads_columns() || launch_.width < lanes_ ||
        launch_.width > kMostIndices || rows_ > kMostIndices / packs ||
        launch_.extents.size() > kLeanAxes) {
      return Walk::Strided;
    }
    if (launch_.operands[0].role == RowRole::Labels)
      return can_stream() ? Walk::Streamed : Walk::Strided;

    if (launch_.width % lanes_ != 0 || launch_.partials > rows_ || !lies_like(RowOperand{})) {
      return Walk::Strided;
    }
    if (kernels_.is_map || resident_threads(launch_) <= largest_resident_group_) {
      return Walk::Resident;
    }
    const bool refetches =
        of_dtype(kernels_.refetched) != nullptr && launch_.width <= kWidestRefetched;
    return refetches ? Walk::Refetched : Walk::Strided;
  }

  bool can_stream() const {
    const auto is_weight = [](const RowOperand& o) { return o && o.role == RowRole::Weight; };
    const bool has_group_for_each_row = launch_.partials == 0 || launch_.partials == 2 * rows_;
    return has_group_for_each_row && launch_.width >= kSmallestLeanGroup * lanes_ &&
           std::ranges::none_of(launch_.operands, is_weight) && lies_like(launch_.operands[1]);
  }

  /// Whether every row of every operand is contiguous, and starts as far past a multiple of 16
  /// bytes as that of `model` does. For an absent model, that is 0.
  bool lies_like(const RowOperand& model) const {
    return std::ranges::all_of(launch_.operands, [&](const RowOperand& operand) {
      if (!operand || operand.summed || !has_columns(operand.role)) return true;
      auto apart =
          std::bit_cast<std::intptr_t>(operand.data) - std::bit_cast<std::intptr_t>(model.data);
      for (int axis = 0; axis < launch_.extents.size(); ++axis) {
        apart |=
            (operand.strides[axis] - (model ? model.strides[axis] : 0)) * operand.element_bytes();
      }
      return operand.column_stride == 1 && !operand.accumulates && apart % kPackBytes == 0;
    });
  }

  int group_size() const {
    if (kernels_.is_map || !reads_columns()) return 1;
    const std::int64_t packs = launch_.width / lanes_;
    switch (walk_) {
      case Walk::Resident:
        return group_of(resident_threads(launch_), largest_resident_group_);
      case Walk::Refetched:
        return group_of(divide_up(launch_.width, kRefetchedColumns), kLargestHeavyGroup);
      case Walk::Streamed:
        return group_of(std::max(packs / kStreamedPacksPerThread,
                                 std::min<std::int64_t>(packs / 2, kShuffleLanes)),
                        kLargestGroup);
      default:
        return group_of(divide_up(launch_.width, kStridedColumnsPerThread), kLargestHeavyGroup);
    }
  }

  RowKernel kernel() const {
    if (walk_ == Walk::Strided) {
      return launch_.dtype == DType::Float64 ? kernels_.strided_double : kernels_.strided_single;
    }
    return of_dtype(walk_ == Walk::Refetched ? kernels_.refetched : kernels_.lean);
  }

  /// A map's row is cut into rows of one fragment or one column, so that each gets a thread.
  void describe_operands(RowArgs& args) const {
    args.width = !kernels_.is_map ? launch_.width : walk_ == Walk::Strided ? 1 : lanes_;
    args.rows = rows_;
    args.ignored_label = launch_.ignored_label;
    args.encoding = Encoding::of(launch_.dtype);
    args.double_attributes = launch_.attributes;
    std::ranges::copy(launch_.attributes, args.single_attributes.begin());

    args.extents.fill(1);
    if (kernels_.is_map) args.rows *= args.extents[args.rank++] = launch_.width / args.width;
    for (int axis = launch_.extents.size() - 1; axis >= 0; --axis) {
      args.extents.at(args.rank++) = launch_.extents[axis];
    }
    for (int axis = 0; walk_ != Walk::Strided && axis < kLeanAxes; ++axis) {
      args.dividers[axis] = Divider::by(args.extents[axis]);
    }
    for (int i = 0; i < math::kMaxRowOperands; ++i) {
      const RowOperand& operand = launch_.operands[i];
      if (operand) {
        args.ports[i] = port_of(operand, args.width);
        if (walk_ != Walk::Strided && !operand.summed) to_lean_strides(args.ports[i], args.extents);
      } else if (operand.role == RowRole::Input && walk_ != Walk::Strided) {
        args.ports[i] = args.ports[0];  // It is loaded unless the compiler sees that it is unused.
      }
    }
  }

  RowPort port_of(const RowOperand& operand, std::int64_t width) const {
    const std::int64_t bytes = operand.element_bytes();
    RowPort port{operand.data,
                 {},
                 operand.column_stride * bytes,
                 Encoding::of(operand.dtype),
                 operand.accumulates,
                 operand.summed};
    if (operand.summed) {
      port.strides[0] = launch_.partial_pitch(operand) * bytes;
      return port;
    }
    int rank = 0;
    if (kernels_.is_map) {
      port.strides[rank++] = width * values_per_column(operand.role) * port.column_stride;
    }
    for (int axis = launch_.extents.size() - 1; axis >= 0; --axis) {
      port.strides.at(rank++) = operand.strides[axis] * bytes;
    }
    return port;
  }

  const Rows& launch_;
  const RowKernels& kernels_;
  std::int64_t rows_;
  int lanes_;
  int largest_resident_group_;
  Walk walk_;
};

}  // namespace

/// An even number. A resident row's group has one of them, and any other group two.
std::int64_t partials_of(const Rows& launch) {
  const std::int64_t rows = element_count(launch.extents);
  const auto bytes = static_cast<std::int64_t>(size_of(wide_type(launch.dtype)));
  const int column_sums = row_kernels_for(launch).column_sums;
  if (column_sums == 0)
    return 2 * std::min({rows, kMostRowSumBytes / (2 * bytes), limits().blocks});

  const RowOperand& sums =
      *std::ranges::find(launch.operands, RowRole::ColumnSum, &RowOperand::role);
  const std::int64_t bytes_each = column_sums * launch.partial_pitch(sums) * bytes;
  const int largest = largest_resident_group(column_sums, lanes_of(launch));
  const int size = group_of(resident_threads(launch), largest);
  const std::int64_t groups =
      std::min({kMultiprocessors * (largest / size), rows / kFewestRowsPerPartial,
                kMostColumnSumBytes / bytes_each, limits().blocks});
  return std::max<std::int64_t>(groups & -2, 2);
}

void enqueue(const Rows& launch, Stream stream) {
  const RowsPlan plan(launch);
  latest = plan.walk();
  plan.enqueue(stream);
}

Walk latest_walk() { return latest; }

}  // namespace pullback::gpu
