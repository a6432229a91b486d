"""The right answers, from closed forms and from SciPy or Cantera at tight tolerances.

Each function takes a case and an ensemble's size, and returns what `Case.observe` should give.
"""

import functools
import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from . import models, stiff_models

if TYPE_CHECKING:
    from .cases import Case

PROBES, NETWORK_PROBES = 32, 4
REACTION_ROWS = 3 * 4**5
MEASUREMENTS, VILAR_PATHS = 50, 256
_TINY_STEP = 1e-30  # for derivatives by the complex step
_HERE = Path(__file__).parent
# Those of the headline cases, so that a short run spends its time on measuring.
STORED = _HERE / "stored_references.npz"


@functools.cache
def _cache_folder():
    names = "models", "large_models", "stiff_models", "cases", "references"
    names += "contenders/cantera_reactor", "contenders/numba_by_hand", "sbml/published_models"
    sources = b"".join((_HERE / f"{name}.py").read_bytes() for name in names)
    return _HERE.parent / "build" / "references" / hashlib.sha256(sources).hexdigest()[:12]


def name_of(case: "Case", size: int) -> str:
    return f"{case.shares or case.name}-{len(case.y0)}-{size}"


def cached(case, n):
    """The case's reference: stored, or computed once for each version of its sources."""
    size = min(n, case.distinct)
    with np.load(STORED) as stored:
        if (name := name_of(case, size)) in stored:
            return stored[name]
    path = _cache_folder() / f"{name}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")
        np.save(partial, case.reference(case, size))
        partial.replace(path)
    return np.load(path)


def _solve(fun, t_span, y0, args, method="DOP853", rtol=1e-13, atol=1e-14, **options):
    from scipy.integrate import solve_ivp

    solution = solve_ivp(fun, t_span, y0, method, args=args, rtol=rtol, atol=atol, **options)
    if not solution.success:
        raise RuntimeError(f"the reference failed: {solution.message}")
    return solution.y.T


def _integrate(*arguments, **options):
    return _solve(*arguments, **options)[-1]


def final_states(case, n, **options):
    return np.array([_integrate(case.model, *member, **options) for member in case.members(n)])


stiff_final_states = functools.partial(final_states, method="LSODA", rtol=1e-12, atol=1e-18)


def heat(case: "Case", n: int) -> np.ndarray:
    """By slices, since the model's loop would take SciPy minutes."""

    def rhs(t: float, y: np.ndarray, K: float) -> np.ndarray:
        return np.pad(K * np.diff(y, 2) + y[1:-1] * (1 - y[1:-1]), 1)

    return final_states(replace(case, model=rhs), n)


def ignition_delays(case: "Case", n: int) -> np.ndarray:
    from .contenders.cantera_reactor import delay_solver

    inputs = case.inputs(n)
    return delay_solver(case.model_size, rtol=1e-12, atol=1e-20)(inputs["T0"], inputs["P"])


def _binding(case: "Case", k: np.ndarray) -> np.ndarray:
    """One member's saved states. The largest network needs a sparse solver, and few digits."""
    from scipy import sparse

    n = case.model_size
    b, c, *_ = stiff_models.wiring(n)
    changes, a, dense = stiff_models.stoichiometry(b, c), np.arange(n), n < 1000

    def jacobian(t: float, y: np.ndarray, k: np.ndarray) -> object:
        slopes = np.r_[k[2] * y[b], k[2] * y, -k[3]], (np.tile(a, 3), np.r_[a, b, c])
        matrix = changes @ sparse.csr_array(slopes, (n, n)) - sparse.diags(k[1])
        return matrix.toarray() if dense else matrix

    method, rtol = ("LSODA", 1e-12) if dense else ("BDF", 1e-7)
    options = {"jac": jacobian, "t_eval": case.options.get("t_eval")}
    return _solve(case.model, case.t_span, case.y0, (k,), method, rtol, rtol / 100, **options)


