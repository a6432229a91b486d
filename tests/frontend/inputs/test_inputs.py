"""Names of inputs, and which numbers are given at run time."""

import collections
import dataclasses
import functools
import math
import types

import numpy as np
import pytest
import scipy.linalg

from ensemblegpu import ir
from ensemblegpu.frontend import ModelReader
from tests import models

from ..harness import Model

RATE = 2.0
GAINS = {"a": 1.0, "b": np.array([2.0, 3.0])}
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Parameters:
    k: float = 2.0
    table: tuple = (1.0, 5.0)

    @property
    def double(self):
        return 2 * self.k


class Cell:
    shared = 3.0

    def __init__(self):
        self.tau, self.inner = 2.0, Parameters()

    def rhs(self, t, y):
        return 100 * self.tau + 10 * self.shared + self.inner.double + self.leak()

    def leak(self):
        return 1000 * RATE


def with_globals(t, y):
    return RATE * 100 + GAINS["a"] * 10 + GAINS["b"].sum()


def closure(k):
    return lambda t, y: k + with_globals(t, y)


def with_defaults(t, y, a, b=3.0, *, c=4.0):
    return 100 * a + 10 * b + c


def unpacks(t, y, p):
    a, b = p
    return 10 * a + b


@pytest.mark.parametrize(
    ("function", "args", "name", "row", "expected"),
    [
        (with_defaults, (1,), "a", 7.5, 784),
        (with_defaults, (), "a", 7, 734),
        (with_defaults, (1, 2), "args[1]", 7.0, 174),
        (with_defaults, (1,), "b", 7.0, 174),
        (with_defaults, (1,), "args[1]", 7.0, 174),
        (with_defaults, (1,), "c", 7.0, 137),
        (functools.partial(with_defaults, a=1, c=2), (), "c", 7.0, 137),
        (lambda t, y, *rest: rest[0], (1,), "args[0]", 7.0, 7),
        (unpacks, ([1, 2],), "p[1]", 7.5, 17.5),
        (unpacks, ([1, 2],), "p", [7.0, 8.0], 78),
        (unpacks, (np.array([1, 2]),), "p[-2]", 7.5, 77),
        (unpacks, (np.array([1.0, 2.0]),), "args[0]", [7.0, 8.0], 78),
        (unpacks, (Pair(1, 2),), "p.second", 7.0, 17),
        (lambda t, y, m: m.sum(), (np.ones((2, 2)),), "m[0, 1]", 7.0, 10),
        (lambda t, y, m: m[1, 0] + m[0, 0], (np.ones((2, 2)),), "m[1]", [7.0, 9.0], 8),
        (lambda t, y, p: p["k"] + p.get("j"), ({"k": 1, "j": 2},), "p['k']", 7.0, 9),
        (lambda t, y, p: p["lambda"], ({"lambda": 1},), "p.lambda", 7.0, 7),
        (lambda t, y, p: p.double, (Parameters(),), "p.k", 7.0, 14),
        (lambda t, y, p: sum(p.table), (Parameters(),), "p.table[0]", 7.0, 12),
        (lambda t, y, p: p.k, (types.SimpleNamespace(k=1),), "p.k", 7.0, 7),
        (lambda t, y, on: 5 if on else 6, (True,), "on", False, 6),
        (lambda t, y, n: sum(y[0] for _ in [0]) * [4, 5, 6][n], (0,), "n", 2, 6),
        (Cell().rhs, (), "self.tau", 7.0, 2734),
        (Cell().rhs, (), "self.shared", 7.0, 2274),
        (Cell().rhs, (), "self.inner.k", 7.0, 2244),
        (Cell().rhs, (), "RATE", 7.0, 7234),
        (closure(0.5), (), "k", 7.0, 222),
        (closure(0.5), (), "RATE", 7.0, 715.5),
        (closure(0.5), (), "GAINS['a']", 7.0, 275.5),
        (closure(0.5), (), "GAINS.b[1]", 7.0, 219.5),
        (lambda t, y, RATE: RATE + with_globals(t, y), (1.0,), "RATE", 7.0, 222),
        (lambda t, y: models.g_Na, (), "g_Na", 7.0, 7),
        (eval("lambda t, y: RATE if y[0] > 0 else 0"), (), "RATE", 7.0, 7),
    ],
)
def test_a_swept_name_reaches_the_model(function, args, name, row, expected):
    example = np.zeros_like(row) if not isinstance(row, bool) else np.array(True)
    model = Model(function, 1, args, swept={name: example})
    assert model(0, [1.0], {name: row}) == expected
    assert model.reader.unread() == []
    model.reader.check(model.traced, [(0.0, [1.0], {name: np.array(row)})])
    assert RATE == 2.0 and GAINS["a"] == 1.0 and GAINS["b"][1] == 3.0


@pytest.mark.parametrize(
    ("function", "args", "name", "message"),
    [
        (with_defaults, (1,), "aa", r"Did you mean 'a'.*a, b, c, args\[0\].*y0"),
        (Cell().rhs, (), "tau", "self.tau"),
        (Cell().rhs, (), "self.tua", "inner, shared, tau"),
        (Cell().rhs, (), "self.inner.double", "property"),
        (unpacks, ([1, 2],), "p[2]", r"\[0\] to \[1\]"),
        (unpacks, (np.ones(2),), "p[2]", "not within"),
        (with_defaults, (1,), "a.x", "a number"),
        (with_defaults, (1,), "args[7]", "no input named"),
        (lambda t, y, f: f[0](t, y), ([closure(1.0), closure(2.0)],), "k", "ambiguous"),
    ],
)
def test_a_bad_name_lists_the_candidates(function, args, name, message):
    with pytest.raises(ValueError, match=message):
        ModelReader(ir.F64, args, [function], swept={name: np.array(1.0)})


