"""Small problems whose gradients are known in closed form."""

import numpy as np

import ensemblegpu as eg


def relaxation(t, y, k, level):
    return -k * (y - level)


def rotation(t, y, omega):
    return 1j * omega * y


def fall(t, y, g):
    return [y[1], -g]


RELAXATION = eg.ODEProblem(relaxation, (0, 1), [1.0, 3.0], (1.0, 0.5))
ROTATION = eg.ODEProblem(rotation, (0, 1), [1 + 0j], (1.0,))
FALL = eg.ODEProblem(
    fall, (0, 10), [1, 0], (9.8,), events=[eg.Event(lambda t, y, g: y[0], terminal=True)]
)
GROWTH = eg.SDEProblem(lambda t, y, a: a * y, lambda t, y, a: 0.3 * y, (0, 1), 1, (0.5,), paths=3)
TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def relaxed(library, k, level, t=1.0):
    """The final states of `RELAXATION`, for a sweep of k."""
    return level + (library.asarray(np.float32([1, 3])) - level) * library.exp(-k * t)[:, None]