def binding_states(case: "Case", n: int) -> np.ndarray:
    return np.array([_binding(case, k) for k in case.inputs(n)["k"]])


def published_states(case: "Case", n: int) -> np.ndarray:
    from .contenders.roadrunner_loop import published_solver

    atol = case.scale * 1e-12
    return published_solver(case.model, case.options["t_eval"], 1e-11, atol)(case.inputs(n))


def rate_directions(case: "Case") -> np.ndarray:
    """A gradient in the logarithms of the rates is checked along these."""
    return np.random.default_rng(0).uniform(-1, 1, (3, *case.args["k"].shape))


def binding_gradient(case: "Case", n: int) -> np.ndarray:
    """By central differences."""

    def slope(k: np.ndarray, direction: np.ndarray, h: float = 3e-4) -> float:
        above, below = (_binding(case, k * np.exp(x * direction))[-1].sum() for x in (h, -h))
        return (above - below) / (2 * h)

    return np.array([[slope(k, d) for d in rate_directions(case)] for k in case.inputs(n)["k"]])


def binding_steady_states(case: "Case", n: int) -> np.ndarray:
    """By a solve that lasts for hundreds of the slowest time constant."""
    long = replace(case, t_span=(0.0, 1e6))
    return np.array([_binding(long, k)[-1] for k in case.inputs(n)["k"]])


def likelihoods(case: "Case", n: int) -> np.ndarray:
    times, measured = models.measurements(MEASUREMENTS)
    rates = [x[:, None] for x in case.inputs(n).values()]
    body = models.oral_exact(times, *rates)
    return models.log_likelihood(times, (None, body), *rates, measured).sum(axis=1)


def samples(case: "Case", n: int) -> np.ndarray:
    inputs = case.inputs(n)
    return models.oral_exact(inputs["times"], *(inputs[name][:, None] for name in case.args))


def anomalies(case: "Case", n: int) -> np.ndarray:
    from scipy.optimize import brentq

    return np.array(
        [[brentq(case.model, -1, 8, args, xtol=1e-16)] for _, _, args in case.members(n)]
    )


def mean_counts(states: np.ndarray) -> np.ndarray:
    """Over the paths and the times."""
    return states.mean(axis=(0, 1), dtype=float)


def vilar_counts(case: "Case", n: int) -> np.ndarray:
    """There is no closed form: the hand-written simulation, with a seed of its own."""
    from .contenders.numba_by_hand import gillespie

    return mean_counts(gillespie(case, n, seed=1))


def mackey_glass(case: "Case", n: int) -> np.ndarray:
    """By the method of steps, with all members as one system."""
    from scipy.integrate import solve_ivp

    def rhs(t: float, y: np.ndarray, past: Callable) -> np.ndarray:
        return case.model(t, y, past, gains)

    gains, y = case.inputs(n)["gain"], np.full(n, case.y0[0])
    past, (first, last) = lambda t, history=y: history, case.t_span
    for start in np.arange(first, last, models.DELAY):
        span = start, min(start + models.DELAY, last)
        options = {"args": (past,), "rtol": 1e-13, "atol": 1e-14, "dense_output": True}
        piece = solve_ivp(rhs, span, y, "DOP853", **options)
        past, y = piece.sol, piece.y[:, -1]
    return y[:, None]


def neuron(case, n):
    states = []
    for (start, end), y, (amplitude,) in case.members(n):
        for piece, applied in neuron_pieces(start, end, amplitude):
            y = _integrate(models.membrane, piece, y, (applied,), rtol=1e-11, atol=1e-12)
        states.append(y)
    return np.array(states)


def neuron_pieces(start, end, amplitude):
    """The spans over which the neuron's current is constant, each with its current."""
    on, off = models.PULSE
    return ((start, on), 0.0), ((on, off), amplitude), ((off, end), 0.0)


