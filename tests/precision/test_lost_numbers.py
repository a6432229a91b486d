"""A number that the dtype cannot hold is refused where it changes a result, and only there."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gamma

import ensemblegpu as eg
from ensemblegpu import backends
from ensemblegpu.precision import members
from tests.running.test_task_size import Pickling

P = eg.ODEProblem
GM = 1.327e20
needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="NumPy has no float wider than float64 here"
)


def solve(problem, method=None, backend="cpu", **options):
    options = {"dtype": "float32", "on_failure": "raise"} | options
    return eg.solve_ensemble(problem, method, backend=backend, **options)


def decay(t, y, s):
    return -s * 1e26 * 1e20 * y


def days(t, y, day):
    return [day - 20240100]


def fall(t, y):
    r = abs(y[0])
    return [y[1], -GM * y[0] / r**3]


def pull(t, y, r):
    return [GM * r / r**3]


def product(t, y, a, b):
    return [a * a / (a * a * b * b) * b * b]


def among(ordinary, one, n=5000):
    values = np.full(n, ordinary) * np.linspace(1, 1.01, n)
    values[n // 3 + 1] = one
    return values


def crossed(n=5000):
    """Each column's extreme is harmless, and a row between them is not."""
    a, b = np.ones(n), np.ones(n)
    a[11], b[12], a[1001], b[1001] = 1e15, 1e15, 1e12, 1e12
    return {"a": a, "b": b}


def tabled(**how):
    table = eg.Table([0.0, 1.0], [1e-46, 1e-46], **how)
    return P(lambda t, y: decay(t, y, table(t)), (0, 1), [1])


def looped(t, y, r):
    power = 1.0
    while power < 1e12:
        power *= 10
    return [GM * r / (r * r * power * 10) if r > 1 else 0.0]


LOST = {
    "swept": (P(decay, (0, 1), [1], sweep={"s": [1e-46]}), r"1e-46 in sweep\['s'\] into 0"),
    "a few bits": (P(decay, (0, 1), [1], (2e-45,)), "2e-45 in args"),
    "one row": (
        P(lambda t, y, s: np.tanh(decay(t, y, s)), (0, 1), [2], sweep={"s": among(1e-9, 1e-46)}),
        "member 1667",
    ),
    "date": (P(days, (0, 1), [0], sweep={"day": [20240101.0, 20240103]}), "20240101 .* 20240100"),
    "date as a float": (P(days, (0, 1), [0], (20240101.0,)), "20240101 in args"),
    "one date": (P(days, (0, 1), [0], sweep={"day": among(1e3, 20240101)}), "member 1667"),
    "date as a state": (P(lambda t, y: [0, y[0] - 20240100], (0, 1), [20240101, 0]), "20240101"),
    "date as a constant": (
        P(lambda t, y, day: [day - 20240101], (0, 1), [0], (20240104.0,)),
        "20240101, a constant",
    ),
    "constant": (P(lambda t, y: -1e-46 * y * 1e26 * 1e20, (0, 1), [1]), "1e-46, a constant"),
    "divisor": (P(lambda t, y, m: [1e38 / m], (0, 1), [0], (1e39,)), r"1e\+39 in args.* inf"),
    "y0": (P(lambda t, y: 100 * y, (0, 1.1), [1e-46]), "1e-46 in y0"),
    "a seed": (P(lambda t, y: [-y[0], 100 * y[1]], (0, 1.1), [1, 1e-46]), "1e-46 in y0.*grow"),
    "a swept state": (P(lambda t, y: -y, (0, 1), [1], sweep={"y0[0]": [1, 1e-50]}), "member 1"),
    "computed y0": (P(lambda t, y, a: -y, (0, 1), lambda a: [a * a * 1e30], (1e-25,)), "of y0"),
    "table": (tabled(), "float32 turns"),
    "cube": (P(fall, (0, 1e9), [1e13, 0]), r"1e\+39, computed in line \d+ of .*test_lost.* inf"),
    "cube in one row": (P(pull, (0, 1e9), [0], sweep={"r": among(1e9, 1e13)}), "member 1667"),
    "cube later": (P(fall, (0, 1e9), [1e12, 17e3]), "into inf"),
    "grid": (
        P(product, (0, 1), [0], sweep=eg.grid(a=np.geomspace(1, 1e12, 40), b=[1] * 40 + [1e12])),
        "into inf",
    ),
    "between extremes": (P(product, (0, 1), [0], sweep=crossed()), "member 1001"),
    "loop": (P(looped, (0, 1e9), [0], sweep={"r": [0.5, 1e13]}), "member 1"),
    "square": (
        P(lambda t, y, h, m: [h * h / m * 1e19 * 1e19], (0, 1), [0], (1.05e-34, 9.1e-31)),
        "into 0",
    ),
    "from rest": (P(lambda t, y, s: 1 + decay(t, y, s), (0, 1), [0], (1e-46,)), "1e-46"),
    "pulse": (
        P(lambda t, y, s: decay(t, y, s) * (4 < t < 5), (0, 10), [1], (1e-46,)),
        r"at t=4\.",
    ),
    "condition": (
        P(
            lambda t, y, s: -y,
            (0, 1),
            [1],
            (1e-46,),
            events=eg.Event(lambda t, y, s: s * (t - 0.5)),
        ),
        "condition",
    ),
    "event time": (
        P(
            lambda t, y, day: -y,
            (0, 2),
            [1],
            (20240101.0,),
            events=eg.TimedEvent(lambda day: [day - 20240100], lambda t, y, day: y + 1),
        ),
        "times",
    ),
}


