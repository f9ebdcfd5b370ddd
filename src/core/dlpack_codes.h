// DLPack's codes for dtypes and devices, for the C API and the Python module.
#pragma once

#include <dlpack/dlpack.h>

#include <algorithm>
#include <optional>

#include "pullback/device.h"
#include "pullback/dtype.h"

namespace pullback::dlpack {

inline constexpr DLDeviceType kGpu = PULLBACK_ROCM ? kDLROCM : kDLCUDA;

constexpr DLDataType code_of(DType dtype) {
  constexpr std::uint8_t kBool = 6;  // The header names it only from DLPack 0.8 on.
  const DLDataTypeCode code = dtype == DType::UInt8      ? kDLUInt
                              : dtype == DType::BFloat16 ? kDLBfloat
                              : is_integer(dtype)        ? kDLInt
                              : is_float(dtype)          ? kDLFloat
                                                         : kDLComplex;
  return {dtype == DType::Bool ? kBool : static_cast<std::uint8_t>(code),
          static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

inline DLDevice code_of(Device device) {
  return {device.backend == Backend::Cuda ? kGpu : kDLCPU, device.index};
}

inline std::optional<DType> dtype_for(DLDataType given) {
  static constexpr auto kOurs = [] {
    std::array<DLDataType, kAllDTypes.size()> ours{};
    std::ranges::transform(kAllDTypes, ours.begin(), [](DType dtype) { return code_of(dtype); });
    return ours;
  }();
  const auto* found = std::ranges::find_if(
      kOurs, [&](DLDataType ours) { return given.code == ours.code && given.bits == ours.bits; });
  if (found == kOurs.end() || given.lanes != 1) return std::nullopt;
  return kAllDTypes.at(found - kOurs.begin());
}

inline std::optional<Device> device_for(int type, int index) {
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return Device::cpu();
  if (type == kGpu || (type == kDLCUDAManaged && kGpu == kDLCUDA)) return Device::cuda(index);
  return std::nullopt;
}

}  // namespace pullback::dlpack
