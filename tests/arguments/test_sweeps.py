"""Sweeps of every kind, compiled solvers, and what does not recompile."""

import numpy as np
import pytest
import scipy.stats

import ensemblegpu as eg
from ensemblegpu.planning import plan
from ensemblegpu.support.device_arrays import is_device_array, to_numpy

from ..common import TIGHT, affine, close, lorenz_problem


def exact(y0, a, b, t):
    return (y0 + b / a) * np.exp(a * t) - b / a


def test_a_grid_has_every_combination_with_the_last_name_fastest(backend):
    axes = {"a": [-1, 0.5, 2], "y0[1]": [1.0, 2.0], "t_span[1]": np.linspace(-1, 1, 5)}
    problem = eg.ODEProblem(affine, (0, 1), [3, 0], args=(1, 0.5), sweep=eg.grid(axes))
    solution = eg.solve_ensemble(problem, backend=backend, batch_size=7, **TIGHT)
    a, y0, t = (each.ravel() for each in np.meshgrid(*axes.values(), indexing="ij"))
    close(solution.y_final, np.stack([exact(3, a, 0.5, t), exact(y0, a, 0.5, t)], 1), 1e-8)
    assert [solution.sweep[name].tolist() for name in axes] == [list(a), list(y0), list(t)]
    assert solution[7:9].sweep["a"].tolist() == list(a[7:9])


def test_a_grid_holds_only_its_axes():
    huge = eg.grid(a=np.arange(10**4), b=np.arange(10**4), y0=np.arange(10**4))
    assert huge.rows == 10**12
    with pytest.raises(MemoryError, match="solve_batches"):
        eg.solve_ensemble(eg.ODEProblem(affine, (0, 1), 1, sweep=huge), backend="cpu")


def test_tables_of_rows():
    pandas = pytest.importorskip("pandas")
    columns = {"args[0]": [1, 2, 3], "b": [0.5, 0.25, 0]}
    frame = pandas.DataFrame(columns, index=[7, 8, 9])
    for sweep in (columns, frame, frame.to_records(index=False)):
        problem = eg.ODEProblem(affine, (0, 1), 1, args=(0, 0), sweep=sweep)
        solution = eg.solve_ensemble(problem, backend="cpu", **TIGHT)
        close(solution.y_final[:, 0], exact(1, *map(np.array, columns.values()), 1), 1e-8)


@pytest.mark.parametrize("method", ["sobol", "latin_hypercube", "random"])
def test_samples_follow_their_distributions(method):
    wanted = {"a": (2, 5), "k": scipy.stats.lognorm(0.3)}
    drawn = eg.sample(1000, wanted, method=method, seed=3)
    assert scipy.stats.kstest(drawn["a"], scipy.stats.uniform(2, 3).cdf).pvalue > 0.01
    assert scipy.stats.kstest(drawn["k"], wanted["k"].cdf).pvalue > 0.01
    assert abs(np.corrcoef(drawn["a"], drawn["k"])[0, 1]) < 0.1
    assert (eg.sample(1000, wanted, method=method, seed=3)["k"] == drawn["k"]).all()


def test_y0_may_be_computed_from_swept_inputs(backend):
    sweep = {"a": np.array([1.0, -2.0]), "y0[0]": np.array([5.0, 6.0])}
    problem = eg.ODEProblem(affine, (0, 1), lambda a, b: [0, a * b], args=(1, 3), sweep=sweep)
    solution = eg.solve_ensemble(problem, backend=backend, **TIGHT)
    a = sweep["a"]
    close(solution.y_final.T, [exact(sweep["y0[0]"], a, 3, 1), exact(3 * a, a, 3, 1)], 1e-8)


def test_complex_initial_states_are_swept():
    y0 = np.array([1j, 2 - 1j])
    for sweep in ({"y0": np.stack([y0, y0], 1)}, {"y0[0]": y0, "y0[1]": y0}):
        problem = eg.ODEProblem(affine, (0, 1), [0, 0], args=(2j, 0), sweep=sweep)
        solution = eg.solve_ensemble(problem, backend="cpu", **TIGHT)
        close(solution.y_final.T, [y0 * np.exp(2j)] * 2, 1e-8)


def test_an_input_that_nothing_reads_is_warned_of():
    problem = eg.ODEProblem(lambda t, y, unused: -y, (0, 1), 1, sweep={"unused": [1, 2]})
    with pytest.warns(UserWarning, match="nothing reads it"):
        eg.solve_ensemble(problem, backend="cpu")


def test_results_stay_on_the_device_and_go_back_in(backend):
    problem = lorenz_problem(sweep={"y0": np.random.default_rng(0).random((9, 3))})
    options = {"backend": backend, "dtype": "float32"}
    first = eg.solve_ensemble(problem, output="device", **options)
    assert is_device_array(first.y_final) == (backend != "cpu")
    assert (to_numpy(first.t_final) == 1).all()
    assert to_numpy(first[[2, 4]].success).tolist() == [True, True]
    on_host = to_numpy(first.y_final)
    assert (on_host == eg.solve_ensemble(problem, **options).y_final).all()
    second, expected = (
        eg.solve_ensemble(problem.replace(sweep={"y0": y0}), **options)
        for y0 in (first.y_final, on_host)
    )
    assert (second.y_final == expected.y_final).all()


