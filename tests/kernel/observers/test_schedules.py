"""Doses, samples and sums whose times differ by row, against closed forms."""

import dataclasses
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg

K = np.array([0.5, 1.0, 2.0])
DOSED = [np.array([2.0, 0.0]), np.array([]), np.array([0.5, 1.5, 2.5])]
AMOUNTS = [np.array([1.0, 3.0]), np.array([]), np.array([1.0, 2.0, 4.0])]
SAMPLED = [np.array([1.0, 2.0, 3.5]), np.array([0.25]), np.array([0.0, 3.0])]
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def decay(t, y, k, f=1.0):
    return -k * y


def dosed(times=DOSED, values=AMOUNTS, **sweep):
    dose = eg.TimedEvent(times, lambda t, y, k, f, amount: y + f * amount, values=values)
    sweep = {"k": K} | sweep
    return eg.ODEProblem(
        decay, (0, 4), [1.0], (1.0, 1.0), sweep=sweep, events=dose, state_names=["c"]
    )


def exact(row, t, k=None, f=1.0, lag=0.0):
    k, age = K[row] if k is None else k, np.subtract.outer(t, DOSED[row] + lag)
    return np.exp(-k * np.asarray(t)) + f * (np.exp(-k * age) * (age >= 0)) @ AMOUNTS[row]


def padded(rows):
    return np.array([np.r_[row, [np.nan] * (3 - len(row))] for row in rows])


def slopes(of):
    return (of(1e-6) - of(-1e-6)) / 2e-6


def test_each_member_has_its_own_doses_samples_and_data(backend):
    data = [np.c_[times, times + 1] for times in SAMPLED]
    solution = eg.solve_ensemble(
        dosed(),
        t_eval=SAMPLED,
        outputs={"c": "c", "both": lambda t, y, k, f: [k * y[0], t]},
        summaries={
            "loss": eg.Sum(lambda t, y, k, f, x: (y[0] - x[0]) * x[1], SAMPLED, values=data)
        },
        sensitivities=["k"],
        backend=backend,
        **TIGHT,
    )
    c = padded([exact(i, t) for i, t in enumerate(SAMPLED)])
    in_k = slopes(lambda d: padded([exact(i, t, K[i] + d) for i, t in enumerate(SAMPLED)]))
    t, found = padded(SAMPLED), solution.sensitivities["k"]
    assert_array_equal(solution.t, t)
    assert_array_equal(solution.y[..., 0], solution.outputs["c"])
    assert_allclose(solution.outputs["both"], np.stack([K[:, None] * c, t], -1), rtol=1e-8)
    assert_allclose(found.outputs["both"][..., 0], c + K[:, None] * in_k, atol=1e-7)
    assert_allclose(solution.summaries["loss"], np.nansum((c - t) * (t + 1), 1), rtol=1e-8)
    assert_allclose(found.summaries["loss"], np.nansum(in_k * (t + 1), 1), rtol=1e-7)


@pytest.mark.parametrize("how", ["padded", "columns", "mixed", "grid", "paths"])
def test_the_forms_of_a_schedule_agree(how):
    problem, t_eval, options = dosed(padded(DOSED), padded(AMOUNTS)), padded(SAMPLED), TIGHT
    if how in ("columns", "mixed"):
        times = DOSED if how == "mixed" else lambda k, when, amounts, at: when
        dose = eg.TimedEvent(times, lambda t, y, *p: y + p[-1], values=lambda *p: p[2])
        sweep = {"k": K, "when": DOSED, "amounts": AMOUNTS, "at": SAMPLED}
        problem = eg.ODEProblem(
            lambda t, y, k, when, amounts, at: -k * y, (0, 4), [1], sweep=sweep, events=dose
        )
        t_eval = lambda k, when, amounts, at: at  # noqa: E731
    elif how == "grid":
        problem = problem.replace(sweep=eg.grid(k=K))
    elif how == "paths":
        given = {"sweep": problem.sweep, "events": problem.events, "paths": 2}
        problem = eg.SDEProblem(decay, lambda t, y, *p: 0, (0, 4), [1], (1.0, 1.0), **given)
        options = {"dt": 1e-5}
    solution = eg.solve_ensemble(problem, t_eval=t_eval, batch_size=2, backend="cpu", **options)
    c = padded([exact(i, t) for i, t in enumerate(SAMPLED)]).repeat(problem.paths, 0)
    assert_allclose(solution.y[..., 0], c, rtol=1e-4 if how == "paths" else 1e-8)
    assert_array_equal(solution.t, padded(SAMPLED).repeat(problem.paths, 0))
    again = pickle.loads(pickle.dumps(solution[[2, 0]]))
    assert_array_equal(again.t, solution.t[[2, 0]])
    assert_array_equal(again[1].t, solution.t[:1])


