#pragma once

#include "math/row_families/cross_entropy.h"
#include "math/row_families/interleaved.h"
#include "math/row_families/normalization.h"
#include "math/row_families/rope.h"

// For host code, as formulas.h is.
namespace pullback::math {

/// Each header math/row_families/<name>.h ends in `row_families::<name>`.
using RowFamilies = List<row_families::normalization, row_families::cross_entropy,
                         row_families::rope, row_families::interleaved>;

/// Every row formula. A Rows launch names one by its place here.
using RowFormulas = Concatenated<RowFamilies>::Type;

template <class F>
inline constexpr int kRowFormula = RowFormulas::index_of<F>();

template <class... F>
constexpr auto roles_among(List<F...> /*formulas*/) {
  const auto padded = [](auto roles) {
    std::array<RowRole, kMaxRowOperands> all{};
    for (std::size_t i = 0; i < roles.size(); ++i) all.at(i) = roles[i];
    return all;
  };
  return std::array{padded(F::Operands::list())...};
}

/// Of each row formula's operands.
inline constexpr auto kRowRoles = roles_among(RowFormulas());

}  // namespace pullback::math
