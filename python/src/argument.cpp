#include "argument.h"

#include <nanobind/stl/string.h>

#include <cmath>
#include <complex>

#include "numpy.h"

namespace pullback::python {
namespace {

/// NumPy's scalars and any library's arrays become Python numbers or lists. The rest is unchanged.
nb::object plain_number(const Argument& argument) {
  const nb::handle value = argument.value;
  if (PyFloat_CheckExact(value.ptr()) || PyLong_Check(value.ptr())) return nb::borrow(value);
  if (!nb::hasattr(value, "item") || !nb::hasattr(value, "ndim")) return nb::borrow(value);
  if (const Library* library = library_of(value);
      library != nullptr && library->tracker(value, library->is_tracing()) != nullptr) {
    argument.refuse(ErrorCode::InvalidType,
                    "is a constant, got an array that requires grad or is being traced");
  }
  return value.attr(value.attr("ndim").equal(nb::int_(0)) ? "item" : "tolist")();
}

/// The integer, unless it needs more than 64 bits.
std::optional<std::int64_t> as_int64(nb::handle number) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (value == -1 && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return std::nullopt;
  }
  return overflow == 0 ? std::optional(value) : std::nullopt;
}

}  // namespace

bool is_integer(nb::handle number) {
  // NumPy's arrays of every shape and dtype have __index__.
  return PyIndex_Check(number.ptr()) && !PyBool_Check(number.ptr()) &&
         !PySequence_Check(number.ptr());
}

std::string describe(nb::handle value) {
  return nb::cast<std::string>(nb::module_::import_("reprlib").attr("repr")(value));
}

std::string describe(const nb::python_error& error) {
  return nb::cast<std::string>(
      nb::str("{}: {}").format(error.type().attr("__name__"), error.value()));
}

std::optional<DType> dtype_named(std::string_view text) {
  const auto* found = std::ranges::find(kAllDTypes, text, [](DType dtype) { return name(dtype); });
  return found == kAllDTypes.end() ? std::nullopt : std::optional(*found);
}

nb::tuple to_tuple(const Dims& dims) {
  return tuple_of(dims.size(), [&](std::size_t axis) { return nb::int_(dims.begin()[axis]); });
}

void Argument::refuse(ErrorCode code, std::string_view complaint) const {
  throw Error(code, std::string(op).append(": ").append(name).append(" ").append(complaint));
}

void Argument::refuse_type(std::string_view expected) const {
  refuse(ErrorCode::InvalidType, "must be " + std::string(expected) + ", got " + describe(value));
}

void Argument::refuse_dtype() const {
  const nb::object dtype = nb::getattr(value, "dtype", nb::str("that DLPack gave"));
  refuse(ErrorCode::InvalidType,
         nb::cast<std::string>(nb::str("has the unsupported dtype {}").format(dtype)));
}

void Argument::check_rank(std::int64_t rank) const {
  if (rank <= kMaxRank) return;
  refuse(ErrorCode::InvalidArgument,
         "must have at most " + std::to_string(kMaxRank) + " axes, got " + std::to_string(rank));
}

bool Argument::flag() const {
  const nb::object number = plain_number(*this);
  if (!PyLong_Check(number.ptr())) refuse_type("True or False");
  return PyObject_IsTrue(number.ptr()) != 0;
}

Accumulate Argument::flags() const {
  const nb::object items = plain_number(*this);
  if (!is_tuple_or_list(items)) return flag();
  if (nb::len(items) > kMaxRank) refuse(ErrorCode::InvalidArgument, "has too many flags");
  Dims flags;
  for (const nb::handle item : items) flags.push_back(with(item).flag());
  return Accumulate(flags);
}

std::int64_t Argument::integer() const {
  const nb::object number = plain_number(*this);
  if (!is_integer(number)) refuse_type("an integer");
  const std::optional<std::int64_t> result = as_int64(number);
  if (!result) refuse(ErrorCode::InvalidArgument, "must fit in 64 bits, got " + describe(value));
  return *result;
}

double Argument::real() const {
  const nb::object number = plain_number(*this);
  if (PyComplex_Check(number.ptr()) || PySequence_Check(number.ptr())) refuse_type("a real number");
  const double result = PyFloat_AsDouble(number.ptr());
  if (result == -1 && PyErr_Occurred() != nullptr) {
    if (!nb::python_error().matches(PyExc_OverflowError)) refuse_type("a real number");
    refuse(ErrorCode::InvalidArgument, "is outside the range of float64");
  }
  return result;
}

Scalar Argument::scalar() const {
  const nb::object number = plain_number(*this);
  if (PyComplex_Check(number.ptr())) {
    return std::complex(PyComplex_RealAsDouble(number.ptr()), PyComplex_ImagAsDouble(number.ptr()));
  }
  if (PyLong_Check(number.ptr())) {
    if (const std::optional<std::int64_t> whole = as_int64(number)) return *whole;
  }
  const double result = real();
  // Integers just below the range of int64 would round into it.
  if (PyLong_Check(number.ptr()) && result == -0x1p63) return std::nextafter(result, 2 * result);
  return result;
}

Dims Argument::dims() const {
  constexpr std::string_view kExpected = "an integer or a sequence of integers";
  if (nb::isinstance<Shape>(value)) return nb::cast<Shape>(value);
  const nb::object items = PyTuple_Check(value.ptr()) ? nb::borrow(value) : plain_number(*this);
  if (is_integer(items)) return {integer()};
  if (!PySequence_Check(items.ptr()) || PyUnicode_Check(items.ptr())) refuse_type(kExpected);
  check_rank(static_cast<std::int64_t>(nb::len(items)));
  Dims result;
  for (const nb::handle item : items) {
    if (!is_integer(plain_number(with(item)))) refuse_type(kExpected);
    result.push_back(with(item).integer());
  }
  return result;
}

DType Argument::dtype() const {
  // Our own names, and the dtypes of PyTorch and Paddle, which print as "torch.float32".
  const nb::str printed(value);
  const std::string_view text = printed.c_str();
  std::optional<DType> result = dtype_named(text.substr(text.rfind('.') + 1));
  if (!result) result = dtype_from_numpy(value);
  if (!result) refuse_type("a supported dtype");
  return *result;
}

std::string_view Argument::text(std::string_view expected) const {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (data == nullptr) {
    PyErr_Clear();
    refuse_type(expected);
  }
  return {data, static_cast<std::size_t>(size)};
}

Functors Argument::functors() const {
  const auto text = [&](nb::handle item) {
    return with(item).text("a formula such as 'relu(x + y)', or a pair of names");
  };
  const bool is_sequence = is_tuple_or_list(value);
  if (is_sequence && nb::len(value) != 2) {
    refuse(ErrorCode::InvalidArgument, "must have two names, got " + describe(value));
  }
  return is_sequence ? Functors(text(value[0]), text(value[1])) : Functors(text(value));
}

}  // namespace pullback::python
