"""What cannot be compiled gets an error with the line, the cause and a remedy."""

import inspect
import itertools
import logging
import pickle
import random
import time

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.special
import scipy.stats

from ensemblegpu import ir
from ensemblegpu.errors import ModelError, SolverWarning
from ensemblegpu.frontend import ModelReader

from .. import models
from .harness import Model

GENERATOR, TICKS, HISTORY, LAST = np.random.default_rng(0), itertools.count(), [0.0], np.zeros(2)
CALLS = 0


def counts_calls(t, y):
    global CALLS
    CALLS += 1  # here
    return y * (CALLS < 1000)


def looks_back(t, y):
    previous = HISTORY[-1]
    HISTORY.append(y[0])  # here
    return y - previous


def filters(t, y):
    LAST[:] = 0.5 * LAST + y  # here
    return LAST


class Thermostat:
    on = False

    def __call__(self, t, y):
        if abs(y[0]) > 1:
            self.on = y[0] < 0  # here
        return y + self.on


def recurses(t, y):
    return y if y[0] < 1 else recurses(t, y / 2)  # here


def collects(t, y):
    values = [y[0]]
    while values[-1] > 1:  # here
        values.append(values[-1] / 2)
    return values[:2]


def stores_complex(t, y):
    rates = np.zeros(2)
    rates[0] = 1j * y[0]  # here
    return rates


def keeps_a_view(t, y):
    grid = np.zeros((2, 2))
    row = grid[int(t)]
    grid[:] = y
    return row + 1  # here


def defines_a_class(t, y):
    class Inner:  # here
        pass


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t, y: y + np.random.normal(), "`np.random.normal` draws.*SDEProblem.*JumpProblem"),
        (lambda t, y: y + np.random.randn(2), "draws a new number"),
        (lambda t, y: y + random.gauss(0, 1), "draws a new number"),
        (lambda t, y: y + random.random(), "draws a new number"),
        (lambda t, y: y + GENERATOR.normal(y), "draws a new number"),
        (lambda t, y: y + np.random.default_rng().normal(), "draws a new number"),
        (lambda t, y: y + scipy.stats.norm.rvs(), "draws a new number"),
        (lambda t, y: y * time.time(), "time.time"),
        (lambda t, y: y * next(TICKS), "memory"),
        (lambda t, y: y * scipy.optimize.ridder(lambda x: x - y[0], 0, 1), "ridder.*`brentq`"),
        (lambda t, y: scipy.optimize.least_squares(np.sin, y).x, "least_squares.*`fsolve`"),
        (lambda t, y: scipy.optimize.fsolve(lambda x: scipy.special.airy(x)[0], y), "airy.*Table"),
        (lambda t, y: y * scipy.integrate.quad(np.floor, 0, t)[0], "jumps cannot be found"),
        (lambda t, y: np.roots([1, *y]), "np.roots.*`brentq`"),
        (lambda t, y: y * np.linspace(0, 1, int(t)).sum(), "time or the state. Give it a fixed"),
        (lambda t, y: y[:: int(t)], "slice must be known"),
        (lambda t, y: np.unique(y), "np.unique"),
        (lambda t, y: y[y > 0] + y[y < 1], "np.where"),
        (lambda t, y: y[2], "IndexError"),
        (lambda t, y: undefined * y, "NameError"),  # noqa: F821
        (lambda t, y: np.sin(y[0] * np.ones((10**4, 1)) * np.arange(10**4)), "too large"),
        (counts_calls, "memory"),
        (looks_back, "memory.*DDEProblem"),
        (filters, "memory"),
        (Thermostat(), "memory"),
        (recurses, "nest"),
        (collects, "list grows"),
        (stores_complex, "imaginary part"),
        (keeps_a_view, "view of an array that has changed"),
        (defines_a_class, "class Inner"),
    ],
)
def test_refusal(function, message):
    lines, first = inspect.getsourcelines(function if inspect.isfunction(function) else Thermostat)
    line = first + next((i for i, text in enumerate(lines) if "# here" in text), 0)
    with pytest.raises(ModelError, match=f"test_refusals.py, line {line}, in .*{message}"):
        Model(function, 2)
    assert (CALLS, HISTORY, LAST.any()) == (0, [0.0], False)


