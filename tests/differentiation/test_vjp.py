"""What `vjp` promises in either mode: shapes, sums, failures and refusals."""

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.differentiation import pullback as pullback_module
from ensemblegpu.support.device_arrays import is_device_array, to_numpy

from ..common import TIGHT, close, lorenz_problem
from .common import check_against_sensitivities, is_reversed, vjp_by

each_mode = pytest.mark.parametrize("mode", ["forward", "reverse"])


def growth(t, y, a, b):
    return a * y + b * y**2


def growths(**sweep):
    return eg.ODEProblem(growth, (0, 1), [1, 2], args=(0.5, 0), sweep=sweep)


@each_mode
def test_a_grids_gradient_has_an_entry_for_each_row(mode):
    problem = growths().replace(sweep=eg.grid({"a": [0.1, 0.2, 0.3], "y0[1]": [2, 3]}))
    solution, pullback = vjp_by(mode, problem, ["args[0]", "a", "y0[1]", "y0"], **TIGHT)
    gradients, factor = pullback(y_final=np.ones((6, 2), int)), np.exp(solution.sweep["a"])
    close(gradients["a"], solution.y_final.sum(1), 1e-9)
    close(gradients["args[0]"], gradients["a"], 0)
    close(gradients["y0[1]"], factor, 1e-9)
    close(gradients["y0"], [factor.sum()] * 2, 1e-9)


@each_mode
def test_sums_have_the_same_bits_whatever_the_batches_and_threads(mode, monkeypatch):
    monkeypatch.setattr(pullback_module, "_HOST_BLOCK_BYTES", 4000)
    problem, weights = growths(a=np.linspace(-1, 1, 999)), np.sin(np.arange(1998.0)).reshape(-1, 2)
    first, *others = (
        vjp_by(mode, problem, ["a", "b"], **how)[1](y_final=weights)
        for how in ({}, {"batch_size": 7}, {"threads": 1})
    )
    close(first["a"], np.exp(problem.sweep["a"]) * (weights @ [1, 2]), 1e-5)
    for other in others:
        assert all(np.array_equal(first[name], other[name]) for name in first)


@pytest.mark.parametrize("paths", [5, 70])
def test_paths_are_summed_within_a_row_across_blocks(paths, monkeypatch):
    monkeypatch.setattr(pullback_module, "_HOST_BLOCK_BYTES", 1)
    problem = eg.SDEProblem(
        growth, growth, (0, 1), 1, (0.5, 0), sweep={"a": np.arange(9) / 9}, paths=paths
    )
    check_against_sensitivities(problem, ["a", "y0"], 1e-12, "forward", dt=0.1, seed=1)


def test_a_drawn_seed_is_kept_for_the_pullback():
    problem = eg.SDEProblem(growth, growth, (0, 1), 1, (0.5, 0), paths=4)
    solution, pullback = vjp_by("reverse", problem, "y0", dt=0.1)
    close(pullback(y_final=np.ones((4, 1)))["y0"], solution.y_final.sum(), 1e-12)


@each_mode
def test_a_zero_cotangent_hides_a_failure(mode):
    problem = growths(b=[0, 0.5, np.nan])
    with pytest.warns(eg.SolverWarning, match="2 of 3 members failed"):
        solution, pullback = vjp_by(mode, problem, ["a", "b"], t_eval=[0.1, 1], **TIGHT)
    early, final = np.isfinite(solution.y) * 1.0, solution.success[:, None] * np.ones(2)
    gradients = pullback(y=early, y_final=final)
    assert np.isfinite(gradients["a"]) and (gradients["b"] > 0).tolist() == [True, True, False]
    assert gradients["b"][2] == 0
    for y, y_final in ((np.ones_like(early), final), (early, np.ones_like(final))):
        gradients = pullback(y=y, y_final=y_final)
        assert np.isnan(gradients["a"]) and np.isnan(gradients["b"]).tolist() == [False, True, True]


@each_mode
def test_device_arrays_in_and_out_in_float32(backend, mode):
    rates = np.array([0.1, 0.2, 0.3])
    options = {"backend": backend, "dtype": "float32", "output": "device"}
    solution, pullback = vjp_by(mode, growths(a=rates), ["a", "y0[0]"], **options)
    gradients = pullback(y_final=solution.y_final, t_final=np.broadcast_to(1.0, 3))
    for gradient in gradients.values():
        assert is_device_array(gradient) == (backend != "cpu") and gradient.dtype == np.float32
    assert gradients["y0[0]"].shape == ()
    close(to_numpy(gradients["a"]), 5 * np.exp(2 * rates), 1e-4)
    close(to_numpy(gradients["y0[0]"]), np.exp(2 * rates).sum(), 1e-4)


