"""Numbers keep the type that Python holds them as: they wrap, round and truncate as it does."""

import math

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu import ir
from ensemblegpu.errors import ModelError

from ..harness import Model, assert_same_as_python, random_points


def in_place(a, b, i):
    total = np.zeros(4, a.dtype)
    total[:] = a
    total += b
    total[i] *= b[0]
    total[a > b] -= b[1]
    return total


def carried(a, b, i):
    total, left = a[0], i + 0.5
    while left > 0:
        total, left = total + b[0], left - 1
    return total


OPERATIONS = {
    "arithmetic": lambda a, b, i: [a + b, a - b, a * b, a // b, a % b, -a, a**2, a / b],
    "bits": lambda a, b, i: [~a, a << 2, a >> 1, a ^ b],
    "Python's numbers": lambda a, b, i: [a + 100, a * i, a * 0.1, a > -1, a == 300],
    "promotion": lambda a, b, i: [a + np.int8(100), a * np.int64(3), a * (b > 50), np.sqrt(a)],
    "reductions": lambda a, b, i: [
        a.sum() * 9,
        a.max() + a[0],
        a.mean(),
        a @ b,
        a.sum(dtype=a.dtype),
    ],
    "running": lambda a, b, i: [*np.diff(a), *np.cumsum(a), *np.sort(a) * 3],
    "selecting": lambda a, b, i: [np.where(a > b, a, 1) * 3, np.clip(a, 2, 100) * 3],
    "indexing": lambda a, b, i: [a[i] * b[0], (a[a > b] * 3).sum(), list(a)[i] * b[0]],
    "joining": lambda a, b, i: [*np.append(a, b) * 3, *np.append(a, 1) * 3, *np.pad(a, 1) * 3],
    "leaving": lambda a, b, i: [int(a[0]) * 300, a.astype(int)[1] * 300, a.astype(np.int8)[2]],
    "linear algebra": lambda a, b, i: np.linalg.norm(a),
    "in place": in_place,
    "carried": carried,
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint16, np.int32])
@pytest.mark.parametrize("name", OPERATIONS)
def test_narrow_integers_wrap(name, dtype):
    scale = min(np.iinfo(dtype).max, 60_000) / 2.1

    def model(t, y):
        a = (abs(y) * scale + 1).astype(dtype)
        return OPERATIONS[name](a, a[::-1], int(t) % 4)

    assert Model(model, 4).assert_matches(random_points(4)) == 12


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_narrow_floats_round(dtype):
    def model(t, y, k):
        held = np.zeros(4, dtype)
        held[:] = y * [1e-6, 1, 1e3, 6e4]
        return [*held, *(held * 0.1 + k), dtype(1e4 + t) - 1e4, (k * np.ones(1, dtype))[0] == 0.1]

    assert_same_as_python(model, 4, (dtype(0.1),))


def test_arrays_in_args_and_constant_tables_keep_their_type():
    table = np.arange(200, 220, dtype=np.uint8)

    def model(t, y, counts, step):
        i = int(t)
        return [table[0] - table[i], counts[i % 2] * step, *(counts + counts), step * step]

    assert_same_as_python(model, 1, (np.array([100, 90], np.int8), np.int8(30)))


def test_an_integer_that_does_not_fit_or_has_lost_digits_fails_the_member():
    def model(t, y):
        return [np.uint8(int(y[0])), np.int64(y[1]) * np.int64(y[1]), (int(y[2]) + 1) - int(y[2])]

    compiled = Model(model, 3)
    assert compiled(0, [200, 3e9, 1e15]).tolist() == [200, 9e18, 1]
    for y in ([256, 1, 1], [1, 4e9, 1], [1, 1, 1e17]):
        assert compiled(0, y) is None
    assert Model(model, 3, real=ir.F32)(0, [1, 1, 1e8]) is None


def test_a_type_that_depends_on_the_path_fails_the_member_only_where_it_would_show():
    model = Model(lambda t, y: (np.uint8(y[0]) if t > 1 else 0) + np.uint8(100), 1)
    assert [model(0, [200]), model(2, [100]), model(2, [200])] == [100, 200, None]


def test_new_args_that_are_large_integers_are_read_again():
    reader = Model(lambda t, y, a, b: a - b, 1, (5, 3)).reader
    assert reader.rebind((7, 2)) is not None
    assert reader.rebind((2**60 + 1, 2**60)) is None
    assert Model(lambda t, y, a: (a + 1) - a, 1, (2**60,))(0, [0]) is None


def test_large_integers_that_are_held_exactly_may_be_subtracted(backend):
    problem = eg.ODEProblem(lambda t, y, day: [day - 20240100], (0, 1), [0], (20240102,))
    solution = eg.solve_ensemble(problem, backend=backend, dtype="float32")
    assert solution.y_final[0, 0] == pytest.approx(2)
    with pytest.raises(ValueError, match="float32 turns"):
        eg.solve_ensemble(problem.replace(args=(20240101,)), backend=backend, dtype="float32")


def written_into_what_may_be_integers(t, y):
    rates = np.array([max(y[0], 0), 1])
    like = np.zeros_like(rates)
    rates[1] = like[0] = y[1]
    return [*rates, *like, *np.full(2, min(y[2], 1))]


def asks_for_the_type(t, y):
    x = [0, 0.5, y[1]][int(t) % 3]
    total = 0
    while total < y[0]:
        total += 0.7
    return [isinstance(x, int), type(x) is float, isinstance(total, float)]


def adds_in_place_to_what_may_be_integers(t, y):
    rates = np.array([max(y[0], 0), 1])
    rates += 0.5
    return rates


