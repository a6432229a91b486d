"""Reads a model and runs it on the interpreter, to compare with running it in Python."""

import math

import numpy as np

from ensemblegpu import ir
from ensemblegpu.frontend import ModelReader
from ensemblegpu.ir.autodiff.forward import jvp
from ensemblegpu.kernel.analysis.decisions import find_decisions
from ensemblegpu.kernel.analysis.switches import find_switches


class Compiled:
    def __init__(self, model, states, args=(), real=ir.F64, use_textures=False):
        reader = ModelReader(real, args, [model], textures=use_textures)
        self.traced = reader.read(model, role="fun", states=states)
        self.function = self.traced.function
        ir.verify(self.function)
        self.data = dict(reader.textures)
        for name, held in reader.inputs.items():
            self.data[name] = np.ascontiguousarray(held.values, real.dtype)

    def __call__(self, t, y):
        """The model's value, or None if it fails."""
        *values, failed = ir.interpret_items(self.function, [t, *y], self.data)
        values = np.array(values, float).view(complex if self.traced.is_complex else float)
        return None if failed else values.reshape(self.traced.shape)[()]

    def slope(self, t, y, direction):
        """The derivative of the model's first value along a direction in the state."""

        def tangent(*point):
            found = jvp(self.function, point, [[None, *map(float, direction)]])[1][0][0]
            return [ir.const(0, ir.F64) if found is None else found]

        derivative = ir.function("slope", self.function.signature, tangent)
        return ir.interpret(derivative, [t, *y], self.data)[0]

    def stops(self, start, end):
        finder, direction = find_switches([self.function]), math.copysign(1, end - start)
        found = [start]
        while finder is not None and direction * found[-1] < direction * end:
            found += ir.interpret(finder, [found[-1] + direction * 1e-13, direction], self.data)
        return found[1:-1]

    def jumps(self):
        return [x for x in find_decisions(ir.without_calls(self.function)) if x.can_jump]


def assert_agrees(model, points, args=(), rtol=1e-12, atol=1e-13):
    """At each state, the model has Python's shape and values, or fails where Python raises."""
    compiled = Compiled(model, len(points[0]), args)
    for y in np.array(points, float):
        ours = compiled(0.0, y)
        try:
            with np.errstate(all="ignore"):
                expected = np.asarray(model(0.0, y.copy(), *args))
        except ValueError:
            assert ours is None, f"Python raises at {y}"
            continue
        assert ours is not None, f"Python does not raise at {y}"
        assert ours.shape == expected.shape
        np.testing.assert_allclose(ours, expected, rtol, atol, err_msg=f"at {y}")
    return compiled
