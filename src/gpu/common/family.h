#pragma once

#include <array>

#include "math/type_list.h"

// How the host finds a formula's kernels, which are compiled a family at a time. `Kernels` is a
// struct of pointers to them, with a static `of<F, Family>()` that makes it for the formula F.
namespace pullback::gpu {

/// Only the source that the build writes for the family sees the definition, in family_table.h.
template <class Kernels, class Family>
const Kernels& family_kernels(int member);

/// For the formula at that place in the concatenated families.
template <class Kernels, class... Family>
const Kernels& find_kernels(math::List<Family...> families, int formula) {
  static constexpr std::array kTables{&family_kernels<Kernels, Family>...};
  const auto [family, member] = math::place_among(families, formula);
  return kTables.at(family)(member);
}

}  // namespace pullback::gpu
