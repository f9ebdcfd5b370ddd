#pragma once

#include "pullback/c_api.h"

namespace pullback::c_api {

/// For the exception that is being handled, whose message it keeps for pullback_last_error.
PullbackStatus status_of_exception() noexcept;

/// The body of every exported function that can fail.
template <class Body>
PullbackStatus guarded(const Body& body) noexcept {
  try {
    body();
    return PULLBACK_OK;
  } catch (...) {
    return status_of_exception();
  }
}

}  // namespace pullback::c_api
