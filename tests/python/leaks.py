"""Repeats calls, and watches the C heap, Python's heap and reference counts."""

import ctypes
import gc
import math
import sys
from functools import partial

import numpy as np

import pullback
from forms import Convertible, Foreign, Legacy, Standard, all_at_once, read_only
from operands import as_out, invocations
from samples import ALL_DTYPES


class HeapInfo(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def heap_bytes():
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = HeapInfo
    info = mallinfo2()
    return info.in_use + info.mapped


def refused(call):
    def expect_refusal():
        try:
            call()
        except (ValueError, TypeError, MemoryError):
            return
        raise AssertionError(f"{call} was not refused")

    return expect_refusal


def calls_of_every_op(forms):
    """On arrays in these forms. Each argument in turn is also wrong, in two ways."""
    for call in invocations("float32").values():
        for form in forms:
            arrays = {name: form(array) for name, array in call.arrays.items()}
            good = partial(call, **arrays)
            yield good
            for name in arrays:
                yield refused(partial(good, **{name: [[1], [1, 2]]}))
            for name in [*call.attributes, "out"]:
                yield refused(partial(good, **{name: object()}))
            yield refused(partial(good, out=as_out([form(np.ones(11, "float32")) for _ in call()])))


def numpy_calls():
    yield from calls_of_every_op([np.asarray, all_at_once, Convertible, Foreign, Legacy, Standard])
    for call in invocations("float32").values():
        for form in (np.asarray, all_at_once, Foreign):
            yield partial(call, out=as_out([form(array) for array in call()]))
        yield refused(partial(call, out=as_out([Foreign(read_only(array)) for array in call()])))
    x = np.ones((4, 6), "float32")
    yield partial(pullback.add, x, 1.5)
    yield partial(pullback.add, [1.5], np.float64(2))
    yield partial(pullback.expand_grad, pullback.Shape((6,)), x)
    yield partial(pullback.p_norm, x, np.float32(3), np.array([1]), dtype=np.float32)
    yield partial(pullback.full, (1 << 16,), 1)
    yield partial(pullback.Shape, (2, 3))
    yield refused(partial(pullback.add, x, 1j))
    yield refused(partial(pullback.add, x, np.ma.masked_array(x)))
    yield refused(partial(pullback.copy, x.astype("uint16")))
    yield refused(partial(pullback.copy, Foreign(x.astype(">f4"))))
    yield refused(partial(pullback.copy, x[:3], out=x[1:]))
    yield refused(partial(pullback.sum, x, 2**70))
    yield refused(partial(pullback.sum, x, dtype="uint64"))
    yield refused(partial(pullback.full, (2**58,), 0))


def reachable(calls):
    """Every object that the calls hold, and those that results and messages share."""
    found = {}
    pending = [*calls, None, True, False, ..., np.ndarray, ValueError, TypeError]
    pending += map(np.dtype, ALL_DTYPES)
    while pending:
        item = pending.pop()
        if id(item) not in found:
            found[id(item)] = item
            if not isinstance(item, type | type(sys)) and not hasattr(item, "__globals__"):
                pending += gc.get_referents(item)
            pending += [cell.cell_contents for cell in getattr(item, "__closure__", None) or ()]
    return list(found.values())


def assert_no_leaks(calls, total):
    """Fails if any one call loses a reference, or from 512 rounds on the smallest block."""
    rounds = math.ceil(total / len(calls))
    watched = reachable(calls)

    def state_after(count):
        for _ in range(count):
            for call in calls:
                call()
        sys._clear_type_cache()  # It keeps the names that were last looked up.
        gc.collect()
        return np.array([heap_bytes(), sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

    state_after(3)  # Caches fill.
    before = state_after(1)
    heap, blocks, *references = (state_after(rounds) - before).tolist()
    drifted = [item for item, n in zip(watched, references, strict=True) if abs(n) >= rounds / 2]
    assert not drifted
    assert blocks < rounds / 2
    assert heap - before.nbytes < 8192 + 16 * rounds  # malloc's own caches count as in use.
    print(f"{rounds * len(calls)} calls: {heap - before.nbytes:+} bytes, {blocks:+} objects")
