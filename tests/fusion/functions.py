"""Scalar functions, and their derivatives worked out on paper."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell(c, f, i, g, z, zb):
    if z == 1:
        return sigmoid(i) * np.tanh(g)
    if zb == 0:
        return c
    return sigmoid(f) * c + sigmoid(i) * np.tanh(g)


def cell_partials(c, f, i, g, z, zb):
    sf, si, tg = sigmoid(f), sigmoid(i), np.tanh(g)
    copies, updates = (z != 1) & (zb == 0), (z != 1) & (zb != 0)
    in_c = np.where(copies, 1, updates * sf)
    return (
        in_c,
        updates * c * sf * (1 - sf),
        ~copies * tg * si * (1 - si),
        ~copies * si * (1 - tg**2),
    )


def affine_sine(x, w, b):
    return np.sin(x) * w + b


def affine_sine_gradients(x, w, b, cotangent):
    partials = np.cos(x) * w, np.sin(x), 1
    return [summed_to(cotangent * p, np.shape(a)) for p, a in zip(partials, (x, w, b), strict=True)]


def summed_to(array, shape):
    padded = (1,) * (array.ndim - len(shape)) + shape
    return array.sum(tuple(i for i, n in enumerate(padded) if n == 1)).reshape(shape)


def newton_root(a):
    x = a
    while abs(x * x - a) > 1e-14 * a:
        x = (x + a / x) / 2
    return x


def nested_tanh(*xs):
    value = 1.0
    for x in xs:
        value = np.tanh(value * x + 0.5)
    return value
