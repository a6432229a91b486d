"""Fused functions against Python itself and derivatives in closed form."""

import math
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg
from ensemblegpu import backends, ir
from ensemblegpu.fusion.broadcast import Grid, merge_axes
from ensemblegpu.fusion.partials import in_mode, linearize
from ensemblegpu.fusion.reading import read
from ensemblegpu.ir import Op

from .functions import (
    affine_sine,
    affine_sine_gradients,
    cell,
    cell_partials,
    nested_tanh,
    newton_root,
)

GAIN = 2.0


def assert_same(found, wanted, atol):
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    assert_allclose(found, wanted, atol=atol)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def test_a_branching_cell_with_flags_for_each_row(backend):
    *arrays, cotangent = (x.astype(np.float32) for x in normal(*[(12, 37)] * 5))
    flags = np.random.default_rng(1).integers(0, 2, (2, 12, 1))
    value, pullback = eg.elementwise(cell, backend).vjp(*arrays, *flags)
    gradients = pullback(cotangent)

    assert {type(x) for x in (value, *gradients)} == {np.ndarray}
    assert {x.dtype for x in (value, *gradients)} == {np.dtype(np.float32)}
    assert_allclose(value, np.vectorize(cell)(*arrays, *flags), atol=1e-6)
    for found, partial in zip(gradients, cell_partials(*arrays, *flags), strict=False):
        assert_allclose(found, cotangent * partial, atol=1e-6)
    assert_array_equal(gradients[4:], np.zeros_like(flags))


@pytest.mark.parametrize("backend", ["opencl", "cuda"], indirect=True)
def test_device_arrays_stay_on_their_device(backend):
    x, w, b, cotangent = normal((40, 19), (19,), (40, 1), (40, 19))
    (runtime,) = backends.select(backend, None, np.float64)
    on_x, on_w, on_cotangent = (runtime.to_device(a, a.dtype) for a in (x, w, cotangent))
    value, pullback = eg.elementwise(affine_sine).vjp(on_x, on_w, b)
    found = [value, *pullback(on_cotangent)]
    assert {type(array) for array in found} == {type(on_x)}
    expected = [affine_sine(x, w, b), *affine_sine_gradients(x, w, b, cotangent)]
    for array, wanted in zip(found, expected, strict=True):
        assert_allclose(array.get(), wanted, atol=1e-13)


@pytest.mark.parametrize(
    "shapes",
    [
        [(), (), ()],
        [(1000,), (), (1,)],
        [(33, 300), (300,), (33, 1)],
        [(300, 3), (3,), (300, 1)],
        [(5, 1, 7, 20), (18, 1, 20), (5, 1, 1, 1)],
        [(0, 4), (4,), (1, 1)],
    ],
    ids=str,
)
def test_broadcasting_and_sums_over_its_axes(shapes):
    *arrays, cotangent = normal(*shapes, np.broadcast_shapes(*shapes))
    value, pullback = eg.elementwise(affine_sine).vjp(*arrays)
    assert_same(value, affine_sine(*arrays), atol=1e-14)
    expected = affine_sine_gradients(*arrays, np.asarray(cotangent))
    for found, wanted in zip(pullback(cotangent), expected, strict=True):
        assert_same(found, wanted, atol=1e-12)


def test_views_lists_and_a_cotangent_that_is_a_number():
    wide, row = normal((300, 66), (300,))
    arrays = wide[::-1, ::2].T, np.broadcast_to(row, (33, 300)), [[n] for n in range(33)]
    value, pullback = eg.elementwise(affine_sine).vjp(*arrays)
    assert_allclose(value, affine_sine(*arrays), atol=1e-14)
    expected = affine_sine_gradients(*arrays, np.full((33, 300), 2.0))
    for found, wanted in zip(pullback(2), expected, strict=True):
        assert_same(found, wanted, atol=1e-12)


