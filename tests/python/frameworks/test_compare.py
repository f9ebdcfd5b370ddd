"""The parts of `./run compare` that decide what a figure means. Nothing is timed."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.compare import checks, inputs, results, suites
from benchmarks.compare.cases import TrainingCase, load_cases
from benchmarks.compare.contenders import eager, ours, reference

CASES = {
    case.workload: case
    for file in ("workloads.json", "other_shapes.json")
    for case in load_cases(file, ("small",))
}
JOBS = {case.workload: case for case in load_cases("training.json", kind=TrainingCase)}


def shrunk(case):
    shapes = tuple(tuple(min(extent, 6) for extent in shape) for shape in case.shapes)
    return replace(case, shapes=shapes, dtype="float32")


def outputs_of(rival):
    return rival.read(rival.step())


@pytest.mark.parametrize("workload", CASES)
def test_every_spelling_computes_the_same_job(workload):
    case = shrunk(CASES[workload])
    expected = outputs_of(reference.rivals(case)["float64"])
    assert expected[0].shape == case.result_shape
    for rival in (ours.rivals(case) | eager.rivals(case)).values():
        for actual, wanted in zip(outputs_of(rival), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("workload", "elements"),
    [
        ("swiglu", 8 * 512 * 1536),
        ("gelu(x + bias)", 5 * 256 * 3072 + 3 * 3072),
        ("tril", 4 * 12 * 256 * 256),
        ("p_norm of 3-vectors", 11 * 262144),
        ("expand_as_grad to a row", 513 * 1536),
    ],
)
def test_bytes_moved(workload, elements):
    assert replace(CASES[workload], dtype="float32").bytes_moved == 4 * elements


@pytest.mark.parametrize("workload", JOBS)
def test_every_spelling_of_a_training_op_computes_the_same_job(workload):
    shapes = tuple((*(min(n, 3) for n in shape[:-1]), 10) for shape in JOBS[workload].shapes)
    case = replace(JOBS[workload], shapes=shapes, dtype="float32", magnitude=4)  # Past the limits.
    expected = outputs_of(reference.rivals(case)["float64"])
    assert [output.shape for output in expected] == case.job.results() + case.job.trained()
    peers = eager.rivals(case)
    assert set(case.job.compiled) <= set(peers)
    for rival in (ours.rivals(case) | peers).values():
        for actual, wanted in zip(outputs_of(rival), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("workload", "count"),
    [
        ("rms_norm, 576", 2 * (5 * 32768 * 576 + 3 * 576)),
        ("add_rms_norm, 4096", 2 * (8 * 4096 * 4096 + 3 * 4096)),
        ("layer_norm, 768", 2 * (5 * 20480 * 768 + 5 * 768)),
        ("gated, gelu_tanh", 2 * 8 * 2048 * 6912),
        ("gated, gpt-oss", 2 * 8 * 6144 * 2880),
        ("rope, 32 of 80 turned", 2 * (4 * 3 * 32 * 2048 * 80 + 4 * 2048 * 16)),
        ("cross_entropy, 32000", 2 * 3 * 512 * 32000 + 2 * 8 * 512),
    ],
)
def test_bytes_moved_by_a_large_training_op_in_bfloat16(workload, count):
    assert JOBS[workload].bytes_moved == count


def test_the_tenfold_suite_has_more_rows_and_longer_rows():
    cases = {case.workload: case for case in suites.SUITES["tenfold-time"].cases()}
    more, longer = (cases[f"rms_norm, 4096, {way} rows"] for way in ("more", "longer"))
    assert more.lengthened(10).job.trained() == [(40960, 4096), (4096,)]
    assert longer.lengthened(10).job.trained() == [(4096, 40960), (40960,)]


def test_an_operand_has_the_order_that_its_workload_gives():
    x, y = inputs.operands(shrunk(CASES["relu(x + channel), channels last"]))
    assert x.transpose(0, 2, 3, 1).flags.c_contiguous
    assert y.flags.c_contiguous


def test_a_misplaced_lone_gradient_is_seen():
    right, wrong = np.zeros((2, 1000, 1000))
    right[123, 456] = wrong[123, 457] = 1
    (probe,) = checks.probes_of([right])
    assert checks.error_at(probe, right) == 0
    assert checks.error_at(probe, wrong) > checks.PEER_TOLERANCE


def test_the_gain_is_over_the_fastest_peer_that_was_timed():
    row = {"pullback": {"ms": 2}, "copy": {"ms": 1}, "Paddle": {"left out": "wrong"}}
    assert results.gain(row) is None
    assert results.gain(row | {"PyTorch": {"ms": 9}, "JAX": {"ms": 6}}) == 3
    assert results.copy_share(row) == 0.5
