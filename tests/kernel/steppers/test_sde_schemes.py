"""One step of each method, against the expansions that define its order. Nothing is sampled."""

import itertools

import numpy as np
import pytest

from ensemblegpu import ir
from ensemblegpu.kernel.steppers.methods import find_method
from ensemblegpu.kernel.steppers.stepper import Cell, Point
from ensemblegpu.kernel.steppers.stochastic import Scheme, Stochastic, check_noise
from ensemblegpu.kernel.vectors import Vector

from .noisy import METHODS, compiled, model, system_of

START = (0.3, 0.7, -0.4, 1.1)


def step_function(method, system):
    """`(t, *x, h, *ξ) -> (*x_new, failed)`, where ξ is ΔW / √|h|."""
    scheme, width = Scheme(method, system), system.width

    def step(t, *operands):
        x, h, normals = operands[:width], operands[width], operands[width + 1 :]
        with system.watching_failures() as failed:
            new, _ = scheme.advance(Point(t, Vector.of(x), None), h, Vector.of(normals))
        return [*new, failed.get()]

    return ir.function("step", [system.real] * (2 + width + scheme.processes), step)


def drift(t, x, y, z):
    return [t * y - x * x * z, x - y * y * y + t * t, x * y - z]


def diagonal(t, x, y, z):
    return [x * x * z / 2 + t, t * y + z * z - y * y, 0]


def scalar(t, x, y, z):
    return [[x * y + t], [z - x * x], [y / 2]]


def general(t, x, y, z):
    return [[x * y, t + z], [0, y * x], [z, 0]]


NOISES = {diagonal: (3,), scalar: (3, 1), general: (3, 2)}


def local_weak_errors(name, diffusion, stratonovich, steps):
    """How far E φ after one step is from φ + h Lφ + h²/2 L²φ, L being the SDE's generator."""
    sympy = pytest.importorskip("sympy")
    t, *y = symbols = sympy.symbols("t x y z")
    shape, sign = NOISES[diffusion], int(np.sign(steps[0]))
    g = sympy.diag(*diffusion(*symbols)) if len(shape) == 1 else sympy.Matrix(diffusion(*symbols))
    f = sympy.Matrix(drift(*symbols)) * sign
    for j in range(g.cols * stratonovich):
        f += g[:, j].jacobian(y) * g[:, j] / 2
    covariance = g * g.T

    def generator(u):
        second = sum(covariance[i, j] * u.diff(y[i], y[j]) for i in range(3) for j in range(3))
        return sympy.expand(sign * u.diff(t) + f.dot([u.diff(x) for x in y]) + second / 2)

    def observable(x, y, z):
        return x**2 * y**2 + x**3 + y * z + z**2

    series = [observable(*y), generator(observable(*y))]
    series.append(generator(series[1]) / 2)
    series = [float(term.subs(zip(symbols, START, strict=True))) for term in series]

    system = system_of(drift, diffusion, shape, stratonovich=stratonovich)
    step = step_function(find_method(name), system)
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    errors = []
    for h in steps:
        mean = 0.0
        for picks in itertools.product(range(5), repeat=min(shape[-1], 2)):
            noise = [*nodes[list(picks)], 0][: shape[-1]]
            *state, _ = ir.interpret(step, [*START, h, *noise])
            mean += np.prod(weights[list(picks)] / weights.sum()) * observable(*state)
        errors.append(mean - np.polyval(series[::-1], abs(h)))
    return errors


@pytest.mark.parametrize(
    ("stratonovich", "sign"), [(False, 1), (True, -1)], ids=["ito", "stratonovich-backward"]
)
@pytest.mark.parametrize(
    ("name", "diffusion"),
    [
        *itertools.product(METHODS, [diagonal]),
        *itertools.product(["Milstein", "SIEA"], [scalar]),
        *itertools.product(["EulerMaruyama", "Heun"], [general]),
    ],
)
def test_local_weak_error_on_a_nonlinear_coupled_system(name, diffusion, stratonovich, sign):
    coarse, fine = local_weak_errors(name, diffusion, stratonovich, [sign * 1e-3, sign * 5e-4])
    assert np.log2(coarse / fine) == pytest.approx(find_method(name).order + 1, abs=0.05)


@pytest.mark.parametrize("diffusion", [general, lambda t, x, y, z: [x * y, x, 0]])
def test_siea_would_lose_its_order_on_the_noise_that_it_refuses(diffusion, monkeypatch):
    monkeypatch.setitem(NOISES, diffusion, NOISES.get(diffusion, (3,)))
    coarse, fine = local_weak_errors("SIEA", diffusion, False, [1e-4, 5e-5])
    assert np.log2(coarse / fine) < 2.1


@pytest.mark.parametrize("name", ["Milstein", "SIEA"])
@pytest.mark.parametrize(
    ("diffusion", "shape", "cause"),
    [
        (general, (3, 2), "2 Wiener processes drive state 0"),
        (lambda t, x, y, z: [x, y * z, 1], (3,), "state 1 depends on state 2"),
        (lambda t, x, y, z: [[z, 0], [1, 0], [0, 1]], (3, 2), "state 0 depends on state 2"),
    ],
)
def test_noise_that_is_not_diagonal_is_refused_with_a_remedy(name, diffusion, shape, cause):
    with pytest.raises(ValueError, match=f"{name}.*{cause}.*Use method='Heun'"):
        check_noise(find_method(name), model(diffusion, 3), shape)
    for remedy in ("Heun", "EM"):
        check_noise(find_method(remedy), model(diffusion, 3), shape)


def test_zeros_of_the_diffusion_cost_nothing_however_they_are_written():
    def multiplied_out(t, x, y, z):
        return [[x, 0 * y, 0], [-(0 * x) / z, y, 0 * z + y * 0], [0, 0, 0 * x]]

    check_noise(find_method("SIEA"), model(multiplied_out, 3), (3, 3))
    method = find_method("Milstein")
    matrix = step_function(method, system_of(drift, multiplied_out, (3, 3)))
    vector = step_function(method, system_of(drift, lambda t, x, y, z: [x, y, 0], (3,)))
    assert ir.fingerprint(matrix) == ir.fingerprint(vector)


@pytest.mark.parametrize("name", METHODS)
def test_a_whole_cell_has_the_same_bits_whether_or_not_it_might_have_been_split(name):
    begin, end, h = (ir.argument(each, ir.F32) for each in ("begin", "end", "h"))

    def step(part):
        system = system_of(drift, diagonal, (3,), ir.F32, stratonovich=True)
        stepper = Stochastic(find_method(name), system, None, adaptive=False)
        stepper.start()
        z = Vector.of(ir.cast(ir.MEMBER + i, ir.F32) / 1000 for i in range(3))
        taken = stepper.attempt(Point(begin, z, None), h, Cell(ir.const(4, ir.I32), h, part))
        return [*taken.z, *taken.sampler(end)(end / 3)]

    whole, general = (
        compiled(lambda part=part: step(part))(1000, begin=0.0, end=1.0, h=0.01)
        for part in (None, (begin, end))
    )
    assert np.array_equal(whole, general)