def ball(case, n):
    """Each member ends at the top of the flight after its tenth impact."""
    return np.array([[y0[0] * e**20, 0.0] for _, y0, (e,) in case.members(n)])


def lorenz_gradient(case, n):
    def derivative(t_span, y0, args):
        return _integrate(case.model, t_span, y0 + 0j, args).sum().imag / _TINY_STEP

    nudges = 1j * _TINY_STEP * np.eye(3)
    return np.array(
        [
            [derivative(t_span, y0, tuple(args + nudge)) for nudge in nudges]
            for t_span, y0, args in case.members(n)
        ]
    )


def network_gradient(case, n):
    """The mean over the members, for one weight after another."""
    weights = list(case.args.values())
    flat = np.concatenate([w.ravel() for w in weights])
    ends = np.cumsum([w.size for w in weights])[:-1]
    start = case.inputs(n)["y0"].T.ravel() + 0j

    def all_members(t, y, *weights):
        return models.network(t, y.reshape(2, -1), *weights).ravel()

    gradient = []
    for nudged in flat + 1j * _TINY_STEP * np.eye(flat.size):
        pieces = zip(np.split(nudged, ends), weights, strict=True)
        args = tuple(piece.reshape(len(w), -1) for piece, w in pieces)
        gradient.append(_integrate(all_members, case.t_span, start, args).sum().imag)
    return np.array(gradient) / _TINY_STEP / n


def hm_lstm(case, n):
    """The value, then the gradients in c, f, i and g."""
    *arrays, z, zb, cotangent = (x.astype(complex) for x in case.inputs(n).values())

    def cell(arrays):
        return models.hm_lstm_masked(np, models.sigmoid, *arrays, z, zb)

    results = [cell(arrays).real]
    for nudged in arrays:
        value = cell([x + 1j * _TINY_STEP * (x is nudged) for x in arrays])
        results.append(cotangent.real * value.imag / _TINY_STEP)
    return np.stack(results, axis=1)


def moments(states):
    return np.stack([states.mean(axis=0, dtype=float), states.std(axis=0, dtype=float)])


def growth_moments(case, n):
    rate, volatility = case.args.values()
    t = case.t_span[1]
    mean = np.array(case.y0) * np.exp(rate * t)
    return np.stack([mean, mean * np.sqrt(np.expm1(volatility**2 * t))])


def reaction_moments(case, n):
    """There is no closed form: the same scheme in float64, with NumPy's noise."""
    inputs, dt = case.inputs(n), case.options["dt"]
    *parameters, eta = (inputs[name].astype(float) for name in case.args)
    y, rng = inputs["y0"].T.astype(float), np.random.default_rng(0)
    for _ in range(case.steps):
        amounts = dt * np.array(models.reaction_rates(y, *parameters))
        amounts += eta * np.sqrt(np.maximum(amounts, 0)) * rng.standard_normal(amounts.shape)
        y = y + amounts[0] - amounts[1]
    return moments(y.T)


def relaxation_mean(case, n):
    """Over rates and sources uniform in [1, 2], from y = 0."""
    from scipy.integrate import quad

    return np.array([1.5 * quad(lambda k: -np.expm1(-k * case.t_span[1]) / k, 1, 2)[0]])


def wind_table():
    """The axes and the values of an eastward wind."""
    axis = np.linspace(0, 1000, 64)
    x, y, z = np.meshgrid(axis, axis, axis, indexing="ij")
    return (axis, axis, axis), z / 50 + 3 * np.sin(x / 80) * np.cos(y / 60 + z / 90)


def falling_body(case, n):
    from scipy.ndimage import map_coordinates

    (axis, *_), values = wind_table()

    def wind(*point):
        return map_coordinates(values, np.c_[list(point)] / axis[1], order=1, mode="nearest")[0]

    return np.array(
        [
            _integrate(case.model, t_span, y0, (drag, wind), "RK45", rtol=1e-9, atol=1e-9)
            for t_span, y0, (drag,) in case.members(n)
        ]
    )
