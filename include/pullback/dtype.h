#pragma once

#include <array>
#include <complex>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace pullback {

enum class DType : std::uint8_t {
  Bool,
  Int8,
  UInt8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

inline constexpr std::array kAllDTypes = {DType::Bool,    DType::Int8,      DType::UInt8,
                                          DType::Int16,   DType::Int32,     DType::Int64,
                                          DType::Float16, DType::BFloat16,  DType::Float32,
                                          DType::Float64, DType::Complex64, DType::Complex128};

/// Storage for IEEE binary16. `from` rounds once, to nearest even.
struct Float16 {
  std::uint16_t bits;

  static Float16 from(double value);
  explicit operator float() const;
};

/// Storage for the upper half of a float. `from` rounds once, to nearest even.
struct BFloat16 {
  std::uint16_t bits;

  static BFloat16 from(double value);
  explicit operator float() const;
};

/// NumPy's name for it, such as "float32".
std::string_view name(DType dtype);

constexpr std::size_t size_of(DType dtype) {
  constexpr std::array<std::uint8_t, kAllDTypes.size()> kSizes{1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
  return kSizes[static_cast<std::size_t>(dtype)];
}

constexpr bool is_integer(DType dtype) { return dtype >= DType::Int8 && dtype <= DType::Int64; }
constexpr bool is_float(DType dtype) { return dtype >= DType::Float16 && dtype <= DType::Float64; }
constexpr bool is_complex(DType dtype) { return dtype >= DType::Complex64; }

/// The type that arithmetic is done in: float32 for the 16-bit floats, else the type itself.
constexpr DType wide_type(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16 ? DType::Float32 : dtype;
}

/// The dtype whose elements are `T`.
template <class T>
constexpr DType dtype_of() {
  if constexpr (std::same_as<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::same_as<T, std::uint8_t>) {
    return DType::UInt8;
  } else if constexpr (std::signed_integral<T> && sizeof(T) <= 2) {
    return sizeof(T) == 1 ? DType::Int8 : DType::Int16;
  } else if constexpr (std::signed_integral<T>) {
    return sizeof(T) == 4 ? DType::Int32 : DType::Int64;
  } else if constexpr (std::same_as<T, Float16>) {
    return DType::Float16;
  } else if constexpr (std::same_as<T, BFloat16>) {
    return DType::BFloat16;
  } else if constexpr (std::same_as<T, float>) {
    return DType::Float32;
  } else if constexpr (std::same_as<T, double>) {
    return DType::Float64;
  } else if constexpr (std::same_as<T, std::complex<float>>) {
    return DType::Complex64;
  } else {
    static_assert(std::same_as<T, std::complex<double>>, "pullback has no dtype for this type");
    return DType::Complex128;
  }
}

}  // namespace pullback
