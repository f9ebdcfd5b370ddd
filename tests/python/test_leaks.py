"""Calls leak nothing, failing ones included."""

import ctypes
import platform
from functools import partial

import numpy as np
import pytest

from leaks import assert_no_leaks, numpy_calls

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's heap")


def test_nothing_leaks():
    assert_no_leaks(list(numpy_calls()), 40_000)


def test_a_leak_would_be_seen():
    array, kept = np.ones(1), []
    for leak in (
        partial(ctypes.CDLL(None).malloc, 1),
        partial(ctypes.pythonapi.Py_IncRef, ctypes.py_object(array)),
        lambda: kept.append(object()),
    ):
        with pytest.raises(AssertionError):
            assert_no_leaks([leak, partial(len, array)], 2000)
