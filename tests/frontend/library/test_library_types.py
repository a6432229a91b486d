"""Values in the types of pandas, `np.matrix` and Numba, and the rarer statements of Python."""

import contextlib
import math

import numpy as np
import pytest
from scipy import constants, fft, fftpack, integrate, signal, sparse, stats
from scipy.sparse.linalg import splu, spsolve
from scipy.spatial.transform import Rotation

import ensemblegpu as eg

from ..harness import Model, assert_same_as_python

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")

A = np.arange(16.0).reshape(4, 4).view(np.matrix)
KNOTS = np.array([0.0, 1.5, 3.0, 7.0])


def state_space(t, y):
    x = np.asmatrix(y).T
    slope = A * x - 2 * x + A[:, 1] * np.sin(t)
    return np.asarray(slope).ravel() + slope[1, 0] + float((x.T * x)[0, 0])


def matrix_products(t, y):
    M = np.matrix([[2 + y[0] ** 2, t], [0, 3]])
    column = (M**2 * M.I * -M.T)[:, 0]
    rows = np.array(np.dot(A, y))[0] + np.ravel(A @ y) + A.dot(y).A1 + (y * A).A1
    return rows + np.tile(column.A1, 2) + column.shape[0]


def suppressed(t, y):
    root = -1
    with contextlib.suppress(ValueError):
        root = math.sqrt(y[0])
    return y * root


def sequence_patterns(t, y):
    match (bool(y[0] > 0), int(t)):
        case (True, 0 | 1 | 2 as k):
            k += 10
        case (False, k) if k > 2:
            pass
        case (_, _, _):
            k = 100
        case _:
            k = -1
    return y * k


def rates_as_text(t, y):
    a = y[0]  # noqa: F841
    named = {"x": y[1], "t": t}
    return [eval("a * t"), eval("m.sin(x) + max(x * i for i in (1, 2))", {"m": math, **named}), 0]


def parts_assigned(t, y):
    z = np.zeros(2, complex)
    z.real, z.imag = y[:2], t
    return z


def arrays_summed_from_zero(t, y):
    total = 0.5
    for dose in range(int(t) - 1):
        total = total + y * math.exp(dose - t)
    return y + total + np.sum(total) + sum(y**k for k in range(int(t) - 2))


def rarer_functions(t, y):
    return np.ediff1d(y, to_begin=t) + np.polyfit(KNOTS, y, 3) + np.max(np.where(t >= KNOTS))


@pytest.mark.parametrize(
    "model",
    [
        *(state_space, matrix_products, suppressed, sequence_patterns),
        *(rates_as_text, parts_assigned, arrays_summed_from_zero, rarer_functions),
    ],
)
def test_model_matches_python(model):
    assert_same_as_python(model)


def test_a_matrix_is_not_written_to():
    def model(t, y):
        M = A.copy()
        M[0, 0] = t
        return np.ravel(M * M)

    with pytest.raises(eg.ModelError, match="matrix"):
        Model(model, 4)


def test_pandas_rows_and_series():
    pd = pytest.importorskip("pandas")
    data = pd.DataFrame({"day": KNOTS, "rate": [1.0, 2.0, 0.5, 3.0]})

    def model(t, y):
        state = pd.Series(y, index=list("SEIR"))
        gaps = (data.day - t).abs()
        gaps += (data.day > t).astype(int)
        return [
            data.rate[gaps.idxmin()] + gaps[1:3].sum() + state.loc["E"],
            data.loc[data.day <= t, "rate"].iloc[-1],
            data[(data.day <= t) & (data.rate > 0.7)]["rate"].values[-1],
            data.rate[data.day > t].sum() + data.iloc[int(t) % 4].rate,
            (data.rate * y).values[2] + (-2 * state)["E"] + state[["I", "R"]].mean() + state.S,
        ]

    assert_same_as_python(model)
    for refused in (
        lambda t, y: (data.rate * y).std(),
        lambda t, y: data.rate * y + data.rate[::-1],
        lambda t, y: data.rate.sample(1).iloc[0],
    ):
        with pytest.raises(eg.ModelError, match=r"Series|new number"):
            Model(refused, 4)


def test_an_entry_of_a_series_is_swept():
    pd = pytest.importorskip("pandas")
    given = pd.Series({"a": 1.0, "b": 2.0})

    def model(t, y, p):
        a, b = p
        return [p.a + p["b"] * a + b + (lambda a, b: a * b)(**p) + p.get("c", 7)]

    problem = eg.ODEProblem(model, (0, 1), [0.0], (given,), sweep={"p.a": [3.0, 4.0]})
    solution = eg.solve_ensemble(problem, "Euler", dt=1, backend="cpu")
    np.testing.assert_allclose(solution.y_final[:, 0], [24, 29])
    assert given.to_dict() == {"a": 1.0, "b": 2.0}


def test_numbas_types_and_local_arrays():
    numba, cuda = pytest.importorskip("numba"), pytest.importorskip("numba.cuda")

    @cuda.jit(device=True)
    def model(t, y):
        slope, whole = cuda.local.array(2, numba.float64), np.zeros(1, dtype=numba.int64)
        whole[0] = y[0]
        slope[0], slope[1] = numba.float64(t) * whole[0], numba.int32(y[1])
        return slope

    np.testing.assert_array_equal(Model(model, 2)(3.0, [2.5, -1.5]), [6, -1])


