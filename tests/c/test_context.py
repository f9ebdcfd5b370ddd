"""The caller's allocator and threads, and each thread's own message."""

import ctypes as c
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import binding
import pullback
from binding import INVALID_ARGUMENT, OK, OUT_OF_MEMORY, Context, call
from calls import assert_same_bits
from samples import randoms

X, WEIGHT, GRAD = randoms((2000, 256), (256,), (2000, 256))


def backward(**members):
    """Its column sums need scratch memory, and it is worth several threads."""
    context = Context(**{name: c.pointer(member) for name, member in members.items()})
    dx, dweight = np.full_like(X, 3), np.full_like(WEIGHT, 3)
    inputs = {"x": X, "weight": WEIGHT, "grad": GRAD}
    status, message = call("rms_norm_grad", context=context, **inputs, dx=dx, dweight=dweight)
    if status == OK:
        assert_same_bits((dx, dweight), pullback.rms_norm_grad(**inputs))
    else:
        assert (dx == 3).all()
        assert (dweight == 3).all()
    return status, message


class Arena:
    def __init__(self, most=100, misalignment=0):
        self.blocks, self.requests = {}, []

        def allocate(user, size, alignment, _stream):
            self.requests.append(user)
            if len(self.requests) > most:
                return None
            block = np.empty(size + 2 * alignment, "uint8")
            address = -(-block.ctypes.data // alignment) * alignment + misalignment
            self.blocks[address, size, alignment] = block
            return address

        def deallocate(_user, data, size, alignment, _stream):
            del self.blocks[data, size, alignment]

        self.allocator = binding.Allocator(
            42, binding.Allocate(allocate), binding.Deallocate(deallocate)
        )


def test_scratch_comes_from_the_allocator_and_goes_back_to_it():
    arena = Arena()
    assert backward(allocator=arena.allocator) == (OK, "")
    assert (set(arena.requests), arena.blocks) == ({42}, {})

    for most in range(len(arena.requests)):
        failing = Arena(most)
        status, message = backward(allocator=failing.allocator)
        assert (status, failing.blocks) == (OUT_OF_MEMORY, {})
        assert "out of memory" in message


def test_misaligned_scratch_is_refused():
    arena = Arena(misalignment=16)
    status, message = backward(allocator=arena.allocator)
    assert (status, arena.blocks) == (INVALID_ARGUMENT, {})
    assert message == "rms_norm_grad: the allocator must align its memory to 64 bytes"


def test_tasks_run_on_the_callers_threads():
    calls = []

    def run(user, count, task, closure):
        calls.append((user, count))
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(lambda index: task(closure, index), range(count)))

    assert backward(parallel_for=binding.ParallelFor(42, 3, binding.Run(run))) == (OK, "")
    assert (42, 3) in calls


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"allocator": binding.Allocator()}, "allocator's functions must not be NULL"),
        ({"parallel_for": binding.ParallelFor(threads=2)}, "run must not be NULL"),
        ({"parallel_for": binding.ParallelFor(run=binding.Run(print))}, "at least 1, got 0"),
    ],
)
def test_incomplete_callbacks(members, words):
    status, message = backward(**members)
    assert status == INVALID_ARGUMENT
    assert words in message


def test_each_thread_has_its_own_message():
    _, message = call("add")
    with ThreadPoolExecutor(1) as other:
        assert other.submit(binding.library.pullback_last_error).result() == b""
        assert other.submit(call, "copy").result()[1] == "copy: x must not be NULL"
    assert binding.library.pullback_last_error().decode() == message == "add: x must not be NULL"
