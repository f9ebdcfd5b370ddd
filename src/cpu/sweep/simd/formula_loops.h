#pragma once

#include "cpu/simd/storage.h"
#include "cpu/sweep/simd/tables.h"

// The one loop of every formula: widen, apply, narrow. The build instantiates `family_loops` in a
// source file for each family.
HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// An input, block by block. One that repeats is a block that the pointer does not move from, so
/// the loop has no branch for it. Its lanes are in the order of a loop over `Main`.
template <class T, class Main>
class Reader {
 public:
  static constexpr std::int64_t kBlock = Block<WideOf<T>>::kLanes;

  PULLBACK_SIMD Reader(const std::byte* data, bool repeats, Buffer<0>& spare)
      : next_(reinterpret_cast<const T*>(data)), step_(repeats ? 0 : kBlock) {
    if (!repeats) return;
    using Bits = hwy::UnsignedFromSize<sizeof(T)>;
    Bits bits;
    std::memcpy(&bits, data, sizeof bits);
    const hn::ScalableTag<Bits> tag;
    for (std::size_t i = 0; i < kBlock; i += hn::Lanes(tag)) {
      hn::Store(hn::Set(tag, bits), tag, spare.as<Bits>() + i);
    }
    next_ = spare.as<T>();
  }

  PULLBACK_SIMD Block<WideOf<T>> read(std::int64_t bytes_ahead = 0) const {
    auto values =
        load(reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(next_) + bytes_ahead));
    if constexpr (kSplitsEvenAndOdd<Main> && !std::is_same_v<T, Main>) {
      if (step_ != 0) return to_lane_order<Main>(values);
    }
    return values;
  }
  PULLBACK_SIMD void prefetch() const {
    constexpr std::size_t kBytesAhead = 2048;
    HWY_UNROLL(4)
    for (std::size_t line = 0; line < kBlock * sizeof(T); line += 64) {
      __builtin_prefetch(reinterpret_cast<const std::byte*>(next_) + kBytesAhead + line);
    }
  }
  PULLBACK_SIMD void advance() { next_ += step_; }

 private:
  const T* next_;
  std::int64_t step_;
};

/// What a loop is compiled to take for granted. A backward that must keep its inputs in case it
/// multiplies, and its third output in case that is wanted, runs out of registers.
enum class Given : std::uint8_t { Nothing, Adds, Multiplies };

/// They double a family's build time, which SSE4's few processors do not repay.
inline constexpr bool kHasGivenLoops = HWY_TARGET != HWY_SSE4;

template <class F, class T, class Inputs = std::make_index_sequence<F::kInputs>,
          class Outputs = std::make_index_sequence<F::kOutputs>>
struct Loop;

template <class F, class T, std::size_t... kIn, std::size_t... kOut>
struct Loop<F, T, std::index_sequence<kIn...>, std::index_sequence<kOut...>> {
  using W = WideOf<T>;
  using V = Block<W>;
  static constexpr std::size_t kPlainInputs = F::kInputs - F::kWideInputs;
  template <std::size_t kInput>
  using ReaderOf = Reader<std::conditional_t<(kInput < kPlainInputs), T, W>, T>;

  template <bool kFourTiles>
  static void apply(const void* constants, const LoopArgs& args, std::int64_t count) {
    const auto& c = *static_cast<const math::Constants<W>*>(constants);
    if constexpr (F::kIsFusedGrad && kHasGivenLoops) {
      if (args.outputs[2] == nullptr && !c.from_output) {
        return c.multiply ? start<false, Given::Multiplies>(c, args, count)
                          : start<false, Given::Adds>(c, args, count);
      }
    }
    start<kFourTiles, Given::Nothing>(c, args, count);
  }

  template <bool kFourTiles, Given kGiven>
  static void start(const math::Constants<W>& c, const LoopArgs& args, std::int64_t count) {
    std::array<Buffer<0>, F::kInputs> spare;
    run<kFourTiles, kGiven>(c, args, count,
                            ReaderOf<kIn>(args.inputs[kIn], args.repeats[kIn], spare[kIn])...);
  }

  /// `c` and `args` are copies, which no store can be suspected of changing.
  template <bool kFourTiles, Given kGiven>
  static PULLBACK_SIMD void run(math::Constants<W> c, const LoopArgs args, std::int64_t count,
                                ReaderOf<kIn>... inputs) {
    constexpr std::size_t kOutputs = kGiven == Given::Nothing ? F::kOutputs : 2;
    if constexpr (kGiven != Given::Nothing) {
      c.multiply = kGiven == Given::Multiplies;
      c.from_output = false;
    }
    for (std::int64_t at = 0; at < count; at += V::kLanes, (inputs.advance(), ...)) {
      math::Values<V, F::kOutputs> results;  // Were it const, GCC 12 would keep it in memory.
      if constexpr (kFourTiles) {
        results = {F::ReduceOp::combine(two_tiles(c, args, 0, inputs...),
                                        two_tiles(c, args, 2, inputs...))};
      } else {
        if (args.prefetches) ((kIn < kPlainInputs ? inputs.prefetch() : void()), ...);
        results = F::apply(c, inputs.read()...);
      }
      ((kOut < kOutputs ? emit<kOut>(results.at[kOut], args, at) : void()), ...);
    }
  }