@pytest.mark.parametrize("wide", [False, True])
def test_coordinates_are_exact_for_the_largest_arrays(wide):
    for extents in [(3, 715_827_882), (715_827_882, 3), (2**16, 2**15 - 1), (2**31 - 1, 1)]:
        grid = Grid(2, in_lanes=False, wide=wide)
        function = ir.function("where", [], lambda grid=grid: grid.fetch(list, []))
        last = math.prod(extents) - 1
        for member in (0, extents[1] - 1, extents[1], last - extents[1], last):
            found = ir.interpret(function, [], grid.arguments(extents), member)
            assert tuple(found) == divmod(member, extents[1])
    assert Grid.of((2**16, 2**15), in_lanes=False).wide


def test_axes_that_broadcast_alike_are_merged():
    extents, spans = merge_axes((2, 3, 1, 4, 5), [(2, 3, 1, 4, 5), (4, 5), ()])
    assert (extents, spans) == ((6, 20), ((True, True), (False, True), (False, False)))


@pytest.mark.parametrize(
    ("x", "y", "dtype"),
    [
        (np.float32([1]), 2.0, "float32"),
        (np.float32([1]), np.int64([2]), "float32"),
        (np.float16([1]), np.float32([2]), "float32"),
        (np.float32([1]), np.float64([2]), "float64"),
        (np.array([True]), 2, "float64"),
    ],
)
def test_the_widest_float_array_sets_the_precision(x, y, dtype):
    assert_array_equal(eg.elementwise(np.divide)(x, y), np.array([0.5], dtype), strict=True)


def test_a_long_float32_sum_keeps_its_digits():
    x = np.full(1_000_003, 0.1, np.float32)
    _, pullback = eg.elementwise(lambda x, w: x * w).vjp(x, 1.0)
    assert pullback(np.ones_like(x))[1] == pytest.approx(x.size * float(x[0]), 1e-6)


def test_a_loop_whose_length_differs_from_item_to_item():
    a = np.geomspace(1e-3, 1e9, 50)
    value, pullback = eg.elementwise(newton_root).vjp(a)
    assert_allclose(value, np.sqrt(a), 1e-13)
    assert_allclose(pullback(1)[0], 0.5 / np.sqrt(a), 1e-11)


def test_an_arm_not_taken_leaves_no_nan_and_raises_nothing():
    value, pullback = eg.elementwise(lambda x: math.sqrt(x) if x > 0 else 3 * x).vjp([-1, 0, 4])
    assert value.tolist() == [-3, 0, 2]
    assert pullback([1, 1, 1])[0].tolist() == [3, 3, 0.25]


def test_a_zero_cotangent_hides_an_infinite_partial():
    assert eg.elementwise(np.sqrt).vjp([0, 0])[1]([0, 1])[0].tolist() == [0, math.inf]


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_an_item_on_which_python_would_raise_is_named(backend):
    with pytest.raises(ValueError, match=r"sqrt\(-3.0\), at index \(1, 0\), raises"):
        eg.elementwise(math.sqrt, backend)([[1.0, 2.0], [-3.0, 4.0]])


@pytest.mark.parametrize("count", [1, 2, 5, 18])
def test_both_modes_give_the_partials_of_many_arguments(count):
    x = np.random.default_rng(count).uniform(-1, 1, count)
    expected = [nested_tanh(*(x + 1e-30j * unit)).imag * 1e30 for unit in np.eye(count)]
    assert_allclose(eg.elementwise(nested_tanh).vjp(*x)[1](1), expected, 1e-11)
    function, data, _ = read(nested_tanh, x, x.dtype)
    for mode in ("forward", "reverse"):
        linear, positions = in_mode(function, range(count), mode)
        assert_allclose(np.take(ir.interpret(linear, x, data), positions), expected, 1e-11)


def test_the_cheaper_mode_is_taken():
    def cost(f, count):
        function = read(f, np.ones(count), np.dtype(float)).function
        derived = linearize(function, tuple(range(count))).function
        return ir.run_cost(derived.body) / ir.run_cost(function.body), derived

    assert cost(nested_tanh, 18)[0] < 1.2
    assert not any(node.op is Op.ARRAY for node in ir.walk(cost(newton_root, 1)[1].body))


