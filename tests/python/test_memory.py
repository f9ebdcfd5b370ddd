"""Nothing of the broadcast size is allocated, and a result takes no more than its own size."""

import subprocess
import sys

import pytest

PROGRAM = """
import re
from pathlib import Path
import numpy as np
import pullback

def mib(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024

x, y = (np.random.default_rng(i).random(s, "float32") for i, s in enumerate({shapes}))
before = mib("VmRSS")
{work}
assert dx.any() and dy.any()
print(mib("VmHWM") - before)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def growth_in_mib(shapes, *work):
    program = PROGRAM.format(shapes=shapes, work="\n".join(work))
    return float(subprocess.check_output([sys.executable, "-c", program]))


def test_pairwise_dist():
    growth = growth_in_mib(
        [(1500, 1, 300), (1, 1700, 300)],
        "d = pullback.dist(x, y, axis=-1)",
        "dx, dy = pullback.dist_grad(x, y, np.ones_like(d), axis=-1)",
    )
    assert growth < 100


def test_nearest():
    growth = growth_in_mib(
        [(50_000, 3), (50_000, 3)],
        "d, rows = pullback.nearest(x, y)",
        "dx, dy = pullback.nearest_grad(x, y, rows, np.ones_like(d))",
    )
    assert growth < 40


def test_a_training_step_in_place():
    growth = growth_in_mib(
        [(2048, 8192), (8192,)],
        "for rows, weight in [(x, y), (x.T, y[:2048])]:",
        "    pullback.rope(rows, weight[:500], weight[:500], out=rows)",
        "    pullback.layer_norm(rows, weight, weight, out=rows)",
        "    dx, dy = pullback.rms_norm_grad(rows, weight, rows, out=(rows, None))",
        "    labels = np.zeros(len(rows), 'int64')",
        "    pullback.cross_entropy_grad(rows, labels, 1, return_loss=True, out=(rows, None))",
    )
    assert growth < 24


@pytest.mark.parametrize("mib", [2.01, 3, 4.1])
def test_a_result_takes_its_own_size(mib):
    growth = growth_in_mib(
        [(int(mib * 2**18),), (int(mib * 1.3 * 2**18),)],
        "kept = []",
        "for _ in range(40):",
        "    pullback.swiglu(y, y)  # It leaves a larger block in the cache.",
        "    kept.append(pullback.swiglu(x, x))",
        "dx = dy = kept[0]",
    )
    assert growth < 44 * mib
