"""Work on GPU 1 while GPU 0 is current gives GPU 0's results, and leaves GPU 0 alone."""

import pickle
import sys
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ensemblegpu as eg
from ensemblegpu.support.device_arrays import to_numpy, within

from ..conftest import simulated
from ..cupy_double import new_contexts

RATES = np.array([0.5, 3, 1, 4, 5, 0.25, 2.5])


def relaxing(t, y, k, c):
    return [c[0] - k * y[0], c[1] * y[0] - c[2] * y[1]]


def problem(k, **changes):
    changes = {"args": (1.0, np.array([0.1, 0.2, 0.3])), "sweep": {"k": k}} | changes
    return eg.ODEProblem(relaxing, (0, 1), [1.0, 0.0], **changes)


def upload(array, options):
    return within(options["device"], sys.modules["cupy"].asarray, array)


def arrays_of(solution):
    found = [solution.success]
    solution._mapped(found.append)
    return found


def solving(options):
    events = [eg.Event(lambda t, y, k, c, at=at: y[0] - at, record=2) for at in (0.7, 0.5)]
    solution = eg.solve_ensemble(
        problem(RATES, events=events), t_eval=[0.5, 1], summaries={"most": eg.Max(1)}, **options
    )
    assert "7 members" in repr(solution) and to_numpy(solution.n_events[1]).any()
    assert_array_equal(pickle.loads(pickle.dumps(solution)).y, to_numpy(solution.y))
    return arrays_of(solution)


def selecting(options):
    solution = eg.solve_ensemble(problem(upload(RATES, options)), **options)
    selections = 2, slice(1, None, 2), [4, 0], RATES > 2, solution.success
    assert solution[[4, 0]].sweep["k"].tolist() == [5, 0.5]
    return [array for each in selections for array in arrays_of(solution[each])]


def failing(options):
    rates = upload(np.array([1, np.nan, 2]), options)
    with pytest.warns(eg.SolverWarning, match=r"member 1 \(k=nan\)") as caught:
        solution = eg.solve_ensemble(problem(rates), **options)
    assert caught[0].filename == __file__
    return arrays_of(solution)


def handing_over(options):
    solution = eg.solve_ensemble(problem(upload(np.array([1, 1e7, 2, 1e8]), options)), **options)
    assert to_numpy(solution.stiff).tolist() == [False, True, False, True]
    return arrays_of(solution)


def batches(options):
    found = eg.solve_batches(problem(upload(RATES, options)), batch_size=3, **options)
    return [array for batch in found for array in arrays_of(batch)]


def sweeping(options):
    found = []
    for rates, dtype in [(RATES - 1, "float32"), (np.arange(5), "float64")]:
        solver = eg.compile_solver(problem(upload(rates, options)), dtype=dtype, **options)
        found += arrays_of(solver(sweep={"k": upload(rates[::-1], options)}))
    return found


def sensitivities(options):
    return arrays_of(eg.solve_ensemble(problem(RATES), sensitivities=["k", "c"], **options))


def pulling_back(options, wrt):
    with warnings.catch_warnings(action="ignore"):
        solution, pullback = eg.vjp(problem(np.array([1, np.nan, 2])), wrt, **options)
    ones = np.ones(solution.y_final.shape, int)
    found = [pullback(y_final=each) for each in (ones, upload(ones, options))]
    assert np.isnan(to_numpy(found[0]["k"])).tolist() == [False, True, False]
    return [gradient for each in found for gradient in each.values()]


def forward_vjp(options):
    return pulling_back(options, ["k"])


def reverse_vjp(options):
    return pulling_back(options, ["k", "c"])


def elementwise(options):
    fused = eg.elementwise(lambda x, n: n * np.tanh(x))
    x, n = upload(np.float32([RATES, -RATES]), options), upload(np.arange(7), options)
    value, pullback = fused.vjp(x, n)
    return [value, *pullback(x), fused(n, n)]


USES = pytest.mark.parametrize(
    "use",
    [
        *(solving, selecting, failing, handing_over, batches, sweeping),
        *(sensitivities, forward_vjp, reverse_vjp, elementwise),
    ],
)


def on_gpu(index):
    return {"backend": "cuda", "device": index, "output": "device"}


@USES
def test_results_are_the_same_and_stay_on_their_gpu(use):
    with simulated("cuda") as cupy:
        expected, found = use(on_gpu(0)), use(on_gpu(1))
        assert cupy.cuda.Device().id == 0
        assert {array.device.id for array in found} == {1}
        for ours, theirs in zip(found, expected, strict=True):
            assert_array_equal(to_numpy(ours), to_numpy(theirs))


@USES
def test_gpu_0_gets_no_context(use):
    with simulated("cuda"), new_contexts() as opened:
        list(map(to_numpy, use(on_gpu(1))))
    assert opened == {1}


def test_a_cotangent_may_come_from_another_gpu():
    with simulated("cuda") as cupy:
        _, pullback = eg.vjp(problem(RATES), ["k"], **on_gpu(1))
        ones = np.ones((len(RATES), 2))
        found = pullback(y_final=cupy.asarray(ones))["k"]
        assert found.device.id == 1
        assert_array_equal(found.get(), pullback(y_final=ones)["k"].get())
