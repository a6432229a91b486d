"""diffrax under `jit` and `vmap`, keeping only the final states."""

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np

from .. import models
from . import Trial
from .jax_by_hand import configure

_models = models.with_namespace(jnp)


def _pulsed_membrane(t, y, amplitude):
    on, off = models.PULSE
    return _models.membrane(t, y, jnp.where((on <= t) & (t <= off), amplitude, 0.0))


def _terms(case, key, pack):
    pulsed = case.model is models.hodgkin_huxley
    model = _pulsed_membrane if pulsed else getattr(_models, case.model.__name__)
    drift = diffrax.ODETerm(lambda t, y, args: pack(model(t, y, *args)))
    if case.diffusion is None:
        return drift
    diffusion = getattr(_models, case.diffusion.__name__)
    shape = np.shape(case.diffusion(0.0, np.array(case.y0), *case.args.values()))
    operator = lineax.DiagonalLinearOperator if len(shape) == 1 else jnp.asarray
    # The fastest of diffrax's paths, which is right for fixed steps.
    path = diffrax.UnsafeBrownianPath(shape[-1:], key)
    noise = diffrax.ControlTerm(lambda t, y, args: operator(diffusion(t, y, *args)), path)
    return diffrax.MultiTerm(drift, noise)


def _stepping(case):
    options = case.options
    solver = {"Tsit5": diffrax.Tsit5, "EulerMaruyama": diffrax.Euler, "Rodas5P": diffrax.Kvaerno5}
    stepping = {"solver": solver[options["method"]]()}
    if "dt" in options:
        return stepping | {"dt0": options["dt"], "max_steps": case.steps + 8}
    jumps = jnp.array(models.PULSE) if case.model is models.hodgkin_huxley else None
    controller = diffrax.PIDController(options["rtol"], options["atol"], jump_ts=jumps)
    return stepping | {"dt0": None, "stepsize_controller": controller}


def _member_solver(case, pack=jnp.asarray, **options):
    """From one member's inputs, by name, to its final state."""

    def solve(own, key=None):
        solution = diffrax.diffeqsolve(
            _terms(case, key, pack),
            t0=case.t_span[0],
            t1=own.get("t_span[1]", case.t_span[1]),
            y0=pack(own.get("y0", case.y0)),
            args=tuple(own.get(name, default) for name, default in case.args.items()),
            throw=False,
            **_stepping(case),
            **options,
        )
        return jnp.asarray(solution.ys).ravel()

    return solve


def _final_states(case, n, state):
    """`state` is "array" or "tuple"; a tuple gives `vmap` one contiguous array for each state."""
    pack = tuple if state == "tuple" else jnp.asarray
    solve = jax.vmap(_member_solver(case, pack, adjoint=diffrax.ForwardMode()))
    if case.diffusion is None:
        return solve
    return lambda inputs: solve(inputs, jax.random.split(jax.random.key(0), n))


def _gradients(case, mode):
    """In the swept inputs, or in the arguments if only `y0` is swept."""
    if mode == "forward":
        derivative, options = jax.jacfwd, {"adjoint": diffrax.ForwardMode()}
    else:  # 128 steps are enough here, and so none has to be recomputed
        adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints=128)
        derivative, options = jax.grad, {"adjoint": adjoint, "max_steps": 128}
    solve = _member_solver(case, **options)

    def per_member(inputs):
        gradient = jax.vmap(derivative(lambda own: solve(own).sum()))(inputs)
        return jnp.stack([gradient[name] for name in case.args], axis=1)

    def shared(inputs):
        def loss(weights):
            return jax.vmap(lambda own: solve(own | weights).sum())(inputs).mean()

        gradient = derivative(loss)(case.args)
        return jnp.concatenate([gradient[name].ravel() for name in case.args])

    return shared if case.model is models.network else per_member


def prepare(case, n, backend, mode=None, state="array"):
    configure(case, backend)
    inputs = case.inputs(n)
    compiled = jax.jit(_gradients(case, mode) if mode else _final_states(case, n, state))
    return Trial(lambda: np.asarray(compiled(inputs)))
