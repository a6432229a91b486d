"""Solves inside PyTorch, against finite differences and its autograd of closed forms."""

import subprocess
import sys

import numpy as np
import pytest

import ensemblegpu as eg

from ..differentiation.problems import FALL, GROWTH, RELAXATION, ROTATION, TIGHT, relaxed

torch = pytest.importorskip("torch")
solve, assert_close = eg.torch.solve, torch.testing.assert_close

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU that PyTorch can use")


def leaf(values, dtype=torch.float64, device="cpu"):
    return torch.tensor(values, dtype=dtype, device=device, requires_grad=True)


def test_gradcheck_of_every_result_in_swept_and_shared_inputs():
    def results(k, level, y0):
        solution = solve(
            RELAXATION,
            sweep={"k": k},
            shared={"level": level, "y0": y0},
            t_eval=[0.3, 0.8],
            summaries={"area": eg.Integral(0)},
            dt=0.1,
        )
        return solution.y, solution.y_final, solution.summaries["area"]

    assert torch.autograd.gradcheck(results, (leaf([0.5, 2.0]), leaf(0.7), leaf([1.0, -1.0])))


def check_relaxation(device, dtype=torch.float64):
    k, level = leaf(np.linspace(0.5, 2, 7), dtype, device), leaf(0.7, dtype, device)
    solution = solve(RELAXATION, sweep={"k": k}, shared={"level": level}, **TIGHT)
    assert solution.success.all()
    assert solution.y_final.device == solution.status.device == k.device
    expected = relaxed(torch, k.cpu().double(), level.cpu().double())
    assert_close(solution.y_final.cpu(), expected)
    for loss in (torch.sum, lambda y: y.T[1].square().mean()):
        both = solution.y_final, expected
        assert_close(*(torch.autograd.grad(loss(y), (k, level), retain_graph=True) for y in both))
    return solution


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_values_and_gradients_match_the_closed_form(dtype):
    solution = check_relaxation("cpu", dtype)
    assert solution[2:4].y_final.requires_grad
    assert_close(solution[solution.y_final[:, 0] > 0].y_final, solution.y_final)
    assert "7 SUCCESS" in repr(solution)


def test_a_solution_that_requires_gradients_makes_a_table():
    pytest.importorskip("pandas")
    assert len(check_relaxation("cpu").to_dataframe()) == 7


@needs_gpu
def test_tensors_on_the_gpu_stay_there():
    assert check_relaxation("cuda").backend in ("cuda", "rocm")


@needs_gpu
def test_a_sweep_is_not_copied_to_the_host():
    import cupy

    k = leaf(np.linspace(0.5, 2, 100_000), device="cuda")
    downloads = []

    def watch(frame, event, argument):
        if event == "return" and frame.f_code.co_name == "to_numpy":
            given = frame.f_locals["x"]
            is_data = isinstance(given, cupy.ndarray) and given.dtype.kind == "f"
            downloads.append(given.size if is_data else 0)

    sys.setprofile(watch)
    try:
        with torch.autograd.set_multithreading_enabled(False):
            solve(RELAXATION, sweep={"k": k}).y_final.sum().backward()
    finally:
        sys.setprofile(None)
    assert k.grad.is_cuda
    assert max(downloads) < 100


@needs_gpu
def test_work_on_a_side_stream_is_waited_for():
    with torch.cuda.stream(torch.cuda.Stream()):
        for rate in (1.0, 2.0):  # The first compiles, which takes longer than any delay.
            k = torch.zeros(1 << 20, dtype=torch.float64, device="cuda")
            torch.cuda._sleep(200_000_000)
            k.fill_(rate).requires_grad_()
            solution = solve(RELAXATION, sweep={"k": k}, **TIGHT)
            torch.cuda._sleep(200_000_000)
            (solution.y_final[:, 0] * 2).sum().backward()
            assert_close(k.grad, torch.full_like(k, -np.exp(-rate)))


def test_an_event_time_has_a_gradient_as_t_final_and_not_as_t_events():
    g = leaf([2.0, 8.0])
    solution = solve(FALL, sweep={"g": g})
    (gradient,) = torch.autograd.grad(solution.t_final.sum(), g, retain_graph=True)
    assert_close(gradient, -(2 * g.detach() ** 3).rsqrt())
    with pytest.raises(ValueError, match="not through t, t_events"):
        (solution.t_final.sum() + solution.t_events[0][:, 0].sum()).backward()