@pytest.mark.parametrize("name", LOST)
def test_a_loss_that_changes_the_result_is_refused_with_its_cause(name):
    problem, cause = LOST[name]
    for _ in range(2):
        with pytest.raises(ValueError, match=f'{cause}.*dtype="float64"'):
            solve(problem)


X = np.linspace(-20, 20, 30)
BELL = eg.Table(X, np.exp(-(X**2)))
KEPT = {
    "Avogadro": P(lambda t, y, n: -n / 6.022e23 * y, (0, 1), [1], sweep={"n": [1e13, 6.022e23]}),
    "floor": P(lambda t, y: -np.maximum(y, 1e-300), (0, 1), [1]),
    "never": P(lambda t, y, off: -y * (t < off) - y / off, (0, 1), [1], (1e100,)),
    "tail of y0": P(lambda t, y: np.roll(y, 1) - y, (0, 1), np.exp(-(X**2))),
    "tail of a table": P(lambda t, y, x: [BELL(x)], (0, 1), [0], sweep={"x": X}),
    "tail of a sweep": P(lambda t, y, x: [np.exp(-x * x)], (0, 1), [0], sweep={"x": X}),
    "sigmoid": P(lambda t, y, x: [1 / (1 + np.exp(10 * x))], (0, 1), [0], sweep={"x": X}),
    "linspace": P(lambda t, y, k: [k / 1e9], (0, 1), [0], sweep={"k": np.linspace(0, 1e9, 3000)}),
    "threshold": P(lambda t, y, k: [k >= 1e8], (0, 1), [0], sweep={"k": [1e7, 1e8, 1e9 + 0.5]}),
    "a seed that stays small": P(lambda t, y: [-y[0], 30 * y[1]], (0, 1), [1, 1e-46]),
    "almost zero": P(lambda t, y: 1 - y, (0, 1), [1e-50]),
    "balance": P(lambda t, y, p: p - 0.1 * y, (0, 2e4), [1e14], (1e13,)),
    "Arrhenius": P(
        lambda t, y, T: 1e13 * np.exp(-3e4 / T) * (1 - y), (0, 1), [0], sweep={"T": [200, 270, 1e3]}
    ),
    "the Earth": P(fall, (0, 1e6), [1.496e11, 0]),
    "near the limit": P(fall, (0, 1e8), [5e12, 0]),
    "stamp": P(lambda t, y, s: [s * 1e-9], (0, 1), [0], sweep={"s": [1_700_000_001]}),
}


@pytest.mark.parametrize("name", KEPT)
def test_a_loss_that_changes_nothing_is_solved(name):
    expected = solve(KEPT[name], dtype="float64").y_final
    assert_allclose(solve(KEPT[name]).y_final, expected, rtol=1e-3, atol=1e-5)