def test_the_groups_of_a_long_table_are_matched_to_the_sweep_by_label():
    pd = pytest.importorskip("pandas")
    ids = np.repeat(["z", "m", "a"], list(map(len, DOSED)))
    table = pd.DataFrame({"id": ids, "t": np.concatenate(DOSED), "x": np.concatenate(AMOUNTS)})
    groups, k = table.groupby("id"), pd.Series(K, ["z", "m", "a"])
    for times, values in (groups.t, groups.x), (groups.t.apply(list), groups.x.apply(list)[::-1]):
        solution = eg.solve_ensemble(dosed(times, values, k=k), backend="cpu", **TIGHT)
        assert_allclose(solution.y_final[:, 0], [exact(i, 4) for i in range(3)], rtol=1e-8)
    with pytest.raises(ValueError, match="labelled 'a'"):
        eg.solve_ensemble(dosed(groups.t, groups.x, k=k.rename({"a": "b"})))


def test_shared_times_with_values_by_row_are_not_copied_for_each():
    times, values = np.array([1.0, 2.0]), np.arange(6.0).reshape(3, 2)
    total = eg.Sum(lambda t, y, k, f, x: x * t, np.broadcast_to(times, (3, 2)), values=values)
    assert total._schedule.times.size == 2
    solution = eg.solve_ensemble(dosed(), summaries={"s": total}, backend="cpu")
    assert_array_equal(solution.summaries["s"], values @ times)


@pytest.mark.parametrize("is_padded", [False, True])
def test_gradients_through_computed_times_and_values(is_padded):
    def model(t, y, k, f, lag, late):
        return -k * y

    when, amounts = (np.r_[x[2], [np.nan] * is_padded] for x in (DOSED, AMOUNTS))
    dose = eg.TimedEvent(
        lambda *p: when + p[2], lambda t, y, *p: y + p[-1], values=lambda *p: p[1] * amounts
    )
    p, at = np.array([0.7, 0.9, 0.1, 1.2]), np.array([3.0, 1.0, np.nan])
    problem = eg.ODEProblem(model, (0, 4), [1.0], tuple(p), events=dose)
    options = {"t_eval": lambda *p: at * p[3], "outputs": {"x": lambda t, y, *p: t * y[0]}}
    names, options = ["k", "f", "lag", "late"], options | TIGHT | {"backend": "cpu"}
    solution, pullback = eg.vjp(problem, names, save_states=False, **options)
    assert solution.y is None

    def loss(p):
        return (at[:2] * p[3]) @ exact(2, at[:2] * p[3], *p[:3])

    expected = [slopes(lambda d, e=e: loss(p + d * e)) for e in np.eye(4)]
    found = pullback(outputs={"x": np.array([[1, 1, np.nan]])})
    assert_allclose([found[name] for name in names], expected, rtol=1e-6)
    forward = eg.solve_ensemble(problem, sensitivities=names, **options).sensitivities
    assert_allclose([np.nansum(forward[name].outputs["x"]) for name in names], expected, rtol=1e-6)


