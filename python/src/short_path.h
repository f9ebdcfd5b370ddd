#pragma once

#include "argument.h"

namespace pullback::python {

void bind_short_path(nb::module_& module);

}  // namespace pullback::python
