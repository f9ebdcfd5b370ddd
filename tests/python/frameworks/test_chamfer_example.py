"""The Chamfer example does what it says."""

import re
import subprocess
import sys

from samples import ROOT


def test_the_cloud_reaches_its_target(tmp_path):
    picture = tmp_path / "fit.png"
    command = [sys.executable, ROOT / "examples" / "chamfer.py", picture]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    distances = re.findall(r"mean_distance=([\d.]+)", run.stderr)
    assert float(distances[-1]) < float(distances[0]) / 10
    assert picture.read_bytes().startswith(b"\x89PNG")