def test_the_gradient_of_a_sum_in_the_parts_of_a_dataclass(backend):
    @dataclasses.dataclass
    class Line:
        a: float = 0.5
        b: float = 2.0
        scale: float = 3.0
        label: str = "line"

    term = eg.Sum(lambda t, y, p, x: p.scale * y[0] * x, [1, 2], values=[1, 10])
    problem = eg.ODEProblem(lambda t, y, p: p.a + p.b * t, (0, 2), [0], (Line(),))
    found = eg.vjp(problem, "p", summaries={"s": term}, backend=backend)[1](summaries={"s": [1]})
    assert list(found) == ["p.a", "p.b", "p.scale"]
    assert_allclose([found["p.a"], found["p['b']"], found["p"]["scale"]], [63, 61.5, 51.5])


def test_a_sum_is_nan_unless_all_its_times_are_reached():
    stop = eg.Event(lambda t, y, k: y[0] - 0.2, terminal=True)
    problem = eg.ODEProblem(lambda t, y, k: -k * y, (0, 4), [1], sweep={"k": K}, events=stop)
    sums = {"s": eg.Sum(0, [0, 1, np.inf, np.nan]), "none": eg.Sum(0, []), "early": eg.Sum(0, [-1])}
    found = eg.solve_ensemble(problem, summaries=sums, backend="cpu", **TIGHT).summaries
    assert_allclose(found["s"], [*(1 + np.exp(-K[:2])), np.nan])
    assert_array_equal(np.c_[found["none"], found["early"]], [[0, np.nan]] * 3)


def test_a_sum_and_the_outputs_see_one_noisy_path():
    problem = eg.SDEProblem(lambda t, y: 0, lambda t, y: 1, (0, 1), [0], paths=50)
    options = {"dt": 0.5, "t_eval": [0.1, 0.2, 0.3], "summaries": {"s": eg.Sum(0, [0.3, 0.1])}}
    solution = eg.solve_ensemble(problem, backend="cpu", **options)
    assert_allclose(solution.summaries["s"], solution.y[:, ::2, 0].sum(1))


def test_a_missing_time_fails_only_its_member():
    times = np.array([[1, 2.0], [np.nan, 1], [1, np.nan]])
    solution = eg.solve_ensemble(dosed(times, np.ones((3, 2))), on_failure="ignore", backend="cpu")
    assert list(solution.success) == [True, False, True]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (
            lambda: eg.solve_ensemble(dosed(), t_eval=[[1], [1, 3, 2], []]),
            "row 1 of t_eval.*sorted",
        ),
        (lambda: eg.solve_ensemble(dosed(), t_eval=[[1], [], [3, 2]]), "row 2 of t_eval.*sorted"),
        (lambda: eg.solve_ensemble(dosed(), t_eval=[[1], [5], []]), "row 1 of t_eval.*outside"),
        (lambda: eg.solve_ensemble(dosed(), t_eval=[[1], [2]]), "2 rows, but the sweep has 3"),
        (lambda: dosed(values=[[1, 2], [], [1, 2]]), "row 2 of times has 3 times, but 2 values"),
        (lambda: dosed(values=AMOUNTS[:2]), "2 rows, but the times have 3"),
        (lambda: dosed([1, 2], np.ones((3, 2))), "broadcast_to"),
        (lambda: eg.solve_ensemble(dosed(values=lambda k, f: [1, 2])), "has 2 items.*3 times"),
        (lambda: eg.solve_ensemble(dosed(), outputs={"c": 0}), "t_eval"),
        (lambda: eg.solve_ensemble(dosed(), summaries={"m": eg.Max("d")}), "state_names has c"),
    ],
)
def test_bad_input_names_the_row(act, message):
    with pytest.raises(ValueError, match=message):
        act()


