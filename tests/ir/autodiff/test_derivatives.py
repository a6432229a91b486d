"""Both modes of differentiation, against finite differences and closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ensemblegpu import ir
from ensemblegpu.ir import Op
from ensemblegpu.ir.autodiff import tape
from ensemblegpu.ir.autodiff.activity import NotDifferentiable
from ensemblegpu.ir.autodiff.forward import jvp
from ensemblegpu.ir.autodiff.reverse import vjp
from ensemblegpu.ir.autodiff.sparsity import sparsity

from ..programs import (
    WEIGHTS,
    F,
    by_differences,
    by_forward,
    by_reverse,
    dense,
    forward_function,
    function_of,
    random_function,
    reverse_function,
)

both_modes = pytest.mark.parametrize("jacobian", [by_forward, by_reverse])
REAL_OPERATIONS = [
    name
    for name, operation in ir.OPERATIONS.items()
    if F in operation.accepts
    and operation.returns is None
    and name not in (Op.SELECT, Op.CAST, Op.BITCAST)
]


def count(function, *ops):
    return sum(node.op in ops for node in ir.walk(function.body))


def local_items(function):
    return sum(node.size for node in ir.walk(function.body) if node.op is Op.ARRAY)


@pytest.mark.parametrize("name", REAL_OPERATIONS)
def test_each_operation_has_the_derivative_of_its_value(name):
    arity = ir.OPERATIONS[name].arity
    function = function_of(lambda *x: [ir.op(name, *x)], arity)
    points = np.random.default_rng(0).uniform(-2, 2, (24, arity))
    points = [x for x in points if np.isfinite(ir.interpret(function, x)[0])]
    assert len(points) >= 4
    for x in points:
        expected = by_differences(function, x)
        assert_allclose(by_forward(function, x), expected, rtol=1e-6, atol=1e-8)
        assert_allclose(by_reverse(function, x), expected, rtol=1e-6, atol=1e-8)


@both_modes
def test_casts_pass_derivatives_between_floats_only(jacobian):
    function = function_of(lambda x: [ir.cast(ir.cast(x * x, t), F) for t in (ir.F32, ir.I32)])
    assert jacobian(function, [1.5]).tolist() == [[3], [0]]


def check_random_program(seed):
    function = random_function(seed)
    x, weights = np.random.default_rng(seed).uniform(-1, 1, (2, 3))
    forward = by_forward(function, x, weights)
    assert_allclose(forward, by_differences(function, x, weights), rtol=1e-5, atol=1e-7)
    assert_allclose(by_reverse(function, x, weights), forward, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("seed", range(30))
def test_random_programs(seed):
    check_random_program(seed)


@pytest.mark.parametrize("seed", range(60, 80))
def test_random_programs_with_no_room_for_a_tape(seed, monkeypatch):
    monkeypatch.setattr(tape, "_BASE_ITEMS", 0)
    monkeypatch.setattr(tape, "_ITEMS_PER_ARRAY_ITEM", 0)
    check_random_program(seed)


@pytest.mark.parametrize("seed", range(8))
def test_tangents_can_be_differentiated_again(seed):
    first = forward_function(random_function(seed, statements=4))
    x, weights = np.random.default_rng(seed).uniform(-1, 1, (2, 3))
    expected = by_differences(first, x, weights)
    assert_allclose(by_forward(first, x, weights), expected, rtol=1e-5, atol=1e-7)


def test_a_tangent_that_happens_to_be_zero_keeps_its_own_derivative():
    root = function_of(lambda x: [ir.op(Op.SQRT, x)])
    tangent = function_of(lambda x, dx: jvp(root, [x], [[dx]])[1][0])
    assert by_forward(tangent, [4, 0]).tolist() == [[0, 0.25]]


def speed(u, v):
    return ir.op(Op.SQRT, u * u + v * v)


def overwritten_root(x, y):
    kept = ir.variable(ir.op(Op.SQRT, x) * y)
    with ir.when(x < 0):
        kept.set(3 * y)
    return kept.get()


def unread_logarithm(x, y):
    logs = ir.array(F, 2)
    logs[0], logs[1] = ir.op(Op.LOG, x) * y, ir.op(Op.LOG, y)
    return logs[ir.cast(x < 0, ir.I32)]


@both_modes
@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        (lambda u, v: speed(u, v) * v, [0, 0], [0, 0]),
        (lambda u, v: ir.op(Op.HYPOT, u, v) * v, [0, 0], [0, 0]),
        (lambda u, v: speed(u, v) + v, [0, 0], [0, 1]),
        (lambda h, k: k * h * ir.op(Op.SQRT, h), [0, 2], [0, 0]),
        (lambda y, k: ir.select(y > 0, ir.op(Op.SQRT, y) * k, k), [-2, 1], [0, 1]),
        (lambda y, k: ir.op(Op.SQRT, ir.maximum(y, 0)) + k, [-2, 1], [0, 1]),
        (lambda y, k: ir.minimum(k, y * math.inf), [2, 1], [0, 1]),
        (lambda x, k: 1 / (1 + k * ir.op(Op.EXP, x)), [800, 2], [0, 0]),
        (lambda x, k: 1 / (1 + ir.op(Op.POW, k / x, 2.5)), [0, 2], [0, 0]),
        (lambda x, k: ir.op(Op.EXP, -k / x), [0, 2], [0, 0]),
        (lambda x, k: ir.op(Op.TANH, ir.op(Op.SINH, k * x)), [500, 2], [0, 0]),
        (lambda x, n: ir.op(Op.POW, x, n), [0, 2], [0, 0]),
        (overwritten_root, [-1, 2], [0, 3]),
        (unread_logarithm, [-1, 2], [0, 0.5]),
    ],
)
def test_a_derivative_that_exists_is_not_lost_to_nan(jacobian, body, x, expected):
    assert jacobian(function_of(lambda a, b: [body(a, b)]), x).tolist() == [expected]


@both_modes
def test_a_derivative_that_does_not_exist_is_not_made_finite(jacobian):
    assert jacobian(function_of(lambda x: [ir.op(Op.SQRT, x)]), [0]) == math.inf
    assert np.isnan(jacobian(function_of(lambda x, n: [ir.op(Op.POW, x, n)]), [-2, 2])[0, 1])


def test_structural_zeros_are_none_and_emit_nothing():
    function = function_of(lambda x, y: [x * x, ir.op(Op.SIN, y), 0.0 * x + ir.op(Op.FLOOR, x)])
    assert sparsity(function) == [[0], [1], []]
    with ir.Builder().active() as plain:
        ir.inline(function, *function.params)
    with ir.Builder().active() as builder:
        assert jvp(function, function.params, [[None, 0.0]])[1] == [[None] * 3]
        assert builder.size == plain.size
        _, (along_x,) = jvp(function, function.params, [[1, None]])
        assert [tangent is None for tangent in along_x] == [False, True, True]
        assert vjp(function, function.params, [None, 1, 1])[1][0] is None
        assert vjp(function, function.params, [1, 1, 1], wrt=[0])[1][1] is None


@pytest.mark.parametrize("seed", range(20))
def test_sparsity_covers_the_jacobian(seed):
    function = random_function(seed, statements=3)
    jacobian = by_differences(function, [0.3, -0.6, 0.9], [0.5, 0.2, -0.4])[:, :3]
    for row, pattern in zip(jacobian, sparsity(function), strict=True):
        assert set(np.flatnonzero(row)) <= set(pattern)


def test_directions_share_the_value_and_the_partials():
    function = function_of(lambda x, y, z: [ir.op(Op.SIN, x * y * z)])
    assert count(forward_function(function), Op.SIN, Op.COS) == 1
    assert count(reverse_function(function), Op.SELECT) == 0


@both_modes
def test_a_texture_is_refused_only_where_a_derivative_passes_through_it(jacobian):
    def lookup(x):
        return ir.cast(ir.sample(ir.texture("table", 1), ir.cast(x, ir.F32)), F)

    with pytest.raises(NotDifferentiable, match="texture=False"):
        jacobian(function_of(lambda x: [lookup(x)]), [0.5])
    in_a_condition = function_of(lambda x: [ir.select(lookup(x) > 0, x, 2 * x)])
    assert count(forward_function(in_a_condition), Op.SAMPLE) == 1
    assert count(reverse_function(in_a_condition), Op.SAMPLE) == 1


def test_array_operands_carry_tangents_and_cotangents():
    def squares(source, target):
        with ir.loop(0, 2) as i:
            target[i] = source[i] * source[1 - i] + target[i]
        return []

    function = ir.function("squares", [ir.ArrayOf(F, 2)] * 2, squares)

    def filled(*values):
        array = ir.array(F, 2)
        array[0], array[1] = values
        return array

    def forward(x, y):
        tangent = filled(10, 20)
        jvp(function, [filled(x, y), filled(0, 0)], [[filled(1, 0), tangent]])
        return [tangent[0], tangent[1]]

    def reverse(x, y):
        _, found = vjp(function, [filled(x, y), filled(0, 0)], [], arrays={1: filled(1, 10)})
        return [array[i] for array in found for i in range(2)]

    assert ir.interpret(function_of(forward), [2, 3]) == [13, 23]
    assert ir.interpret(function_of(reverse), [2, 3]) == [33, 22, 1, 10]


def layer(inputs, width, offset):
    outputs = ir.array(F, width)
    with ir.loop(0, width) as i:
        total = ir.variable(0, F)
        with ir.loop(0, inputs.size) as j:
            total.set(total.get() + WEIGHTS[offset + i * inputs.size + j] * inputs[j])
        outputs[i] = ir.op(Op.TANH, total.get())
    return outputs


def network(width):
    def body(x):
        inputs = ir.array(F, 1)
        inputs[0] = x
        hidden = layer(layer(inputs, width, 0), width, width)
        return [layer(hidden, 1, width + width * width)[0]]

    return function_of(body)


def test_a_matrix_product_reverses_without_a_big_tape_or_a_second_run():
    small, weights = network(3), np.linspace(-1, 1, 15)
    assert_allclose(by_reverse(small, [0.7], weights), by_differences(small, [0.7], weights), 1e-6)
    large = network(500)
    pullback = reverse_function(large)
    assert local_items(pullback) < 4 * local_items(large)
    assert ir.run_cost(pullback.body) < 4 * ir.run_cost(large.body)
    assert count(pullback, Op.TANH) == 3
    assert count(pullback, Op.SELECT, Op.WHILE) == 0


@pytest.mark.parametrize("passes", [0, 1, 2, 31, 64, 65, 66, 300])
def test_a_while_loop_of_any_length_reverses_in_fixed_memory(passes):
    def body(x, stop):
        y, done = ir.variable(x), ir.variable(0, F)
        going = ir.variable(stop > 0)
        with ir.repeat_while(going):
            y.set(y.get() + WEIGHTS[0] * y.get() * (1 - y.get()))
            done.set(done.get() + 1)
            going.set(done.get() < stop)
        return [y.get()]

    function, x = function_of(body), [0.1, passes]
    assert_allclose(by_reverse(function, x, [0.01]), by_forward(function, x, [0.01]), 1e-12)
    assert local_items(reverse_function(function)) <= 256


def test_gaussian_elimination_in_place():
    n = 7

    def determinant(x):
        a = ir.array(F, n * n)
        with ir.loop(0, n * n) as i:
            a[i] = WEIGHTS[i] * x
        product = ir.variable(1, F)
        with ir.loop(0, n) as k:
            product.set(product.get() * a[k * n + k])
            with ir.loop(k + 1, n) as i:
                factor = a[i * n + k] / a[k * n + k]
                with ir.loop(k + 1, n) as j:
                    a[i * n + j] = a[i * n + j] - factor * a[k * n + j]
        return [product.get()]

    matrix = np.random.default_rng(1).normal(size=(n, n)) + 4 * np.eye(n)
    expected = np.linalg.det(matrix) * np.array([n, *np.linalg.inv(matrix).T.ravel()])
    assert_allclose(by_reverse(function_of(determinant), [1], matrix.ravel())[0], expected, 1e-10)


def test_both_modes_return_the_value_too():
    function, x = random_function(3), [0.3, -0.6, 0.9]
    forward = function_of(lambda *x: jvp(function, x, [[1, 1, 1]])[0], 3)
    reverse = function_of(lambda *x: dense(vjp(function, x, [1, 1, 1])[0]), 3)
    given = {"weights": np.array([0.5, 0.2, -0.4])}
    expected = ir.interpret(function, x, given)
    assert ir.interpret(forward, x, given) == ir.interpret(reverse, x, given) == expected
