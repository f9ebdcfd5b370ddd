#pragma once

#include "cpu/rows/loops.h"
#include "cpu/simd/storage.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// What a pass prefetches of each input. A row that is read, and then read again as its outputs are
/// written, fetches half of a later row in each pass, so that memory is as busy in both.
enum class Ahead : std::uint8_t { SameRow, LaterRow, FirstHalf, SecondHalf };

/// A row formula's `at`: one block of a row of T.
///
/// A block that would reach past either end of the row is kPartial. It is moved inside the row, and
/// only some of its lanes are its own. So the ends need no copy, and meet the same arithmetic.
template <class T, class Row, bool kPartial>
class Columns {
  using W = WideOf<T>;
  using V = Block<W>;
  using Pair = math::Values<V, 2>;
  using Role = math::RowRole;
  static constexpr std::int64_t kVectorBytes = hn::MaxLanes(kBytesTag);

 public:
  PULLBACK_SIMD Columns(const Row& row, std::int64_t start, Ahead ahead)
      : row_(row),
        start_(start),
        first_(kPartial ? std::max<std::int64_t>(std::min(start, row.columns - V::kLanes), 0)
                        : start),
        ahead_(ahead) {}

  PULLBACK_SIMD typename V::Mask own_lanes() const {
    return (W(own_begin() - 1) < lane_numbers()) & (lane_numbers() < W(own_end()));
  }

  template <int kIndex>
  PULLBACK_SIMD V operator()(math::Slot<kIndex, Role::Input> /*input*/) const {
    return read(row_.ports[kIndex], first_);
  }
  template <int kIndex>
  PULLBACK_SIMD V operator()(math::Slot<kIndex, Role::Weight> /*weight*/) const {
    const RowPort& port = row_.ports[kIndex];
    if (sizeof(T) < 4 && port.is_wide) [[unlikely]]
      return to_lane_order<T>(load(address<W>(port, first_)));
    if (port.data == nullptr) [[unlikely]]
      return 0;
    return load(address<T>(port, first_));
  }
  template <int kIndex>
  PULLBACK_SIMD Pair operator()(math::Slot<kIndex, Role::InputPairs> /*input*/) const {
    const RowPort& port = row_.ports[kIndex];
    return deinterleave<T>(read(port, 2 * first_), read(port, 2 * first_ + V::kLanes));
  }

  template <int kIndex>
  PULLBACK_SIMD void store(math::Slot<kIndex, Role::Output> /*output*/,
                           std::type_identity_t<V> values) const {
    write<1>(row_.ports[kIndex], 0, values);
  }
  template <int kIndex>
  PULLBACK_SIMD void store(math::Slot<kIndex, Role::OutputPairs> /*output*/, Pair pair) const {
    Pair blocks = interleave<T>(pair.at[0], pair.at[1]);
    write<2>(row_.ports[kIndex], 0, blocks.at[0]);
    write<2>(row_.ports[kIndex], V::kLanes, blocks.at[1]);
  }

  /// A block that was moved keeps its own place among the sums.
  template <int kIndex>
  PULLBACK_SIMD void add(math::Slot<kIndex, Role::ColumnSum> /*sums*/, V terms) const {
    if (row_.ports[kIndex].data == nullptr) [[unlikely]]
      return;
    W* sums = address<W>(row_.ports[kIndex], start_);
    (V::load(sums) + terms).store(sums);
  }

  PULLBACK_SIMD V rounded(V values) const {
    HWY_ALIGN T narrow[V::kLanes];
    PULLBACK_TARGET::store(values, narrow);
    return load(narrow);
  }

  PULLBACK_SIMD V where_label(std::type_identity_t<V> own, V others) const {
    if (const std::int64_t lane = row_.label_column - first_; std::uint64_t(lane) < V::kLanes)
        [[unlikely]] {
      return select(lane_numbers() == W(lane), own, others);
    }
    return others;
  }

 private:
  /// Each lane's column in the block.
  static PULLBACK_SIMD V lane_numbers() {
    static constexpr auto kNumbers = [] {
      std::array<W, V::kLanes> numbers{};
      for (int lane = 0; lane < V::kLanes; ++lane) numbers[lane] = memory_place<T>(lane);
      return numbers;
    }();
    return V::load(kNumbers.data());
  }
  PULLBACK_SIMD std::int64_t own_begin() const {
    return std::max<std::int64_t>(start_ - first_, 0);
  }
  PULLBACK_SIMD std::int64_t own_end() const {
    return std::min(start_ + V::kLanes, row_.columns) - first_;
  }

