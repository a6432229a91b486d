"""Bad input gets an error that names the argument, before anything is compiled."""

import inspect

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.planning import plan

from ..common import affine, lorenz, lorenz_problem


@pytest.fixture(autouse=True)
def no_compiling(monkeypatch):
    monkeypatch.setattr(plan, "build_kernel", lambda spec: pytest.fail("a kernel was built"))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"fun": 3}, TypeError, "fun must be a function"),
        ({"t_span": (0, 1, 2)}, ValueError, "t_span must be two times"),
        ({"t_span": 1}, ValueError, "t_span must be two times"),
        ({"t_span": (0, np.inf)}, ValueError, "t_span must be finite"),
        ({"t_span": (np.nan, 1)}, ValueError, "t_span must be finite"),
        ({"t_span": ("a", 1)}, TypeError, "t_span must be numeric"),
        ({"y0": np.ones((5, 3))}, ValueError, r'sweep=\{"y0"'),
        ({"y0": []}, ValueError, "y0 must hold"),
        ({"y0": [1, None, 0]}, TypeError, "y0 must be numeric"),
        ({"y0": [1, [2, 3]]}, ValueError, "y0 must be an array"),
        ({"args": 3.0}, TypeError, r"args=\(3.0,\)"),
        ({"sweep": [1, 2]}, TypeError, "sweep must give names"),
        ({"sweep": {"rho": 1.0}}, ValueError, "'rho'.* is one number"),
        ({"sweep": {"rho": ["a"]}}, TypeError, "'rho'.* must be numeric"),
        ({"sweep": {"rho": np.ma.array([1, 2], mask=[0, 1])}}, ValueError, "masked items"),
        ({"sweep": {0: [1]}}, TypeError, "names must be strings"),
        ({"sweep": {"rho": [1], "beta": [1, 2]}}, ValueError, "'rho' has 1, 'beta' has 2.*grid"),
        ({"sweep": {"roh": [1]}}, ValueError, "(?s)roh.*rho"),
        ({"sweep": {"y0": np.ones((4, 2))}}, ValueError, r"'y0'.*\(R, 3\)"),
        ({"sweep": {"y0[3]": [1]}}, ValueError, "out of range"),
        ({"sweep": {"y0": np.ones((1, 3)), "y0[0]": [1]}}, ValueError, "the same input"),
        ({"sweep": {"t_span[1]": [1, np.nan]}}, ValueError, "t_span.*finite"),
        ({"tstops": [np.nan]}, ValueError, "tstops must be finite"),
        ({"events": [3]}, TypeError, r"events\[0\]"),
        ({"events": lambda t, y, *_: y[0] > 1}, ValueError, "StepEvent"),
        ({"events": lambda t, y, *_: y}, ValueError, r"events\[0\]"),
        ({"events": eg.TimedEvent([1], lambda t, y, *_: y[:2])}, ValueError, "affect"),
        ({"state_names": ["x"]}, ValueError, "state_names has 1"),
        ({"mass_matrix": np.eye(2)}, ValueError, "mass_matrix has shape"),
        ({"mass_matrix": np.ones(3)}, ValueError, "mass_matrix must be a square"),
        ({"fun": lambda t, y, *_: y[:2]}, ValueError, "fun"),
        ({"rho": 1}, TypeError, "has no 'rho'"),
    ],
)
def test_a_bad_problem(changes, error, message):
    with pytest.raises(error, match=message):
        eg.solve_ensemble(lorenz_problem(**changes), backend="cpu")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"method": "Tsit6"}, ValueError, "Tsit5"),
        ({"method": "BDF"}, ValueError, "Rodas|Kvaerno"),
        ({"method": "EM", "dt": 0.1}, ValueError, "does not solve an ODEProblem"),
        ({"method": "RK4"}, ValueError, "give dt"),
        ({"backend": "gpu"}, ValueError, "backend must be one of"),
        ({"dtype": "float16"}, ValueError, "dtype"),
        ({"dt": 0}, ValueError, "dt must be positive"),
        ({"dt": -0.1}, ValueError, "dt must be positive"),
        ({"dt": 1e-12}, ValueError, "raise dt"),
        ({"dt": 0.1, "first_step": 0.1}, ValueError, "first_step"),
        ({"rtol": -1}, ValueError, "rtol"),
        ({"rtol": np.nan}, ValueError, "rtol"),
        ({"rtol": 0, "atol": 0}, ValueError, "both be zero"),
        ({"atol": [1e-6, 1e-6]}, ValueError, "atol has 2 values"),
        ({"atol": np.nan}, ValueError, "atol"),
        ({"max_step": 0}, ValueError, "max_step"),
        ({"max_steps": 0.5}, ValueError, "max_steps"),
        ({"t_eval": [0, 0.7, 0.3]}, ValueError, "t_eval must be sorted"),
        ({"t_eval": [0.7, 0.3]}, ValueError, "t_eval must be sorted"),
        ({"t_eval": [0, 2]}, ValueError, "outside t_span"),
        ({"t_eval": [[0, 1], [0, 0.5]]}, ValueError, "t_eval"),
        ({"t_eval": [[[0, 1]]]}, ValueError, "t_eval"),
        ({"seed": -1}, ValueError, "seed"),
        ({"summaries": [eg.Max(0)]}, TypeError, "summaries must map"),
        ({"summaries": {"a": max}}, TypeError, r"summaries\['a'\]"),
        ({"summaries": {"a": eg.Max(3)}}, ValueError, "state 3"),
        ({"summaries": {"a": eg.Max("x")}}, ValueError, "state_names"),
        ({"sensitivities": ["nope"]}, ValueError, "nope"),
        ({"sensitivities": [1]}, TypeError, "sensitivities"),
        ({"on_failure": "skip"}, ValueError, "on_failure"),
        ({"output": "torch"}, ValueError, "output"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"threads": 0}, ValueError, "threads"),
        ({"rtoll": 1}, TypeError, "did you mean 'rtol'"),
        ({"args": ()}, TypeError, "belongs to the problem"),
        ({"events": lorenz}, TypeError, "belongs to the problem"),
        ({"dense_output": "yes"}, ValueError, "dense_output"),
        ({"jac": lorenz}, TypeError, "its own Jacobian"),
        ({"saveat": [1]}, TypeError, "t_eval"),
        ({"colour": 1}, TypeError, "there are atol, backend"),
        ({"method": "cuda"}, ValueError, "backend='cuda'"),
    ],
)
@pytest.mark.parametrize("solve", [eg.solve_ensemble, eg.compile_solver])
def test_a_bad_option(solve, options, error, message):
    with pytest.raises(error, match=message):
        solve(lorenz_problem(), **{"backend": "cpu", **options})


