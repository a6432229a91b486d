"""Memory that both the model and one of a library's objects hold."""

import array
import bisect
import collections
import functools
import types

import numpy as np
import pytest
from scipy import integrate, interpolate, ndimage, sparse
from scipy.linalg import blas
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import ensemblegpu as eg

from ..harness import Model, assert_same_as_python

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")

PATTERN = np.array([[1.0, 2, 0], [0, 3, 0], [4, 0, 5]])


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_array", "dia_matrix", "bsr_array"]
)
def test_the_data_of_a_sparse_matrix_may_be_written(kind):
    matrix, other = getattr(sparse, kind)(PATTERN), sparse.csr_array(PATTERN.T)
    weights = np.arange(1.0, matrix.data.size + 1).reshape(matrix.data.shape)

    def model(t, y):
        matrix.data[...] = weights * y[0] + t
        scaled = 2 * matrix
        if t > 3:
            matrix.data *= y[1]
        products = [matrix @ y, y @ matrix, -matrix.T @ y, matrix.dot(np.ones(3)), scaled @ y]
        sums = [(other - matrix) @ y, (matrix + t * other) @ y, (t * other - matrix) @ y]
        return [*products, *sums, matrix.toarray()[2] * matrix.shape[0]]

    before = matrix.data.copy()
    Model(model, 3)
    np.testing.assert_array_equal(matrix.data, before)
    assert_same_as_python(model, 3)


def test_other_ways_to_the_data_of_a_sparse_matrix():
    data = np.ones(4)
    repeated = sparse.coo_array((data, ([0, 2, 0, 1], [1, 2, 1, 0])), (3, 3))
    transposed, template = repeated.T, sparse.csr_array(PATTERN)

    def model(t, y):
        data[:3] = y
        view = repeated.T
        data[3] = t
        fresh, rebound = template.copy(), template.copy()
        fresh.data[1] = y[2]
        rebound.data = template.data * np.sin(t)
        return [repeated @ y, transposed @ y, view @ y, fresh @ y, rebound @ y, template @ y]

    assert_same_as_python(model, 3)


def test_a_written_sparse_matrix_is_solved(backend):
    matrix = sparse.csr_matrix(np.eye(2))

    def model(t, y, k):
        matrix.data[:] = [-k, -1 - t]
        return matrix @ y

    problem = eg.ODEProblem(model, (0, 1), [1.0, 2.0], sweep={"k": [1.0, 2.0]})
    solution = eg.solve_ensemble(problem, backend=backend, rtol=1e-6, atol=1e-9)
    expected = [[np.exp(-k), 2 * np.exp(-1.5)] for k in (1, 2)]
    np.testing.assert_allclose(solution.y_final, expected, rtol=1e-4)


def held_by(library):
    """Each is an array of three numbers, and a function of the time that reads it unseen."""
    data = np.array([1.0, 2.0, 3.0])
    if library == "pandas":
        series = pytest.importorskip("pandas").Series(data, copy=False)
        return data, [lambda t: series.sum(), lambda t: series[1], lambda t: (series * t).values]
    if library == "xarray":
        labelled = pytest.importorskip("xarray").DataArray(data)
        return data, [lambda t: float(labelled.mean()), lambda t: np.multiply(labelled, t)]
    if library == "torch":
        tensor = pytest.importorskip("torch").from_numpy(data)
        return data, [lambda t: tensor.sum().item(), lambda t: tensor.numpy()]
    if library == "buffers":
        raw = array.array("d", data)
        data, second = np.frombuffer(raw), np.frombuffer(raw)
        view = memoryview(data)
        return data, [lambda t: raw[0], lambda t: sum(view), lambda t: second, lambda t: view[1]]
    if library == "numpy":
        polynomial, matrix, queue = np.poly1d(data), data.view(np.matrix), collections.deque([data])
        return data, [
            lambda t: polynomial(t),
            lambda t: polynomial(2.0),
            lambda t: (-polynomial).coeffs,
            lambda t: polynomial.roots.real,
            lambda t: np.asarray(matrix * matrix.T),
            lambda t: np.sum(queue),
        ]
    grid = interpolate.RegularGridInterpolator(([0.0, 3, 7],), data)
    spline, linear = interpolate.BSpline([0, 0, 3, 7, 7], data, 1), aslinearoperator(data[None])
    closure = LinearOperator((3, 3), lambda x: data * x)
    matrix = sparse.csr_array((data, [0, 1, 2], [0, 1, 2, 3]))
    return data, [
        lambda t: grid([t]),
        lambda t: spline(1.0),
        lambda t: linear @ np.ones(3),
        lambda t: closure.matvec(np.ones(3)),
        lambda t: matrix.max(),
        lambda t: matrix[1, 1],
        lambda t: matrix.power(2).toarray(),
    ]


