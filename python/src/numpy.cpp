#include "numpy.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <span>

#include "dlpack.h"

namespace pullback::python {
namespace {

/// Indexed by DType, and never released.
std::array<PyArray_Descr*, kAllDTypes.size()> descriptors;

PyArray_Descr* descriptor(DType dtype) { return descriptors.at(static_cast<std::size_t>(dtype)); }

/// For the functions of NumPy that steal a reference.
PyArray_Descr* new_reference(DType dtype) {
  Py_INCREF(reinterpret_cast<PyObject*>(descriptor(dtype)));
  return descriptor(dtype);
}

/// Whatever the byte order.
std::optional<DType> dtype_of_descriptor(PyArray_Descr* given) {
  for (const DType dtype : kAllDTypes) {
    const PyArray_Descr* ours = descriptor(dtype);
    // long and long long are two type numbers for one integer.
    const bool same_integer = PyDataType_ISSIGNED(given) && PyDataType_ISSIGNED(ours) &&
                              PyDataType_ELSIZE(given) == PyDataType_ELSIZE(ours);
    if (given->type_num == ours->type_num || same_integer) return dtype;
  }
  return std::nullopt;
}

PyArrayObject* as_array(nb::handle value) { return reinterpret_cast<PyArrayObject*>(value.ptr()); }

DType checked_dtype(const Argument& array) {
  const std::optional<DType> dtype = dtype_of_descriptor(PyArray_DESCR(as_array(array.value)));
  if (!dtype) array.refuse_dtype();
  return *dtype;
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

class NumpyLibrary final : public Library {
 public:
  std::optional<Tensor> view(const Argument& argument, Queue& /*queue*/) const override {
    if (!PyArray_Check(argument.value.ptr())) return std::nullopt;
    if (!PyArray_CheckExact(argument.value.ptr()) &&
        derives_from(argument.value.type(), "numpy.ma", "MaskedArray")) {
      argument.refuse(ErrorCode::InvalidType, "is a masked array, whose mask would be ignored");
    }
    PyArrayObject* array = as_array(argument.value);
    const DType dtype = checked_dtype(argument);
    const auto width = static_cast<npy_intp>(size_of(dtype));
    const auto address = reinterpret_cast<std::intptr_t>(PyArray_DATA(array));
    if (PyArray_ISBYTESWAPPED(array) || address % width != 0) return std::nullopt;

    const Shape shape = checked_shape(argument, PyArray_DIMS(array), PyArray_NDIM(array));
    Strides strides;
    for (int axis = 0; axis < shape.size(); ++axis) {
      const npy_intp bytes = PyArray_STRIDE(array, axis);
      if (shape[axis] > 1 && bytes % width != 0) return std::nullopt;
      strides.push_back(bytes / width);
    }
    return Tensor::view(PyArray_DATA(array), dtype, shape, {.strides = strides});
  }

  nb::object converted(const Argument& argument) const override {
    const nb::object array = as_numpy_array(argument);
    const DType dtype = checked_dtype(argument.with(array));
    return checked(PyArray_FromArray(as_array(array), new_reference(dtype), NPY_ARRAY_ENSURECOPY));
  }

  bool is_read_only(nb::handle array) const override {
    return !PyArray_Check(array.ptr()) || !PyArray_ISWRITEABLE(as_array(array));
  }

  nb::object wrap(const Tensor& tensor, nb::handle /*sibling*/, Queue& /*queue*/) const override {
    std::array<npy_intp, kMaxRank> shape{};
    std::array<npy_intp, kMaxRank> strides{};
    const auto width = static_cast<npy_intp>(size_of(tensor.dtype()));
    std::ranges::copy(tensor.shape(), shape.begin());
    std::ranges::transform(tensor.strides(), strides.begin(), [&](auto n) { return n * width; });
    nb::object array = checked(PyArray_NewFromDescr(
        &PyArray_Type, new_reference(tensor.dtype()), tensor.rank(), shape.data(), strides.data(),
        tensor.raw_data(), tensor.raw_data() != nullptr ? NPY_ARRAY_WRITEABLE : 0, nullptr));
    if (PyArray_SetBaseObject(as_array(array), keep_alive(tensor).release().ptr()) != 0) {
      throw nb::python_error();
    }
    return array;
  }
};

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::module_::import_("ml_dtypes");  // It teaches NumPy the name "bfloat16".
  for (const DType dtype : kAllDTypes) {
    const nb::str text(name(dtype).data(), name(dtype).size());
    if (PyArray_DescrConverter(text.ptr(), &descriptors.at(static_cast<std::size_t>(dtype))) == 0) {
      throw nb::python_error();
    }
  }
}

const Library& numpy_library() {
  static const auto& library = *new NumpyLibrary;  // Never destroyed, like the other libraries.
  return library;
}

bool is_numpy(nb::handle value) {
  return PyArray_Check(value.ptr()) || PyArray_IsScalar(value.ptr(), Generic);
}

bool repeats_elements(nb::handle array) {
  if (!PyArray_Check(array.ptr())) return false;
  PyArrayObject* given = as_array(array);
  for (int axis = 0; axis < PyArray_NDIM(given); ++axis) {
    if (PyArray_DIM(given, axis) > 1 && PyArray_STRIDE(given, axis) == 0) {
      return PyArray_SIZE(given) > 0;
    }
  }
  return false;
}

bool share_memory(nb::handle a, nb::handle b) {
  return PyArray_Check(a.ptr()) && PyArray_Check(b.ptr()) &&
         nb::module_::import_("numpy").attr("shares_memory")(a, b).is(Py_True);
}

nb::object as_numpy_array(const Argument& argument) {
  try {
    return checked(PyArray_FROM_OF(argument.value.ptr(), NPY_ARRAY_ENSUREARRAY));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    argument.refuse(
        error.matches(PyExc_ValueError) ? ErrorCode::InvalidArgument : ErrorCode::InvalidType,
        "cannot be read as an array (" + describe(error) + ")");
  }
}

nb::object numpy_dtype(DType dtype) {
  return nb::borrow(reinterpret_cast<PyObject*>(descriptor(dtype)));
}

std::optional<DType> dtype_from_numpy(nb::handle value) {
  PyArray_Descr* given = nullptr;
  if (PyArray_DescrConverter(value.ptr(), &given) == 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const nb::object owner = nb::steal(reinterpret_cast<PyObject*>(given));
  return dtype_of_descriptor(given);
}

}  // namespace pullback::python