def test_explaining_bad_arguments_leaves_the_signatures():
    assert inspect.signature(eg.solve_ensemble).parameters["max_steps"].default == 100_000
    assert list(inspect.signature(eg.ODEProblem).parameters)[:4] == ["fun", "t_span", "y0", "args"]


def test_a_whole_number_as_t_eval_is_no_count():
    empty = lorenz_problem(t_span=(0, 160), sweep={"rho": []})
    with pytest.warns(UserWarning, match=r"np.linspace\(0, 160, 100\)"):
        assert eg.solve_ensemble(empty, backend="cpu", t_eval=100).t.tolist() == [100]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: eg.solve_ensemble(lorenz), TypeError, "must be an ODEProblem"),
        (lambda: eg.solve_ensemble(lorenz, (0, 1), [1, 0, 0]), TypeError, "takes a problem"),
        (lambda: eg.ODEProblem(affine, 1, (0, 1)), ValueError, "comes before y0"),
        (lambda: eg.ODEProblem(affine, (0, 1), 1, 2, 3), TypeError, "a tuple of args"),
        (lambda: eg.ODEProblem(affine, (0, 1), 1, t_eval=[1]), TypeError, "to solve_ensemble"),
        (lambda: eg.ODEProblem(affine, (0, 1), 1, method="RK45"), TypeError, "to solve_ensemble"),
        (lambda: eg.ODEProblem(affine, (0, 1), 1, paths=2), TypeError, "only an SDEProblem"),
        (lambda: eg.ODEProblem(affine, (0, 1), 1, event=affine), TypeError, "mean 'events'"),
        (lambda: eg.SDEProblem(affine, affine, (0, 1), 1, paths=0), ValueError, "paths"),
        (lambda: eg.SDEProblem(affine, affine, (0, 1), 1, interpretation="x"), ValueError, "ito"),
        (lambda: eg.Event(lorenz, record=-1), ValueError, "record"),
        (lambda: eg.Event(lorenz, 3), TypeError, "affect"),
        (lambda: eg.TimedEvent([np.nan, 1]), ValueError, "times"),
        (lambda: eg.Max(1.5), TypeError, "state's index"),
        (lambda: eg.Mean(0, window=(2, 1)), ValueError, "window"),
        (lambda: eg.grid(), ValueError, "at least one axis"),
        (lambda: eg.sample(4, {"a": (1, 0)}), ValueError, "bounds"),
        (lambda: eg.sample(4, {"a": (0, 1)}, method="halton"), ValueError, "method"),
    ],
)
def test_a_bad_object(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_diffusion_of_the_wrong_shape():
    problem = eg.SDEProblem(lambda t, y: y, lambda t, y: np.ones((3, 2)), (0, 1), [1, 1])
    with pytest.raises(ValueError, match=r"diffusion must return shape \(2,\)"):
        eg.solve_ensemble(problem, dt=0.1, backend="cpu")


def test_problems_are_immutable():
    y0 = np.ones(3)
    problem = lorenz_problem(y0=y0)
    y0[0] = 5
    assert problem.y0[0] == 1
    with pytest.raises(AttributeError, match="replace"):
        problem.t_span = (0, 2)
    assert (problem.replace(t_span=(0, 2)).t_span, problem.t_span) == ((0, 2), (0, 1))


def test_an_empty_sweep_gives_an_empty_solution():
    problem = lorenz_problem(sweep={"rho": []}, events=lambda t, y, *_: y[0])
    solution = eg.solve_ensemble(problem, backend="cpu", t_eval=[0, 1], sensitivities=["y0"])
    assert len(solution) == 0
    assert solution.y.shape == (0, 2, 3)
    assert solution.t_events[0].shape == (0, 8)
    assert solution.sensitivities["y0"].y_final.shape == (0, 3, 3)
    assert solution.sweep["rho"].shape == solution.members.shape == (0,)


RHOS, BETAS = np.meshgrid([20.0, 24, 28, 32], [1.0, 2.0])


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"args": (10, RHOS[0], 1)}, r'all 4 values of rho.*sweep=\{"rho": ...\}'),
        ({"args": (10, [20, 28], [1, 2])}, r'sweep=\{"rho": ..., "beta": ...\}'),
        ({"fun": lambda t, y, *p: p[1] * y, "args": (1, RHOS[0])}, r'sweep=\{"args\[1\]"'),
        ({"fun": lambda t, y, p, k: p[1] * k * y, "args": ([1, 2], RHOS[0])}, r'\{"k": ...\}'),
        ({"fun": lambda t, y, p: p * y, "args": np.ones(3)}, r"write args=\(p,\)"),
        ({"sweep": {"rho": RHOS, "beta": BETAS}}, r"'rho'\] has shape \(2, 4\).*np.ravel.*grid"),
        ({"sweep": eg.grid(rho=RHOS[:, :1], beta=[1])}, r"'rho'\] has shape \(2, 1\)"),
        ({"sweep": {"v": [1], "rho": [2]}, "state_names": ["x", "v", "z"]}, r"sweep 'y0\[1\]'"),
    ],
)
def test_inputs_in_the_wrong_place_get_a_remedy(changes, advice):
    with pytest.raises(ValueError, match=advice):
        eg.solve_ensemble(lorenz_problem(**changes), backend="cpu")


def test_an_array_is_not_blamed_for_a_mistake_in_the_model():
    problem = eg.ODEProblem(lambda t, y, k: (k * y)[:2], (0, 1), [1, 2, 3], args=(np.ones(3),))
    with pytest.raises(ValueError, match="must return 3 values") as caught:
        eg.solve_ensemble(problem, backend="cpu")
    assert "sweep" not in str(caught.value)
