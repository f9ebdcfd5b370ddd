#pragma once

#include "gpu/sweep/evaluate.h"

// Most of a general kernel is loads, stores and the reduction. So formulas for which those are the
// same share one, and the whole grid branches to the chosen formula's math.
namespace pullback::gpu {

template <class F, class G>
constexpr bool are_alike() {
  return F::kInputs == G::kInputs && F::kWideInputs == G::kWideInputs && F::kGuard == G::kGuard &&
         F::kOutputs == G::kOutputs && F::kDomain == G::kDomain && F::kMayStore == G::kMayStore &&
         F::kMayAccumulate == G::kMayAccumulate && F::kMayReduce == G::kMayReduce &&
         std::is_same_v<typename F::ReduceOp, typename G::ReduceOp>;
}

/// Formulas that are alike, with the traits that they share. A `choice` is a place among them.
template <class First, class... Others>
struct OneOf : First {
  template <class F>
  static constexpr int kChoice = math::List<First, Others...>::template index_of<F>();

  template <class Constants, class Inputs>
  static PULLBACK_DEVICE auto evaluate(int choice, const Constants& c, const Inputs& inputs) {
    if constexpr (sizeof...(Others) > 0) {
      if (choice != 0) return OneOf<Others...>::evaluate(choice - 1, c, inputs);
    }
    return evaluate_lanes<First>(c, inputs);
  }

  template <class V>
  static PULLBACK_DEVICE V finish(int choice, const math::ConstantsOf<V>& c, V total) {
    if constexpr (sizeof...(Others) > 0 && !First::kMayStore) {
      if (choice != 0) return OneOf<Others...>::finish(choice - 1, c, total);
    }
    return First::finish(c, total);
  }
};

// Only ever named inside decltype.
template <class... F>
OneOf<F...> one_of(math::List<F...> formulas);
template <class F, class... G>
typename math::Concatenated<
    math::List<std::conditional_t<are_alike<F, G>(), math::List<G>, math::List<>>...>>::Type
those_like(math::List<G...> formulas);

/// The OneOf that F is in, among a List of formulas.
template <class F, class Formulas>
using Peers = decltype(one_of(those_like<F>(Formulas())));

}  // namespace pullback::gpu
