#pragma once

#include <utility>

#include "gpu/runtime/platform.h"
#include "math/row_formula.h"

// What a row formula's list of operands tells the compiler.
namespace pullback::gpu {

using math::RowRole;
using math::Slot;

template <RowRole kWanted, RowRole... kRoles>
constexpr bool has_role(math::Roles<kRoles...> /*operands*/) {
  return ((kRoles == kWanted) || ...);
}
template <class F, RowRole kRole>
inline constexpr bool kHas = has_role<kRole>(typename F::Operands());

using math::Map;

template <class F>
inline constexpr int kColumnSums = 0;
template <class F>
requires kHas<F, RowRole::ColumnSum>
inline constexpr int kColumnSums<F> = F::kColumnSums;

template <RowRole... kWanted, int kIndex, RowRole kRole, class Visitor>
PULLBACK_DEVICE void visit_if(Slot<kIndex, kRole> slot, const Visitor& visit) {
  if constexpr (has_role<kRole>(math::Roles<kWanted...>())) visit(slot);
}

template <RowRole... kWanted, RowRole... kRoles, int... kIndex, class Visitor>
PULLBACK_DEVICE void visit_slots(math::Roles<kRoles...> /*operands*/,
                                 std::integer_sequence<int, kIndex...> /*indices*/,
                                 const Visitor& visit) {
  (visit_if<kWanted...>(Slot<kIndex, kRoles>(), visit), ...);
}

/// Calls `visit(slot)` for those of F's operands that have one of these roles.
template <class F, RowRole... kWanted, class Visitor>
PULLBACK_DEVICE void for_each_slot(const Visitor& visit) {
  visit_slots<kWanted...>(typename F::Operands(),
                          std::make_integer_sequence<int, F::Operands::kCount>(), visit);
}

}  // namespace pullback::gpu
