#include "cpu/rows/simd/tables.h"

#include "math/row_formulas.h"

namespace pullback::cpu::PULLBACK_TARGET {
namespace {

template <class... Family>
const RowLoops& find_among(math::List<Family...> families, int formula, DType dtype) {
  static constexpr std::array kTables{&row_family_loops<Family>...};
  const auto [family, member] = math::place_among(families, formula);
  return kTables[family](member, dtype);
}

}  // namespace

const RowLoops& row_loops(int formula, DType dtype) {
  return find_among(math::RowFamilies(), formula, dtype);
}

}  // namespace pullback::cpu::PULLBACK_TARGET
