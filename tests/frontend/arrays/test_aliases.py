"""What a write is seen through: the order of arrays in memory, views, labels, and no source."""

import copy

import numpy as np
import pytest
import scipy.linalg
from scipy import sparse

import ensemblegpu as eg

from ..harness import Model, assert_same_as_python

SQUARE = np.array([[3.0, 1.0], [1.0, 4.0]])
CUBE = np.arange(1.0, 9.0).reshape(2, 2, 2)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: m.T @ m,
        lambda m: np.cumsum(m.T, axis=0),
        lambda m: (m * CUBE).T.sum(axis=1),
        lambda m: (m * CUBE).T.max(axis=0, keepdims=True),
        lambda m: (m * CUBE).T @ m,
        lambda m: np.einsum("ij,jk->ki", m, m),
        lambda m: np.einsum("ij,ij->ij", m.T, m.T),
        lambda m: np.sort(m.T, axis=0),
        lambda m: np.gradient(m.T)[1],
        lambda m: np.linalg.inv(m.T),
        lambda m: np.linalg.solve(SQUARE, m.T),
        lambda m: scipy.linalg.solve_triangular(SQUARE, m),
        lambda m: scipy.linalg.cho_solve((SQUARE, False), m),
        lambda m: scipy.linalg.cholesky(m @ m.T + SQUARE),
        lambda m: np.kron(m.T, m.T),
        lambda m: np.fft.fft(m.T, axis=0),
        lambda m: np.pad(m.T, 1),
        lambda m: np.triu(m.T),
    ],
)
def test_results_have_numpys_order_in_memory(make):
    def model(t, y):
        result = make(y.reshape(2, 2))
        in_memory = result.ravel("K").copy()
        result.ravel()[1] = t
        return np.concatenate([in_memory, result.ravel()])

    assert_same_as_python(model, count=2)


@pytest.mark.parametrize(
    "view",
    [
        lambda m: np.einsum("ii->i", m),
        lambda m: np.einsum("ij->ji", m),
        lambda m: np.diag(m),
        lambda m: np.linalg.matrix_power(m, 1),
    ],
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_a_function_that_gives_a_view_gives_one(view, is_constant):
    def model(t, y):
        matrix = np.zeros((2, 2))
        matrix[:] = SQUARE if is_constant else y.reshape(2, 2)
        seen = view(matrix)
        matrix[0, 0] = t
        np.einsum("ii->i", matrix)[1] += y[0]
        return np.concatenate([seen.ravel(), matrix.ravel()])

    assert_same_as_python(model, count=2)


def test_an_array_in_args_keeps_its_order_in_memory():
    def writes(t, y, matrix):
        scaled = matrix * y[0]
        scaled.ravel()[1] = t
        scaled.T.reshape(-1)[2] = y[1]
        return scaled

    given = (np.asfortranarray(CUBE[0]),)
    assert_same_as_python(writes, 2, given)
    assert_same_as_python(lambda t, y, matrix: matrix.ravel("K") * t, 2, given)
    reads = assert_same_as_python(lambda t, y, matrix: matrix.ravel() * t, 2, given)
    assert reads.reader.rebind((2 * given[0],)) is not None


def test_an_object_that_the_model_makes_keeps_the_array_that_it_is_given():
    def model(t, y):
        data = np.zeros(4)
        data[0] = 1
        matrix = sparse.csr_array((data, np.arange(4), np.arange(5)))
        data[1:] = y[1:]
        return matrix @ y

    def polynomial(t, y):
        data = np.zeros(4)
        data[0] = 1
        curve = np.poly1d(data)
        data[1:] = y[1:]
        return curve(t)

    assert_same_as_python(model)
    with pytest.raises(eg.ModelError, match="old values"):
        Model(polynomial, 4)


def test_a_deep_copy_of_a_librarys_object_has_its_own_memory():
    matrix, curve = sparse.csr_array(SQUARE), np.poly1d([1.0, 2.0])

    def model(t, y):
        duplicate = copy.deepcopy(matrix)
        duplicate.data[1] = copy.deepcopy(curve).coeffs[0] = t
        return [matrix @ y, duplicate @ y, curve.coeffs]

    assert_same_as_python(model, 2)


def test_an_object_with_an_array_method_shows_what_was_written():
    class Field:
        values = np.ones(2)

        def __array__(self, dtype=None, copy=None):
            return self.values

    field = Field()

    def model(t, y):
        field.values = y * t
        field.values = np.multiply(field, y)
        return field

    assert_same_as_python(model, 2)


def test_a_series_keeps_its_labels_through_numpy():
    pd = pytest.importorskip("pandas")
    rates, gappy = pd.Series([1.0, 2.0, 4.0], [2, 0, 1]), pd.Series([1.0, np.nan, 3.0])
    other = rates.sort_index()

    def model(t, y):
        grown, held = np.exp(rates * y), gappy * y
        grown[grown > 2] = t
        grown[1] += 1
        return [
            *(grown[0], np.maximum(rates, y)[0], np.clip(rates * y, 0, rates)[2], np.var(grown)),
            *(np.sum(held), np.mean(held), np.max(held), np.std(held), np.argmin(held)),
            *(np.cumsum(held)[2], np.prod(held), grown.dot(rates), np.dot(grown, other)),
        ]

    assert_same_as_python(model, 3)
    for refused in (
        lambda t, y: np.add(rates * y, other),
        lambda t, y: np.exp(rates * y) * other,
        lambda t, y: (rates * y).dot(other),
        lambda t, y: (rates * y).clip(other, None),
        lambda t, y: np.clip(rates * y, None, other),
    ):
        with pytest.raises(eg.ModelError, match="different labels"):
            Model(refused, 3)


def without_source(text):
    namespace = {"np": np, "shared": 0.0, "box": type("Box", (), {})()}
    exec(text, namespace)
    return namespace["model"]


@pytest.mark.parametrize(
    "text",
    [
        """
def read(): return shared
def double():
    global shared
    shared = 2 * shared
def model(t, y):
    global shared
    shared = y[0]
    first = read()
    double()
    return [first, shared]
""",
        """
def make():
    held = 0.0
    def double():
        nonlocal held
        held = 2 * held
    def model(t, y):
        nonlocal held
        held = y[0]
        double()
        return [held]
    return model
model = make()
""",
        """
def model(t, y):
    rates, names = [t], {}
    box.rates, box.names = rates, names
    rates.append(y[0])
    names["k"] = y[1]
    box.rates[0] = 3.0
    return [rates[0], box.rates[-1], box.names.get("k", 0)]
""",
        """
def model(t, y):
    match list(y[:2]):
        case [a, b]:
            return [a, b]
    return [0, 0]
""",
        """
def model(t, y):
    is_late = float(t) > 3
    return y if is_late is True else -y
""",
    ],
)
def test_a_function_without_source_shares_what_python_shares(text):
    assert_same_as_python(without_source(text))


@pytest.mark.parametrize(
    "body",
    [
        "match vars(box):\n        case {}: return y",
        "with np.errstate(all='raise'): return 1 / y",
    ],
)
def test_what_cannot_be_followed_without_source_is_refused(body):
    with pytest.raises(eg.ModelError, match=r"line \d+.*cannot be compiled"):
        Model(without_source(f"def model(t, y):\n    {body}"), 1)
