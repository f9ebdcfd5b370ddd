#pragma once

#include <string_view>

#include "invocation.h"

namespace pullback::python {

/// Runs an op. The arguments are its inputs, then its attributes, then `needs` if it has several
/// gradients, then `out`.
nb::object run_op(std::string_view name, Caller caller, Objects arguments);

}  // namespace pullback::python
