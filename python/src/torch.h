// PyTorch's tensors, allocator and threads, with no link to it.
#pragma once

#include <memory>

#include "library.h"

namespace pullback::python {

std::unique_ptr<Library> make_torch_library(nb::handle type);

}  // namespace pullback::python
