#pragma once

#include "gpu/common/family.h"

namespace pullback::gpu {

template <class Kernels, class... F>
std::array<Kernels, sizeof...(F)> table_of(math::List<F...> /*family*/) {
  return {Kernels::template of<F, math::List<F...>>()...};
}

template <class Kernels, class Family>
const Kernels& family_kernels(int member) {
  static const std::array table = table_of<Kernels>(Family());
  return table.at(member);
}

}  // namespace pullback::gpu
