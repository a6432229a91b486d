"""Compares the reading of a model in JAX or PyTorch with the framework's own 64-bit result."""

import numpy as np

from ..harness import Model, random_points


def assert_reads(function, exact, states=4, *, compares=True):
    """`exact(t, y)` runs the real function. The comparison before compiling must pass too."""
    model, points = Model(function, states), random_points(states, 3)
    for t, y in points:
        np.testing.assert_allclose(model(t, y).ravel(), np.ravel(exact(t, y)), 1e-11, 1e-13)
    if compares:
        model.reader.check(model.traced, [(*points[0], {})])
