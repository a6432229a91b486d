"""Fits the vector math's polynomials: `python -m tests.codegen.fit_polynomials` rewrites them."""

from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[2] / "ensemblegpu/codegen/simd/vecmath/coefficients.py"
HEADER = '''"""Minimax polynomials, lowest power first, from `tests/codegen/fit_polynomials.py`."""

from ....ir import F32, F64
'''


def fit(function, weight, low, high, terms, dtype):
    """Lawson's iteration for the least weighted error, rounding one coefficient at a time."""
    points = [low + (high - low) * (1 - mp.cospi((i + 0.5) / 200)) / 2 for i in range(200)]
    weights = np.array([abs(float(weight(x))) for x in points])
    rest = [function(x) for x in points]
    found = []
    for power in range(terms):
        # Chebyshev polynomials keep the system well conditioned; each solve gains ten digits.
        basis = [[mp.mpf(1)], [-(high + low) / (high - low), 2 / (high - low)]]
        while len(basis) < terms - power:
            doubled = np.convolve(basis[-1], [2 * c for c in basis[1]])
            basis.append(list(doubled - np.array([*basis[-2], 0, 0])))
        basis = basis[: terms - power]
        columns = np.array([[x**power * mp.polyval(b[::-1], x) for b in basis] for x in points])
        matrix = columns.astype(float) * weights[:, None]
        solution = np.zeros(len(basis), object)
        for rounds in (1, 1, 60):
            residual = (rest - columns @ solution).astype(float) * weights
            emphasis = np.ones(len(points))
            for _ in range(rounds):
                root = np.sqrt(emphasis)
                step = np.linalg.lstsq(matrix * root[:, None], residual * root, rcond=None)[0]
                error = np.abs(residual - matrix @ step)
                emphasis = emphasis * (error / error.max()) + 1e-12
            solution = solution + [mp.mpf(s) for s in step]
        found.append(dtype(float(sum(s * b[0] for s, b in zip(solution, basis, strict=True)))))
        rest = [r - float(found[-1]) * x**power for r, x in zip(rest, points, strict=True)]
    return found, max(abs(float(r)) * w for r, w in zip(rest, weights, strict=True))


def _exp_tail(r):
    return (mp.expm1(r) - r) / r**2


def _odd_tail(function):
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def _odd_weight(function):
    return lambda z: z * mp.sqrt(z) / function(mp.sqrt(z))


def _scaled_erfc(v):
    a = 3 * (v + 0.5) / (0.5 - v)
    return mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a)


_atanh_tail = _odd_tail(mp.atanh)

# Name, meaning, function, weight, and for each type the interval and the number of terms.
TABLES = [
    ("EXP", "(eʳ - 1 - r) / r²", _exp_tail, lambda r: r * r / mp.exp(r),
     (-0.3467, 0.3467, 5), (-0.3466, 0.3466, 10)),
    ("EXPM1", "The same, for the least relative error in eʳ - 1", _exp_tail,
     lambda r: r * r / mp.expm1(r), (-0.348, 0.348, 6), (-0.3466, 0.3466, 11)),
    ("LOG1P", "(log(1 + f) - f) / f²", lambda f: (mp.log1p(f) - f) / f**2,
     lambda f: f * f / mp.log1p(f), (-0.2929, 0.4143, 8), None),
    ("LOG_OF_RATIO", "(2 atanh s - 2s) / s³, in s²", lambda z: 2 * _atanh_tail(z),
     lambda z: z / 2, None, (0, 0.02944, 7)),
    ("LOG_OF_RATIO_TAIL", "(2 atanh s - 2s - 2s³/3) / s⁵, in s²",
     lambda z: 2 * (_atanh_tail(z) - mp.mpf(1) / 3) / z, lambda z: z * z / 2,
     (0, 0.02944, 3), (0, 0.02944, 8)),
    ("SIN", "(sin r - r) / r³, in r²", _odd_tail(mp.sin), _odd_weight(mp.sin),
     (0, 0.69, 3), (0, 0.6171, 6)),
    ("COS", "(cos r - 1) / r², in r²", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
     lambda z: z / mp.cos(mp.sqrt(z)), (0, 0.69, 4), (0, 0.6171, 7)),
    ("ASIN", "(asin s - s) / s³, in s²", _odd_tail(mp.asin), _odd_weight(mp.asin),
     (0, 0.25, 5), (0, 0.25, 12)),
    ("ATAN", "(atan t - t) / t³, in t²", _odd_tail(mp.atan), _odd_weight(mp.atan),
     (0, 1, 8), (0, 1, 20)),
    ("ERF", "erf(x) / x - 1, in x²", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1,
     (0, 1, 7), (0, 1, 12)),
    ("ERFC", "erfc(a) exp(a²) (1 + 2a) - 1, in a / (a + 3) - ½", lambda v: _scaled_erfc(v) - 1,
     lambda v: 1 / _scaled_erfc(v), (-0.5, 0.28, 11), (-0.5, 0.404, 24)),
]  # fmt: skip


def main():
    mp.mp.dps = 50
    lines = [HEADER, "# fmt: off"]
    for name, meaning, function, weight, *fits in TABLES:
        lines += [f"# {meaning}.", f"{name} = {{"]
        for label, dtype, spec in zip(("F32", "F64"), (np.float32, np.float64), fits, strict=True):
            if spec is not None:
                terms, error = fit(function, weight, *map(mp.mpf, spec[:2]), spec[2], dtype)
                lines.append(f"    {label}: (  # On [{spec[0]}, {spec[1]}], error {error:.1e}.")
                width = 5 if dtype is np.float32 else 3
                for i in range(0, len(terms), width):
                    lines.append(" " * 8 + " ".join(f"{c!s}," for c in terms[i : i + width]))
                lines.append("    ),")
        lines.append("}")
    OUTPUT.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
