"""Python's statements, scopes and objects. Each model must compute what Python does."""

# ruff: noqa: B007, B023, B905
import collections
import copy
import dataclasses
import enum
import functools
import itertools
import math
import types
from typing import NamedTuple

import numpy as np
import pytest

from ensemblegpu.ir import Op

from ..harness import Model, assert_same_as_python

MODELS = []


def model(function):
    MODELS.append(function)
    return function


@model
def early_returns(t, y):
    if y[0] > 1:
        return [1, 2]
    if y[1] > 0:
        if t < 3:
            return y[:2]
        y = -y
    elif y[2] > 0:
        return 3, t
    return np.array([y[0], y[3]])


@model
def falls_off_the_end(t, y):
    def rate(x):
        if x > 0.5:
            return 1.0
        elif x < 0:
            return -x

    return rate(y[0]) * 2


@model
def unbound_on_one_path(t, y):
    if y[0] > 0:
        k = 2.0
    return k * y


@model
def raises_and_asserts(t, y):
    assert y[0] > -1.5, f"too small: {y[0]:.2f}"
    if y[1] > 1.5:
        raise ValueError("too large: " + str(y[1]))
    return math.sqrt(y[2]) if y[3] > 0 else 0.0


@model
def catches_errors(t, y):
    try:
        a = math.log(y[0])
        b = [1, 2, 3][int(t)]
        if y[1] > 1:
            raise KeyError(t)
    except ValueError:
        a, b = -1, -2
    except (IndexError, KeyError):
        b = a + 10
    else:
        b += 100
    try:
        c = 1.0 / float(int(y[2]))
    except ZeroDivisionError:
        c = 7
    return a, b, c


@model
def break_continue_else(t, y):
    total = 0
    for i, x in enumerate(y):
        if x < -1:
            continue
        if x > 1.2:
            break
        total += i * x
    else:
        total -= 100
    return total, i


@model
def nested_while_with_return(t, y):
    x, count = abs(y[0]) * 50, 0
    while x > 1:
        inner = x
        while inner > 7:
            inner /= 3
            count += 1
        if inner > 6:
            return -inner, count
        x *= 0.6
    return x, count


@model
def while_true(t, y):
    x = np.ones(2)
    previous = None
    while True:
        step = 0.5 * (np.cos(x * y[:2] / 3) - x)
        x += step
        if previous is not None and abs(step).max() < 1e-3:
            break
        previous = step
    return x + previous


@model
def newton_in_a_long_range(t, y):
    x = 1.0
    for iteration in range(500):
        step = (x**3 + x - y[0]) / (3 * x * x + 1)
        x -= step
        if abs(step) < 1e-6:
            break
    else:
        raise RuntimeError("no convergence")
    return x, iteration


@model
def computed_range(t, y):
    dose, counts = 0.0, [0, 0, 0]
    for k in range(int(t) + 1):
        dose += math.exp(k - t) * y[k % 4]
        counts[k % 3] += 1
    for k in range(8, int(3 * y[0]), -2):
        dose += k
    return dose, *counts


@model
def endless_count(t, y):
    for n in itertools.count(1):
        if n * n > 20 * t:
            return n


@model
def bounded_search_that_appends(t, y):
    found, i = [], 0
    while i < 4 and y[i] < 1:
        found.append(y[i])
        i += 1
    return sum(found), len(found), i


@model
def strings_and_functions_by_branch(t, y):
    mode = "fast" if y[0] > 0 else "slow" if y[1] > 0 else None
    shape = math.sin if t > 2 else (lambda x: x * x)
    if mode is None:
        return shape(y[2])
    return {"fast": 10, "slow": 0.1}[mode] * shape(y[3]) + mode.startswith("f")


@model
def aliases_and_views(t, y):
    a = np.zeros(6)
    b, c = a[:3], a.reshape(2, 3).T
    b[1] = y[0]
    c[2] += y[1:3]
    d = a if t > 3 else np.ones(6)
    d[0] = 9
    a *= 2
    y[0] = 5
    y += y[::-1]
    return np.concatenate([a, b, c[:, 1], d, y])


@model
def integer_arrays_truncate(t, y):
    a = np.array([0, 0, 0])
    a[0] = 3 * y[0]
    a[1:] = y[1:3] * 5
    return a


@model
def masked_writes(t, y):
    x = y.copy()
    x[x < 0] = 0
    big = y > 1
    x[big] = np.sqrt(y[big]) + x[big]
    x[~big] *= 2
    x[np.where(y < -1)] = t
    grid = np.outer(y, y)
    grid[grid > 1] = 1
    grid[big] -= 3
    return grid + x


@model
def writes_at_computed_indices(t, y):
    x, grid, row = np.zeros(6), np.zeros((2, 6)), [0.0] * 6
    x[int(t)] = y[0]
    x[np.argmax(y)] += 1
    grid[int(y[0] > 0)][int(t)] = 4
    grid[:, int(t / 2)] += y[:2]
    row[-int(t)] = y[1]
    return grid + x + row


