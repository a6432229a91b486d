"""Loops over numbers must do what the arrays did, and in few passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ensemblegpu import ir
from ensemblegpu.ir import Op
from ensemblegpu.ir.arrays.vectorising import vectorise

N = 30
DATA = np.random.default_rng(0).normal(size=4000)


def given(shape, first=0):
    """An array of the input, and its values."""
    index = ir.positions(shape, first)
    return ir.buffer("data", ir.F64)[index], DATA[index.attr.values]


def lowered(emit):
    """The kernel that writes what `emit` returns, and what it writes."""
    with ir.KernelBuilder().active() as builder, builder.start():
        result = emit()
        ir.buffer("out", ir.F64, writable=True)[ir.positions(result.shape)] = result
    whole = builder.kernel("arrays")
    kernel, outs = ir.lower(whole), np.zeros((2, *result.shape))
    assert not ir.has_arrays(*kernel.blocks)
    for each, out in zip((whole, kernel), outs.reshape(2, -1), strict=True):
        ir.verify(each)
        ir.interpret_kernel(each, 1, {"data": DATA, "out": out})
    assert_allclose(outs[1], outs[0], atol=1e-12)
    return kernel, outs[1]


def count(kernel, op):
    return sum(node.op is op for node in ir.walk(*kernel.blocks))


def test_a_chain_of_maps_and_slices_is_one_loop_with_no_array():
    def emit():
        x, _ = given(N)
        left, right = ir.gather(x, np.arange(N - 1)), ir.gather(x, np.arange(1, N))
        flux = ir.op(Op.EXP, left * right)
        return ir.concatenate([flux + left, flux - right])

    kernel, found = lowered(emit)
    flux = np.exp(DATA[: N - 1] * DATA[1:N])
    assert_allclose(found, np.r_[flux + DATA[: N - 1], flux - DATA[1:N]])
    assert [count(kernel, op) for op in (Op.FOR, Op.ARRAY, Op.EXP)] == [1, 0, 1]


def test_what_a_broadcast_would_compute_again_is_stored():
    def emit():
        return ir.reduce(Op.MAX, ir.op(Op.SIN, given((N, 1))[0]) * given(N)[0], (N,))

    kernel, found = lowered(emit)
    assert_allclose(found, np.outer(np.sin(DATA[:N]), DATA[:N]).max(0))
    assert count(kernel, Op.SIN) == 1


@pytest.mark.parametrize("value, type", [(0.25, ir.F64), (3, ir.I32)])
def test_a_table_of_one_repeated_value_is_read_at_computed_positions(value, type):
    def emit():
        at = ir.cast(ir.minimum(abs(given(N)[0]) * 9, N - 1), ir.I32)
        return ir.cast(ir.gather(ir.table(np.broadcast_to(value, (2, N)), type), at), ir.F64)

    assert (lowered(emit)[1] == value).all()


def test_arrays_that_are_done_with_are_used_again():
    def emit():
        x, _ = given(N)
        for _ in range(10):
            x = x * ir.gather(x, np.roll(np.arange(N), 1)) * 0.5
        return x

    assert count(lowered(emit)[0], Op.ARRAY) == 2


@pytest.mark.parametrize("rows, inner, columns", [(13, 7, 1), (5, 9, 7), (1, 3, 25), (2, 40, 2)])
def test_blocks_of_a_product_cover_any_shape(rows, inner, columns):
    def emit():
        a, b = given((rows, inner, 1))[0], given((inner, columns), 1000)[0]
        return ir.contract(a, b, (rows, 1, columns))

    a = DATA[: rows * inner].reshape(rows, inner)
    assert_allclose(lowered(emit)[1][:, 0], a @ DATA[1000:][: inner * columns].reshape(inner, -1))


@pytest.mark.parametrize("n, columns", [(64, 1), (12, 3), (35, 1), (22, 2), (13, 1), (1, 5)])
@pytest.mark.parametrize("inverse", [False, True])
def test_fourier_transforms(n, columns, inverse):
    found = lowered(lambda: ir.fourier(given((n, columns, 2))[0], inverse=inverse))[1]
    x = DATA[: 2 * n * columns].view(complex).reshape(n, columns)
    expected = np.fft.ifft(x, axis=0) * n if inverse else np.fft.fft(x, axis=0)
    assert_allclose(found.view(complex)[..., 0], expected, atol=1e-12)


@pytest.mark.parametrize("seed", range(40))
def test_loads_and_stores_keep_their_order(seed):
    """The interpreter is the truth here: it does each statement for all items before the next."""
    random = np.random.default_rng(seed)

    def index():
        step = random.choice([1, 1, 2, -1])
        if random.random() < 0.2:
            return ir.table(random.permutation(20)[:10], ir.I32)
        return ir.table(np.arange(20)[::step][random.integers(2) * (step != 2) :][:10], ir.I32)

    def statement(memories, values, depth):
        a, b = (memories[k] for k in random.integers(len(memories), size=2))
        x, y = (values[k] for k in random.integers(len(values), size=2))
        match random.integers(8 if depth else 6):
            case 0 | 1:
                values.append(a[index()])
            case 2:
                a[index()] = x + 0.5 * y
            case 3:
                a[3] = ir.reduce(Op.ADD, x) + b[5]
            case 4:
                values.append(x * ir.gather(y, random.permutation(10)))
            case 5:
                copy = ir.array(ir.F64, 20)
                copy[ir.positions(20)] = a[ir.positions(20)] * 0.5 + ir.gather(x, 1)
                b[ir.positions(20)] = copy[ir.positions(20)]
            case kind:
                with ir.loop(0, 2) if kind == 6 else ir.when(a[0] > 0):
                    inner = list(values)
                    for _ in range(3):
                        statement(memories, inner, depth - 1)

    def emit():
        memories, values = [ir.array(ir.F64, 20) for _ in range(2)], [given(10)[0]]
        for k, memory in enumerate(memories):
            memory[ir.positions(20)] = given(20, 100 * k)[0]
        for _ in range(16):
            statement(memories, values, 1)
        return ir.concatenate([*values[-2:], *(each[ir.positions(20)] for each in memories)])

    assert np.isfinite(lowered(emit)[1]).all()


def test_loops_and_branches_run_for_each_item():
    def halvings(x):
        size, steps = ir.variable(abs(x)), ir.variable(0, ir.F64)
        more = ir.variable(size.get() > 0.1)
        with ir.repeat_while(more):
            size.set(size.get() * 0.5)
            with ir.when(x > 0), ir.loop(0, ir.cast(x, ir.I32) + 1):
                steps.set(steps.get() + 1)
            more.set(size.get() > 0.1)
        return [steps.get()]

    function = ir.function("halvings", [ir.F64], halvings)

    def emit():
        arrays = {function.params[0]: given(N)[0]}
        return vectorise(function.body, arrays, function.results, (N,))[0]

    assert lowered(emit)[1].tolist() == [ir.interpret(function, [x])[0] for x in DATA[:N]]