  template <class U>
  static PULLBACK_SIMD U* address(const RowPort& port, std::int64_t column) {
    return reinterpret_cast<U*>(port.data) + column;
  }

  PULLBACK_SIMD V read(const RowPort& port, std::int64_t column) const {
    const T* from = address<T>(port, column);
    const bool halves = ahead_ >= Ahead::FirstHalf;
    const std::int64_t place = ahead_ == Ahead::SecondHalf ? column + row_.columns : column;
    const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(port.data) +
                                 (ahead_ == Ahead::SameRow ? port.near_ahead : port.far_ahead) +
                                 place * (sizeof(T) >> halves);
    HWY_UNROLL(4)
    for (std::size_t line = 0; line < (V::kLanes * sizeof(T) >> halves); line += 64) {
      __builtin_prefetch(std::bit_cast<const void*>(ahead + line));
    }
    return load(from);
  }

  /// `values` is the block at `offset` among the kPerColumn blocks of these columns.
  template <int kPerColumn>
  PULLBACK_SIMD void write(const RowPort& port, std::int64_t offset, V values) const {
    if (sizeof(T) < 4 && port.is_wide) [[unlikely]] {
      write_packed<kPerColumn>(port, offset, pack<W>(to_memory_order<T>(values)));
    } else {
      write_packed<kPerColumn>(port, offset, pack<T>(values));
    }
  }

  template <int kPerColumn, class U>
  PULLBACK_SIMD void write_packed(const RowPort& port, std::int64_t offset,
                                  Packed<U> packed) const {
    if (port.data == nullptr) [[unlikely]]
      return;
    auto* to = reinterpret_cast<std::uint8_t*>(address<U>(port, kPerColumn * first_ + offset));
    const bool bypasses = (reinterpret_cast<std::uintptr_t>(to) & port.misalignment) == 0;
    if (kPartial && !port.takes_whole_blocks) {
      constexpr std::int64_t kSize = sizeof(U);
      write_part(packed, to, (kPerColumn * own_begin() - offset) * kSize,
                 (kPerColumn * own_end() - offset) * kSize, bypasses);
    } else if (bypasses) {
      HWY_UNROLL(4)
      for (int i = 0; i < Packed<U>::kVectors; ++i) {
        hn::Stream(packed.bytes[i], kBytesTag, to + i * kVectorBytes);
      }
    } else {
      HWY_UNROLL(4)
      for (int i = 0; i < Packed<U>::kVectors; ++i) {
        hn::StoreU(packed.bytes[i], kBytesTag, to + i * kVectorBytes);
      }
    }
  }

  /// The bytes from `begin` to `end`. The others are written back as they are, unless the row
  /// bypasses the cache. Then it is whole vectors if it is aligned.
  template <class U>
  static PULLBACK_SIMD void write_part(Packed<U> packed, std::uint8_t* to, std::int64_t begin,
                                       std::int64_t end, bool bypasses) {
    constexpr std::int64_t kBytes = Packed<U>::kVectors * kVectorBytes;
    if (bypasses && (begin | end) % kVectorBytes == 0) [[unlikely]] {
      HWY_UNROLL(4)
      for (std::int64_t at = 0; at < kBytes; at += kVectorBytes) {
        if (at >= begin && at < end)
          hn::Stream(packed.bytes[at / kVectorBytes], kBytesTag, to + at);
      }
      return;
    }
    const std::uint8_t* before_begin = ones_for(begin);
    const std::uint8_t* before_end = ones_for(end);
    HWY_UNROLL(4)
    for (std::int64_t at = 0; at < kBytes; at += kVectorBytes) {
      const auto own =
          hn::Xor(hn::LoadU(kBytesTag, before_begin + at), hn::LoadU(kBytesTag, before_end + at));
      hn::StoreU(
          hn::IfVecThenElse(own, packed.bytes[at / kVectorBytes], hn::LoadU(kBytesTag, to + at)),
          kBytesTag, to + at);
    }
  }

  /// A block's bytes, of which the first `count` are ones. It may be off by a block either way.
  static PULLBACK_SIMD const std::uint8_t* ones_for(std::int64_t count) {
    static constexpr auto kEdge = [] {
      std::array<std::uint8_t, 4 * kLargestBlockBytes> bytes{};
      std::fill_n(bytes.begin(), bytes.size() / 2, 0xFF);
      return bytes;
    }();
    return kEdge.data() + kEdge.size() / 2 - count;
  }

  const Row& row_;
  std::int64_t start_;
  std::int64_t first_;  ///< The column of its first lane.
  Ahead ahead_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