def test_the_remedy_works():
    assert_allclose(solve(LOST["swept"][0], dtype="float64").y_final, np.exp(-1), rtol=1e-5)
    assert_allclose(solve(LOST["date"][0], dtype="float64").y_final[:, 0], [1, 3])


def test_a_member_that_fails_leaves_the_others_their_results():
    problem = P(lambda t, y, k: -k * y, (0, 1), [1], sweep={"k": [1, 1e39]})
    solution = solve(problem, on_failure="ignore")
    assert solution.status.tolist() == [eg.Status.SUCCESS, eg.Status.NOT_FINITE]


def test_a_tolerance_that_asks_for_a_lost_state_is_not_ignored():
    problem = P(lambda t, y: -y, (0, 1), [1, 1e-50])
    assert solve(problem).success.all()
    with pytest.raises(ValueError, match="1e-50 in y0"):
        solve(problem, atol=1e-60)


def test_a_later_call_of_a_compiled_solver(backend):
    problem = P(pull, (0, 1e9), [0], sweep={"r": [1e11]})
    solver = eg.compile_solver(problem, backend=backend, dtype="float32")
    assert_allclose(solver(sweep={"r": [6e12]}).y_final, GM / 36e24 * 1e9, rtol=1e-4)
    runtime = backends.select(backend, None, "float32")[0]
    for r in ([8e12], runtime.to_device(among(1e9, 1e13), np.dtype("float32"))):
        with pytest.raises(ValueError, match="into inf"):
            solver(sweep={"r": r})


def test_a_date_is_refused_after_others_like_it_have_passed():
    solver = eg.compile_solver(P(days, (0, 1), [0], (20240102.0,)), backend="cpu", dtype="float32")
    assert_allclose(solver().y_final, 2, rtol=1e-5)
    with pytest.raises(ValueError, match="20240103"):
        solver(args=(20240103.0,))


def test_a_constant_is_refused_though_its_kernel_is_cached():
    def scaled(s):
        return P(lambda t, y: -(y * s) * 1e26 * 1e20, (0, 1), [1])

    assert solve(scaled(0.0)).y_final == 1
    with pytest.raises(ValueError, match="1e-46, a constant"):
        solve(scaled(1e-46))


def test_a_texture(backend):
    with pytest.raises(ValueError, match="float32 turns"):
        solve(tabled(texture=True), backend=backend)


def test_noise_summaries_batches_statistics_and_tasks():
    sweep = {"s": [0.0, 0.0, 1e-46]}
    noisy = eg.SDEProblem(lambda t, y, s: -y, decay, (0, 1), [1], sweep=sweep, paths=5)
    options = {"backend": "cpu", "dtype": "float32", "batch_size": 4}
    for more in ({}, {"executor": Pickling()}):
        with pytest.raises(ValueError, match=r"the diffusion .* member 10"):
            list(eg.solve_batches(noisy, dt=0.1, **options, **more))
        with pytest.raises(ValueError, match="member 2"):
            eg.ensemble_statistics(
                P(decay, (0, 1), [1], sweep=sweep), t_eval=[1], **options, **more
            )
    total = eg.Integral(lambda t, y, s: decay(t, y, s)[0])
    with pytest.raises(ValueError, match="a summary"):
        solve(P(lambda t, y, s: -y, (0, 1), [1], sweep=sweep), summaries={"total": total})


def test_a_pickled_solver_keeps_its_guard():
    solver = eg.compile_solver(P(decay, (0, 1), [1], (0.0,)), backend="cpu", dtype="float32")
    with pytest.raises(ValueError, match="1e-46"):
        pickle.loads(pickle.dumps(solver))(args=(1e-46,))


def test_numbers_of_sizes_that_have_passed_are_not_evaluated_again(monkeypatch):
    problem = P(lambda t, y, k, c: c - k * y, (0, 1), [1], (1, 1.5), sweep={"k": [1.0] * 100})
    solver = eg.compile_solver(problem, backend="cpu", dtype="float32")
    solver()
    monkeypatch.setattr(members, "_Solved", None)
    sweep = {"k": np.linspace(0.9, 1, 100)}
    assert solver(sweep=sweep, args=(1, 1.6)).success.all()


