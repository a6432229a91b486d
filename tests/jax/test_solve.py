"""Solves inside JAX, against its own transformations of closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg

from ..differentiation.problems import FALL, GROWTH, RELAXATION, ROTATION, TIGHT, relaxed

jax = pytest.importorskip("jax")
jnp, solve = jax.numpy, eg.jax.solve


def solved(k, level):
    return solve(RELAXATION, sweep={"k": k}, shared={"level": level}, **TIGHT).y_final


def loss_of(f):
    return lambda *arrays: jnp.sum(f(*arrays) ** 2)


def three_levels(f):
    return lambda k, level: jax.vmap(f, (None, 0))(k, level * jnp.arange(3.0))


def assert_trees_close(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(a, jax.Array)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        jax.jit,
        lambda f: jax.grad(loss_of(f), (0, 1)),
        lambda f: jax.jit(jax.value_and_grad(loss_of(f), (0, 1))),
        lambda f: jax.grad(jax.jit(loss_of(f))),
        lambda f: jax.jit(three_levels(jax.grad(loss_of(f), (0, 1)))),
        lambda f: jax.grad(loss_of(three_levels(f)), (0, 1)),
        lambda f: jax.jacrev(f, (0, 1)),
    ],
    ids=["eager", "jit", "grad", "jit-grad", "grad-jit", "vmap-grad", "grad-vmap", "jacrev"],
)
def test_transformations(transform):
    inputs = jnp.array([0.5, 2.0]), jnp.array(0.7)
    exact = transform(lambda k, level: relaxed(jnp, k, level))
    assert_trees_close(transform(solved)(*inputs), exact(*inputs))


def test_a_whole_solution_can_leave_jit():
    g = jnp.array([2.0, 8.0])
    solution = jax.jit(lambda g: solve(FALL, sweep={"g": g}, t_eval=[0.25, 0.75]))(g)
    assert_array_equal(solution.status, [eg.Status.TERMINATED] * 2)
    assert_array_equal(solution.sweep["g"], g)
    assert_trees_close(
        [solution.t, solution.t_events[0][:, 0]], [jnp.array([0.25, 0.75]), jnp.sqrt(2 / g)]
    )
    assert_allclose(solution[1].y, [[[0.75, -2], [np.nan, np.nan]]], 1e-6)


def test_an_event_time_has_a_gradient_as_t_final_and_not_as_t_events():
    g = jnp.array([2.0, 8.0])
    gradient = jax.grad(lambda g: solve(FALL, sweep={"g": g}).t_final.sum())(g)
    assert_trees_close(gradient, -1 / jnp.sqrt(2 * g**3))
    with pytest.raises(ValueError, match="not through t, t_events"):
        jax.grad(lambda g: solve(FALL, sweep={"g": g}).t_events[0][0, 0])(g)


def test_outputs_summaries_and_a_span_that_is_traced():
    def found(end):
        options = {"t_eval": [1.5], "summaries": {"area": eg.Integral(0)}, **TIGHT}
        solution = solve(RELAXATION, shared={"t_span[1]": end, "level": 0.0}, **options)
        return solution.y[0, 0, 0] * solution.summaries["area"][0]

    def exact(end):
        return jnp.exp(-1.5) * (1 - jnp.exp(-end))

    assert_trees_close(*(jax.jit(jax.value_and_grad(f))(2.0) for f in (found, exact)))


def test_complex_states():
    def found(omega):
        return solve(ROTATION, sweep={"omega": omega}, **TIGHT).y_final[:, 0]

    omega, cotangent = jnp.array([0.5, 2.0]), jnp.array([2 + 3j, -1j])
    both = (jax.vjp(f, omega)[1](cotangent) for f in (found, lambda omega: jnp.exp(1j * omega)))
    assert_trees_close(*both)


def test_both_passes_of_a_noisy_solve_take_the_same_paths():
    def total(y0, seed=None):
        return solve(GROWTH, sweep={"y0": y0}, dt=0.1, seed=seed).y_final.sum()

    y0, differentiated = jnp.array([[1.0], [2.0]]), jax.jit(jax.value_and_grad(total))
    results = [differentiated(y0), *(differentiated(y0, seed) for seed in (1, 2, 1))]
    for value, gradient in results:
        assert_trees_close(value, jnp.vdot(gradient, y0))
    assert results[1][0] == results[3][0] != results[2][0]


def test_bad_arguments_are_refused_while_tracing():
    with pytest.raises(ValueError, match="kk"):
        jax.jit(lambda k: solve(RELAXATION, sweep={"kk": k}).y_final)(jnp.ones(2))
    with pytest.raises(ValueError, match="same length"):
        jax.jit(lambda k: solve(RELAXATION, sweep={"k": k, "level": k[1:]}).y_final)(jnp.ones(2))


def test_a_pickled_selection_keeps_its_sweep_as_a_pytree():
    solution = eg.solve_ensemble(FALL.replace(sweep={"g": [2.0, 4.0, 8.0]}), t_eval=[0.25, 0.75])
    copy = jax.tree.map(jnp.asarray, pickle.loads(pickle.dumps(solution[[2, 0]])))
    assert (copy.members.tolist(), copy.sweep["g"].tolist()) == ([2, 0], [8, 2])


def test_a_pytree_keeps_its_sensitivities_and_times_by_row():
    problem = RELAXATION.replace(sweep={"k": [1.0, 2.0]})
    solution = eg.solve_ensemble(problem, t_eval=[[0.25], [0.5, 1]], sensitivities=["k"])
    copy = jax.tree.map(jnp.asarray, solution)
    assert copy[[1]].t.tolist() == [[0.5, 1]]
    assert isinstance(copy.sensitivities["k"].y, jax.Array)


def test_results_that_hold_nothing():
    solution = jax.jit(lambda g: solve(FALL, sweep={"g": g}, t_eval=[]))(jnp.ones(0))
    assert (solution.y.shape, solution.t_events[0].shape) == ((0, 0, 2), (0, 8))


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey, float])
def test_a_traced_seed_must_be_one_integer(make):
    with pytest.raises(TypeError, match="seed must be one integer"):
        jax.jit(lambda seed: eg.jax.solve(GROWTH, dt=0.1, seed=seed))(make(0))


def test_sharing_what_the_problem_sweeps_is_refused_while_tracing():
    problem = RELAXATION.replace(sweep={"k": [1.0, 2.0]})
    with pytest.raises(ValueError, match="'k' is both swept and shared"):
        jax.jit(lambda k: eg.jax.solve(problem, shared={"k": k}))(1.0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_inputs(dtype):
    inputs = jnp.array([0.5, 2.0], dtype), jnp.array(0.75, dtype)

    def exact(k, level):
        return relaxed(jnp, k.astype(float), level.astype(float))

    for transform in (lambda f: f, jax.jit, lambda f: jax.grad(loss_of(f), (0, 1))):
        assert_trees_close(transform(solved)(*inputs), transform(exact)(*inputs))
    plain = eg.solve_ensemble(RELAXATION.replace(sweep={"k": inputs[0]}, args=(1.0, 0.75)))
    assert_allclose(plain.y_final, exact(*inputs), 1e-5)


def test_nested_maps_of_which_one_is_empty():
    def mapped(f):
        return jax.vmap(jax.vmap(jax.value_and_grad(loss_of(f)), (0, None)), (None, 0))

    for levels in (jnp.array([0.1, 0.7, 2.0]), jnp.zeros(0)):
        inputs = jnp.array([[0.5], [2.0]]), levels
        exact = mapped(lambda k, level: relaxed(jnp, k, level))
        assert_trees_close(mapped(solved)(*inputs), exact(*inputs))


@pytest.mark.parametrize(
    "transform",
    [jax.jit, jax.value_and_grad, lambda f: jax.value_and_grad(jax.jit(f))],
    ids=["jit", "grad", "grad-jit"],
)
def test_a_solve_keeps_the_model_and_arrays_that_it_was_called_with(transform):
    def total(k):
        level, y0, gain, results = 0.0, np.zeros(1), np.full(1, 1.25), []
        problem = eg.ODEProblem(lambda t, y, k, g: k * (level - y) * g, (0, 0.8), 0, (1.0, gain))
        for value in (1.0, 2.0):
            level, y0[0] = value, 3 * value
            results.append(solve(problem, shared={"k": k, "y0": y0}, **TIGHT).y_final.sum())
        level = y0[0] = gain[0] = 5.0
        return sum(results)

    assert_trees_close(transform(total)(0.5), transform(lambda k: 3 + 6 * jnp.exp(-k))(0.5))


@pytest.mark.parametrize("transform", [jax.jit, jax.grad])
def test_a_tracer_that_is_not_given_by_name_is_refused(transform):
    def read(w, **inputs):
        problem = eg.ODEProblem(lambda t, y: -float(w) * y, (0, 1), 1)
        return solve(problem, **inputs, **TIGHT).y_final.sum()

    with pytest.raises(TypeError, match=r"t_eval is traced by JAX.*make it with NumPy"):
        transform(lambda t: solve(RELAXATION, t_eval=[0.5, t]).y.sum())(1.0)
    for function in (
        read,
        lambda w: solve(RELAXATION.replace(args=(w, 0.5))).y_final.sum(),
        lambda w: eg.jax.elementwise(lambda x: x * w.item())(w),
    ):
        with pytest.raises(TypeError, match=r"the model reads a value that JAX traces.*shared="):
            transform(function)(1.0)
    named = transform(lambda w: read(w, shared={"w": w}))
    assert_trees_close(named(2.0), transform(lambda w: jnp.exp(-w) + np.float32(0))(2.0))


def test_a_second_derivative_is_refused_by_name():
    def loss(k):
        return eg.jax.solve(RELAXATION, shared={"k": k}).y_final.sum()

    with pytest.raises(ValueError, match="first derivatives only"):
        jax.grad(jax.grad(loss))(1.0)