  static PULLBACK_SIMD V two_tiles(const math::Constants<W>& c, const LoopArgs& args, int first,
                                   ReaderOf<kIn>... inputs) {
    return F::ReduceOp::combine(F::apply(c, inputs.read(first * args.gaps[kIn])...).at[0],
                                F::apply(c, inputs.read((first + 1) * args.gaps[kIn])...).at[0]);
  }

  template <int kOutput>
  static PULLBACK_SIMD void emit(V values, const LoopArgs& args, std::int64_t at) {
    std::byte* output = args.outputs[kOutput];
    if constexpr (F::kMayReduce) {
      if (args.reduced == kOutput || !F::kMayStore) {
        return reduce_block(values, args.mode, reinterpret_cast<W*>(output), at);
      }
    }
    if (output == nullptr) return;
    if constexpr (F::kMayAccumulate && !std::is_same_v<T, W> && !std::is_integral_v<T>) {
      if (HWY_UNLIKELY(args.unrounded[kOutput])) {
        return to_memory_order<T>(values).store(reinterpret_cast<W*>(output) + at);
      }
    }
    store(values, reinterpret_cast<T*>(output) + at);
    const NonTemporalStore& bypass = args.non_temporal_stores[kOutput];
    if (const std::int64_t behind = at * std::int64_t{sizeof(T)} - bypass.lag; behind >= 0) {
      copy_block_non_temporal<T>(output + bypass.head + behind,
                                 bypass.output + bypass.head + behind);
    }
  }

  static PULLBACK_SIMD void reduce_block(V values, ReduceMode mode, W* to, std::int64_t at) {
    using ReduceOp = typename F::ReduceOp;
    if (mode == ReduceMode::Horizontal)
      return reduce_horizontally<ReduceOp>(values).store(to + std::uint64_t(at) / 4);
    values = to_memory_order<T>(values);
    if (mode == ReduceMode::Accumulate) values = ReduceOp::combine(V::load(to + at), values);
    values.store(to + at);
  }
};

template <class F, class W>
bool finish(const void* constants, std::byte* totals, std::int64_t count) {
  using V = Block<W>;
  const auto c = *static_cast<const math::Constants<W>*>(constants);
  W* values = reinterpret_cast<W*>(totals);
  bool any_nan = false;
  for (std::int64_t at = 0; at < count; at += V::kLanes) {
    const V finished = F::finish(c, V::load(values + at));
    finished.store(values + at);
    any_nan |= any(is_nan(finished)) && any(is_nan(finished) & V::first(count - at));
  }
  return any_nan;
}

template <class F, class T>
constexpr FormulaLoops loops_of() {
  FormulaLoops loops{F::kInputs, F::kWideInputs};
  if constexpr (math::kTakes<F, WideOf<T>, sizeof(T)>) {
    loops.apply = Loop<F, T>::template apply<false>;
    if constexpr (F::kLightReduction) loops.apply_to_four_tiles = Loop<F, T>::template apply<true>;
    if constexpr (F::kMayReduce)
      loops.reduce = &ReduceLoopsOf<typename F::ReduceOp, WideOf<T>>::kLoops;
    if constexpr (!F::kMayStore) loops.finish = finish<F, WideOf<T>>;
  }
  return loops;
}

/// T is a storage type.
template <class T, class... F>
const FormulaLoops& loops_at(math::List<F...> /*family*/, int member) {
  static constexpr std::array kTable{loops_of<F, T>()...};
  return kTable[member];
}

/// Arithmetic that wraps is the same with or without a sign.
template <class Family>
const FormulaLoops& family_loops(int member, DType dtype) {
  switch (dtype) {
    case DType::Float16:
      return loops_at<Float16>(Family(), member);
    case DType::BFloat16:
      return loops_at<BFloat16>(Family(), member);
    case DType::Float32:
      return loops_at<float>(Family(), member);
    case DType::Float64:
      return loops_at<double>(Family(), member);
    case DType::Int64:
      return loops_at<std::uint64_t>(Family(), member);
    case DType::Int32:
      return loops_at<std::uint32_t>(Family(), member);
    case DType::Int16:
      return loops_at<std::uint16_t>(Family(), member);
    default:
      return loops_at<std::uint8_t>(Family(), member);
  }
}

}  // namespace pullback::cpu::PULLBACK_TARGET
HWY_AFTER_NAMESPACE();
