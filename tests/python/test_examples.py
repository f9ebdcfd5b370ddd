"""The NumPy example does what it says."""

import re
import subprocess
import sys

from samples import ROOT


def test_the_digits_network_learns():
    command = [sys.executable, ROOT / "examples" / "digits.py"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", run.stdout)[1]) >= 95
