import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.differentiation import pullback as pullback_module
from ensemblegpu.differentiation.reverse_mode import ReverseMode


def vjp_by(mode, problem, wrt, **options):
    """`vjp`, in the "forward" or "reverse" mode whatever the number of inputs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pullback_module, "_MOST_FORWARD", 0 if mode == "reverse" else np.inf)
        solution, pullback = eg.vjp(problem, wrt, **{"backend": "cpu", **options})
    assert is_reversed(pullback) == (mode == "reverse")
    return solution, pullback


def is_reversed(pullback):
    return isinstance(pullback._modes[0], ReverseMode)


def smooth_results(solution):
    found = {"y_final": solution.y_final, "t_final": solution.t_final, **solution.summaries}
    return found if solution.y is None else found | {"y": solution.y}


def keywords(cotangents):
    """A pullback's arguments, from cotangents named as in `smooth_results`."""
    plain = {name: x for name, x in cotangents.items() if name in ("y", "y_final", "t_final")}
    return {**plain, "summaries": {n: x for n, x in cotangents.items() if n not in plain}}


def check_against_sensitivities(problem, wrt, tolerance=1e-7, mode="reverse", **options):
    """Each result in turn gets a random cotangent. The others' are zero, so one kernel serves."""
    solution, pullback = vjp_by(mode, problem, wrt, **options)
    forward = eg.solve_ensemble(problem, sensitivities=wrt, **options | {"backend": "cpu"})
    results, random = smooth_results(solution), np.random.default_rng(0)
    for key, result in results.items():
        weights = random.normal(size=(*result.shape, 2)).view(complex)[..., 0]
        weights = np.where(
            np.isnan(result), 0, weights if result.dtype.kind == "c" else weights.real
        )
        cotangents = {name: np.zeros_like(each) for name, each in results.items()} | {key: weights}
        for name, gradient in pullback(**keywords(cotangents)).items():
            tangents = smooth_results(forward.sensitivities[name])[key]
            shape = tangents.shape[result.ndim :]
            tangents = np.where(
                np.isnan(result).reshape(result.shape + (1,) * len(shape)), 0, tangents
            )
            members = np.array(
                [
                    np.tensordot(w.conj(), t, w.ndim).real
                    for w, t in zip(weights, tangents, strict=True)
                ]
            )
            rows = members.reshape(-1, problem.paths, *shape).sum(1)
            expected = rows if name in problem.sweep else rows.sum(0)
            assert gradient.shape == expected.shape
            assert np.isfinite(expected).all()
            scale = max(np.abs(expected).max(), 1)
            np.testing.assert_allclose(
                gradient, expected, 0, tolerance * scale, err_msg=f"d {key} / d {name}"
            )


def network(t, y, w1, b1, w2, b2):
    return w2 @ np.tanh(w1 @ y + b1) + b2


def network_problem(states=2, hidden=32, **changes):
    random = np.random.default_rng(1)
    shapes = [(hidden, states), (hidden,), (states, hidden), (states,)]
    weights = [random.normal(size=shape) / shape[-1] ** 0.5 for shape in shapes]
    return eg.ODEProblem(network, (0, 1), np.linspace(-1, 1, states), weights).replace(**changes)
