"""The comparison with the real function: it always runs, and leaves no mark."""

import functools
import io
import logging
import sys
import threading
import types
import warnings

import numpy as np
import pytest
from tqdm import tqdm

import ensemblegpu as eg
from ensemblegpu.errors import SolverWarning

from .harness import Model

pytestmark = pytest.mark.filterwarnings("ignore:.*is dropped")

CALLS, RATE, UNSET = 0, 0.5, None
HISTORY, SCRATCH = [], np.zeros(2)
LOG = logging.getLogger("model")


def misread(model, args=(), rows=None, **options):
    """Check a function, and then a reading of it that is wrong on purpose."""
    read, samples = Model(model, 2, args, **options), [(1.0, [2.0, 3.0], rows or {})]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        read.reader.check(read.traced, samples)
    first, second, failed = read.traced.function.results
    object.__setattr__(read.traced.function, "results", (second, first, failed))
    with pytest.raises(eg.ModelError, match="would not match"):
        read.reader.check(read.traced, samples)


def test_a_model_that_writes_to_globals_is_compared():
    def model(t, y):
        global CALLS, NEW
        CALLS += 1
        NEW = t
        HISTORY.append(t)
        SCRATCH[:] = y
        return SCRATCH * t

    misread(model)
    assert (CALLS, HISTORY, SCRATCH.tolist()) == (0, [], [0, 0]) and "NEW" not in globals()


def test_a_model_that_writes_to_closures_classes_and_slots_is_compared():
    class Slotted:
        __slots__ = ("held", "unset")

    class Counted:
        calls, lock = 0, threading.Lock()

        @functools.cached_property
        def rate(self):
            return 2.0

    slotted, counted, last, order = Slotted(), Counted(), None, {"a": 1, "b": 2}
    slotted.held = 1

    def model(t, y, work, seen):
        nonlocal last
        last = slotted.held = slotted.unset = counted.time = t
        Counted.calls += 1
        order["a"] = order.pop("a")
        work[:] = y
        seen.append(t)
        return work * counted.rate

    args = (np.zeros(2), [])
    misread(model, args)
    assert (last, slotted.held, Counted.calls, vars(counted)) == (None, 1, 0, {})
    assert not (hasattr(slotted, "unset") or args[0].any() or args[1]) and list(order) == ["a", "b"]


def test_a_model_that_reports_is_compared_in_silence(tmp_path, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    screen = io.StringIO()
    with open(tmp_path / "log", "w") as file, tqdm(total=9, file=screen, mininterval=0) as bar:
        write, note, shown = file.write, functools.partial(LOG.log, 20), screen.getvalue()

        def model(t, y):
            LOG.info("%s", t)
            note("%s", t)
            logging.warning("%s", t)
            warnings.warn("late", stacklevel=1)
            print(t, file=file)
            print(t, file=sys.stderr)
            file.write(f"{t}\n")
            write("again\n")
            bar.update(1)
            bar.set_description(f"{t}")
            tqdm.write("step")
            return y * t

        misread(model)
        assert (bar.n, screen.getvalue(), write) == (0, shown, file.write)
        assert not caplog.records and capsys.readouterr() == ("", "")
        LOG.info("heard")
        file.write("kept")
    assert len(caplog.records) == 1 and (tmp_path / "log").read_text() == "kept"


def test_a_sweep_unlike_the_variables_own_value_is_compared():
    @functools.cache
    def doubled():
        return 2 * RATE

    class Cell:
        gain = None

        def rhs(self, t, y, offset=None, *, scale):
            return y * RATE * doubled() * UNSET * self.gain * scale + offset

    cell = Cell()
    rows = {"RATE": 3, "UNSET": [1.0, 2.0], "self.gain": 2.0, "offset": 1.0, "scale": 4.0}
    rows = {name: np.array(value) for name, value in rows.items()}
    misread(cell.rhs, rows=rows, swept=rows)
    assert (RATE, UNSET, doubled(), vars(cell)) == (0.5, None, 1.0, {})
    assert (Cell.rhs.__defaults__, Cell.rhs.__kwdefaults__) == ((None,), None)


def test_an_object_with_two_names_is_one_object():
    settings = types.SimpleNamespace(k=1.0, last=None)

    def model(t, y, p):
        p.last = y
        return settings.last * settings.k

    rows = {"p.k": np.array(3.0)}
    misread(model, (settings,), rows, swept=rows)
    assert vars(settings) == {"k": 1.0, "last": None}


def test_a_list_with_two_names_is_not_taken_for_two():
    rates = [1.0, 1.0]

    def model(t, y, own):
        own[0] = y[0]
        return y * rates[0]

    with pytest.raises(eg.ModelError, match="would not match"):
        eg.solve_ensemble(eg.ODEProblem(model, (0, 1), [0.5, 0.25], (rates,)), backend="cpu")
    assert rates == [1, 1]


def test_a_function_that_python_cannot_run_is_named():
    def model(t, y):
        SCRATCH[0] = t
        return y + 1 / (float(t) - 1)

    read = Model(model, 2)
    with pytest.warns(SolverWarning, match="cannot be compared.*ZeroDivisionError"):
        read.reader.check(read.traced, [(1.0, [2.0, 3.0], {})])
    assert not SCRATCH.any()


def test_memory_in_a_cache_is_found():
    class Stale:
        @functools.cached_property
        def start(self):
            return self.time

        def rhs(self, t, y):
            self.time = t
            return y * self.start

    stale = Stale()
    with pytest.raises(eg.ModelError, match="a cached result depends on the time"):
        eg.solve_ensemble(eg.ODEProblem(stale.rhs, (1, 2), [0.125] * 3), backend="cpu")
    assert not vars(stale)


def test_a_large_dense_solve_does_not_hold_up_the_comparison():
    coupling = np.random.default_rng(0).normal(size=(150, 150)) / 50

    def model(t, y):
        return np.linalg.solve(np.eye(150) + coupling * y, y)

    y0 = np.linspace(0, 1, 150)
    solution = eg.solve_ensemble(eg.ODEProblem(model, (0, 1), y0), "Euler", dt=1, backend="cpu")
    np.testing.assert_allclose(solution.y_final[0], y0 + model(0, y0))
