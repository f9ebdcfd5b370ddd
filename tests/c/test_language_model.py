"""The C example learns, and its gradients are PyTorch's. `./run test-c` builds its two programs."""

import io
import math
import re
import subprocess

import numpy as np
import pytest
import torch

from benchmarks.compare.language_model import CONTEXT, MICRO_BATCHES, ROWS, loss_of, shapes
from samples import ROOT

FOLDER = ROOT / "build/language-model"
TEXT = FOLDER / "python-reference.txt"


def run(*arguments):
    return subprocess.run([FOLDER / "language_model", *arguments], capture_output=True, text=True)


def test_the_loss_falls():
    done = run(TEXT, "100")
    vocabulary = int(re.search(r"(\d+) of them", done.stdout)[1])
    first, *_, last = map(float, re.findall(r"loss (\S+)", done.stdout))
    assert done.returncode == 0
    assert first == pytest.approx(math.log(vocabulary), abs=0.3)
    assert last < first / 2


def test_the_first_steps_gradients_are_those_of_pytorch_in_float64():
    dump = io.BytesIO(subprocess.check_output([FOLDER / "first_step", TEXT]))

    def read(dtype, *shape):
        flat = np.frombuffer(dump.read(4 * math.prod(shape)), dtype)
        return torch.tensor(flat.reshape(shape))

    vocabulary = int(read("int32"))
    samples = read("int32", MICRO_BATCHES * ROWS, CONTEXT + 1).long()
    loss = float(read("float32"))
    pairs = [read("float32", 2, *shape).double() for shape in shapes(vocabulary)]
    assert dump.read() == b""

    weights = [value.clone().requires_grad_() for value, _ in pairs]
    expected = loss_of(weights, samples[:, :CONTEXT], samples[:, CONTEXT])
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    for (_, grad), exact in zip(pairs, torch.autograd.grad(expected, weights), strict=True):
        # Each of a dozen activations on the way is rounded to 8 bits.
        assert (grad - exact).norm() < 2**-6 * exact.norm()


def test_bad_arguments_are_named(tmp_path):
    (tmp_path / "short").write_text("Too short.")
    for arguments, words in [
        ([], "usage"),
        ([TEXT, "many"], "usage"),
        ([tmp_path / "absent"], "readable file"),
        ([tmp_path / "short"], "too few words"),
    ]:
        done = run(*arguments)
        assert done.returncode == 1
        assert words in done.stderr