LIBRARIES = ["numpy", "scipy", "pandas", "xarray", "torch", "buffers"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_write_that_a_library_would_miss_is_refused(library):
    data, readers = held_by(library)

    def before(t, y, read):
        data[:] = y
        return read(t)

    def after(t, y, read):
        value = read(t) * 1.0
        data[:] = y
        return value

    def later(t, y, read):
        if t > 100:
            data[1] = 5.0
        return read(t)

    for read in readers:
        Model(lambda t, y, read: read(t), 3, (read,))
        for model in (before, after, later):
            with pytest.raises(eg.ModelError, match=r"test_library_objects.py, line \d+"):
                Model(model, 3, (read,))
    assert data.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "options",
    [
        {"swept": {"data": np.ones(3)}},
        {"swept": {"data[1]": np.array(1.0)}},
        {"differentiated": ["data"]},
    ],
)
def test_an_input_that_a_library_also_holds_is_refused(options):
    data = np.array([1.0, 2.0, 3.0])
    shared, separate = np.poly1d(data), np.poly1d(data.copy())
    matrix = sparse.csr_array((data, [0, 1, 2], [0, 1, 2, 3]))
    Model(lambda t, y: data * separate(t), 3, **options)
    for model in (lambda t, y: data * shared(t), lambda t, y: data * (matrix @ y)):
        with pytest.raises(eg.ModelError, match="same array as the input 'data"):
            Model(model, 3, **options)


def test_an_attribute_set_on_a_librarys_object_is_refused_unless_it_is_a_note():
    spline = interpolate.CubicSpline([0, 1, 2], [0, 1, 0])

    def switches(t, y):
        spline.extrapolate = False
        return spline(t)

    def notes(t, y):
        spline.last = t
        return spline(t) + spline.last

    with pytest.raises(eg.ModelError, match="`extrapolate`"):
        Model(switches, 1)
    assert_same_as_python(notes, 1)


def test_what_a_library_does_not_hold_may_be_written():
    block = np.array([[1.0, 2.0, 3.0], [0.0, 0.0, 0.0]])
    polynomial, scratch = np.poly1d(block[0]), np.zeros(3)
    weighted = functools.partial(np.dot, scratch)

    def model(t, y):
        block[1] = scratch[:] = y
        own = np.ones(3)
        first = np.poly1d(own)(2.0)
        own[0] = t
        return polynomial(t) * block[1] + weighted(y) + first + own + polynomial.coeffs

    assert_same_as_python(model, 3)


def test_an_array_in_args_may_have_other_names():
    data = np.array([1.0, 2.0, 3.0])
    matrix = sparse.csr_array((data, [0, 1, 2], [0, 1, 2, 3]))

    def through_args(t, y, own):
        own[:] = y
        return matrix @ y + data

    def through_a_closure(t, y, own):
        data[:] = y
        return own * y

    def two_views(t, y, own, tail):
        own[:] = y
        return tail[0] * y

    y = np.array([2.0, 3.0, 5.0])
    np.testing.assert_array_equal(Model(through_args, 3, (data,))(0, y), y * y + y)
    np.testing.assert_array_equal(Model(through_a_closure, 3, (data,))(0, y), y * y)
    np.testing.assert_array_equal(Model(two_views, 3, (data, data[2:]))(0, y), 5 * y)


