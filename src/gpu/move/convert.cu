// The moves that look at values: a cast, and a sum into the target.

#include "gpu/move/walk.h"
#include "math/rounding.h"

namespace pullback::gpu {
namespace {

/// A lane type, and the size of the elements in its packs.
template <class Wide, int kSize = sizeof(Wide)>
struct Side {
  using W = Wide;
  static constexpr int kBytes = kSize;
  static constexpr int kSmallest = std::is_integral_v<W> ? 1 : kBytes;
};
using Halves = Side<float, 2>;

/// A thread's part of one tile.
template <class From, class To>
class ConvertFragment {
  using V = Lane<typename To::W>;

 public:
  static constexpr int kLanes = kPackBytes / std::min(From::kBytes, To::kBytes);
  static constexpr int kAhead = From::kBytes == To::kBytes ? 2 : 1;

  PULLBACK_DEVICE void fetch(const MoveArgs& args, const ThreadCoord& coord,
                             const Cursor<kLanes>& cursor) {
    kept_ = kept_lanes<kLanes>(args, coord, cursor.offsets[kBand]);
    lanes_ = kept_ == 0 ? 0 : cursor.lanes;
    target_ = cursor.offsets[kTarget];
    pack_ = load<From::kSmallest, From::kBytes, kLanes>(args.tiling.operands[kSource],
                                                        cursor.offsets[kSource], coord, lanes_);
  }

  PULLBACK_DEVICE void write(const MoveArgs& args, const ThreadCoord& coord) const {
    const auto read = widen<typename From::W>(args.tiling.operands[kSource], pack_);
    std::array<V, kLanes> values;
    PULLBACK_UNROLLED
    for (int lane = 0; lane < kLanes; ++lane) {
      values[lane] = zero_where((kept_ >> lane & 1) == 0, converted(read[lane]));
    }
    deliver<To::kSmallest, To::kBytes>(args.tiling.operands[kTarget], target_, coord, lanes_,
                                       values);
  }

 private:
  static PULLBACK_DEVICE V converted(Lane<typename From::W> x) {
    if constexpr (From::kBytes == 8 && To::kBytes == 2) x = math::round_to_odd(x);
    return x.value;
  }

  Pack<From::kBytes, kLanes> pack_;
  std::int64_t target_;
  std::uint32_t kept_;
  int lanes_;
};

template <class From, class To>
void enqueue_as(const Move& move, Stream stream) {
  enqueue_walk<ConvertFragment<From, To>>(move, From::kBytes, To::kBytes, stream);
}

template <class Visitor>
void with_float_side(DType dtype, const Visitor& visit) {
  if (dtype == DType::Float64) return visit(Side<double>());
  if (dtype == DType::Float32) return visit(Side<float>());
  visit(Halves());
}

}  // namespace

void enqueue_converting(const Move& move, Stream stream) {
  const DType dtype = move.target.dtype;
  if (dtype == DType::Int64) {
    return enqueue_as<Side<std::uint64_t>, Side<std::uint64_t>>(move, stream);
  }
  if (is_integer(dtype)) return enqueue_as<Side<std::uint32_t>, Side<std::uint32_t>>(move, stream);
  with_float_side(move.source.dtype, [&]<class From>(From) {
    with_float_side(dtype, [&]<class To>(To) { enqueue_as<From, To>(move, stream); });
  });
}

}  // namespace pullback::gpu
