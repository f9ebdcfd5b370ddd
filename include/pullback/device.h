#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pullback {

enum class Backend : std::uint8_t {
  Cpu,
  Cuda,      ///< The GPU of this build: NVIDIA's, or AMD's with PULLBACK_HIP.
  Abstract,  ///< Shapes, strides and dtypes with no data. See Context::abstract.
};

struct Device {
  Backend backend = Backend::Cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Backend::Cuda, index}; }
  static constexpr Device abstract() { return {Backend::Abstract, 0}; }

  friend bool operator==(Device, Device) = default;
};

/// A cudaStream_t or hipStream_t. Null is the default stream, and is what the CPU has.
using Stream = void*;

/// "cpu", "cuda" or "abstract".
std::string_view name(Backend backend);

/// Such as "cpu" or "cuda:1".
std::string to_string(Device device);

}  // namespace pullback