def test_memory_in_an_array_with_a_swept_entry_is_refused():
    def model(t, y, p):
        p[0] += p[1]
        return p[0] * y

    with pytest.raises(eg.ModelError, match="between calls"):
        Model(model, 1, (np.ones(2),), swept={"p[1]": np.array(1.0)})


def test_a_read_only_array_is_not_written_to():
    table = eg.Table([0, 1], [1.0, 2.0])

    def model(t, y):
        table._values[0] = y[0]
        return table(t)

    with pytest.raises(eg.ModelError, match="read-only"):
        Model(model, 1)


def test_a_function_that_a_library_calls_back_sees_the_models_writes():
    state = types.SimpleNamespace(k=1.0)

    class Integrand:
        def __call__(self, x):
            return state.k * x

    def scaled(k, x):
        return k * state.k * x

    def model(t, y):
        state.k = 3.0
        callbacks = (Integrand(), functools.partial(scaled, 2))
        by_name = integrate.quad(func=Integrand().__call__, a=0, b=1)[0]
        return [y[0] * integrate.quad(each, 0, 1)[0] + by_name for each in callbacks]

    np.testing.assert_allclose(Model(model, 1)(0, [2.0]), [4.5, 7.5])


def test_a_call_that_changes_the_users_object_is_undone_and_refused():
    matrix, times, total, seen = sparse.csr_array(PATTERN), [1.0, 3.0], np.ones(3), {1}

    def accumulates(t, y):
        return blas.daxpy(np.ones(3), total) * y

    def unites(t, y):
        same = seen
        same |= {2}
        return y * len(same)

    def sets_a_diagonal(t, y):
        if t > 1:
            matrix.setdiag(7.0)
        return matrix @ y

    def scales(t, y):
        same = matrix
        same *= 2
        return same @ y

    def inserts(t, y):
        bisect.insort(times, 2.0)
        return y * len(times)

    def changes_its_own_on_one_path(t, y):
        own = matrix.copy()
        if t > 1:
            own.setdiag(7.0)
        return own @ y

    def changes_its_own(t, y):
        own = matrix * 2
        own.setdiag(7.0)
        own *= 3
        if t > 3:
            own = own.copy()
            own.setdiag(1.0)
        return own @ y

    for model in (
        sets_a_diagonal,
        scales,
        inserts,
        accumulates,
        unites,
        changes_its_own_on_one_path,
    ):
        with pytest.raises(eg.ModelError, match=r"cannot be followed|in place"):
            Model(model, 3)
    assert_same_as_python(changes_its_own, 3)
    assert (matrix.toarray() == PATTERN).all() and times == [1, 3]
    assert (total == 1).all() and seen == {1}


def test_the_attributes_of_a_graph_are_scratch_space():
    networkx = pytest.importorskip("networkx")
    graph = networkx.path_graph(3)

    def model(t, y):
        for node in graph:
            graph.nodes[node]["x"] = y[node]
        return [sum(graph.nodes[j]["x"] for j in graph.neighbors(i)) for i in graph.nodes]

    def weighted(t, y):
        graph[0][1]["weight"] = t
        return networkx.laplacian_matrix(graph) @ y

    with pytest.raises(eg.ModelError, match="`weight`"):
        Model(weighted, 3)
    assert_same_as_python(model, 3)