def same_array_after_no_pass(t, y):
    x = y
    for _ in range(int(t)):
        x = x * 2
    y[0] = 7
    return x


def two_names_from_a_loop(t, y):
    a, b = y * 2, y * 3
    for _ in range(int(t)):
        a = b = a + 1
    a[0] = 7
    return b


@pytest.mark.parametrize("model", [same_array_after_no_pass, two_names_from_a_loop])
def test_a_write_through_an_alias_from_a_computed_loop_is_refused(model):
    with pytest.raises(eg.ModelError, match="alias"):
        Model(model, 4)


def test_an_array_from_a_computed_loop_may_be_written_to():
    def model(t, y):
        a, b = y.copy(), np.zeros(4)
        for _ in range(int(t)):
            a, b = a * y, b + a
        a[0], b[1] = 7, 8
        return a + b + y

    assert_same_as_python(model)


TAPS = np.array([1.0, 2.0, 4.0, 3.0])
STENCIL = sparse.csc_array(3 * np.eye(4) + np.eye(4, k=1))
FACTORS = splu(STENCIL)
TILT = Rotation.from_euler("xy", [0.3, 1.1])


def writes_a_diagonal(t, y):
    matrix = np.ones((4, 4))
    matrix.flat[::5] = y
    matrix.flat[1] += t
    np.nan_to_num(matrix, False)
    return matrix @ y


@pytest.mark.parametrize(
    "function",
    [
        lambda t, y: Rotation.from_quat(y).as_matrix(),
        lambda t, y: Rotation.from_quat(y).inv().apply([[1, 2, t], [0, 1, 0]]),
        lambda t, y: Rotation.from_euler("ZYX", y[:3]).as_quat(),
        lambda t, y: Rotation.from_euler("zxz", 50 * y[:3], degrees=True).apply(y[1:], True),
        lambda t, y: (TILT * Rotation.from_euler("y", t) * TILT).as_matrix(),
        lambda t, y: Rotation.from_rotvec(y[:3] * (1e-5 if t > 3 else 1)).as_quat(),
        lambda t, y: TILT.apply(y[:3]),
        lambda t, y: integrate.fixed_quad(lambda x, k: np.exp(k * x), y[0], t, (y[1],), n=7)[0],
        lambda t, y: integrate.fixed_quad(lambda x: np.outer(y, x), 0, 1)[0],
        lambda t, y: [signal.chirp(t, 1, 9, 3 + y[0], method, 20) for method in ("li", "q", "lo")],
        lambda t, y: signal.chirp(t, 1, 9, 1, "logarithmic"),
        lambda t, y: constants.convert_temperature(y, "F", "K"),
        lambda t, y: stats.poisson.pmf([-1, 0, 1.5, 3], y[0] + 1),
        lambda t, y: stats.binom.pmf(np.arange(-1, 6), 4, p=y[0]),
        lambda t, y: stats.binom.pmf([0, 600, 2000], 2000, 0.3 + y[0] / 100),
        lambda t, y: [f([-1, 0, 1.5, 3], y[0] + 1) for f in (stats.poisson.cdf, stats.poisson.sf)],
        lambda t, y: [f(np.arange(-1, 6), 4, y[0]) for f in (stats.binom.cdf, stats.binom.sf)],
        lambda t, y: stats.poisson(t).logpmf(2) + stats.poisson(3, loc=1).cdf(t),
        lambda t, y: [stats.cauchy.pdf(y), stats.gumbel_r.cdf(y), stats.gompertz.sf(y, t)],
        lambda t, y: [stats.rayleigh.pdf(y), stats.erlang.cdf(y, 3), stats.cauchy.sf(y)],
        lambda t, y: [fftpack.diff(y, period=2.0), fft.dct(y), signal.lfilter([1, 2], [1, 0.5], y)],
        lambda t, y: fftpack.ifft(fftpack.fft(y * 1j + t) ** 2).real + signal.hilbert(y).imag,
        lambda t, y: fftpack.diff(np.sin(np.arange(97) * y[0]), 2),
        lambda t, y: [spsolve(STENCIL, y), FACTORS.solve(y), signal.convolve(TAPS, y, "same")],
        lambda t, y: [np.roll(y, int(t) - 2), np.roll(y.reshape(2, 2), int(t), 1).ravel()],
        lambda t, y: np.unravel_index(np.argmax(y), (2, 2)),
        writes_a_diagonal,
    ],
)
def test_functions_of_engineering_models(function):
    assert_same_as_python(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda t, y, a: Rotation.from_euler("xy", [a, 2 * a]).as_euler("zyx") * t,
        lambda t, y, a: Rotation.from_euler("xy", [[1, 2], [3, 4]]).apply([a, 0, 1]) * t,
        lambda t, y, a: np.linalg.pinv(np.full((4, 4), a)) @ y,
        lambda t, y, a: np.linalg.eigvalsh(a * np.eye(13)) * t,
        lambda t, y, a: (stats.poisson(a).ppf(0.9) + stats.nbinom.pmf(1, 2, a)) * y,
    ],
)
def test_numbers_in_args_may_go_where_computed_ones_cannot(function):
    assert_same_as_python(function, args=(0.3,), count=2)


def test_a_method_takes_a_list_that_a_branch_chose():
    assert_same_as_python(lambda t, y: TILT.apply([t, 0, 1] if t > 3 else [0, y[0], 2]))