@needs_long_double
def test_whole_numbers_that_float64_rounds():
    def since(t, y, stamp, scale):
        return [(stamp - 1.7e18) * scale]

    start = 17 * 10**17
    sweep = {"stamp": start + np.array([0, 10**9 + 1, 3 * 10**9 + 1])}
    seconds = solve(P(since, (0, 1), [0], (0, 1e-9), sweep=sweep), dtype="float64")
    assert_allclose(seconds.y_final[:, 0], [0, 1, 3], rtol=1e-6)
    for problem in (
        P(since, (0, 1), [0], (0, 1.0), sweep={"stamp": start + np.arange(2)}),
        P(since, (0, 1), [0], (start + 1, 1.0)),
        P(lambda t, y, p: since(t, y, **p), (0, 1), [0], ({"stamp": start + 1, "scale": 1.0},)),
        P(lambda t, y, x: [x - (start + 1)], (0, 1), [0], (1.7e18 + 256,)),
    ):
        with pytest.raises(ValueError, match=f"float64 turns {start + 1}.* subtract a reference"):
            solve(problem, dtype="float64")
    with pytest.raises(ValueError, match="cannot tell apart"):
        solve(P(since, (0, 1), [0], (start + 1, start)), dtype="float64")


ONES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("f", "arrays"),
    [
        (lambda x, s: x * s * 1e26 * 1e20, (ONES, 1e-46)),
        (lambda x: x * 1e-46 * 1e26 * 1e20, (ONES,)),
        (lambda x, day: x * (day - 20240100.0), (ONES[:, None], np.array([1, 20240101]))),
        (lambda r: GM * r / r**3, (np.geomspace(1, 1e13, 10**5, dtype=np.float32),)),
        pytest.param(lambda n: n - 2.0**53, (np.array([2**53 + 1]),), marks=needs_long_double),
    ],
)
def test_elementwise_refuses_a_loss_that_matters(f, arrays):
    with pytest.raises(ValueError, match=r"float\d\d turns .* so that <lambda>\("):
        eg.elementwise(f)(*arrays)


def test_elementwise_takes_a_loss_that_does_not():
    def f(x, never):
        return np.exp(-x * x) + 1 / (1 + np.exp(10 * x)) * max(x < never, 1e-300)

    expected = np.exp(-X * X) + 1 / (1 + np.exp(10 * X))
    assert_allclose(eg.elementwise(f)(X.astype("float32"), 1e100), expected, 1e-4, 1e-30)


def test_a_compiled_solver_is_judged_by_the_model_that_it_read():
    known = {"s": 1e-46}
    problem = P(lambda t, y: -(y * known["s"]) * 1e26 * 1e20, (0, 1), [1])
    with pytest.raises(ValueError, match="1e-46"):
        solve(problem)
    solver = eg.compile_solver(problem, backend="cpu", dtype="float32")
    known.clear()
    with pytest.raises(ValueError, match="1e-46"):
        solver()


JULIAN, UNIX = 2_460_000, 1.7e9
DOSE = eg.TimedEvent(lambda time: [time], lambda t, y, time: y + 1)


@pytest.mark.filterwarnings("ignore:the model, a schedule or a window reads t")
@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (P(lambda t, y, day: [day - JULIAN], (0, 1), [0], (JULIAN + 0.1,)), "2460000.1 in args"),
        (P(lambda t, y: [t - UNIX], (UNIX, UNIX + 100), [0]), ", the time,"),
        (
            P(lambda t, y, time: y, (UNIX, UNIX + 10), [0], (UNIX + 3,), events=DOSE),
            "is 1700000000 and not 1700000003",
        ),
        (P(lambda t, y, n: [10**n / gamma(n) * 1e6], (0, 1), [0], sweep={"n": [37.0]}), "inf"),
    ],
)
def test_dates_and_factorials_that_float32_loses_are_refused(problem, cause):
    with pytest.raises(ValueError, match=cause):
        solve(problem)


def test_dates_that_float32_holds_well_enough_are_solved():
    days = np.linspace(100, 500, 600)
    problem = P(lambda t, y, day: [t > day], (JULIAN, JULIAN + 1000), [0])
    got = solve(problem.replace(sweep={"day": JULIAN + days})).y_final[:, 0]
    assert_allclose(got, 1000 - days, 1e-3)