def test_results_do_not_depend_on_batches_or_threads(backend):
    rng = np.random.default_rng(0)
    problem = lorenz_problem(sweep={"rho": rng.uniform(0, 28, 300), "t_span[1]": rng.random(300)})
    for options in ({}, {"dt": 0.002}):
        whole = eg.solve_ensemble(problem, backend=backend, **options)
        parts = eg.solve_ensemble(problem, backend=backend, batch_size=37, threads=1, **options)
        assert (whole.y_final == parts.y_final).all()


@pytest.fixture
def builds(monkeypatch):
    built, build = [], plan.build_kernel
    monkeypatch.setattr(plan, "build_kernel", lambda spec: built.append(spec) or build(spec))
    return built


def test_new_numbers_do_not_recompile(builds):
    def model(t, y, a, b):
        return a * y + b * 1.2345

    for k, size in enumerate((1, 50, 3), start=1):
        problem = eg.ODEProblem(
            model, (k, -k), [k, 2], (k, 0.5 * k), sweep={"a": np.ones(size) * k}
        )
        atol = 1e-12 if k < 3 else [1e-12, 1e-13]
        options = {"rtol": 1e-10 / k, "atol": atol, "max_steps": 1000 * k, "t_eval": np.zeros(k)}
        solution = eg.solve_ensemble(problem, backend="cpu", **options)
        close(solution.y_final[:, 0], exact(k, k, 0.5 * k * 1.2345, -2 * k), 1e-8)
    for k in (1, 2):
        problem = eg.SDEProblem(model, model, (0, 1), 1, (k, k), sweep={"a": [k]}, paths=k)
        assert eg.solve_ensemble(problem, backend="cpu", dt=0.1 / k, seed=k).seed == k
    assert len(builds) == 2


def test_a_compiled_solver_takes_new_inputs_for_one_call(builds):
    def model(t, y, a, b, times):
        return sum(a * y for _ in range(times)) + b

    problem = eg.ODEProblem(model, (0, 1), 1, args=(1.0, 2.0, 1))
    solver = eg.compile_solver(problem, backend="cpu", **TIGHT)
    assert len(builds) == 1
    close(solver(y0=3, t_span=(1, 3), args=(-1.0, 4.0, 1)).y_final, exact(3, -1, 4, 2), 1e-8)
    close(solver().y_final, exact(1, 1, 2, 1), 1e-8)
    assert len(builds) == 1
    close(solver(args=(1.0, 2.0, 3)).y_final, exact(1, 3, 2, 1), 1e-8)
    close(solver(sweep={"b": [1, 5]}).y_final[:, 0], exact(1, 1, np.array([1, 5]), 1), 1e-8)
    close(solver(y0=[1, 2]).y_final[0], exact(np.array([1, 2]), 1, 2, 1), 1e-8)


def test_a_compiled_solver_sees_args_that_were_changed_in_place():
    args = (np.array([1.0]), 2.0)
    solver = eg.compile_solver(eg.ODEProblem(affine, (0, 1), 1, args), backend="cpu", **TIGHT)
    args[0][:] = -3
    close(solver(args=args).y_final, exact(1, -3, 2, 1), 1e-8)


def test_a_solution_selects_members():
    rho = np.arange(10.0)
    whole = eg.solve_ensemble(lorenz_problem(sweep={"rho": rho}), backend="cpu", t_eval=[0.5])
    for selection in (3, -1, slice(2, 9, 3), slice(None, None, -1), [4, 1], rho > 6, []):
        rows = np.atleast_1d(np.arange(10)[selection])
        part = whole[selection]
        assert part.members.tolist() == part.sweep["rho"].tolist() == rows.tolist()
        assert np.array_equal(part.y, whole.y[rows])
    assert whole[2:][1:3][[1]].members.tolist() == [4]
    with pytest.raises(IndexError):
        whole[10]


def test_kernel_source_needs_no_device():
    problem = lorenz_problem(sweep={"rho": [1.0]})
    assert "__global__" in eg.kernel_source(problem, "Tsit5")
    for backend in ("cuda", "rocm", "opencl"):
        assert "double" not in eg.kernel_source(problem, "Tsit5", backend, dtype="float32")


def test_a_solution_does_not_follow_the_arrays_that_the_caller_refills():
    a, times = np.array([1.0, 2.0]), np.array([0.5, 1.0])
    problem = eg.ODEProblem(affine, (0, 1), [1], args=(1, 0.5), sweep={"a": a})
    solver = eg.compile_solver(problem, backend="cpu", t_eval=times)
    first = solver()
    a[:], times[:] = 7, 0
    assert first.sweep["a"].tolist() == [1, 2]
    assert first.t.tolist() == [0.5, 1]
    first.t[:] = 0
    second = solver()
    assert second.sweep["a"].tolist() == [1, 2]
    assert second.t.tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("distribution", "error", "message"),
    [
        (scipy.stats.lognorm, TypeError, "'k' needs its parameters"),
        (scipy.stats.norm(1, -1), ValueError, "'k' must have one finite median"),
        (scipy.stats.norm([0, 1, 2, 3]), ValueError, "'k' must have one finite median"),
        (scipy.stats.multivariate_normal([0, 0]), TypeError, "'k' has a joint distribution"),
    ],
)
def test_a_distribution_that_cannot_be_sampled(distribution, error, message):
    with pytest.raises(error, match=message):
        eg.sample(4, {"k": distribution})
