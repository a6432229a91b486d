"""Where the meaning of Python or NumPy is easy to miss: order in memory, laziness, exits."""

import itertools
import math

import numpy as np
import pytest

from ensemblegpu.errors import ModelError

from ..harness import Model, assert_same_as_python

MODELS = []


def model(function):
    MODELS.append(function)
    return function


@pytest.mark.parametrize(
    "make",
    [
        lambda a: a,
        lambda a: 2 * a,
        lambda a: a + np.ones((2, 2)),
        lambda a: a[0] * np.ones((2, 2), order="F"),
        lambda a: a.copy(),
        lambda a: a.copy("F"),
        lambda a: a.astype(int),
        lambda a: np.full_like(a, a[0, 0]),
        np.array,
        np.copy,
        np.zeros_like,
        np.ascontiguousarray,
        np.asfortranarray,
    ],
)
def test_ravel_is_a_view_just_where_it_is_in_numpy(make):
    def writes(t, y):
        first, second = make(y.reshape(2, 2).T), make(y.reshape(2, 2))
        first.ravel()[1] = 9
        second.reshape(-1)[2] = 7
        first.T.ravel()[3] = 5
        return [*first.ravel("K"), *second.flat, *y]

    assert_same_as_python(writes, count=2)


@model
def a_generator_sees_what_its_caller_writes(t, y):
    total = [0.0]

    def terms():
        for value in y[y > -1]:
            yield value + total[0]
        if len(y) == 4:
            yield total[0]
            yield from (total[0] * k for k in (1, 2))

    for term in terms():
        total[0] += term
    return total


@model
def a_generator_changes_what_it_has_yielded(t, y):
    def powers():
        x = y.copy()
        while True:
            yield x
            x *= y

    first_positive = next((x[0] for x in itertools.islice(powers(), 3) if x[1] > 0), 0.0)
    return sum(x[0] for x in itertools.islice(powers(), 4)), first_positive


@model
def a_generator_branches(t, y):
    def positive():
        for value in y:
            if value > 0:
                yield value

    return sum(positive()), any(x > 1 for x in positive()), max(positive(), default=0)


@model
def a_generator_counts_while_it_is_searched(t, y):
    def states():
        k = 0
        while k < 3:
            yield y[k]
            k += 1

    return any(x > 1 for x in states()), next((x for x in states() if x > 0), 0)


@model
def a_sum_of_arrays_in_nested_loops(t, y):
    total = 0
    for i in range(int(t)):
        for j in range(i):
            total = total + j * y
    return total + y


@model
def arrays_are_added_to_a_zero(t, y):
    total, other, k = 0, 0.0, 0
    for i in range(int(t)):
        if y[i % 4] > -1:
            total += np.sin(i * y)
    while k < t:
        other -= y * k
        k += 1
    other /= 2
    return total + other + y


@model
def windows(t, y):
    i, rates = int(t) % 3, np.zeros(4)
    a, b = y[i : i + 2]
    j = int(y[0] > 0)
    rates[2 * j : 2 * (j + 1)] = b, a
    rates[i : i + 2] += y[i : i + 2] * [1, 2]
    rates[i + 2 :] -= 1
    return [*rates, y[i : i + 2] @ y[j : j + 2], y[i : i + 2][1], np.linalg.norm(y[i : i + 2])]


@model
def windows_past_the_ends(t, y):
    i = int(3 * t) - 8
    rates = np.zeros(4)
    rates[i : i + 3] = 2 * y[i : i + 3]
    return [*rates, y[i : i + 3].sum(), len(y[i - 1 : i + 1])]


@model
def a_short_window_cannot_be_unpacked(t, y):
    a, b = y[int(t) : int(t) + 2]
    return a - b


@model
def every_way_out_passes_through_finally(t, y):
    log = [0.0]

    def root(x):
        try:
            if x > 1:
                return log[0]
            return math.sqrt(x)
        finally:
            log[0] += x

    for x in y:
        try:
            if x > 1.5:
                break
            if x < -1.5:
                continue
            log[0] += root(x)
        except ValueError:
            log[0] -= 1
        finally:
            log[0] *= 2
    while log[0] > 1:
        try:
            if log[0] < t:
                break
        finally:
            log[0] /= 3
    return log


@model
def vectorized(t, y):
    def pair(x, table, gain=1):
        return max(0, x) * table[1] / gain, x > 0

    scaled, flags = np.vectorize(pair, excluded=[1])(y, [2, 3, 4], gain=t)
    doubled = np.vectorize(lambda x: 2 * x)([max(0, y[0]), y[1]])
    return scaled + flags + np.vectorize(lambda x: max(0, x), otypes=[float])(y) + doubled.sum()