def test_memory_between_two_functions_is_refused():
    class Valve:
        mode = "shut"

        def rhs(self, t, y):
            return y * (self.mode == "open")

        def affect(self, t, y):
            self.mode = "open"
            return y

    valve = Valve()
    reader = ModelReader(ir.F64, (), [valve.rhs, valve.affect])
    reader.read(valve.rhs, role="fun", states=1)
    with pytest.raises(ModelError, match=r"in affect: .*memory"):
        reader.read(valve.affect, role="affect", states=1)


def test_writes_that_no_result_depends_on_are_allowed():
    class Counted:
        calls, table = 0, None

        def __call__(self, t, y):
            self.calls += 1
            if self.table is None:
                self.table = np.array([2.0, 3.0])
            self.last = y * self.table
            return self.last

    counted = Counted()
    model = Model(counted, 2)
    model.reader.check(model.traced, [(0.0, [1.0, 1.0], {})])
    assert model(0, [1, 1]).tolist() == [2, 3] and not vars(counted)


@pytest.mark.parametrize(
    ("function", "states", "args"),
    [(models.robertson, 3, ()), (models.hodgkin_huxley, 4, (1.0,)), (lambda y, t: -y, 2, ())],
)
def test_the_order_of_odeint_is_recognised(function, states, args):
    with pytest.raises(ValueError, match="pass tfirst=False"):
        ModelReader(ir.F64, args, [function]).read(
            function, role="fun", states=states, expect=states
        )


def test_the_order_of_odeint_with_one_state_gives_a_warning():
    with pytest.warns(SolverWarning, match="tfirst=False"):
        Model(lambda y, t: -y, 1)


def test_a_wrong_number_of_values_names_the_function():
    reader = ModelReader(ir.F64, (), [models.robertson])
    with pytest.raises(
        ValueError, match=r"events\[0\].condition must return 1 value, but returns 3\.$"
    ):
        reader.read(lambda t, y: y, role="events[0].condition", states=3, expect=1)


def test_reports_are_dropped_with_one_warning(capsys):
    def talkative(t, y):
        print(f"t = {t:.3f}", "y = %g" % y[0], y)  # noqa: UP031
        if y[0] < 0:
            print("negative: {}".format(y[0]))  # noqa: UP032
        return -y

    with pytest.warns(SolverWarning, match="line .*`print` is dropped") as caught:
        model = Model(talkative, 1)
    model.reader.check(model.traced, [(0.0, [1.0], {})])
    assert len(caught) == 1 and capsys.readouterr().out == ""
    with pytest.warns(SolverWarning, match="logging"):
        Model(lambda t, y: logging.getLogger("model").warning("%s", t) or y, 1)


def test_the_check_finds_what_the_reading_gets_wrong():
    rates = [2.0]
    model = Model(lambda t, y: rates[0] * y, 1)
    rates[0] = 3.0
    with pytest.raises(ModelError, match="would not match"):
        model.reader.check(model.traced, [(0.0, [3.0], {})])


def test_the_check_allows_for_cancellation():
    model = Model(lambda t, y: (np.sum(y * 0.1) - 0.1 * y.sum()) * 1e20 + y.astype(np.float32), 20)
    model.reader.check(model.traced, [(0.0, np.linspace(0.1, 7.3, 20) ** k, {}) for k in (1, 2, 3)])


@pytest.mark.parametrize(
    ("function", "role", "message"),
    [
        (lambda t, y, a, b: y, "fun", "missing the argument 'b': give it in args or sweep"),
        (lambda t, y: y, "fun", "with 1 value in args.*shorten args"),
        (lambda t, y: y, "diffusion", r"diffusion is called as f\(t, y, \*args\).*add `\*args`"),
    ],
)
def test_a_function_that_does_not_fit_args_is_named(function, role, message):
    model = function if role == "fun" else lambda t, y, a: y
    with pytest.raises(ValueError, match=f"test_refusals.py, line .*{message}") as caught:
        ModelReader(ir.F64, (1.0,), [model, function]).read(function, role=role, states=1)
    assert caught.exconly().startswith("ensemblegpu.errors.ModelError: ")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.args) == (caught.type, caught.value.args)
