"""Each expression must give what NumPy gives, for a state `y` of six numbers."""

# ruff: noqa: E501, SIM905
import cmath
import functools
import itertools
import linecache
import math
import operator

import numpy as np
import pytest
import scipy.linalg

from ensemblegpu.errors import ModelError

from ..harness import Model, assert_same_as_python, random_points

NAMES = {
    **{"np": np, "math": math, "cmath": cmath, "scipy": scipy},
    **{"functools": functools, "itertools": itertools, "operator": operator},
    "A": np.arange(36.0).reshape(6, 6) % 7 - 2.5,
    "RECORDS": np.array([(1.0, 2.0), (3.0, 4.0)], [("a", float), ("b", float)]),
    "K": np.array([3, 0, 5, 1]),
    "TABLE": np.linspace(0, 1, 40) ** 2,
}

UNARY = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh
tanh arcsinh arccosh arctanh abs fabs sign floor ceil trunc rint fix round square reciprocal degrees
radians sinc negative positive conj real imag angle isnan isinf isfinite signbit logical_not
cumsum cumprod sort argsort argmax argmin sum prod max min mean std var median ptp diff gradient any
all count_nonzero flip diag nan_to_num nansum nanmax nanmean ediff1d atleast_2d average""".split()
BINARY = """add subtract multiply divide floor_divide mod fmod power float_power maximum minimum fmax
fmin hypot arctan2 copysign heaviside logaddexp logaddexp2 less greater_equal equal not_equal
logical_and logical_xor dot inner outer vdot cross kron convolve correlate append divmod isclose
allclose array_equal add.outer""".split()
MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh
asinh acosh atanh erf erfc fabs floor ceil trunc degrees radians modf isnan isfinite""".split()