@model
def vectorized_floats_made_of_integers(t, y):
    k, floor = (1 if t > 2 else 0.5), max(0, y[0])
    rules = (
        lambda x: 2.0 * max(0, x),
        lambda x: float(max(0, x)),
        lambda x: max(0, x) / 2,
        lambda x: x * k + floor,
        lambda x: x if x > 0 else 0.0,
    )
    nothing = np.vectorize(abs, otypes=[float])(y[:0]).sum()
    return [np.vectorize(rule)(y) + nothing for rule in rules]


@model
def a_generator_changes_its_own_objects_while_it_is_searched(t, y):
    def popped(stack):
        while stack:
            yield stack.pop()

    def counted():
        place = {"i": 0}
        values = iter(y)
        while place["i"] < 4:
            yield next(values)
            place["i"] += 1

    first = next((x for x in popped(list(y)) if x > 0), 0)
    return first, all(x > -1 for x in popped(list(y))), any(x > 1 for x in counted())


@model
def an_iterator_goes_on_along_one_path(t, y):
    values = iter(y)
    first = next(values)
    if t > 3:
        return first + (y[2] in values)
    return first


@model
def flat_is_live_and_its_slices_are_copies(t, y):
    matrix = 2 * np.outer(y, y + 1).T
    flat, part = matrix.flat, y.flat[:2]
    matrix.flat[::5] = t
    part *= 2
    total = next(flat) - next(flat)
    for value in flat:
        matrix[3, 3] += value
    other = np.zeros((2, 2)).T
    other.flat = y
    return [*matrix.flat, *part, *y, total + matrix.flat[int(t)], other[0, 1], np.sum(other.flat)]


@model
def an_array_is_written_to_while_a_copy_stands_for_its_view(t, y):
    i, z = int(t) % 3, y.reshape(2, 2).T * 1j
    window, imaginary = y[i : i + 3], z.imag
    total = window[1] + imaginary[0, 1]
    y[0] = z[0, 0] = 3
    return y + total


@pytest.mark.parametrize("function", MODELS, ids=lambda f: f.__name__)
def test_model(function):
    assert_same_as_python(function, count=40)


@pytest.mark.parametrize("rule", [lambda x: x if x > 0 else 0, lambda x: 2 * max(0, x) ** 2])
def test_a_member_fails_just_where_vectorize_truncates(rule):
    with pytest.warns(UserWarning, match=r"truncates.*otypes=\[float\]"):
        model = Model(lambda t, y: np.vectorize(rule)(y), 2)
    assert model.assert_matches([(0, [0.3, -1]), (0, [0.3, 0.4]), (0, [-1, 2])]) == 3
    assert model(0, [-1, 0.4]) is None


def adds_to_an_alias(t, y):
    total = 0
    for i in range(int(t)):
        total = y if i == 2 else total
        total += y
    return y


def keeps_an_alias(t, y):
    total = before = 0
    for _ in range(int(t)):
        before = total
        total += y
    return before + y


def searches_twice(t, y):
    flags = (x > 0 for x in y)
    return any(flags), any(flags)


def searches_through_another(t, y):
    values = iter(y)
    return any(x > 0 for x in values), sum(values)


def returns_from_a_loop_over_it(t, y):
    def first_positive():
        for x in values:
            if x > 0:
                return x
        return 0

    values = iter(y)
    return first_positive(), sum(values)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (adds_to_an_alias, "rebinds an array"),
        (keeps_an_alias, "rebinds an array"),
        (searches_twice, "how far this iterator has advanced"),
        (lambda t, y: np.arange(t), "Loop over a `range`"),
        (searches_through_another, "how far this iterator has advanced"),
        (returns_from_a_loop_over_it, "how far this iterator has advanced"),
    ],
)
def test_what_would_differ_is_refused(function, message):
    with pytest.raises(ModelError, match=message):
        Model(function, 4)


def test_a_piece_of_piecewise_sees_all_of_its_elements():
    pieces = [lambda v: v - v.mean(), len, np.sin]
    assert_same_as_python(lambda t, y: np.piecewise(y, [y > 0, y < -1], pieces))


@pytest.mark.parametrize(
    "derive",
    [np.ndarray.conj, np.conj, lambda a: np.diff(a, 0), lambda a: np.nan_to_num(a)],
)
@pytest.mark.parametrize("dtype", [float, bool])
def test_a_result_is_its_operand_only_where_it_is_in_numpy(derive, dtype):
    def model(t, y):
        array = (y * (y > 0)).astype(dtype)
        derive(array)[0] = 1
        return array

    assert_same_as_python(model)


def test_an_array_with_no_axes_changes_in_place():
    def model(t, y):
        total = same = np.array(y[0])
        total += 1
        return same

    assert_same_as_python(model)


def test_a_selection_and_a_diagonal_change_in_place():
    def model(t, y):
        picked = same = y[y > 0]
        kept = picked.copy()
        picked *= 2
        matrix = np.outer(y, y)
        np.einsum("ii->i", matrix)[:] += t
        return [same.sum(), kept.sum(), matrix.sum()]

    assert_same_as_python(model)
