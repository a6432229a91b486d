"""Iterators and views read their source as late as Python's, and `except` catches what it does."""

import itertools
import math

import numpy as np
import pytest

from ensemblegpu.errors import ModelError

from ..harness import Model, assert_same_as_python


def reversed_sees_writes(t, y):
    rows, items = y.copy(), [1.0, y[0]]
    pairs = zip(reversed(rows), reversed(items), strict=False)
    rows[3] = items[0] = t
    return sum(a * b for a, b in pairs)


def dict_views_see_writes(t, y):
    rates = {"a": y[0], "b": y[1]}
    keys, values, total = rates.keys(), rates.values(), 0
    for _, rate in rates.items():
        rates["b"] = rate + t
        total += rate
    rates["c"] = y[2]
    return [total, len(keys), sum(values)]


def searches_stop_early(t, y):
    calls = []

    def noted(x):
        calls.append(x)
        return len(calls)

    few = list(itertools.takewhile(lambda n: n < 2, map(noted, y)))
    return [3 + int(y[0] > 0) in map(noted, y), len(few), len(calls)]


def inner_loops_pause_under_a_filter(t, y):
    total = [0.0]

    def added(x):
        total[0] += x
        return total[0]

    values = (added(y[:n].sum()) for x in y if x > 0 for n in (1, 2) if n * x < 3)
    return sum(value * total[0] for value in values)


def keys_added_on_one_branch(t, y):
    rates = {}
    if y[0] > 0:
        rates["a"] = y[1]
        rates["b"] = y[2]
    else:
        rates["b"] = y[3]
    return next(iter(rates.values()))


def flags_on_one_branch(t, y):
    either = y[:2] > 0 if t > 3 else 1.0 * y[:2]
    return either + either


@pytest.mark.parametrize(
    "model",
    [
        *(reversed_sees_writes, dict_views_see_writes, searches_stop_early),
        *(keys_added_on_one_branch, flags_on_one_branch, inner_loops_pause_under_a_filter),
    ],
)
def test_model(model):
    assert_same_as_python(model)


def test_a_dict_whose_order_depends_on_the_path_is_read_only_by_name():
    def rates(y):
        found = {}
        if y[0] > 0:
            found.update(a=1, b=2)
        else:
            found.update(b=3, a=4)
        return found

    assert_same_as_python(lambda t, y: [rates(y)["a"], len(rates(y))])
    with pytest.raises(ModelError, match="order of this dict"):
        Model(lambda t, y: list(rates(y).values()), 1)


def catching(t, y, error, compute):
    try:
        return compute(float(y[0]), int(t) % 4)
    except error:
        return 9


def raises_a_key(x, i):
    try:
        raise KeyError(3)
    except KeyError as error:
        return error.args[0]


@pytest.mark.parametrize(
    ("error", "compute"),
    [
        (OverflowError, lambda x, i: math.pow(10, 400 * x)),
        (OverflowError, lambda x, i: math.ldexp(x, 2000)),
        (ValueError, lambda x, i: math.sin(x * math.inf if i else x)),
        (ValueError, lambda x, i: np.int64(2) ** (i - 2)),
        (ValueError, lambda x, i: np.choose(i - 1, [1, 2, 3])),
        (TypeError, lambda x, i: [1, 2][x * 0 if i else 1]),
        (ZeroDivisionError, lambda x, i: np.average([x, 1], weights=[i, i])),
        (ZeroDivisionError, lambda x, i: 1 / (2 * max(np.float64(x), 0.0))),
        (KeyError, raises_a_key),
    ],
)
def test_what_python_raises_is_caught(error, compute):
    assert_same_as_python(catching, 1, (error, compute), count=30)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x, i: np.interp(0.5, [x, 0], [1, 2]),
        lambda x, i: (np.arange(4)[i : i + 2] * np.array([x, 2])).sum(),
        lambda x, i: 1 << (30 * i),
        lambda x, i: math.factorial(60 * i) > 0,
        lambda x, i: (int(x * 1e17) + 1) % 2,
    ],
)
def test_no_except_catches_what_only_the_kernel_cannot_do(compute):
    assert Model(catching, 1, (BaseException, compute))(3.5, [1.0]) is None


@pytest.mark.parametrize("caught", [FloatingPointError, RuntimeWarning, Exception])
def test_an_error_that_numpy_is_told_to_raise_cannot_be_caught(caught):
    def model(t, y):
        try:
            return np.sqrt(y)
        except caught:
            return 0 * y

    with np.errstate(invalid="raise"), pytest.raises(ModelError, match="cannot be caught"):
        Model(model, 1)


def test_a_model_may_tell_numpy_to_raise_if_it_catches_nothing():
    def strict(function, y, mode="raise"):
        with np.errstate(all=mode):
            return function(y)

    def guarded(function, y):
        try:
            return function(y)
        except ArithmeticError:
            return 0 * y

    assert Model(lambda t, y: strict(np.sqrt, y), 1)(0.0, [4.0]) == 2
    for outer, inner in ((strict, guarded), (guarded, strict)):
        with pytest.raises(ModelError, match="cannot be caught"):
            Model(lambda t, y, a=outer, b=inner: a(lambda x: b(np.sqrt, x), y), 1)


@pytest.mark.parametrize(
    "ask", [math.isnan, np.imag, np.iscomplex, np.iscomplexobj, lambda x: x.imag]
)
def test_no_question_takes_a_complex_power_for_a_real_one(ask):
    model = Model(lambda t, y: [ask(float(y[0]) ** 0.3)], 1)
    assert model(0.0, [2.0]) == [0]
    assert model(0.0, [-2.0]) is None