EXPRESSIONS = [
    *(f"np.{name}(y)" for name in UNARY),
    *(f"np.{name}(y[:3], y[3:])" for name in BINARY),
    *(f"math.{name}(y[0])" for name in MATH),
    *(f"math.{name}(y[0], y[1])" for name in ("pow", "fmod", "remainder", "atan2", "hypot", "log")),
    *(f"np.{name}(np.log(y))" for name in ("max", "argmin", "sort", "nanmin", "sign", "median")),
    *"""
np.maximum(np.log(y), 0.1), np.minimum(y, np.log(y[::-1])), np.fmax(np.log(y), y)
np.heaviside(np.log(np.floor(y)), 0.5), np.heaviside(np.floor(y), 0.25)
max(np.log(y[0]), y[1]), min(y[1], np.log(y[0])), max(y), min(y, key=abs), max(1, y[0], t)
y[0] % -0.7, y[0] // -0.7, t % 1.5, -t // 2, *divmod(y[0], y[1]), 2 % y[0]
int(3 * y[0]) % 2, int(3 * y[0]) // 2, int(t) & 3, int(t) | 8, int(t) ^ 1, int(t) << 2, int(t) >> 1
round(y[0]), round(y[0], 2), np.round(100 * y[0], -1), float(y[1] > 0), bool(y[2] > 0) + True
(y[0] > 0) + (y[1] > 0), ~(y[0] > 0), ~bool(y[0] > 0), (y[0] > 0) * 3, -float(y[0]) ** 2
y**2, y**-3, y**0, abs(y) ** 0.5, abs(y) ** -1.5, 2**y, np.e**y, 10.0**y, y**1.7, y**y
y[0] > 0 and y[1], y[0] < 0 or 5, not y[0] > 0, -1 < y[0] < 1 < t
y[1:4], y[::-2], y[[0, 5, 2]], y[K][:3], y[np.array([True, False] * 3)], y[..., -3:]
y[int(t)], y[-1 - int(t)], TABLE[int(6 * t)], [1, 4, 9, 16, 25, 36][int(t)], (2.0, y[0])[int(t > 2)]
A[int(t)] + A[:, int(t)] + A[int(t), 2] + A[int(t)][int(t / 2)]
y[int(3 * y[0]) + 4]
TABLE[(abs(y) * 19).astype(int)], np.take(y, int(5 * t), mode="wrap") * y
y[y > 0].sum(), np.sum(y[y > 0] ** 2), len(y[y > 0]), y[y > -1.9].mean(), y[y < 1.9].max()
y[y > 1].min()
np.where(y > 0)[0][0], np.nonzero(y < 1.9)[0][-1], y[np.where(y > 0)].sum(), (y > 0).sum()
np.where(y > 0, y, -2), np.clip(y, -1, 0.5), y.clip(min=0), np.select([y < 0, y > 1], [y, 3], 7)
np.piecewise(y, [y < 0, y > 1], [lambda x: -x, 5, np.cos])
np.choose((y > 0).astype(int), [y, 2 * y])
y.reshape(2, 3).T @ y.reshape(2, 3)
y.reshape(2, 3, order="F").ravel(), y.reshape(3, 2).flatten("F"), np.roll(y, -2), np.tile(y[:2], 3)
y.reshape(2, 3).sum(axis=0), y.reshape(3, 2).max(axis=1), y.reshape(2, 3).mean(0, keepdims=True)[0]
y[:, None] - y[None, :] + A * y
A @ y, y @ A, A.dot(y), np.matmul(A, A * y)[1], (A * y).T[2]
np.concatenate([y, [1], (t, 2), np.zeros(2)])
np.hstack((t, y)), np.r_[y, t], np.insert(y, 2, t), np.append(t, y)
np.vstack([y, 2 * y]), np.stack([y, A[0]]), np.column_stack([y, y]).T, np.c_[y, y**2].T
np.split(y, 2), np.array_split(y, [3]), np.delete(y.reshape(3, 2), 5 // 6, 0).T[:, [0, 1, 1]]
np.block([[y[0], 1], [y[1:3]]])
np.pad(y, 1), np.pad(y, 1, "edge"), np.pad(y, (2, 0), "wrap"), np.pad(y, 1, constant_values=(t, 2))
np.einsum("ij,j->i", A, y), np.einsum("i,j", y, y)[2], np.einsum("...j,j,ij->...", A * y, y, A)
np.einsum("ii", A * y), np.trace(A * y), np.tensordot(A * y, A)
np.tril(A * y) + np.triu(A * y, 1) + np.diag(y[1:], -1) + np.eye(6) * t
np.repeat(y[:3], 2), np.linspace(y[0], t, 6), np.full(6, t), np.full_like(y, t), np.ones_like(y)
np.add.reduce(y), np.multiply.reduce(y), np.logical_and.reduce((t > 1, y[0] > 0)), np.amax([t, y[0]])
np.maximum.accumulate(y), np.diff(y, prepend=0), np.gradient(y, 0.3, edge_order=2)
np.average(y, weights=abs(y)), np.std(y, ddof=1), np.sum(y, where=y > 0), np.max(y, initial=1)
np.bincount(K, y[:4], 7)
np.convolve(y, [1, -2, 1], "same"), np.correlate([1, 2], y, "full")[1:]
np.array([y[0], y[1]], dtype=int), np.array([1, 2]) / y[:2], np.float64(y[0]) * K[:2]
np.array(y.tolist()[:2] * 2), y.copy()[:4], np.asarray(list(y.flat))[:4]
y.size, y.ndim, y.shape[0], len(y), np.ndim(t), np.isscalar(t), isinstance(t, float), y.item(2)
isinstance(y, np.ndarray), hasattr(t, "__len__"), y.dtype == float, np.iscomplexobj(y), type(t) is int
np.exp(1j * y) * (2 - y[0] * 1j) / (1 + y * 1j), np.sqrt(y + 0j), (y + 1j) ** 3, np.conj(y * 1j)
abs(y[0] + 1j * t), np.angle(y[0] + 1j * t), complex(y[0], t).imag, (1j * y[0]).conjugate().imag
cmath.exp(1j * t), cmath.sqrt(y[0]), y[0].real, y[0].imag
y.view(complex) * 1j, (y.view(complex) ** 2).view(float)[:3]
np.vectorize(lambda x: x if x > 0 else 0.0)(y), np.fromiter(map(math.sin, y), float)
np.apply_along_axis(np.sum, 0, y.reshape(2, 3))
sum(x for x in y if x > 0), len([x for x in y if x > 0]), max((x for x in y if x < 0), default=9)
any(x > 1 for x in y), all(x > 0 and math.log(x) < 9 for x in y), math.prod(y), math.fsum(y)
all(math.sqrt(x) > 1 for x in (y[0] ** 2, y[0] ** 2 - 1)), next((x for x in y if x > 1), -1)
sorted(y), sorted(y, key=abs, reverse=True), list(reversed(y)), list(itertools.accumulate(y))
[a * b for a, b in itertools.combinations(y[:4], 2)], [i * x for i, x in enumerate(y, 1)]
functools.reduce(operator.mul, y), sum(filter(lambda x: x > 0, y)), operator.itemgetter(2)(y)
sum(i * x for i, x in enumerate(x for x in y if x > 0)), np.sum([x for x in y if x > 0])
int(t) in (1, 3), int(t) not in range(2), {0: 5, 1: 7}.get(int(t), y[0]), list(y).index(max(y))
np.array(np.meshgrid(y[:2], y[2:5])), np.outer(y[:3], [1, 2]) * np.ones((2, 1, 1))
np.iterable(y), np.iterable(t), max(zip(y, range(6)))[1], (y[0], 1) < (y[0], t), math.factorial(int(t))
np.percentile(y, [30, 100]), np.geomspace(1, t + 1, 2), np.add.reduceat(y, [0, 4]), np.vander(y, 2)[3]
RECORDS["a"][int(t > 2)] + RECORDS[int(t > 3)]["b"], np.argwhere(y > -1.9)[0][0]
scipy.linalg.block_diag(y[:2], t, [1, 2])[0, :3] + scipy.linalg.toeplitz(y[:3])
y[: int(t)].sum(), sum(TABLE[-int(t) :]), y[int(t) : int(t) + 2].mean(), [x for x in y if x > -1.9][-1]
np.take_along_axis(y, np.argsort(-y), 0), y[np.argmax(y)] * y, np.isin(np.floor(y), [0, 1])
""".strip().splitlines(),
]


