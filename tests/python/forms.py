"""The forms in which people hold arrays. Each function gives an array's values in one of them."""

import tempfile

import numpy as np


def filled(view, array):
    view[...] = array
    return view


def fortran(array):
    return array.copy("F")


def reversed_strides(array):
    return filled(np.empty_like(array)[(..., *[slice(None, None, -1)] * array.ndim)], array)


def gapped(array):
    return filled(np.zeros((*array.shape, 3), array.dtype)[..., 1], array)


def memory_mapped(array, mode="r+"):
    with tempfile.TemporaryFile() as file:
        file.write(bytes(64) + array.tobytes())
        file.flush()
        mapped = np.memmap(file, array.dtype, mode, offset=64, shape=(array.size,))
    return mapped.reshape(array.shape)


def byte_swapped(array):
    return array.byteswap().view(array.dtype.newbyteorder())


def unaligned(array):
    view = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    return filled(view, array)


def record_field(array):
    return filled(np.zeros(array.shape, [("value", array.dtype), ("tag", "u1")])["value"], array)


def aligned_record_field(array):
    record = np.dtype([("tag", "u1"), ("value", array.dtype)], align=True)
    return filled(np.zeros(array.shape, record)["value"], array)


def subclass(array):
    return array.copy().view(np.recarray)


def all_at_once(array):
    records = np.zeros(array.shape[::-1], [("tag", "u1"), ("value", array.dtype.newbyteorder())])
    return filled(records["value"].T[(..., *[slice(None, None, -1)] * array.ndim)], array)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def read_only_file(array):
    return memory_mapped(array, "r")


def from_bytes(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def list_of_rows(array):
    return list(array) if array.ndim else array[()]


def nested_lists(array):
    """Of NumPy scalars, which keep the dtype."""
    return [nested_lists(row) for row in array] if array.ndim else array[()]


class Convertible:
    """Like a pandas frame, it is no array but can become one."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


class Foreign:
    """An array of a library that speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Legacy(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Standard(Foreign):
    def __array_namespace__(self):
        return self

    def from_dlpack(self, array):
        return Standard(np.from_dlpack(array))


WRITABLE = [
    fortran,
    reversed_strides,
    gapped,
    memory_mapped,
    byte_swapped,
    unaligned,
    record_field,
    aligned_record_field,
    subclass,
    all_at_once,
]
READABLE = [
    *WRITABLE,
    read_only,
    read_only_file,
    from_bytes,
    list_of_rows,
    nested_lists,
    Convertible,
]