def test_complex_states():
    omega = leaf([0.5, 2.0])
    found = solve(ROTATION, sweep={"omega": omega}, **TIGHT).y_final[:, 0]
    losses = (((2 + 3j) * y.conj()).real.sum() for y in (found, torch.exp(1j * omega)))
    assert_close(*(torch.autograd.grad(loss, omega) for loss in losses))


def test_the_gradient_of_a_noisy_solve_is_that_of_the_same_paths():
    y0 = leaf([[1.0], [2.0]])
    y = solve(GROWTH, sweep={"y0": y0}, dt=0.1).y_final
    y.sum().backward()
    assert_close(y0.grad * y0.detach(), y.detach().reshape(2, 3).sum(1, keepdim=True))


def test_the_sweep_of_the_problem_stays_unless_another_is_given():
    problem, level = RELAXATION.replace(sweep={"k": [0.5, 1, 2]}), leaf(0.7)
    with torch.no_grad():
        kept = solve(problem, shared={"level": level}, **TIGHT)
        assert len(solve(problem, sweep={"k": [1.0]}, shared={"level": level}, **TIGHT)) == 1
    assert not kept.y_final.requires_grad
    assert_close(kept.y_final, relaxed(torch, torch.tensor([0.5, 1, 2]).double(), level))


def test_what_would_give_a_wrong_gradient_is_refused():
    k, level = leaf([1.0]), leaf(0.7)
    total = solve(RELAXATION, sweep={"k": k}, shared={"level": level}, **TIGHT).y_final.sum()
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(total, k, create_graph=True)
    with torch.no_grad():
        k += 1
    with pytest.raises(RuntimeError, match="inplace operation"):
        total.backward()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"sweep": {"k": [1.0]}, "shared": {"k": 1.0}}, ValueError, "both swept and shared"),
        ({"shared": {"kk": 1.0}}, ValueError, "kk"),
        ({"shared": [1.0]}, TypeError, "shared must map names"),
        ({"output": "device"}, TypeError, "output is no option"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        solve(RELAXATION, **arguments)


def test_no_framework_is_imported_unless_it_is_used():
    code = (
        "import sys, ensemblegpu; ensemblegpu.elementwise; print({'torch', 'jax'} & {*sys.modules})"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert output.strip() == b"set()"


def test_tensors_inside_lists_get_their_gradients():
    def final(k, y):
        inputs = {"sweep": {"k": [k, 2 * k]}, "shared": {"y0": [y, 0.1]}}
        return solve(RELAXATION, **inputs, dt=0.1).y_final

    assert torch.autograd.gradcheck(final, (leaf(0.5), leaf(2.0)))
    with torch.no_grad():
        plain = final(0.5, 2.0)
    assert torch.equal(final(leaf(0.5, torch.float32), leaf(2.0, torch.float32)), plain)


def test_a_checkpointed_noisy_solve_is_repeated_with_the_same_paths():
    from torch.utils.checkpoint import checkpoint

    def loss(y0):
        return solve(GROWTH, sweep={"y0": y0}, dt=0.1).y_final.square().sum()

    y0 = leaf([[1.0], [2.0]])
    for is_reentrant in (False, True):
        y0.grad = None
        (value := checkpoint(loss, y0, use_reentrant=is_reentrant)).backward()
        assert_close((y0.grad * y0).sum(), 2 * value)
    assert loss(y0) != loss(y0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_inputs(dtype):
    k, level = leaf([0.5, 2.0], dtype), leaf(0.75, dtype)
    times = torch.tensor([0.5], dtype=dtype)
    found = solve(RELAXATION, sweep={"k": k}, shared={"level": level}, t_eval=times, **TIGHT).y
    both = found[:, 0], relaxed(torch, k.double(), level.double(), 0.5)
    assert_close(*both)
    assert_close(*(torch.autograd.grad(y.sum(), (k, level)) for y in both))
    plain = eg.solve_ensemble(RELAXATION.replace(sweep={"k": k.detach()}), **TIGHT)
    assert_close(torch.from_numpy(plain.y_final), relaxed(torch, k.double(), 0.5))
    listed = solve(RELAXATION, sweep={"k": list(k.detach())}, shared={"level": level}, **TIGHT)
    assert_close(listed.y_final, relaxed(torch, k.double(), level.double()))


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(eg.SolverWarning) as caught:
        solve(RELAXATION, sweep={"k": leaf([1.0])}, max_steps=1)
    assert caught[0].filename == __file__
