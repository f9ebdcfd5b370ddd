#include "c_api/status.h"

#include <array>
#include <cstdio>
#include <new>

#include "pullback/error.h"

namespace pullback::c_api {
namespace {

/// Not a std::string, since the failure may be that there is no memory.
thread_local std::array<char, 1024> last_error;

PullbackStatus keep(PullbackStatus status, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

PullbackStatus status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument:
      return PULLBACK_INVALID_ARGUMENT;
    case ErrorCode::InvalidType:
      return PULLBACK_INVALID_TYPE;
    case ErrorCode::OutOfMemory:
      return PULLBACK_OUT_OF_MEMORY;
    case ErrorCode::Device:
      return PULLBACK_DEVICE_ERROR;
    case ErrorCode::NotFound:
      break;
  }
  return PULLBACK_INTERNAL_ERROR;
}

}  // namespace

PullbackStatus status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return keep(PULLBACK_OUT_OF_MEMORY, "out of memory on the heap");
  } catch (const std::exception& error) {
    return keep(PULLBACK_INTERNAL_ERROR, error.what());
  } catch (...) {
    return keep(PULLBACK_INTERNAL_ERROR, "a callback threw an exception");
  }
}

}  // namespace pullback::c_api

const char* pullback_last_error() { return pullback::c_api::last_error.data(); }
