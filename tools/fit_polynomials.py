"""Prints the coefficients that src/math/ uses, highest power first, and each fit's error."""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 40
Curve = Callable[[mp.mpf], mp.mpf]


@dataclass
class Fit:
    name: str
    target: Curve
    weight: Curve  # Turns the polynomial's error into the relative error of the whole function.
    low: float
    high: float
    terms: tuple[int, ...]  # For double, for float and, if there is one, at coarse precision.


def expm1_ratio(r: mp.mpf) -> mp.mpf:
    return mp.expm1(r * mp.ln2) / r


def log2_ratio(squared: mp.mpf) -> mp.mpf:
    s = mp.sqrt(squared)
    return 2 * mp.atanh(s) / s / mp.ln2


def tail_argument(centred: mp.mpf) -> mp.mpf:
    return 4 / (centred + 0.625) - 4


def tail_ratio(centred: mp.mpf) -> mp.mpf:
    a = tail_argument(centred)
    return mp.ncdf(-a) * mp.exp(a * a / 2) / (centred + 0.625)


def tail_weight(centred: mp.mpf) -> mp.mpf:
    # Far out, rounding the argument already costs a^2 eps.
    return 1 / (tail_ratio(centred) * (1 + tail_argument(centred) ** 2 / 4))


FITS = [
    Fit("exp2", expm1_ratio, lambda r: abs(r) / 2**r, -0.5, 0.5, (10, 5, 3)),
    Fit("exp2_minus_one", expm1_ratio, lambda r: 1 / expm1_ratio(r), -0.5, 0.5, (11, 6, 4)),
    Fit("log2", log2_ratio, lambda z: 1 / log2_ratio(z), 0, 0.02944, (7, 3)),
    Fit("normal_tail", tail_ratio, tail_weight, -0.533, 0.375, (21, 9, 6)),
]


def minimax(fit: Fit, terms: int) -> tuple[list[mp.mpf], mp.mpf]:
    """Lawson's method: least squares, reweighted toward wherever the error is largest."""
    count = 6 * terms
    middle, radius = (fit.low + fit.high) / 2, (fit.high - fit.low) / 2
    nodes = [middle + radius * mp.cospi((i + mp.mpf(0.5)) / count) for i in range(count)]
    rows = [[fit.weight(x) * x**k for k in reversed(range(terms))] for x in nodes]
    goals = [fit.weight(x) * fit.target(x) for x in nodes]
    emphasis = [mp.mpf(1)] * count
    for _ in range(12):
        roots = [mp.sqrt(e) for e in emphasis]
        matrix = mp.matrix([[r * v for v in row] for r, row in zip(roots, rows, strict=True)])
        wanted = mp.matrix([r * goal for r, goal in zip(roots, goals, strict=True)])
        coefficients = list(mp.qr_solve(matrix, wanted)[0])
        errors = [abs(mp.fdot(r, coefficients) - g) for r, g in zip(rows, goals, strict=True)]
        emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors, strict=True)]
    return coefficients, max(errors)


if __name__ == "__main__":
    for fit in FITS:
        for terms, digits, bits in zip(fit.terms, (17, 9, 9), (52, 23, 13), strict=False):
            coefficients, error = minimax(fit, terms)
            print(f"{fit.name}: {mp.nstr(error * 2**bits, 2)} of 2^-{bits}")
            print("  " + ", ".join(mp.nstr(c, digits) for c in coefficients))
