"""Reads a function and compares the IR, on the interpreter, with the function itself."""

import copy

import numpy as np

from ensemblegpu import ir
from ensemblegpu.frontend import ModelReader


class Model:
    def __init__(self, function, states, args=(), *, real=ir.F64, complex_state=False, **options):
        self.function, self.args, self.real = function, args, real
        self.dtype = complex if complex_state else float
        self.reader = ModelReader(real, args, [function], **options)
        self.traced = self.reader.read(
            function, role="fun", states=states, complex_state=complex_state
        )
        ir.verify(self.traced.function)

    def buffers(self, rows=None):
        return {
            name: np.ravel((rows or {}).get(held.swept, held.values)).astype(self.real.dtype)
            for name, held in self.reader.inputs.items()
        }

    def __call__(self, t, y, rows=None):
        """The values, or None where the model fails."""
        operands = [t, *np.array(y, self.dtype).view(float)]
        *values, failed = ir.interpret_items(self.traced.function, operands, self.buffers(rows))
        values = np.array(values, float)
        values = values.view(complex) if self.traced.is_complex else values
        return None if failed else values.reshape(self.traced.shape)

    def in_python(self, t, y):
        try:
            with np.errstate(all="ignore"):
                state, args = np.array(y, self.dtype), copy.deepcopy(self.args)
                return np.array(self.function(np.float64(t), state, *args)) * 1.0
        except (ArithmeticError, LookupError, ValueError, TypeError, NameError, AssertionError):
            return None

    @property
    def size(self):
        return sum(1 for _ in ir.walk(self.traced.function.body))

    def assert_matches(self, points, rtol=1e-11):
        """Returns how many points have values, so that a test can tell that some do."""
        compared = 0
        for t, y in points:
            expected, actual = self.in_python(t, y), self(t, y)
            assert (expected is None) == (actual is None), (t, y, expected, actual)
            if expected is not None:
                scale = np.max(np.abs(expected[np.isfinite(expected)]), initial=0)
                assert actual.shape == expected.shape
                np.testing.assert_allclose(
                    actual, expected, rtol, 1e-13 * scale, err_msg=f"{t} {y}"
                )
                compared += 1
        return compared


def random_points(states, count=12, low=-2.0, high=2.0, span=(0.0, 6.0), seed=0):
    random = np.random.default_rng(seed)
    return [(random.uniform(*span), random.uniform(low, high, states)) for _ in range(count)]


def assert_same_as_python(function, states=4, args=(), **ranges):
    model = Model(function, states, args)
    points = random_points(states, **ranges)
    assert model.assert_matches(points) > 0
    model.reader.check(model.traced, [(*points[0], {})])
    return model
