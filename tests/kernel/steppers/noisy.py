"""Problems with closed forms, and a way to run pieces of the steppers without the driver."""

import numpy as np

import ensemblegpu as eg
from ensemblegpu import ir
from ensemblegpu.backends import cpu
from ensemblegpu.kernel.model.directions import Directions
from ensemblegpu.kernel.model.model import Model
from ensemblegpu.kernel.model.system import System

METHODS = ["EulerMaruyama", "Milstein", "Heun", "SIEA"]


def model(formula, states, real=ir.F64):
    """The model of `formula(t, *y)`, which gives a list or a list of lists."""

    def body(*params):
        rows = [row if isinstance(row, list) else [row] for row in formula(*params)]
        return [*(ir.as_node(x, real) for row in rows for x in row), ir.FALSE]

    return Model(ir.function("model", [real] * (1 + states), body))


def system_of(drift, diffusion, shape, real=ir.F64, stratonovich=False):
    states = shape[0]
    return System(
        model(drift, states, real),
        states,
        Directions(),
        diffusion=model(diffusion, states, real),
        noise_shape=shape,
        stratonovich=stratonovich,
    )


def compiled(emit):
    """A function that gives, in a row for each member, the values that `emit()` returns."""
    with ir.KernelBuilder().active() as builder, builder.start():
        values = list(emit())
        out = ir.buffer("out", values[0].type, writable=True)
        for i, value in enumerate(values):
            out[ir.MEMBER * len(values) + i] = value
    kernel = ir.lower(builder.kernel("harness"))
    ir.verify(kernel)
    program = cpu.open(cpu.devices()[0]).compile(kernel)

    def run(count, seed=1, first_member=0, **arguments):
        result = np.empty((count, len(values)), out.type.dtype)
        keys = {"seed_low": seed % 2**32, "seed_high": seed >> 32, "first_member": first_member}
        program.run(count, {"out": result, **keys, **kernel.data, **arguments})
        return result

    return run


def assert_covariance(samples, expected):
    """Zero mean and the expected covariance, each entry to five standard errors of a Gaussian."""
    count, variances = len(samples), np.diag(expected)
    assert np.all(abs(samples.mean(axis=0)) <= 5 * np.sqrt(variances / count) + 1e-12)
    error = np.sqrt((np.outer(variances, variances) + np.square(expected)) / count)
    assert np.all(abs(samples.T @ samples / count - expected) <= 5 * error + 1e-12)


def solve(problem, method=None, **options):
    return eg.solve_ensemble(problem, method, **{"seed": 1, "backend": "cpu", **options})


def geometric(rate, volatility, t_span=(0, 1), **options):
    """Two independent geometric Brownian motions that start at 1."""
    return eg.SDEProblem(
        lambda t, y, rate, volatility: rate * y,
        lambda t, y, rate, volatility: volatility * y,
        t_span,
        [1.0, 1.0],
        args=(rate, volatility),
        **options,
    )


def wiener(problem):
    """The two Wiener processes that drive a problem."""
    return eg.SDEProblem(
        lambda t, y: [0, 0], lambda t, y: [1, 1], problem.t_span, [0, 0], paths=problem.paths
    )