def test_the_last_firings_are_kept_in_order_with_their_derivatives(backend):
    def spring(t, y, w):
        return [y[1], -w * w * y[0]]

    w, down = np.array([1.0, 7.3, 11.0]), {"direction": -1, "record": 4, "keep": "last"}
    event = eg.Event(lambda t, y, w: y[0], **down)
    problem = eg.ODEProblem(spring, (0, 10), [1, 0], sweep={"w": w}, events=event)
    solution = eg.solve_ensemble(problem, sensitivities=["w"], backend=backend, **TIGHT)
    counts = solution.n_events[0][:, None]
    turns = np.maximum(counts - 4, 0) + np.arange(4)
    times = np.where(turns < counts, (turns + 0.25) * 2 * np.pi / w[:, None], np.nan)
    assert_allclose(solution.t_events[0], times, rtol=1e-8)
    assert_allclose(solution.sensitivities["w"].t_events[0], -times / w[:, None], rtol=1e-7)
    found = solution.sensitivities["w"].y_events[0]
    assert_allclose(found, 0 * times[..., None] + [0, -1], atol=1e-6)


def test_dense_output_is_the_same_path_at_any_times(backend):
    rates = np.ones(5000)
    problem = eg.ODEProblem(
        lambda t, y, k, rates: -k * rates[int(k)] * y, (0, 2), [1j], (1, rates), sweep={"k": K}
    )
    times = np.array([0.3, 1.0, 1.7])
    solution = eg.solve_ensemble(problem, t_eval=times, dense_output=True, backend=backend)
    rates[:] = 2
    assert_array_equal(solution.sol(times[[2, 0, 0]]), solution.y[:, [2, 0, 0]])
    assert_array_equal(solution[[2, 0]].sol(1.0), solution.y[[2, 0], 1])
    assert np.isnan(solution.sol([3.0])).all()
    assert pickle.loads(pickle.dumps(solution)).sol is None


@pytest.mark.parametrize("save_states", [True, False])
def test_statistics_of_outputs(save_states):
    options = {"t_eval": [1, 3], "outputs": {"c": 0, "pair": lambda t, y, k, f: [y[0] ** 2, k]}}
    found = eg.ensemble_statistics(dosed(), quantiles=[0.5], save_states=save_states, **options)
    solution, found = eg.solve_ensemble(dosed(), **options), pickle.loads(pickle.dumps(found))
    for name, values in solution.outputs.items():
        assert_allclose(found.outputs[name].var, values.var(0))
        assert_allclose(found.outputs[name].quantiles[0], np.median(values, 0))
    assert list(found.count) == [3, 3] and "pair" in repr(found)
    assert_allclose(found.mean, solution.y.mean(0)) if save_states else assert_array_equal(
        found.mean, None
    )


def test_a_state_goes_by_its_name():
    problem = dosed([], [], **{"y0[c]": K})
    options = {"summaries": {"top": eg.Max("c")}, "sensitivities": ["y0['c']"], "backend": "cpu"}
    solution = eg.solve_ensemble(problem, **options)
    assert_allclose(solution.summaries["top"], K)
    assert_allclose(solution.sensitivities["y0[c]"].y_final[:, 0], np.exp(-4 * K), rtol=1e-4)


def test_groups_whose_order_is_in_doubt_need_an_index():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"id": ["s9", "s10"], "t": [0.25, 0.5]})
    sweep = pd.DataFrame({"k": [1.0, 2.0]})
    problem = eg.ODEProblem(lambda t, y, k: -k * y, (0, 1), [1], sweep=sweep)
    with pytest.raises(ValueError, match="order s10, s9, and the sweep has no index"):
        eg.solve_ensemble(problem, t_eval=table.groupby("id").t, backend="cpu")
    forward, backward = (each.groupby("id", sort=False).t for each in (table, table[::-1]))
    with pytest.raises(ValueError, match="give the sweep an index"):
        eg.solve_ensemble(problem, t_eval=forward, summaries={"s": eg.Sum(0, backward)})
    labelled = problem.replace(sweep=sweep.set_index(table.id))
    for each, times in (problem, forward), (labelled, backward):
        assert eg.solve_ensemble(each, t_eval=times, backend="cpu").t.tolist() == [[0.25], [0.5]]
