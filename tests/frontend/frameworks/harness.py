"""Compares the reading of a model in JAX or PyTorch with the framework's own 64-bit result."""

import numpy as np

from ..harness import Model, random_points


def assert_reads(function, exact, states=4, args=(), rtol=1e-11):
    """`exact(t, y)` runs the real function. The comparison before compiling must pass too."""
    model, points = Model(function, states, args), random_points(states, 3)
    for t, y in points:
        np.testing.assert_allclose(model(t, y).ravel(), np.ravel(exact(t, y)), rtol, 1e-13)
    model.reader.check(model.traced, [(*points[0], {})])
    return model
