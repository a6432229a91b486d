"""Habits of real models that do no harm, beside their look-alikes that do."""

import logging
import math

import numpy as np
import pytest

import ensemblegpu as eg

from ..harness import Model, assert_same_as_python

LOG, MATRIX = logging.getLogger("model"), np.arange(4.0)


def assigns_shapes(t, y):
    block, alias, ones = y[:4], [], np.ones(4)
    alias.append(block)
    block.shape = ones.shape = (2, 2)
    if t > 3:
        return y
    change = -alias[0] @ block + ones
    change[0, 1] = t
    change.shape = -1
    return change


def rebinds_a_list(t, y):
    rates = []
    if abs(y[1]) < 1:
        rates = [0.0, -t]
    elif y[0] > 0:
        rates += [1.0, 2.0]
    else:
        rates.append(y[1])
        rates.append(-y[0])
    rates.append(-y[2])
    if y[2] < 0:
        rates[2] = 0.0
    rates.insert(1, rates[1] + len(rates))
    first, *_ = rates
    return np.array(rates) * first + y * rates


def appends_on_either_test(t, y):
    rates = []
    for x in y:
        if x > 0:
            rates.append(x)
        if not x > 0:
            rates.append(t)
    return rates


@pytest.mark.parametrize("model", [assigns_shapes, rebinds_a_list, appends_on_either_test])
def test_shapes_and_lists(model):
    assert_same_as_python(model, count=30)


def test_text_that_is_only_reported():
    def model(t, y):
        message = f"low at {t:.2f}" if y[0] < 0.5 else ""
        notes = ", ".join(str(x) for x in y if x > 0)
        if message != "":
            line = (message + notes).upper()
            LOG.info(line)
        elif len(notes) > 3 or notes.startswith("1"):
            print(notes.strip(), np.array2string(y))
        if y[1] > 0 and "; ".join([f"{t}", message]):
            print("positive")
        return -y if y[1] > 0 else y

    with pytest.warns(eg.SolverWarning, match="dropped"):
        assert_same_as_python(model)


class Cached:
    def __init__(self, last):
        self.last, self.factor, self.state, self.table, self.log = last, 0.0, np.zeros(4), {}, {}

    def on_time(self, t, y):
        if t != self.last:
            self.factor, self.last = math.exp(-t) * (2 if t > 3 else 1), t
        return self.factor * y

    def on_both(self, t, y):
        if not (t == self.last and np.array_equal(y, self.state)):
            self.factor, self.last, self.state = t * y.sum(), t, y.copy()
        return self.factor * y

    def in_a_dict(self, t, y):
        if t not in self.table:
            self.table[t] = math.sin(t)
        self.log[t] = y[0]
        return self.table[t] * y

    def with_the_state(self, t, y):
        if t != self.last:
            self.factor, self.last = t * y[0], t
        return self.factor * y

    def with_the_past(self, t, y):
        if t != self.last:
            self.factor, self.last = self.factor + t, t
        return self.factor * y

    def state_in_a_dict(self, t, y):
        if t not in self.table:
            self.table[t] = y[0]
        return self.table[t] * y


@pytest.mark.parametrize("last", [None, -1.0])
@pytest.mark.parametrize("name", ["on_time", "on_both", "in_a_dict"])
def test_values_cached_on_the_time(name, last):
    assert_same_as_python(getattr(Cached(last), name))


@pytest.mark.parametrize("is_dict", [False, True])
def test_a_cache_may_not_count_the_times_that_it_has_seen(is_dict):
    seen, last, count = {}, None, 0

    def model(t, y):
        nonlocal last, count
        if is_dict:
            if t not in seen:
                seen[t] = np.sin(t)
            return y * seen[t] * (len(seen) > 50)
        if t != last:
            last, count = t, count + 1
        return y * (count > 50)

    with pytest.raises(eg.ModelError, match="carries memory"):
        Model(model, 1)


def decides_by_text(t, y):
    scale = 1.0
    if f"{t:.0f}" == "1":
        scale = 2.0
    return scale * y


def returns_by_text(t, y):
    if str(t) == "1.0":
        return -y
    return y


def reshapes_on_a_branch(t, y):
    if t > 1:
        y.shape = (2, 2)
    return y[0]


def reshapes_a_global(t, y):
    MATRIX.shape = (2, 2)
    return y


def appends_or_not(t, y):
    rates = [t]
    if y[0] > 0:
        rates.append(1.0)
    rates.append(2.0)
    return rates[1]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Cached(None).with_the_state, "memory"),
        (Cached(None).with_the_past, "memory"),
        (Cached(None).state_in_a_dict, "memory"),
        (decides_by_text, "not known"),
        (returns_by_text, "text is made from a computed number"),
        (reshapes_on_a_branch, "some branches only"),
        (reshapes_a_global, "outlives the call"),
        (appends_or_not, "which entries"),
    ],
)
def test_harmful_kin_are_refused(model, message):
    with pytest.raises(eg.ModelError, match=f"test_idioms.py, line .*{message}"):
        Model(model, 4)
    assert MATRIX.shape == (4,)
