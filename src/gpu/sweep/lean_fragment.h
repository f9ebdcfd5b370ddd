#pragma once

#include "gpu/sweep/evaluate.h"
#include "gpu/sweep/lean_plan.h"
#include "gpu/tiles/lattice_access.h"

namespace pullback::gpu {

template <class F>
inline constexpr int kLeanOutputs = F::kIsFusedGrad ? 2 : F::kOutputs;

/// Calls `visit` with constants whose switches the compiler knows, where F would otherwise branch
/// on them in every lane.
template <class F, class Visitor>
PULLBACK_DEVICE auto with_known_switches(const math::Constants<float>& constants,
                                         const Visitor& visit) {
  if constexpr (F::kIsFusedGrad) {
    const auto with = [&](bool multiply, bool from_output) PULLBACK_PASS {
      math::Constants<float> known = constants;
      known.multiply = multiply;
      known.from_output = from_output;
      return visit(known);
    };
    if (F::kReadsFromOutput && constants.from_output) return with(constants.multiply, true);
    return constants.multiply ? with(true, false) : with(false, false);
  } else if constexpr (F::kUsualIntegerP != 0) {
    if (constants.integer_p != F::kUsualIntegerP) return visit(constants);
    math::Constants<float> known = constants;
    known.integer_p = F::kUsualIntegerP;
    return visit(known);
  } else {
    return visit(constants);
  }
}

/// One pack of each operand, from its loads to its stores.
template <class F, class T, int kPackLanes = kLanesOf<T>>
class PackFragment {
  using V = Lane<float>;
  static constexpr int kPlainInputs = F::kInputs - F::kWideInputs;
  static constexpr DType kDType = dtype_of<T>();

 public:
  using Formula = F;
  using Wide = float;
  static constexpr int kLanes = kPackLanes;
  static constexpr bool kIsWhole = kLanes == kLanesOf<T>;
  using Lanes = std::array<V, kLanes>;

  /// Enough for 32 KiB of loads in flight from 1,024 threads, even if one input is broadcast.
  static constexpr int kAhead = (F::kLightReduction ? 4
                                 : kPlainInputs > 2 ? 1
                                                    : 2) *
                                kLanesOf<T> / kLanes;

  /// Without kMayRepeat, an input that could be packed is.
  template <bool kMayRepeat = true>
  PULLBACK_DEVICE void fetch(const MapArgs<float>& args, std::uint32_t index) {
    point_ = point_at(args.lattice, index);
    PULLBACK_UNROLLED
    for (int in = 0; in < F::kInputs; ++in) {
      const LatticeOperand& input = args.inputs[in];
      if (in < kPlainInputs) {
        plain_[in] = load_packed<sizeof(T), kLanes>(input, point_);
        ones_[in] = kMayRepeat && kind_of(in) != LeanInput::Packed
                        ? load_repeated<sizeof(T)>(input, point_)
                        : 0;
      } else if (kind_of(in) == LeanInput::PackedOrRepeated) {
        wide_ = load_packed<4, kLanes>(input, point_);
        ones_[in] = kMayRepeat ? load_repeated<4>(input, point_) : 0;
      } else {
        ones_[in] =
            is_narrow(input) ? load_repeated<2>(input, point_) : load_repeated<4>(input, point_);
      }
    }
  }

  /// Stores the outputs if the pack is wanted, and returns the last. With kReduces, that one is not
  /// stored.
  template <bool kReduces = false>
  PULLBACK_DEVICE Lanes finish(const MapArgs<float>& args, bool is_wanted) const {
    std::array<Lanes, F::kInputs> inputs;
    PULLBACK_UNROLLED
    for (int in = 0; in < F::kInputs; ++in) inputs[in] = widened(args.inputs[in], in);

    const auto outputs = with_known_switches<F>(
        args.constants, [&](const auto& c) PULLBACK_PASS { return evaluate_lanes<F>(c, inputs); });
    PULLBACK_UNROLLED
    for (int out = 0; out < kLeanOutputs<F> - (kReduces ? 1 : 0); ++out) {
      if (is_wanted && args.outputs[out].access != Access::Absent) {
        if (F::kIsFused && out == 1) PULLBACK_OFF_MAIN_PATH;
        store_packed(args.outputs[out], point_, narrow<sizeof(T)>(kDType, outputs[out]));
      }
    }
    return outputs[kLeanOutputs<F> - 1];
  }

 private:
  static constexpr LeanInput kind_of(int in) { return lean_input(in, F::kInputs, F::kWideInputs); }
  static PULLBACK_DEVICE bool is_narrow(const LatticeOperand& input) {
    return sizeof(T) == 2 && input.encoding.bytes == 2;
  }

  PULLBACK_DEVICE Lanes widened(const LatticeOperand& input, int in) const {
    if (in < kPlainInputs) return widen<float>(kDType, or_every_lane(plain_[in], ones_[in]));
    if (kind_of(in) == LeanInput::PackedOrRepeated) {
      return widen<float>(DType::Float32, or_every_lane(wide_, ones_[in]));
    }
    const V one = decode<float>(ones_[in], is_narrow(input) ? kDType : DType::Float32);
    Lanes lanes;
    PULLBACK_UNROLLED
    for (V& lane : lanes) lane = one;
    return lanes;
  }

  LatticePoint point_;
  std::array<Pack<sizeof(T), kLanes>, kPlainInputs> plain_;
  Pack<4, kLanes> wide_;
  std::array<std::uint32_t, F::kInputs> ones_;
};

/// The same for one element of any dtype and strides, where F only reduces.
template <class F, class W>
class ElementFragment {
 public:
  using Formula = F;
  using Wide = W;
  static constexpr int kLanes = 1;
  static constexpr int kAhead = F::kLightReduction ? 4 : 1;
  using Lanes = std::array<Lane<W>, 1>;

  PULLBACK_DEVICE void fetch(const MapArgs<W>& args, std::uint32_t index) {
    const LatticePoint point = point_at(args.lattice, index);
    PULLBACK_UNROLLED
    for (int in = 0; in < F::kInputs; ++in) bits_[in] = load_lane<W>(args.inputs[in], point, 0);
  }

  template <bool kReduces>
  PULLBACK_DEVICE Lanes finish(const MapArgs<W>& args, bool /*is_wanted*/) const {
    std::array<Lanes, F::kInputs> inputs;
    PULLBACK_UNROLLED
    for (int in = 0; in < F::kInputs; ++in) {
      inputs[in] = {decode<W>(bits_[in], args.inputs[in].encoding.dtype)};
    }
    return evaluate_lanes<F>(args.constants, inputs)[0];
  }

 private:
  std::array<Unsigned<sizeof(W)>, F::kInputs> bits_;
};

}  // namespace pullback::gpu
