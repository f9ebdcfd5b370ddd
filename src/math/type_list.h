#pragma once

#include <type_traits>

namespace pullback::math {

template <class... Types>
struct List {
  static constexpr int kSize = sizeof...(Types);

  template <class T>
  static constexpr int index_of() {
    static_assert((std::is_same_v<T, Types> || ...), "add this type to its list");
    int index = 0;
    static_cast<void>(((!std::is_same_v<T, Types> && (++index, true)) && ...));
    return index;
  }

  template <template <class> class F>
  using Map = List<F<Types>...>;
};

/// Only ever named inside decltype.
template <class... A, class... B>
List<A..., B...> operator+(List<A...>, List<B...>);

/// The types of a List of Lists, in order. It recurses, since nvcc refuses a fold expression here.
template <class Lists>
struct Concatenated {
  using Type = List<>;
};
template <class First, class... Rest>
struct Concatenated<List<First, Rest...>> {
  using Type = decltype(First() + typename Concatenated<List<Rest...>>::Type());
};

/// A formula, as a back end finds it: the place of its family, and its place in that family.
struct FamilyPlace {
  int family;
  int member;
};

template <class... Family>
constexpr FamilyPlace place_among(List<Family...> /*families*/, int formula) {
  FamilyPlace place{0, formula};
  for (const int size : {Family::kSize...}) {
    if (place.member < size) break;
    place = {place.family + 1, place.member - size};
  }
  return place;
}

}  // namespace pullback::math