def test_unread_names_are_reported():
    assert Model(lambda t, y, a, b: a, 1, (1, 2), swept={"b": np.array(1.0)}).reader.unread() == [
        "b"
    ]


def test_other_functions_see_swept_values_but_not_the_models_defaults():
    def start(a):
        return [a, RATE]

    swept = dict.fromkeys(["a", "b", "RATE"], np.array(7.0))
    reader = ModelReader(ir.F64, (1.0,), [with_defaults, start], swept=swept)
    traced = reader.read(start, role="y0", states=None)
    buffers = {name: held.values for name, held in reader.inputs.items()}
    assert ir.interpret(traced.function, [], buffers) == [7, 7, False]


def key(function, *args, states=3):
    return ir.fingerprint(Model(function, states, args).traced.function)


def test_new_numbers_give_the_same_ir():
    for case in models.CASES:
        if case["name"] in ("seir", "age_structured_sir", "bergman_minimal", "cooled_reactor"):
            args = [
                np.multiply(x, 1.5).tolist() if np.ndim(x) < 2 else x * 1.5 for x in case["args"]
            ]
            states = len(case["y0"])
            assert key(case["f"], *case["args"], states=states) == key(
                case["f"], *args, states=states
            )


def counts(t, y, n, k, mode="linear"):
    terms = [k * y[i] for i in range(n - 1)]
    return np.array(terms[: n // 2 + 1]).sum() + (y[0] if mode == "linear" else y[0] ** n)


def test_counts_flags_and_whole_exponents_are_specialised():
    assert key(counts, 3, 1.0) == key(counts, 3, 5) != key(counts, 4, 1.0)
    assert key(counts, 3, 1.0) != key(counts, 3, 1.0, "power")
    power = lambda t, y, n: y**n  # noqa: E731
    assert key(power, 2.5) == key(power, 3.5) != key(power, 2.0) != key(power, 3)


def test_a_branch_on_args_may_change_shapes_and_recurse():
    def tower(n, x):
        return [x] if n <= 0 else [*tower(n - 1, x / 2), x]

    model = Model(lambda t, y, n: np.array(tower(n, y[0]))[1:], 1, (3.0,))
    assert model(0, [8.0]).tolist() == [2, 4, 8]


def test_foreign_code_may_be_called_on_args():
    def rhs(t, y, matrix, order):
        return scipy.linalg.sqrtm(matrix) @ y / math.factorial(order)

    model = Model(rhs, 2, (np.diag([4.0, 9.0]), 3))
    np.testing.assert_allclose(model(0, [3, 2]), [1, 1])
    assert model.reader.rebind((np.diag([4.0, 16.0]), 3)) is None


def test_rebind():
    model = Model(counts, 3, (3, 1.0, "linear"))
    assert model.reader.rebind((3, 5.0, "linear"))["input_numbers"].tolist() == [3, 5]
    for args in [
        (4, 1.0, "linear"),
        (3, 1.0, "power"),
        (3, 1.0),
        (3, [1.0], "linear"),
        (3, 1j, "linear"),
    ]:
        assert model.reader.rebind(args) is None
    model = Model(lambda t, y, p: p.double * y, 1, (Parameters(),))
    assert 9.0 in model.reader.rebind((Parameters(k=9.0),))["input_numbers"]


def test_a_changed_global_changes_the_ir(monkeypatch):
    before = key(with_globals)
    monkeypatch.setitem(GAINS, "a", 1.5)
    assert key(with_globals) != before


def test_overlapping_names_are_located():
    model = Model(
        unpacks, 1, (np.array([1, 2]),), swept={"p[1]": np.array(7.5)}, differentiated=["p"]
    )
    whole, part = model.reader.locate("p"), model.reader.locate("p[1]")
    assert whole.shape == (2,) and part.shape == () and whole.cells[1:] == part.cells
    assert [model.reader.inputs[name].values[i] for name, i in whole.cells] == [1, 7.5]


def test_a_differentiated_exponent_stays_an_input():
    model = Model(lambda t, y, n: y**n, 1, (2,), differentiated=["n"])
    assert "pow" in ir.dump(model.traced.function)


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda t, y, n: sum(y[0] for _ in range(n)), 2),
        (lambda t, y, n: np.zeros(n), 2),
        (lambda t, y, n: y[n], 0),
        (lambda t, y, n: y, "text"),
        (lambda t, y, n: y, 1j),
        (lambda t, y, n: y, True),
    ],
)
def test_what_has_no_derivative_is_refused(function, value):
    with pytest.raises(ValueError, match="'n' cannot be differentiated"):
        Model(function, 1, (value,), differentiated=["n"])


def test_a_large_table_is_not_copied_or_put_in_the_ir():
    table = np.arange(1e6)
    for model in (
        Model(lambda t, y: table[int(t)], 1),
        Model(lambda t, y, a: a[int(t)], 1, (table,)),
    ):
        (held,) = model.reader.inputs.values()
        assert np.shares_memory(held.values, table) and model.size < 30
        assert model(123456.5, [0]) == 123456 and model(2e6, [0]) is None


def test_scratch_arrays_in_args_are_not_written():
    def rhs(t, y, work, log):
        work[:] = 2 * y
        log.append(t)
        return work

    args = (np.zeros(2), [])
    model = Model(rhs, 2, args)
    model.reader.check(model.traced, [(0.0, [1.0, 2.0], {})])
    assert model(0, [1, 2]).tolist() == [2, 4] and not args[0].any() and not args[1]
