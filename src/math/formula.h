#pragma once

#include <cstddef>
#include <utility>

#include "math/constants.h"
#include "math/reduce_ops.h"
#include "math/type_list.h"

namespace pullback::math {

template <class V, int kCount>
struct Values {
  V at[kCount];  // std::array's members are not device code.
};

enum class Domain : std::uint8_t {
  Floats,
  WideFloats,  ///< float32 and float64 only.
  Integers,
  Numbers,  ///< The floats and the integers.
};

/// A formula is the math at one point of a Sweep: `apply(constants, inputs...)` returns its
/// outputs. It derives from this, and restates what differs.
template <int kInputCount, int kOutputCount>
struct Formula {
  static constexpr int kInputs = kInputCount;
  static constexpr int kOutputs = kOutputCount;
  static constexpr Domain kDomain = Domain::Floats;

  /// The last inputs are usually in the wide type, and a loop is fastest if they are.
  static constexpr int kWideInputs = 0;

  /// If it is the last input, the outputs matter only where that is NaN. A back end may leave the
  /// others as they are.
  static constexpr int kGuard = -1;

  /// See Activated.
  static constexpr bool kStarts = false;
  static constexpr bool kStartIsLong = false;

  /// If not void, a formula of fewer inputs that gives the outputs faster. Its one wide input is
  /// `fold(c, the two wide inputs)`, and it serves wherever that is not NaN.
  using Folded = void;

  /// It branches on `multiply` and `from_output`, and its third output is rarely wanted.
  static constexpr bool kIsFusedGrad = false;
  static constexpr bool kReadsFromOutput = false;
  /// Its second output is an intermediate, which is rarely wanted.
  static constexpr bool kIsFused = false;
  /// Its second input is often absent, and so then is a second output.
  static constexpr bool kOftenWithoutY = false;
  /// If not 0, it branches on `integer_p`, which most often has this value.
  static constexpr int kUsualIntegerP = 0;

  static constexpr bool kMayStore = true;
  static constexpr bool kMayAccumulate = true;  ///< Into an output that it stores.
  static constexpr bool kMayReduce = false;
  /// It reduces one output, faster than memory can feed it.
  static constexpr bool kLightReduction = false;
  using ReduceOp = Sum;

  /// What is common enough for a GPU kernel of its own. The first two are about the last output.
  static constexpr bool kOftenReducesRows = false;
  static constexpr bool kOftenSumsColumns = false;
  static constexpr bool kOftenOnSmallImages = false;
  static constexpr bool kOftenOnShortVectors = false;  ///< For a norm, or its gradient.

  /// It is a norm of x - y, and `finish` gives NaN where that has to be rescaled.
  static constexpr bool kMarksForRescaling = false;

  /// What a reduced output gets, given its total.
  template <class V>
  static PULLBACK_MATH V finish(const ConstantsOf<V>& /*c*/, V total) {
    return total;
  }
};

/// Each output is stored, or summed if its operand was broadcast.
template <int kInputCount, int kOutputCount>
struct Backward : Formula<kInputCount, kOutputCount> {
  static constexpr bool kMayReduce = true;
  static constexpr bool kOftenReducesRows = true;
  static constexpr bool kOftenSumsColumns = true;
};

/// The one output is always reduced.
template <int kInputCount>
struct Reduction : Formula<kInputCount, 1> {
  static constexpr bool kMayStore = false;
  static constexpr bool kMayReduce = true;
  static constexpr bool kOftenReducesRows = true;
};

/// With the activation U, it has two halves. `start(constants, inputs...)` returns what U starts
/// with, and `apply` takes that after the inputs. A back end may run them apart.
template <class U, class Base>
struct Activated : Base {
  static constexpr bool kStarts = true;
  static constexpr bool kStartIsLong = U::kTakesExponential;
};

/// F where some lanes do not fold. The others get the bits that they would without those.
template <class F>
struct PartlyFolded : F {
  template <class V>
  static PULLBACK_MATH Values<V, 2> apply(const ConstantsOf<V>& c, V x, V y, V first, V second) {
    const V folded = F::fold(c, first, second);
    Values<V, 2> slow = F::apply(c, x, y, first, second);
    Values<V, 2> fast = F::Folded::apply(c, x, y, folded);
    return {select(is_nan(folded), slow.at[0], fast.at[0]),
            select(is_nan(folded), slow.at[1], fast.at[1])};
  }
};

/// Whether a back end builds F's loop for elements of `kBytes` bytes whose wide type is W.
template <class F, class W, std::size_t kBytes>
inline constexpr bool kTakes = F::kDomain == Domain::Numbers ||
                               (std::is_integral_v<W> ? F::kDomain == Domain::Integers
                                                      : F::kDomain == Domain::Floats ||
                                                            (F::kDomain == Domain::WideFloats &&
                                                             kBytes == sizeof(W)));

template <class F, class V, class... Rest>
PULLBACK_MATH Values<V, F::kOutputs> apply_whole(const ConstantsOf<V>& c, V first, Rest... rest) {
  if constexpr (F::kStarts) {
    return F::apply(c, first, rest..., F::start(c, first, rest...));
  } else {
    return F::apply(c, first, rest...);
  }
}

template <class F, class V, std::size_t... kInput>
PULLBACK_MATH Values<V, F::kOutputs> evaluate(const ConstantsOf<V>& c,
                                              const Values<V, F::kInputs>& inputs,
                                              std::index_sequence<kInput...> /*inputs*/) {
  return apply_whole<F>(c, inputs.at[kInput]...);
}

template <class F, class V>
PULLBACK_MATH Values<V, F::kOutputs> evaluate(const ConstantsOf<V>& c,
                                              const Values<V, F::kInputs>& inputs) {
  return evaluate<F>(c, inputs, std::make_index_sequence<F::kInputs>());
}

}  // namespace pullback::math