def takes_the_type_of_the_first_row(t, y):
    return np.apply_along_axis(lambda row: max(row[0], 0), 1, 3 * y.reshape(2, 2))


@pytest.mark.parametrize(
    "model",
    [
        written_into_what_may_be_integers,
        asks_for_the_type,
        adds_in_place_to_what_may_be_integers,
        takes_the_type_of_the_first_row,
    ],
)
def test_a_value_that_is_an_integer_on_one_branch(model):
    assert_same_as_python(model, count=30)


def test_a_boolean_that_is_pythons_on_one_branch():
    def model(t, y):
        flag = True
        if t > 3:
            flag = y[0] > 0
        return [flag + flag, ~flag, flag is True]

    assert_same_as_python(model, count=30)


def test_an_integer_has_no_negative_zero():
    assert_same_as_python(lambda t, y: [math.atan2(int(y[0]), -1), np.arctan2(-int(y[1]), -1)])


def test_round_and_fsum_lose_no_more_than_python():
    model = Model(lambda t, y: [round(float(y[0]), 2), math.fsum([1e20, y[0], -1e20])], 1)
    assert model.assert_matches([(0, [x]) for x in (2.675, 0.125, 0.375, -0.285, 1.005)]) == 5


def test_a_division_by_an_input_that_is_pythons_zero_fails_the_member():
    def model(t, y, tau):
        return math.exp(-1 / (2 * tau))

    assert Model(model, 1, (0.0,))(0, [0]) is None
    assert Model(model, 1, (np.float64(0),))(0, [0]) == 0
    assert Model(model, 1, swept={"tau": 1.0})(0, [0], {"tau": 0.0}) is None
    usual = Model(model, 1, (1.0,))
    assert usual.reader.rebind((2.0,)) is not None and usual.reader.rebind((0.0,)) is None
    assert usual.size == Model(model, 1, (np.float64(1),)).size


def test_errors_of_pythons_powers_can_be_caught():
    def model(t, y):
        try:
            return float(round(y[0])) ** -0.5 if y[0] > -0.5 else 10.0 ** float(-300 * y[0])
        except ZeroDivisionError:
            return 7
        except OverflowError:
            return 8

    assert_same_as_python(model, count=40)


def test_a_complex_power_is_not_lost_in_a_comparison():
    model = Model(lambda t, y: max(0.0, abs(float(y[0]) ** (1 / 3))), 1)
    assert model(0, [8.0]) == pytest.approx(2)
    assert model(0, [-8.0]) is None


def test_powers_that_cannot_be_complex_cost_no_test():
    model = Model(lambda t, y, k, n: max(y[0], k**n + math.exp(t) ** n), 1, (2.0, 1.5))
    plain = Model(
        lambda t, y, k, n: max(y[0], np.power(k, n) + np.power(math.exp(t), n)), 1, (2.0, 1.5)
    )
    assert model.size == plain.size
    assert model.reader.rebind((-2.0, 1.5)) is None


def test_a_filter_that_would_truncate_is_refused():
    from scipy.ndimage import uniform_filter1d

    with pytest.raises(ModelError, match="astype"):
        Model(lambda t, y: uniform_filter1d((10 * y).astype(int), 3), 4)


SWEPT = {
    "NumPy's booleans": (np.array([True, False]), lambda k: [np.where(~k, 1, 0), k + k, k is True]),
    "Python's booleans": ([True, False], lambda k: [-k, k + k, k is True]),
    "unsigned": (np.array([3, 200], np.uint8), lambda k: [k - np.uint8(5), k * k, -k]),
    "rows": (np.array([[3, 5], [100, -90]], np.int8), lambda k: [k[0] - k[1], *(k * 2)]),
    "single": (
        np.float32([0.1, 0.7]),
        lambda k: [*(np.full(2, k) == 0.1), int(k * np.float32(10))],
    ),
    "half": (np.float16([0.1, 700]), lambda k: [k * k / k > 1e3, k + np.float16(1), k * k > 0]),
}


@pytest.mark.parametrize("name", SWEPT)
def test_a_swept_value_is_the_item_of_what_was_given(name, backend):
    column, rates = SWEPT[name]
    problem = eg.ODEProblem(lambda t, y, k: rates(k), (0, 1), [0, 0, 0], sweep={"k": column})
    with np.errstate(over="ignore"):
        expected = np.array([rates(k) for k in column], float)
    solution = eg.solve_ensemble(problem, backend=backend, on_failure="raise")
    np.testing.assert_allclose(solution.y_final, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_wrapping_and_rounding_in_a_solve(dtype, backend):
    table = np.array([3, 5], np.uint8)

    def model(t, y):
        return [table[0] - table[int(t > 0.5)], np.float16(y[2]), 0]

    problem = eg.ODEProblem(model, (0, 1), [0, 0, 0.1])
    solution = eg.solve_ensemble(problem, backend=backend, dtype=dtype, on_failure="raise")
    np.testing.assert_allclose(solution.y_final[0, :2], [127, float(np.float16(0.1))], rtol=2e-6)


def test_a_derivative_passes_through_single_precision(backend):
    def model(t, y, k):
        return (-k * y).astype(np.float32)

    problem = eg.ODEProblem(model, (0, 1), [1.0], sweep={"k": np.float32([0.5, 2])})
    solution = eg.solve_ensemble(problem, backend=backend, sensitivities=["k"], rtol=1e-6)
    slopes = solution.sensitivities["k"].y_final
    np.testing.assert_allclose(np.ravel(slopes), -np.exp([-0.5, -2]), rtol=1e-4)