def test_a_plan_of_fftw_is_refused():
    pyfftw = pytest.importorskip("pyfftw")
    x, spectrum = pyfftw.zeros_aligned(4, complex), pyfftw.zeros_aligned(4, complex)
    plan = pyfftw.FFTW(x, spectrum, flags=["FFTW_ESTIMATE"])
    x[:], k, execute = 1, 2.0, plan.execute

    def writes(t, y):
        x[:] = y * k
        plan()
        return spectrum.real

    def by_property(t, y):
        plan.input_array[:] = y * k
        execute()
        return plan.output_array.real

    def only_reads(t, y):
        return plan().real * y * k

    def calls(t, y):
        return plan(y * k).real

    def only_aligned(t, y):
        x[:] = y * k
        return np.fft.fft(x).real

    for model in (writes, by_property, only_reads, calls):
        with pytest.raises(eg.ModelError, match=r"line \d+.*np.fft"):
            Model(model, 4, swept={"k": np.array(1.0)})
    assert (x == 1).all() and not spectrum.any()
    assert_same_as_python(only_aligned)


def test_a_subclass_of_a_librarys_class_keeps_its_own_inputs():
    class Rates(collections.abc.Mapping):
        def __init__(self, **held):
            self.held = held

        def __getitem__(self, key):
            return self.held[key]

        def __iter__(self):
            return iter(self.held)

        def __len__(self):
            return len(self.held)

    rates = Rates(k=1.0)

    def model(t, y):
        rates.held["k"] = t
        return rates["k"] * len(rates) * y

    assert_same_as_python(model, 1)


def test_a_torch_module_may_count_its_calls():
    torch = pytest.importorskip("torch")

    class Decay(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.rate = 0, torch.nn.Parameter(torch.tensor(2.0))

        def forward(self, t, y):
            self.calls += 1
            return -self.rate.item() * y

    assert_same_as_python(Decay().forward, 1)


def doubled(matrix):
    matrix *= 2


def test_a_change_in_place_never_leaves_a_second_name_behind():
    def rebinds(t, y):
        matrix = sparse.csr_array(PATTERN)
        matrix *= 2
        if t > 3:
            matrix *= y[0]
        return matrix @ y

    def shares(t, y, start):
        matrix = sparse.csr_array(PATTERN)
        if start is None or t > start:
            doubled(matrix)
        return matrix @ y

    assert_same_as_python(rebinds, 3)
    with pytest.raises(eg.ModelError, match="changed in place under another name"):
        Model(shares, 3, (None,))
    model = Model(shares, 3, (3.0,))
    assert model(4.0, np.ones(3)) is None
    assert model(2.0, np.ones(3)).tolist() == PATTERN.sum(1).tolist()


def test_an_array_of_arrays_shows_a_write_or_is_refused():
    inner, outer = np.ones(2), np.empty(2, object)
    outer[:] = [inner, inner]

    def model(t, y, is_summed):
        inner[0] = t
        return y * (outer.sum() if is_summed else outer[1])

    assert_same_as_python(model, 2, (False,))
    with pytest.raises(eg.ModelError, match="items are arrays"):
        Model(model, 2, (True,))


def test_an_output_array_is_written_however_it_is_passed():
    def model(t, y):
        out = np.zeros((6, 3))
        np.sum(PATTERN * y, 1, None, out[0])
        np.take(y, [2, 4, 0], None, out[1], "wrap")
        np.clip(y, 0, 1, out[2])
        np.cumsum(y, 0, None, out[3])
        ndimage.laplace(y, out[4])
        ndimage.convolve1d(y, [1.0, 2, 3], output=out[5], mode="wrap")
        return out + ndimage.laplace(y, output=float)

    assert_same_as_python(model, 3)
    with pytest.raises(eg.ModelError, match="truncated"):
        Model(lambda t, y: ndimage.laplace(y, output=int), 3)


@pytest.mark.parametrize(
    ("library", "maker"), [("polars", "DataFrame"), ("pyarrow", "table"), ("pandas", "DataFrame")]
)
def test_the_columns_of_a_table_are_constants(library, maker):
    table = getattr(pytest.importorskip(library), maker)({"t": [0.0, 2, 5], "k": [1.0, 3, 2]})
    assert_same_as_python(lambda t, y: y * np.interp(t, table["t"], table["k"]), 1)