def test_no_members_give_zeros():
    gradients = eg.vjp(growths(a=[]), ["a", "y0"], backend="cpu")[1](y_final=np.ones((0, 2)))
    assert gradients["a"].shape == (0,) and gradients["y0"].tolist() == [0, 0]


def test_the_mode_is_chosen_by_inputs_and_switches():
    def reverses(problem, wrt, **options):
        return is_reversed(eg.vjp(problem, wrt, backend="cpu", **options)[1])

    assert reverses(growths(), ["a", "y0"])
    assert not reverses(growths(), ["y0"])
    assert reverses(growths(), ["a", "y0"], method="Rosenbrock23")
    switched = eg.ODEProblem(lambda t, y, T: [t < T, 0], (0, 1), [0, 0], args=(0.4,))
    assert reverses(switched, ["y0", "t_span"])
    close(eg.vjp(switched, ["T", "y0"], backend="cpu")[1](y_final=[[1, 0]])["T"], 1, 1e-12)


def test_only_the_inputs_that_move_a_switch_are_left_to_forward_mode():
    def pulse(t, y, p):
        return [p[0] * (t < p[1]) + p[2] - p[3] * y[0]]

    problem = eg.ODEProblem(pulse, (0, 1), [0], args=(np.array([2, 0.4, 3, 0]),))
    _, pullback = eg.vjp(problem, ["p"], backend="cpu")
    assert [len(mode.cells) for mode in pullback._modes] == [3, 1]
    close(pullback(y_final=[[1]])["p"], [0.4, 2, 1, -(0.16 + 0.48 + 1.5)], 1e-9)


def test_a_stiff_method_takes_many_inputs_in_groups():
    summaries = {"area": eg.Integral(0), "again": eg.Integral(0)}
    options = {"method": "Rosenbrock23", "dt": 0.01, "summaries": summaries, "t_eval": [0.5]}
    check_against_sensitivities(
        growths(a=[-1, -2]), ["a", "b", "y0", "t_span[1]"], 1e-12, "forward", **options
    )


@pytest.mark.parametrize(
    ("cotangents", "error", "message"),
    [
        ({}, TypeError, "needs a cotangent"),
        ({"y": np.ones((1, 1, 2))}, ValueError, "t_eval"),
        ({"y_final": np.ones(2)}, ValueError, r"y_final must have its shape, \(1, 2\)"),
        ({"t_final": [1j]}, TypeError, "must be real"),
        ({"t_final": ["a"]}, TypeError, "numeric"),
        ({"summaries": {"peak": [1]}}, ValueError, "no summary 'peak'"),
        ({"summaries": [1]}, TypeError, "map names"),
    ],
)
def test_bad_cotangents_are_refused(cotangents, error, message):
    with pytest.raises(error, match=message):
        eg.vjp(growths(), "a", backend="cpu")[1](**cotangents)


def test_a_pullback_asks_for_names():
    solution, pullback = eg.vjp(growths(a=[1]), "a", backend="cpu")
    with pytest.raises(TypeError, match=r"pullback\(y_final="):
        pullback(solution.y_final)


def test_bad_calls_are_refused():
    from concurrent.futures import ThreadPoolExecutor

    stepped = lorenz_problem(events=eg.StepEvent(lambda t, y, *_: y[0] > 1))
    with ThreadPoolExecutor(1) as executor:
        for problem, wrt, options, message in [
            (growths(), [], {}, "at least one input"),
            (growths(), "c", {}, "'c'"),
            (growths(), "a", {"executor": executor}, "takes no executor"),
            (growths(), "a", {"comm": object()}, "takes no comm"),
            (stepped, "y0", {}, "StepEvent"),
        ]:
            with pytest.raises(ValueError, match=message):
                eg.vjp(problem, wrt, backend="cpu", **options)


@pytest.mark.parametrize("rows", [2, 2**17 + 1])
def test_the_pullback_does_not_follow_the_arrays_that_the_caller_refills(rows):
    a, b = np.full(rows, 0.5), np.zeros(2)
    problem = growths(a=a).replace(args=(0, b))
    solution, pullback = eg.vjp(problem, "a", backend="cpu")
    a[:], b[:] = -1, -1
    close(pullback(y_final=np.ones((rows, 2)))["a"], 3 * np.exp(0.5), 1e-5)
    assert (solution.sweep["a"] == 0.5).all()
