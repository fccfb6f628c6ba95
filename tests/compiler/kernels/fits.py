"""Writes `kernels/coefficients.py`: run `python -m tests.compiler.kernels.fits`.

Each table is the shortest Chebyshev interpolant of a function whose error, relative to the
`scale` of the result that it goes into, is below a quarter of the precision's epsilon.
"""

from itertools import count
from pathlib import Path

import mpmath as mp
import numpy as np

from autodiff.compiler.kernels import coefficients

HEADER = '''"""Polynomials for double and for single precision, lowest power first.

Written by tests/compiler/kernels/fits.py, which says what each one approximates.
"""

# fmt: off
'''


def _erfcx(t):
    x = 4 * (1 + t) / (1 - t)
    return (x + 0.5) * mp.erfc(x) * mp.exp(x * x)


def _stirling(z):
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def _far_psi(z):
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z


def _near_psi(t):
    return mp.digamma(1.5 + t) / (1.5 + t - mp.findroot(mp.digamma, 1.46))


FITS = {  # the function, its interval, and the scale
    "ARCTAN": (lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, (0, 0.1716), 5),
    "ERF": (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (0, 1), 1),
    "ERFCX": (_erfcx, (-1, 1), 0.5),
    "GAMMALN": (lambda t: mp.loggamma(2 + t) / t if t else 1 - mp.euler, (-0.5, 0.5), 0.25),
    "STIRLING": (_stirling, (0, 1 / 64), 32),
    "PSI": (_near_psi, (-0.5, 0.5), 0.75),
    "FAR_PSI": (_far_psi, (0, 1 / 64), 64),
}


def fit(function, interval, scale, dtype):
    for length in count(2):
        # The nodes lie inside the interval, so no function is asked for its limit at an end.
        angles = [mp.pi * (k + 0.5) / length for k in range(length)]
        nodes = [_within(interval, mp.cos(angle)) for angle in angles]
        powers = mp.matrix([[x**n for n in range(length)] for x in nodes])
        found = list(mp.lu_solve(powers, mp.matrix([function(x) for x in nodes])))
        points = [_within(interval, mp.cos(mp.pi * (k + 0.01) / 16.02)) for k in range(17)]
        errors = [mp.fdot(found, [x**n for n in range(length)]) - function(x) for x in points]
        if max(map(abs, errors)) < scale * float(np.finfo(dtype).eps) / 4:
            return [float(x) for x in found]


def _within(interval, t):
    low, high = interval
    return low + (high - low) * (1 + t) / 2


def text():
    lines = []
    with mp.workdps(80):
        for name, problem in FITS.items():
            lines.append(f"{name} = (")
            for dtype in np.float64, np.float32:
                table = [f"{x!r}," for x in fit(*problem, dtype)]
                rows = [" ".join(table[i : i + 3]) for i in range(0, len(table), 3)]
                lines += ["    [", *[f"        {row}" for row in rows], "    ],"]
            lines.append(")")
    return HEADER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(coefficients.__file__).write_text(text())
