#pragma once

#include "cpu/sweep/simd/reader.h"
#include "cpu/sweep/simd/tables.h"

// The one loop of every formula: widen, apply, narrow. The build instantiates `family_loops` in a
// source file for each family.
HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::PULLBACK_TARGET {

/// What a loop is compiled to take for granted. All but the first keep only the outputs before the
/// last. A backward that must also keep its inputs in case it multiplies runs out of registers.
enum class Given : std::uint8_t { Nothing, NoY, NoIntermediate, Adds, Multiplies };

/// They double a family's build time, which SSE4's few processors do not repay.
inline constexpr bool kHasGivenLoops = HWY_TARGET != HWY_SSE4;

template <class F, class T, class Inputs = std::make_index_sequence<F::kInputs>,
          class Outputs = std::make_index_sequence<F::kOutputs>>
struct Loop;

template <class F, class T, std::size_t... kIn, std::size_t... kOut>
struct Loop<F, T, std::index_sequence<kIn...>, std::index_sequence<kOut...>> {
  using W = WideOf<T>;
  using V = Block<W>;
  template <std::size_t kInput>
  using ReaderOf =
      std::conditional_t<(kInput < F::kInputs - F::kWideInputs), Reader<T>, WideReader<T>>;

  template <bool kFourTiles>
  static void apply(const void* constants, const LoopArgs& args, std::int64_t count) {
    const auto& c = *static_cast<const math::Constants<W>*>(constants);
    if constexpr (F::kIsFusedGrad && kHasGivenLoops) {
      if (args.outputs[2].sink == Sink::None && !c.from_output) {
        return c.multiply ? open<false, Given::Multiplies>(c, args, count)
                          : open<false, Given::Adds>(c, args, count);
      }
    }
    if constexpr (F::kIsFused && kHasGivenLoops) {
      if (args.outputs[1].sink == Sink::None)
        return open<false, Given::NoIntermediate>(c, args, count);
    }
    if constexpr (F::kOftenWithoutY && kHasGivenLoops) {
      if (args.inputs[1].data == kAbsentInput.data() && args.outputs[1].sink == Sink::None) {
        return open<kFourTiles, Given::NoY>(c, args, count);
      }
    }
    open<kFourTiles, Given::Nothing>(c, args, count);
  }

  template <bool kFourTiles, Given kGiven>
  static void open(const math::Constants<W>& c, const LoopArgs& args, std::int64_t count) {
    std::array<Buffer<0>, F::kInputs> spare;
    run<kFourTiles, kGiven>(c, args, count, std::conditional_t < kGiven == Given::NoY && kIn == 1,
                            Zeros<W>,
                            ReaderOf < kIn >> (args.inputs[kIn], args.spread, spare[kIn])...);
  }

  template <bool kFourTiles, Given kGiven>
  static PULLBACK_SIMD void run(const math::Constants<W>& constants, const LoopArgs& args,
                                std::int64_t count, auto... inputs) {
    // No store can be suspected of changing these copies.
    math::Constants<W> c = constants;
    const LoopOutput outputs[]{args.outputs[kOut]...};
    const std::int64_t gaps[]{args.inputs[kIn].gap...};
    const bool prefetches = args.prefetches;
    if constexpr (sizeof(T) > 2) c.precision = math::Precision::Full;
    if constexpr (kGiven >= Given::Adds) {
      c.multiply = kGiven == Given::Multiplies;
      c.from_output = false;
    }

    std::int64_t at = 0;
    const auto put = [&](math::Values<V, F::kOutputs> results) PULLBACK_SIMD {
      constexpr std::size_t kOutputs =
          kGiven == Given::Nothing ? F::kOutputs : std::max(F::kOutputs - 1, 1);
      ((kOut < kOutputs ? emit(results.at[kOut], outputs[kOut], at) : void()), ...);
      at += V::kLanes;
      (inputs.advance(), ...);
    };
    while (at < count) {  // NOLINT(bugprone-infinite-loop): `put` moves on.
      if constexpr (kFourTiles) {
        const auto of_tile = [&](int tile) PULLBACK_SIMD {
          if (prefetches) (inputs.prefetch(tile * gaps[kIn]), ...);
          return F::apply(c, inputs.read(tile * gaps[kIn])...).at[0];
        };
        using ReduceOp = typename F::ReduceOp;
        V first_two = ReduceOp::combine(of_tile(0), of_tile(1));
        put({ReduceOp::combine(first_two, ReduceOp::combine(of_tile(2), of_tile(3)))});
      } else if constexpr (F::kStartIsLong && sizeof(T) == 2) {
        decltype(F::start(c, inputs.read()...)) started[kStrip];
        const std::int64_t blocks = std::min(kStrip, (count - at) / V::kLanes);
        (c.precision == math::Precision::Coarse
             ? start_strip<math::Precision::Coarse>
             : start_strip<math::Precision::Full>)(constants, blocks, prefetches, started,
                                                   inputs...);
        for (std::int64_t i = 0; i < blocks; ++i) put(F::apply(c, inputs.read()..., started[i]));
      } else {
        if (prefetches) (inputs.prefetch(), ...);
        put(math::apply_whole<F>(c, inputs.read()...));
      }
    }
  }

  /// With 16-bit widening and rounding, an activation is a longer chain than a core's scheduler
  /// holds, so little of the next block would overlap it. Its halves run as two loops over a strip.
  static constexpr std::int64_t kStrip = 16;

  template <math::Precision kPrecision>
  [[gnu::noinline]] static void start_strip(const math::Constants<W>& constants,
                                            std::int64_t blocks, bool prefetches, void* buffer,
                                            ReaderOf<kIn>... inputs) {
    math::Constants<W> c = constants;
    c.precision = kPrecision;
    using Started = decltype(F::start(c, inputs.read()...));
    auto* started = static_cast<Started*>(buffer);
    for (std::int64_t i = 0; i < blocks; ++i, (inputs.advance(), ...)) {
      if (prefetches) (inputs.prefetch(), ...);
      started[i] = F::kReadsFromOutput && c.from_output ? Started{} : F::start(c, inputs.read()...);
    }
  }

  static PULLBACK_SIMD void emit(V values, const LoopOutput& output, std::int64_t at) {
    if (F::kMayStore && HWY_LIKELY(output.sink <= Sink::Streamed)) {
      Packed<T> packed = pack<T>(values);
      std::byte* place = output.data + at * std::int64_t{sizeof(T)};
      if (output.sink == Sink::Streamed) return packed.stream(place);
      packed.store(place);
      const NonTemporalStore& bypass = output.bypass;
      if (const std::int64_t behind = at * std::int64_t{sizeof(T)} - bypass.lag; behind >= 0) {
        Packed<T>::load(output.data + bypass.head + behind)
            .stream(bypass.output + bypass.head + behind);
      }
      return;
    }
    constexpr bool kMayStayWide = F::kMayAccumulate && sizeof(T) == 2 && !std::is_integral_v<T>;
    if constexpr (F::kMayReduce || kMayStayWide) {
      using ReduceOp = typename F::ReduceOp;
      if (output.sink == Sink::None) return;
      W* to = reinterpret_cast<W*>(output.data);
      if (F::kMayReduce && output.sink == Sink::Horizontal) {
        return reduce_horizontally<ReduceOp>(values).store(to + std::uint64_t(at) / 4);
      }
      values = to_memory_order<T>(values);
      if (F::kMayReduce && output.sink == Sink::Accumulate) {
        values = ReduceOp::combine(V::load(to + at), values);
      }
      values.store(to + at);
    }
  }
};

/// Stores `make(at)` for each block of a Buffer, and says whether any of `count` values is NaN.
template <class W, class Make>
PULLBACK_SIMD inline bool fill_watching_for_nan(std::byte* buffer, std::int64_t count,
                                                const Make& make) {
  using V = Block<W>;
  bool any_nan = false;
  for (std::int64_t at = 0; at < count; at += V::kLanes) {
    V values = make(at);
    values.store(reinterpret_cast<W*>(buffer) + at);
    any_nan |= any(is_nan(values)) && any(is_nan(values) & V::first(count - at));
  }
  return any_nan;
}

template <class F, class W>
bool finish(const void* constants, std::byte* totals, std::int64_t count) {
  const auto c = *static_cast<const math::Constants<W>*>(constants);
  return fill_watching_for_nan<W>(totals, count, [&](std::int64_t at) PULLBACK_SIMD {
    return F::finish(c, Block<W>::load(reinterpret_cast<const W*>(totals) + at));
  });
}

template <class F, class W>
bool fold(const void* constants, const std::byte* first, const std::byte* second, std::byte* folded,
          std::int64_t count) {
  const auto c = *static_cast<const math::Constants<W>*>(constants);
  return !fill_watching_for_nan<W>(folded, count, [&](std::int64_t at) PULLBACK_SIMD {
    const auto read = [&](const std::byte* input) PULLBACK_SIMD {
      const W* values = reinterpret_cast<const W*>(input) + at;
      prefetch_ahead<Block<W>::kLanes>(values,
                                       count * std::int64_t{sizeof(W)});  // The next tile's.
      return Block<W>::load(values);
    };
    return F::fold(c, read(first), read(second));
  });
}

template <class F, class T>
constexpr FormulaLoops loops_of() {
  FormulaLoops loops{F::kInputs, F::kWideInputs, kSplitsEvenAndOdd<T>};
  if constexpr (math::kTakes<F, WideOf<T>, sizeof(T)>) {
    if constexpr (std::is_void_v<typename F::Folded>) {
      loops.apply = Loop<F, T>::template apply<false>;
    } else {
      loops.apply = Loop<math::PartlyFolded<F>, T>::template apply<false>;
      loops.fold = fold<F, WideOf<T>>;
      loops.apply_folded = Loop<typename F::Folded, T>::template apply<false>;
    }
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