def test_a_changed_global_or_table_is_seen(monkeypatch):
    table = np.arange(100.0)
    fused = eg.elementwise(lambda i: GAIN * table[i])
    assert fused([3, 70]).tolist() == [6, 140]
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    table[3] = -1
    assert fused([3, 70]).tolist() == [-3, 210]


def test_a_pullback_is_not_changed_by_later_writes_or_calls():
    x = np.linspace(0, 1, 200_000)
    fused, expected = eg.elementwise(np.exp), np.exp(x)
    value, pullback = fused.vjp(x)
    view = pullback(1)[0][10:]
    x[:], value[:] = 5, 7
    for _ in range(3):
        fused.vjp(x)[1](2)
    assert_allclose(view, expected[10:], 1e-14)
    assert_allclose(pullback(1)[0], expected, 1e-14)


def test_nothing_large_is_allocated_but_the_results_and_those_only_once():
    row, column = normal((1000,), (1000, 1))
    fused = eg.elementwise(lambda a, b: a * b)
    fused(row[:2], column[:2])
    tracemalloc.start()
    try:
        for most in (8_200_000, 200_000):
            tracemalloc.clear_traces()
            fused(row, column)
            assert tracemalloc.get_traced_memory()[1] < most
    finally:
        tracemalloc.stop()


def test_a_fused_function_can_be_called_from_another():
    inner = eg.elementwise(lambda x: x * x if x > 0 else 0)
    value, pullback = eg.elementwise(lambda x: inner(np.array([x, 2 * x])).sum()).vjp([-1.0, 3.0])
    assert (value.tolist(), pullback(1)[0].tolist()) == ([0, 45], [0, 30])


def test_an_integer_array_can_be_a_count():
    def power(x, count):
        product = 1.0
        for _ in range(count):
            product *= x
        return product

    value, pullback = eg.elementwise(power).vjp(2.0, [0, 3])
    assert (value.tolist(), pullback(1)[0]) == ([1, 8], 12)


def test_an_integer_past_the_precision_is_named_as_the_cause():
    fused = eg.elementwise(lambda n, x: x if n % 2 else -x)
    with pytest.raises(ValueError, match="integer that float32 does not hold"):
        fused(np.array([2**24 + 1]), np.float32([1]))
    assert fused(np.array([2**24 + 1]), np.float64([1])) == 1


def test_it_keeps_the_name_and_can_be_pickled():
    fused = pickle.loads(pickle.dumps(eg.elementwise(affine_sine)))
    assert (fused.__name__, fused(0, 1, 2)) == ("affine_sine", 2)


@eg.elementwise
def decorated(x, scale=3.0):
    return scale * x


def test_it_can_be_pickled_where_it_is_a_decorator():
    pickled = pickle.dumps(decorated)
    del decorated._undecorated  # As in another process.
    assert pickle.loads(pickle.dumps(pickle.loads(pickled)))(2.0) == 6


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: eg.elementwise(3), TypeError, "takes a function"),
        (lambda: eg.elementwise(abs, "gpu"), ValueError, "backend must be"),
        (lambda: eg.elementwise(abs)(), TypeError, "at least one"),
        (lambda: eg.elementwise(abs)([1j]), TypeError, "argument 0 must hold real numbers"),
        (lambda: eg.elementwise(abs)(np.ma.array([1])), TypeError, "mask would be lost"),
        (lambda: eg.elementwise(affine_sine)(1, 2), TypeError, "affine_sine.*2 arrays.*'b'"),
        (lambda: eg.elementwise(max)([1, 2], [1, 2, 3]), ValueError, "broadcast"),
        (lambda: eg.elementwise(abs).vjp([1, 2])[1]([1]), ValueError, r"result's shape \(2,\)"),
        (lambda: eg.elementwise(lambda x: (x, x))(1), eg.ModelError, "one real number"),
        (lambda: eg.elementwise(lambda x: 1j * x)(1), eg.ModelError, "real"),
        (lambda: eg.elementwise(lambda x: x + np.random.rand())(1), eg.ModelError, "random"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