@model
def out_arguments(t, y):
    x, grid = np.empty(4), np.eye(4)
    np.multiply(y, 2, out=x)
    np.divide(1, y, out=x, where=y > 0)
    np.add.at(x, [0, 0, 2], y[:3])
    np.fill_diagonal(grid, x)
    np.dot(grid, y, out=x)
    x.sort()
    return x


@model
def closures_and_nonlocal(t, y):
    total = 0.0

    def add(x, *rest, scale=2, **more):
        nonlocal total
        if x > 0:
            total += scale * x + sum(rest) + more.get("extra", 0)

    add(y[0], 1, 2)
    add(y[1], scale=t, extra=y[2])
    late = [lambda: k for k in range(3)]
    first, *middle, last = y
    return total, late[0](), sum(middle) - last, (z := first * 2) + z


@model
def generators(t, y):
    def flows():
        yield y[0]
        if y[1] > 0:
            yield from y[1:3]
        for x in y:
            if x > 1:
                return
            yield 2 * x

    return sum(flows()), len(list(flows()))


@model
def dicts(t, y):
    state = dict(zip("abcd", y))
    rates = collections.defaultdict(float)
    for name, value in state.items():
        rates[name] -= value
        if value > 0:
            rates["waste"] += value
    extra = {k: v for k, v in state.items() if v > 0}
    merged = {**state, "a": 1} | {"e": t}
    return (
        rates["waste"],
        rates["a"],
        len(extra),
        "b" in extra,
        extra.get("c", 9),
        sum(merged.values()),
    )


@model
def matching(t, y):
    match int(t):
        case 0 | 1:
            return y[0]
        case 2 if y[1] > 0:
            return y[1]
        case other:
            return other


class State(NamedTuple):
    x: float
    v: float

    @property
    def energy(self):
        return math.cos(self.x) + self.v**2


@dataclasses.dataclass
class Vector:
    x: float
    y: float = 0.0

    def __post_init__(self):
        self.norm = math.hypot(self.x, self.y)

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, scale):
        return Vector(scale * self.x, scale * self.y)

    def __iter__(self):
        yield self.x
        yield self.y


@model
def objects_made_inside(t, y):
    state = State(*y[:2])._replace(v=t)
    v = Vector(y[0], y=y[1]) + 2 * Vector(y[2])
    w = copy.copy(v)
    if w.norm > 1:
        w.x = 0
    box = types.SimpleNamespace(k=y[3])
    box.k *= 2
    return state.energy, state._asdict()["x"], *v, *w, dataclasses.replace(v, x=t).norm, box.k


class Phase(enum.Enum):
    SOLID, LIQUID = 1, 2


class Base:
    scale = 2.0

    def rate(self, x):
        return self.scale * x

    @staticmethod
    def square(x):
        return x * x


class Derived(Base):
    __slots__ = ("gain",)

    def __init__(self):
        self.gain, self.__hidden, self.log, self.work = 3.0, 0.5, [], np.zeros(4)

    def rate(self, x):
        return super().rate(x) + self.__hidden

    @classmethod
    def offset(cls):
        return cls.scale

    @functools.cached_property
    def cached(self):
        return self.gain + 1

    def __call__(self, t, y):
        self.current = self.rate(y[0]) if y[1] > 0 else self.square(y[0])
        self.log.append(t)
        self.work[:] = y * self.current
        phase = Phase.SOLID if t < 2 else Phase.LIQUID
        return self.work + self.offset() + self.cached + phase.value + (phase is Phase.SOLID)


MODELS.append(Derived())


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return 2 * function(*args, **kwargs)

    return wrapper


@functools.cache
def hermite(n, x):
    return 1.0 if n == 0 else 2 * x if n == 1 else 2 * x * hermite(n - 1, x) - hermite(n - 2, x)


@model
@logged
def decorators_and_recursion(t, y):
    from math import tanh

    import numpy

    with np.errstate(all="ignore"):
        scaled = functools.partial(numpy.multiply, t)
    return hermite(5, y[0]), scaled(tanh(y[1])), logged(abs)(y[2])


@pytest.mark.parametrize("function", MODELS, ids=lambda f: getattr(f, "__name__", "object"))
def test_model(function):
    assert_same_as_python(function, count=40)


def test_reading_leaves_the_object_as_it_was():
    cell = Derived()
    read = Model(cell, 4)
    read.reader.check(read.traced, [(1.0, np.ones(4), {})])
    assert not cell.log and not cell.work.any() and not hasattr(cell, "current")


def test_an_endless_loop_fails_only_where_it_is_endless():
    def spins(t, y):
        x = y[0]
        while x > 0:
            x += 1
        return x

    read = Model(spins, 1)
    assert read(0, [1.0]) is None and read(0, [-1.0]) == -1


def test_integers_too_long_for_a_float_fail_and_are_not_rounded():
    read = Model(lambda t, y: (int(t) * 6364136223846793005 + 1) % 7, 1)
    assert read(0.5, [0]) == 1 and read(3.5, [0]) is None


def test_a_model_that_cannot_raise_has_no_failure_test():
    read = Model(lambda t, y: np.sqrt(y) / y[0] if t > 1 else np.log(y), 2)
    assert read.traced.function.results[-1].op is Op.CONST
