#pragma once

#include <stdexcept>
#include <string>

namespace pullback {

enum class ErrorCode {
  InvalidArgument,  ///< A shape, axis, attribute, overlap or device that the op does not accept.
  InvalidType,      ///< An unsupported dtype, or dtypes that differ.
  NotFound,         ///< The registry has no such op.
  OutOfMemory,
  Device,  ///< No GPU build, no GPU, or a failure of its runtime.
};

/// What every function throws. A call that is refused has written nothing.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace pullback
