#pragma once

#include <string_view>

namespace pullback {

/// The CMake project and the Python package read their version from this line.
inline constexpr std::string_view kVersion = "0.1.0";

}  // namespace pullback
