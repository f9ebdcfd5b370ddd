"""The NumPy examples do what they say."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_the_digits_network_learns():
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", run("digits.py").stdout)[1]) >= 95


def test_the_cloud_reaches_its_target(tmp_path):
    picture = tmp_path / "fit.png"
    distances = re.findall(r"mean_distance=([\d.]+)", run("chamfer.py", picture).stderr)
    assert float(distances[-1]) < float(distances[0]) / 10
    assert picture.read_bytes().startswith(b"\x89PNG")
