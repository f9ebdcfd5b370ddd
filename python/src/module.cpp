// The extension module pullback._core. Its users are the package's own modules.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <limits>

#include "interpreter.h"
#include "numpy.h"
#include "ops.h"
#include "short_path.h"
#include "xla.h"

namespace pullback::python {
namespace {

using namespace nb::literals;

PyObject* exception_type(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument:
      return PyExc_ValueError;
    case ErrorCode::InvalidType:
      return PyExc_TypeError;
    case ErrorCode::NotFound:
      return PyExc_LookupError;
    case ErrorCode::OutOfMemory:
      return PyExc_MemoryError;
    case ErrorCode::Device:
      break;
  }
  return PyExc_RuntimeError;
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyErr_SetString(exception_type(error.code()), error.what());
  }
}

Shape checked_extents(const Argument& argument) {
  const Shape shape = argument.dims();
  if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    argument.refuse(ErrorCode::InvalidArgument, "must not be negative, got " + to_string(shape));
  }
  return shape;
}

void bind_shape(nb::module_& module) {
  nb::class_<Shape> type(module, "Shape",
                         "Stands in for an array of which an op uses only the shape.");
  type.attr("__module__") = "pullback";
  type.def(
          "__init__",
          [](Shape* self, nb::handle shape) {
            new (self) Shape(checked_extents({"Shape", "shape", shape}));
          },
          "shape"_a.none())
      .def_prop_ro("shape", to_tuple)
      .def("__repr__", [](const Shape& self) { return "Shape(" + to_string(self) + ")"; })
      .def(
          "__eq__", [](const Shape& self, const Shape& other) { return self == other; },
          nb::is_operator())
      .def("__hash__", [](const Shape& self) { return nb::hash(to_tuple(self)); })
      .def("__reduce__", [](const Shape& self) {
        return nb::make_tuple(nb::type<Shape>(), nb::make_tuple(to_tuple(self)));
      });
}

/// What the framework modules need in order to reason about a call without running it.
void bind_queries(nb::module_& module) {
  nb::class_<Tensor>(module, "Abstract")
      .def("__init__", [](Tensor* self, std::string_view op, nb::handle shape, nb::handle dtype) {
        new (self) Tensor(Tensor::abstract(Argument{op, "an input", shape}.dims(),
                                           Argument{op, "an input's dtype", dtype}.dtype()));
      });

  nb::class_<Functors>(module, "Functors")
      .def(
          "__init__",
          [](Functors* self, nb::handle functors) {
            constexpr std::string_view kOp = "fused_elemwise_activation";
            new (self) Functors(naming_op(kOp, [&] {
              return Argument{kOp, "functors", functors}.functors();
            }));
          },
          "functors"_a.none())
      .def_prop_ro("formula", &Functors::formula)
      .def_prop_ro("activation", &Functors::activation)
      .def_prop_ro("activation_is_outer", &Functors::activation_is_outer)
      .def_prop_ro("multiplies",
                   [](const Functors& self) { return self.binary() == Functors::Binary::Mul; });
}

void bind_settings(nb::module_& module) {
  module.attr("version") = kVersion;
  module.def("kernels", [] {
    nb::list keys;
    for (const KernelKey& key : kernels()) {
      keys.append(nb::make_tuple(key.name, name(key.backend), name(key.dtype)));
    }
    return keys;
  });
  module.def(
      "set_num_threads",
      [](nb::handle value) {
        const Argument n{"set_num_threads", "n", value};
        const std::int64_t count = n.integer();
        if (count < 1 || count > std::numeric_limits<int>::max()) {
          n.refuse(ErrorCode::InvalidArgument,
                   "must be a count of at least 1, got " + describe(value));
        }
        set_num_threads(static_cast<int>(count));
      },
      "n"_a.none());
  module.def("get_num_threads", get_num_threads);
  module.def("instruction_set", instruction_set);
  module.def("release_cached_memory", release_cached_memory);
  module.def("gpu_count", gpu_count);
}

}  // namespace
}  // namespace pullback::python

NB_MODULE(_core, module) {
  using namespace pullback::python;

  // Frameworks keep our functions and types in caches that outlive the interpreter's cleanup.
  nb::set_leak_warnings(false);
  import_numpy();
  find_main_thread();
  nb::register_exception_translator(translate);
  bind_shape(module);
  bind_queries(module);
  bind_settings(module);
  bind_ops(module);
  bind_short_path(module);
#if PULLBACK_PYTHON_XLA
  bind_xla(module);
#endif
}
