// NumPy's arrays, through its C API: its bfloat16 speaks neither DLPack nor the buffer protocol.
#pragma once

#include <optional>

#include "library.h"

namespace pullback::python {

void import_numpy();

const Library& numpy_library();

/// Whether it is an ndarray or a NumPy scalar.
bool is_numpy(nb::handle value);

/// False unless they are ndarrays.
bool repeats_elements(nb::handle array);
bool share_memory(nb::handle a, nb::handle b);

/// numpy.asarray.
nb::object as_numpy_array(const Argument& argument);

nb::object numpy_dtype(DType dtype);

/// What numpy.dtype makes of the value, if that is one of ours.
std::optional<DType> dtype_from_numpy(nb::handle value);

}  // namespace pullback::python
