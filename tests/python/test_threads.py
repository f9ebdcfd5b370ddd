"""The same bits at any thread count, from any thread, and in a forked child."""

import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import pullback
from calls import FUSED, Call, assert_same_bits, outputs_of
from samples import random

LARGE_CALLS = [
    Call("swiglu", [(701, 1022)]),
    Call("p_norm", [(700_001,)], {"p": 1.5}),
    Call("p_norm", [(3001, 211)], {"axis": 0}),
    Call("dist", [(701, 1021), (1021,)]),
    Call("cdist", [(301, 37), (257, 37)], {"p": 1}),
    Call("nearest", [(2001, 3), (501, 3)], {"k": 3}),
    Call(FUSED, [(21, 64, 23, 23), (64, 1, 1)], {"functors": "gelu_erf(x + y)"}),
    Call("tril", [(7, 301, 301)]),
    Call("expand", [(211,)], {"shape": (3001, 211)}),
]


def run(call, dtype="float32"):
    return outputs_of(call, call.inputs(dtype), call.grad(dtype))


@pytest.fixture(autouse=True)
def restore_the_thread_count():
    before = pullback.get_num_threads()
    yield
    pullback.set_num_threads(before)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("call", LARGE_CALLS, ids=str)
def test_any_thread_count(call, dtype):
    inputs, grad = call.inputs(dtype), call.grad(dtype)
    pullback.set_num_threads(1)
    expected = outputs_of(call, inputs, grad)
    for count in (2, 3, 11):
        pullback.set_num_threads(count)
        assert pullback.get_num_threads() == count
        assert_same_bits(outputs_of(call, inputs, grad), expected)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_child():
    pullback.set_num_threads(3)
    expected = [run(call) for call in LARGE_CALLS]
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert_same_bits(child.map_async(run, LARGE_CALLS).get(timeout=600), expected)


def test_many_callers_at_once():
    expected = [run(call) for call in LARGE_CALLS]
    with ThreadPoolExecutor(8) as callers:
        assert_same_bits(list(callers.map(run, LARGE_CALLS)), expected)


def test_the_gil_is_released():
    x = random((600, 64))
    go, ran = threading.Event(), threading.Event()
    other = threading.Thread(target=lambda: (go.wait(), ran.set()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now only a call that releases the GIL lets the other thread run.
    try:
        other.start()
        go.set()
        for _ in range(1000):
            if not ran.is_set():
                pullback.cdist(x, x)
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        other.join()
