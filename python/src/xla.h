#pragma once

#include <nanobind/nanobind.h>

namespace pullback::python {

/// XLA's name for each platform of this build, and a capsule with its FFI handler.
nanobind::dict xla_handlers();

}  // namespace pullback::python