def as_function(expression, has_source):
    text, file = f"def model(t, y):\n    return {expression}\n", f"<{has_source} {expression}>"
    if has_source:
        linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    namespace = dict(NAMES)
    exec(compile(text, file, "exec"), namespace)
    return namespace["model"]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(expression):
    assert Model(as_function(expression, True), 6).assert_matches(random_points(6, 16)) > 0


# Python's own lists and dicts cannot take a computed index, and 2**6 paths are the most allowed.
_NEEDS_SOURCE = (
    "36][int(t)]",
    ".get(int(t)",
    " if x > 0",
    "x > 0 and",
    "lambda x: x > 0",
    "if x > -1.9",
)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression_without_source(expression):
    function = as_function(expression, False)
    try:
        model = Model(function, 6)
    except ModelError as error:
        assert any(text in expression for text in _NEEDS_SOURCE), error
    else:
        assert model.assert_matches(random_points(6, 16)) > 0


def test_pandas_tables():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"day": np.arange(6.0), "dose": [1.0, 4, 2, 5, 3, 7]})
    by_year = pandas.Series([1.0, 2.0, 4.0], index=[2003, 2001, 2000])

    def model(t, y):
        day = int(t)
        doses = table.dose[day] + table.loc[day, "dose"] + table["dose"].iloc[-day]
        return np.asarray(doses * y - table.day * y) + by_year[2000 + day]

    assert_same_as_python(model, 6, count=30)
