#pragma once

#include <array>
#include <initializer_list>

#include "math/families/basic.h"
#include "math/families/fused.h"
#include "math/families/gated.h"
#include "math/families/p_norm.h"

// For host code. The loops and kernels of a family include only its own header.
namespace pullback::math {

/// Each header math/families/<name>.h ends in `families::<name>`, the List of its formulas, from
/// which the build makes a source file for each back end.
using Families = List<families::basic, families::gated, families::fused, families::p_norm>;

/// Every formula. A Sweep names one by its place here.
using Formulas = Concatenated<Families>::Type;

template <class F>
inline constexpr int kFormula = Formulas::index_of<F>();

/// The place of F<U>, given that of U in its own list.
template <template <class> class F>
constexpr int formula_for_activation(int activation) {
  return kFormula<F<Relu>> - Activations::index_of<Relu>() + activation;
}
template <template <class> class F>
constexpr int formula_for_p_norm(int norm) {
  return kFormula<F<Manhattan>> - PNorms::index_of<Manhattan>() + norm;
}

template <class... F>
constexpr int guard_among(List<F...> /*formulas*/, int formula) {
  constexpr std::array<std::int8_t, sizeof...(F)> kGuards{F::kGuard...};
  return kGuards[formula];
}

}  // namespace pullback::math
