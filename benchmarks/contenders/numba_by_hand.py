"""Hand-written Numba: one member at a time on every core, its state in registers, fast-math on."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numba.extending import overload

from .. import large_models, models
from ..references import neuron_pieces
from . import Trial, dopri5
from .tsit5 import ERROR, A

_FAST = {"fastmath": True, "error_model": "numpy", "nogil": True}
_jit = numba.njit(**_FAST)
_inline = numba.njit(forceinline=True, **_FAST)
_CHUNK = 64  # members differ in cost, so threads take them from a queue

_models = models.with_namespace(np)
for _name in ("lorenz", "membrane", "gate", "m_rates", "h_rates", "n_rates", "vilar"):
    setattr(_models, _name, _inline(getattr(_models, _name)))
_pieces = _inline(neuron_pieces)


def _add(y, a, k):
    """y + a * k, for tuples."""
    return tuple(x + a * slope for x, slope in zip(y, k, strict=True))


@overload(_add, jit_options=_FAST)
def _add_in_registers(y, a, k):
    if len(y) == 3:
        return lambda y, a, k: (y[0] + a * k[0], y[1] + a * k[1], y[2] + a * k[2])
    return lambda y, a, k: (y[0] + a * k[0], y[1] + a * k[1], y[2] + a * k[2], y[3] + a * k[3])


@_inline
def _combine(y, h, weights, slopes):
    for j in range(len(weights)):
        y = _add(y, h * weights[j], slopes[j])
    return y


def _tsit5(f, zero):
    """An adaptive solver for an autonomous model `f`, whose states look like `zero`."""
    a2, a3, a4, a5, a6, b = A

    @_jit
    def solve(span, y, args, rtol, atol):
        t, end = span
        h, k1 = 1e-3, f(t, y, *args)
        while t < end:
            h = min(h, end - t)
            k2 = f(t, _combine(y, h, a2, (k1,)), *args)
            k3 = f(t, _combine(y, h, a3, (k1, k2)), *args)
            k4 = f(t, _combine(y, h, a4, (k1, k2, k3)), *args)
            k5 = f(t, _combine(y, h, a5, (k1, k2, k3, k4)), *args)
            k6 = f(t, _combine(y, h, a6, (k1, k2, k3, k4, k5)), *args)
            new = _combine(y, h, b, (k1, k2, k3, k4, k5, k6))
            k7 = f(t, new, *args)
            error = _combine(zero, h, ERROR, (k1, k2, k3, k4, k5, k6, k7))
            square = 1e-20
            for i in range(len(y)):
                square += (error[i] / (atol + rtol * max(abs(y[i]), abs(new[i])))) ** 2 / len(y)
            if square <= 1:
                t, y, k1 = t + h, new, k7
            h *= min(10.0, max(0.2, 0.9 * square**-0.1))
        return y

    return solve


_solve_lorenz = _tsit5(_models.lorenz, (0.0,) * 3)
_solve_membrane = _tsit5(_models.membrane, (0.0,) * 4)


@numba.njit(parallel=True, **_FAST)
def _lorenz(y0, sigma, rho, beta, ends, rtol, atol):
    final = np.empty((len(rho), 3))
    for i in numba.prange(len(rho)):
        final[i] = _solve_lorenz((0.0, ends[i]), y0, (sigma, rho[i], beta), rtol, atol)
    return final


@_jit
def _one_neuron(y, span, amplitude, rtol, atol):
    for piece, applied in _pieces(span[0], span[1], amplitude):
        y = _solve_membrane(piece, y, (applied,), rtol, atol)
    return y


@numba.njit(parallel=True, **_FAST)
def _neurons(y0, span, amplitudes, rtol, atol):
    final = np.empty((len(amplitudes), 4))
    for i in numba.prange(len(amplitudes)):
        final[i] = _one_neuron(y0, span, amplitudes[i], rtol, atol)
    return final


@_jit
def _heat_slope(y: np.ndarray, K: float, d: np.ndarray) -> None:
    # Counting from 0 spares Numba's test for negative indices, so the loop is vectorised.
    for i in range(len(y) - 2):
        d[i + 1] = K * (y[i] - 2 * y[i + 1] + y[i + 2]) + y[i + 1] * (1 - y[i + 1])


@_inline
def _stage(out: np.ndarray, y: np.ndarray, h: float, weights: tuple, slopes: np.ndarray) -> None:
    for i in range(len(y)):
        total = 0.0
        for j in range(len(weights)):
            total += weights[j] * slopes[j, i]
        out[i] = y[i] + h * total


_RK45 = dopri5.A


@_jit
def _heat(y0: np.ndarray, Ks: np.ndarray, h: float, steps: int) -> np.ndarray:
    final, k = np.empty((len(Ks), len(y0))), np.zeros((6, len(y0)))
    y, stage = np.empty_like(y0), np.empty_like(y0)
    for member, K in enumerate(Ks):
        y[:] = y0
        for _ in range(steps):
            _heat_slope(y, K, k[0])
            _stage(stage, y, h, _RK45[0], k)
            _heat_slope(stage, K, k[1])
            _stage(stage, y, h, _RK45[1], k)
            _heat_slope(stage, K, k[2])
            _stage(stage, y, h, _RK45[2], k)
            _heat_slope(stage, K, k[3])
            _stage(stage, y, h, _RK45[3], k)
            _heat_slope(stage, K, k[4])
            _stage(stage, y, h, _RK45[4], k)
            _heat_slope(stage, K, k[5])
            _stage(stage, y, h, _RK45[5], k)
            y, stage = stage, y
        final[member] = y
    return final


@_inline
def _normal(generator):
    if generator is None:
        return np.float32(np.random.standard_normal())
    return generator.standard_normal(dtype=np.float32)


@_jit
def _growth(y, parameters, dt, steps, generator):
    for i in range(len(y)):
        drift, spread = parameters[i, 0] * dt, parameters[i, 1] * np.sqrt(dt)
        a, b, c = y[i]
        for _ in range(steps):
            a += a * (drift + spread * _normal(generator))
            b += b * (drift + spread * _normal(generator))
            c += c * (drift + spread * _normal(generator))
        y[i] = a, b, c


@_inline
def _change(birth, death, dt, spread, generator):
    up, down = np.sqrt(max(birth, np.float32(0))), np.sqrt(max(death, np.float32(0)))
    return (birth - death) * dt + spread * (up * _normal(generator) - down * _normal(generator))


@_jit
def _reaction(y, parameters, dt, steps, generator):
    zero, one = np.float32(0), np.float32(1)
    for i in range(len(y)):
        S, D, tau, v0, n, eta = parameters[i]
        s, A1, A2, A3 = y[i]
        rate, spread = one / tau, eta * np.sqrt(dt)
        for _ in range(steps):
            active = (S * max(s, zero)) ** n
            hill = active / (active + (D * max(A3, zero)) ** n + one)
            s, A1, A2, A3 = (
                s + _change(v0 + hill, s, dt, spread, generator),
                A1 + _change(s * rate, A1 * rate, dt, spread, generator),
                A2 + _change(A1 * rate, A2 * rate, dt, spread, generator),
                A3 + _change(A2 * rate, A3 * rate, dt, spread, generator),
            )
        y[i] = s, A1, A2, A3


def _stochastic(case, n, noise):
    """`noise` is "np.random", the usual source in Numba, or "Generator", its faster ziggurat."""
    advance = _growth if case.model is models.growth else _reaction
    inputs, threads = case.inputs(n), numba.get_num_threads()
    columns = [inputs.get(name, np.full(n, x, case.dtype)) for name, x in case.args.items()]
    parameters = np.array_split(np.stack(columns, axis=1), threads)
    y0 = inputs.get("y0", np.tile(np.array(case.y0, case.dtype), (n, 1)))
    generators = np.random.default_rng(0).spawn(threads)
    if noise == "np.random":
        generators = [None] * threads
    dt, pool = np.float32(case.options["dt"]), ThreadPoolExecutor(threads)

    def share(y, parameters, generator):
        advance(y, parameters, dt, case.steps, generator)

    def call():
        y = y0.copy()
        list(pool.map(share, np.array_split(y, threads), parameters, generators))
        return y

    return call


_VILAR_CHANGES = np.array(models.VILAR_CHANGES, float)


@_jit
def _vilar(y0, times, paths, generator):
    counts, sums = np.empty((paths, len(times), len(y0))), np.empty(len(_VILAR_CHANGES))
    for path in range(paths):
        Da, Dr, Ba, Br, Ma, Mr, A, R, C = y0
        t, saved = times[0], 0
        while saved < len(times):
            y, total = (Da, Dr, Ba, Br, Ma, Mr, A, R, C), 0.0
            for j, rate in enumerate(_models.vilar(t, y)):
                total += rate
                sums[j] = total
            t += generator.standard_exponential() / total
            while saved < len(times) and times[saved] < t:
                counts[path, saved] = y
                saved += 1
            # Counting has no branch to mispredict.
            level, fired = generator.random() * total, 0
            for j in range(15):
                fired += sums[j] <= level
            d = _VILAR_CHANGES[fired]
            Da, Dr, Ba, Br, Ma = Da + d[0], Dr + d[1], Ba + d[2], Br + d[3], Ma + d[4]
            Mr, A, R, C = Mr + d[5], A + d[6], R + d[7], C + d[8]
    return counts


def gillespie(case, n, seed=0):
    """The direct method for Vilar's oscillator, on one thread."""
    return _vilar(case.y0, case.options["t_eval"], n, np.random.default_rng(seed))


def prepare(case, n, backend, noise=None):
    if case.model is models.vilar:
        return Trial(functools.partial(gillespie, case, n))
    if case.diffusion is not None:
        return Trial(_stochastic(case, n, noise))
    if case.build is large_models.heat_by_loop:
        arguments = case.y0, case.inputs(n)["K"], case.options["dt"], case.steps
        return Trial(functools.partial(_heat, *arguments))
    inputs, tolerances = case.inputs(n), (case.options["rtol"], case.options["atol"])
    numba.set_parallel_chunksize(_CHUNK)
    if case.model is models.hodgkin_huxley:
        arguments = case.y0, case.t_span, inputs["amplitude"]
        return Trial(functools.partial(_neurons, *arguments, *tolerances))
    ends = inputs.get("t_span[1]", np.full(n, case.t_span[1]))
    arguments = case.y0, case.args["sigma"], inputs["rho"], case.args["beta"], ends
    return Trial(functools.partial(_lorenz, *arguments, *tolerances))
