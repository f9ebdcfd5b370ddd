"""Errors as shares of the documented bound, and the table of the worst ones."""

import re
from collections import defaultdict
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from reference import widen
from samples import FLOATS


@np.errstate(all="ignore")
def shares(exact, actual):
    """Each error over what is allowed. A wrong NaN or infinity gives infinity."""
    assert actual.shape == exact.value.shape
    found = widen(actual)
    allowed = exact.allowed(actual.dtype)
    share = np.where(found == exact.value, 0, abs(found - exact.value) / allowed)
    may_overflow = abs(exact.value) + allowed > ml_dtypes.finfo(actual.dtype).max.astype(
        found.dtype
    )
    overflowed = np.isinf(found) & may_overflow & (np.sign(found) == np.sign(exact.value))
    share = np.where(overflowed | (np.isnan(found) & np.isnan(exact.value)), 0, share)
    return np.where(np.isnan(share), np.inf, share).astype("float64")


@dataclass
class Worst:
    finite: float = 0
    lost: bool = False  # Some result was NaN or infinite, and should not have been.

    def add(self, share):
        self.finite = max(self.finite, np.max(share, where=share < np.inf, initial=0))
        self.lost |= bool(np.isinf(share).any())

    def __str__(self):
        number = f"{self.finite:.2f}" if self.finite < 10 else f"{self.finite:.0f}"
        if self.finite >= 1000:
            number = f"{self.finite:.0e}".replace("e+0", "e").replace("e+", "e")
        return number + "*" * self.lost


class Table:
    def __init__(self):
        self.rows = defaultdict(lambda: defaultdict(Worst))

    def require(self, row, dtype, share, describe):
        """Records pullback's errors, and fails past the bound. `describe` explains an index."""
        self.rows[row][dtype, "pullback"].add(share)
        worst = np.unravel_index(np.argmax(share), share.shape)
        assert share[worst] <= 1, (
            f"{row}: {np.sum(share > 1)} of {share.size} miss the bound, "
            f"the worst by {share[worst]:.3g} times: {describe(worst)}"
        )

    def compare(self, row, dtype, share):
        self.rows[row][dtype, "peer"].add(share)

    def markdown(self):
        def cell(row, dtype):
            keys = [(dtype, "pullback"), (dtype, "peer")]
            return " / ".join(str(row[key]) for key in keys if key in row)

        lines = [["", *FLOATS], ["---"] * (1 + len(FLOATS))]
        lines += [[name, *(cell(row, d) for d in FLOATS)] for name, row in self.rows.items()]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def write(self, page, caption):
        between = r"(?s)(?<=<!-- errors -->\n).*(?=<!-- end of errors -->)"
        text, count = re.subn(between, f"{self.markdown()}\n\n{caption}\n", page.read_text())
        assert count == 1, f"{page} has no markers for the table"
        page.write_text(text)
