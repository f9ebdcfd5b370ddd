#pragma once

#include "cpu/simd/storage.h"
#include "cpu/sweep/loops.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// An input, block by block. One that repeats is a block that the pointer does not move from, so
/// the loop has no branch for it.
template <class T>
class Reader {
 public:
  static constexpr std::int64_t kBlock = Block<WideOf<T>>::kLanes;

  PULLBACK_SIMD Reader(const LoopInput& input, Spread::View /*spread*/, Buffer<0>& spare)
      : next_(reinterpret_cast<const T*>(input.data)),
        step_(input.source == Source::Contiguous ? kBlock : 0) {
    if (input.source != Source::Repeated) return;
    using Bits = hwy::UnsignedFromSize<sizeof(T)>;
    Bits bits;
    std::memcpy(&bits, input.data, sizeof bits);
    const hn::ScalableTag<Bits> tag;
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < kBlock; i += hn::MaxLanes(tag)) {
      hn::Store(hn::Set(tag, bits), tag, spare.as<Bits>() + i);
    }
    next_ = spare.as<T>();
  }

  PULLBACK_SIMD Block<WideOf<T>> read(std::int64_t bytes_ahead = 0) const {
    return load(
        reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(next_) + bytes_ahead));
  }
  PULLBACK_SIMD void prefetch(std::int64_t bytes_ahead = 0) const {
    prefetch_ahead<kBlock>(next_, bytes_ahead + kPrefetchDistance);
  }
  PULLBACK_SIMD void advance() { next_ += step_; }

 protected:
  const T* next_;
  std::int64_t step_;
};

/// An input that the loop knows to be absent.
template <class W>
struct Zeros {
  PULLBACK_SIMD Zeros(const LoopInput& /*input*/, Spread::View /*spread*/, Buffer<0>& /*spare*/) {}
  PULLBACK_SIMD Block<W> read(std::int64_t /*bytes_ahead*/ = 0) const { return 0; }
  PULLBACK_SIMD void prefetch(std::int64_t /*bytes_ahead*/ = 0) const {}
  PULLBACK_SIMD void advance() {}
};

/// One of a formula's wide inputs, in the lane order of a loop over T.
template <class T>
class WideReader : Reader<WideOf<T>> {
  using W = WideOf<T>;
  using V = Block<W>;

 public:
  PULLBACK_SIMD WideReader(const LoopInput& input, Spread::View spread, Buffer<0>& spare)
      : Reader<W>(input, spread, spare), source_(input.source), spread_(spread) {}

  PULLBACK_SIMD V read(std::int64_t bytes_ahead = 0) const {
    if (source_ != Source::Spread) {
      V values = Reader<W>::read(bytes_ahead);
      return kSplitsEvenAndOdd<T> && source_ == Source::Contiguous ? to_lane_order<T>(values)
                                                                   : values;
    }
    V values = V::of([&](std::int64_t i) PULLBACK_SIMD {
      return hn::LoadU(V::kTag, this->next_ + spread_.places[i].offset);
    });
    const auto* patterns = reinterpret_cast<const hwy::MakeSigned<W>*>(spread_.patterns);
    if (patterns == nullptr) return values;
    return V::of([&](std::int64_t i) PULLBACK_SIMD {
      const auto* pattern = patterns + spread_.places[i].pattern;
      return hn::TableLookupLanes(values.v[i], hn::SetTableIndices(V::kTag, pattern));
    });
  }
  PULLBACK_SIMD void prefetch(std::int64_t /*bytes_ahead*/ = 0) const {}
  PULLBACK_SIMD void advance() {
    Reader<W>::advance();
    if (source_ == Source::Spread) spread_.places += 4;
  }

 private:
  Source source_;
  Spread::View spread_;
};

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
