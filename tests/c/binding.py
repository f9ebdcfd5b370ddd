"""The installed library through ctypes, with the types that its installed header declares."""

import ctypes as c
import re
import subprocess
from pathlib import Path

import numpy as np

OK, INVALID_ARGUMENT, INVALID_TYPE, OUT_OF_MEMORY, DEVICE_ERROR, INTERNAL_ERROR = range(6)


def pkg_config(*arguments):
    return subprocess.check_output(["pkg-config", *arguments], text=True).split()


def installed(variable, name):
    return Path(*pkg_config(f"--variable={variable}", "pullback"), name)


def structure(name, **fields):
    return type(name, (c.Structure,), {"_fields_": list(fields.items())})


Extents = c.POINTER(c.c_int64)
DLTensor = structure(
    "DLTensor",
    data=c.c_void_p,
    device_type=c.c_int32,
    device_id=c.c_int32,
    ndim=c.c_int32,
    code=c.c_uint8,
    bits=c.c_uint8,
    lanes=c.c_uint16,
    shape=Extents,
    strides=Extents,
    byte_offset=c.c_uint64,
)
Axes = structure("Axes", values=Extents, count=c.c_int32)
Scalar = structure("Scalar", real=c.c_double, imag=c.c_double, integer=c.c_int64)
Allocate = c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_size_t, c.c_size_t, c.c_void_p)
Deallocate = c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_size_t, c.c_size_t, c.c_void_p)
Allocator = structure("Allocator", user=c.c_void_p, allocate=Allocate, deallocate=Deallocate)
Task = c.CFUNCTYPE(None, c.c_void_p, c.c_int32)
Run = c.CFUNCTYPE(None, c.c_void_p, c.c_int32, Task, c.c_void_p)
ParallelFor = structure("ParallelFor", user=c.c_void_p, threads=c.c_int32, run=Run)
Context = structure(
    "Context",
    stream=c.c_void_p,
    allocator=c.POINTER(Allocator),
    parallel_for=c.POINTER(ParallelFor),
)

TYPES = {
    "bool": c.c_bool,
    "double": c.c_double,
    "int64_t": c.c_int64,
    "size_t": c.c_size_t,
    "uint32_t": c.c_uint32,
    "DLTensor": DLTensor,
    "PullbackAxes": Axes,
    "PullbackContext": Context,
    "PullbackScalar": Scalar,
}


def declared(text, separator):
    """The ctypes type of each name in a list of declarations."""
    found = {}
    for declaration in filter(str.strip, text.split(separator)):
        *_, kind, name = declaration.split()
        pointer = c.c_char_p if kind == "char*" else c.POINTER(TYPES[kind.rstrip("*")])
        found[name] = pointer if kind.endswith("*") else TYPES[kind]
    return found


PATH = installed("libdir", "libpullback_c.so")
HEADER = re.sub("//.*", "", installed("includedir", "pullback/c_api.h").read_text())
library = c.CDLL(PATH)
library.pullback_last_error.restype = c.c_char_p
for fields, struct, maker in re.findall(r"\{([^{}]*)\} (\w+Options);\s*\2 (\w+)", HEADER):
    TYPES[struct] = getattr(library, maker).restype = structure(struct, **declared(fields, ";"))
PARAMETERS = {
    op: declared(parameters, ",")
    for op, parameters in re.findall(r"pullback_(\w+)\((\s*const PullbackContext[^)]*)\)", HEADER)
}


def extents(values):
    return (c.c_int64 * len(values))(*values)


def describe(array, **changes):
    """It keeps the array alive."""
    code = 4 if array.dtype.name == "bfloat16" else "iuf..cb".index(array.dtype.kind)
    fields = {
        "data": array.ctypes.data,
        "device_type": 1,
        "ndim": array.ndim,
        "code": code,
        "bits": 8 * array.itemsize,
        "lanes": 1,
        "shape": extents(array.shape),
        "strides": extents([stride // array.itemsize for stride in array.strides]),
    }
    tensor = DLTensor(**fields | changes)
    tensor.array = array
    return tensor


def converted(value, kind):
    if value is None:
        return None
    if kind is c.c_char_p:
        return value.encode()
    if issubclass(kind, c._Pointer):
        value = converted(value, kind._type_)
        return c.pointer(value if isinstance(value, kind._type_) else kind._type_(value))
    if isinstance(value, kind):
        return value
    if kind is DLTensor:
        return describe(value)
    if kind is Axes:
        return Axes(extents(np.atleast_1d(value).tolist()), np.size(value))
    if kind is Scalar:
        return Scalar(integer=value) if isinstance(value, int) else Scalar(value.real, value.imag)
    return kind(value)


def call(op, **named):
    """The status and the message. Other names than parameters are options. The rest are NULL."""
    parameters = PARAMETERS[op]
    named = {"accumulate": 0} | named if "accumulate" in parameters else named
    if changes := {name: value for name, value in named.items() if name not in parameters}:
        options = named["options"] = getattr(
            library, f"pullback_{op.removesuffix('_grad')}_options"
        )()
        for name, value in changes.items():
            setattr(options, name, converted(value, dict(options._fields_)[name]))
    function = getattr(library, f"pullback_{op}")
    status = function(*(converted(named.get(name), kind) for name, kind in parameters.items()))
    return status, library.pullback_last_error().decode() if status != OK else ""
