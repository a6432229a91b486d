"""Folding, sharing and scopes while building, and what the passes do to the result."""

import itertools
import math

import numpy as np
import pytest

from ensemblegpu import ir
from ensemblegpu.ir import Op
from ensemblegpu.ir.core.operations import evaluate

from ..programs import WEIGHTS, F, function_of, random_function

SAMPLES = {
    ir.F64: [0.0, -0.0, 1.0, -1.0, 2.0, 0.25, 3.0, 5e-324, 1.7e308, math.inf, -math.inf, math.nan],
    ir.F32: [0.0, -0.0, 1.0, -1.0, -4.0, 0.1, 2.0**-127, 3e38, math.inf, math.nan],
    ir.I32: [0, 1, -1, 2, 7, -(2**31), 2**31 - 1],
    ir.U32: [0, 1, 2, 2**32 - 1],
    ir.BOOL: [False, True],
}


def ops(block):
    return [node.op for node in ir.walk(block)]


def same_bits(a, b):
    return (a != a and b != b) or (a.dtype == b.dtype and a.tobytes() == b.tobytes())


def is_defined(name, b):
    if name in (Op.SHL, Op.SHR):
        return 0 <= b < 32
    return b > 0 or name not in (Op.QUOTIENT, Op.REMAINDER)


@pytest.mark.parametrize("type", SAMPLES, ids=lambda type: type.value)
def test_folding_changes_no_bit(type):
    names = [n for n, o in ir.OPERATIONS.items() if o.arity == 2 and type in o.accepts]
    for name, a, b in itertools.product(names, SAMPLES[type], SAMPLES[type]):
        if not is_defined(name, b):
            continue

        def body(x, y, name=name, a=a, b=b):
            pairs = [(x, b), (a, y), (ir.const(a, type), b)]
            return [ir.op(name, *pair) for pair in pairs]

        with np.errstate(all="ignore"):
            expected = evaluate(name, type, [type.dtype.type(a), type.dtype.type(b)])
        for found in ir.interpret(ir.function("f", [type, type], body), [a, b]):
            assert same_bits(found, expected), (name, a, b)


def test_logic_folds_to_the_same_truth_table():
    def forms(a, b, true, false, select):
        return [a & ~a, a | ~a, ~~a, a & a, select(a, true, b), select(a, b, false)]

    function = ir.function(
        "f", [ir.BOOL] * 2, lambda a, b: forms(a, b, ir.TRUE, ir.FALSE, ir.select)
    )
    assert sorted(ops(function.body), key=str) == [Op.AND, Op.OR]
    for row in itertools.product([np.False_, np.True_], repeat=2):
        assert ir.interpret(function, row) == forms(*row, np.True_, np.False_, np.where)


def test_constants_are_interned_by_type_and_bits():
    given = [(0.0, F), (-0.0, F), (1, F), (1, ir.F32), (1, ir.I32), (1, ir.BOOL), (math.nan, F)]
    first = [ir.const(*each) for each in given]
    assert len(set(first)) == len(given)
    assert first == [ir.const(*each) for each in given]
    assert ir.const(2**31, ir.I32).attr == -(2**31)
    assert ir.const(0.1, ir.F32).attr == float(np.float32(0.1))


def test_equal_expressions_are_shared_only_where_they_are_visible():
    def body(x, y):
        assert x * y is y * x
        assert x - y is not y - x
        outer = x + y
        with ir.when(x < y):
            assert x + y is outer
            inner = x / y
        assert x / y is not inner
        return [x / y]

    assert ir.interpret(function_of(body), [1, 4]) == [0.25]


def test_a_variable_is_read_again_after_a_block_that_may_have_set_it():
    def body(x):
        v, seen = ir.variable(x), ir.variable(0, F)
        assert v.get() is x
        with ir.when(x > 0), ir.when(x > 1):
            v.set(10)
        after_branch = v.get()
        with ir.loop(0, 3):
            seen.set(seen.get() + v.get())
            v.set(1)
        return [after_branch, seen.get()]

    function = function_of(body)
    assert [ir.interpret(function, [x]) for x in (0.5, 2)] == [[0.5, 2.5], [10, 12]]


def test_loads_see_stores_and_calls():
    def double(array):
        array[0] = 2 * array[0]
        return []

    def body(x):
        array = ir.array(F, 1)
        array[0] = x
        before = array[0]
        ir.call(ir.function("double", [ir.ArrayOf(F, 1)], double), array)
        return [before, array[0]]

    assert ir.interpret(function_of(body), [3]) == [3, 6]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + ir.const(1, ir.F32), "use `cast`"),
        (lambda x: x & x, "does not take float64"),
        (lambda x: ir.op(Op.ADD, 1, 2), "needs an operand that has a type"),
        (lambda x: ir.op(Op.EXP, x, x), "takes 1 operands"),
        (lambda x: bool(x > 0), "no truth value"),
        (lambda x: ir.variable(1.0), "needs a type"),
        (lambda x: ir.const(0.5, ir.I32), "not an int32"),
        (lambda x: (x + 1, ir.otherwise()), "straight after"),
    ],
)
def test_the_builder_names_a_mistake(mistake, message):
    with pytest.raises(TypeError, match=message):
        function_of(mistake)


def test_dead_code_goes_and_effects_stay():
    out = ir.buffer("out", F, writable=True)

    def body(x):
        unread, array = ir.variable(x), ir.array(F, 4)
        with ir.loop(0, 4) as i:
            unread.set(ir.op(Op.EXP, unread.get()))
            array[i] = unread.get()
        with ir.when(ir.FALSE):
            out[1] = x
        with ir.otherwise():
            out[0] = -x
        return []

    assert ops(function_of(body).body) == [Op.NEG, Op.STORE]


def test_a_long_chain_needs_no_recursion():
    def body(x):
        for _ in range(5000):
            x = x + 1
        return [x]

    assert ir.interpret(ir.Rewriter().function(function_of(body)), [0]) == [5000]


def counting_kernel():
    with ir.KernelBuilder().active() as builder:
        rate = WEIGHTS[ir.MEMBER]
        with builder.start():
            total, running = ir.variable(0, F), ir.variable(ir.TRUE)
        with builder.step(running):
            with ir.when(total.get() >= 0):
                total.set(total.get() + ir.op(Op.EXP, rate * 2) + ir.op(Op.SIN, total.get()))
            running.set(total.get() < 10)
        with builder.finish():
            ir.buffer("out", F, writable=True)[ir.MEMBER] = total.get()
    return builder.kernel(Op.COUNT)


def test_hoisting_moves_what_a_member_holds_constant_and_keeps_the_results():
    hoisted = ir.hoist_invariants(counting_kernel())
    ir.verify(hoisted)
    assert ops(hoisted.setup) == [Op.READ, Op.MUL, Op.EXP]
    assert Op.EXP not in ops(hoisted.step)
    plain, moved = np.zeros((2, 2))
    ir.interpret_kernel(counting_kernel(), 2, {"weights": np.array([0.1, 0.5]), "out": plain})
    ir.interpret_kernel(hoisted, 2, {"weights": np.array([0.1, 0.5]), "out": moved})
    assert (plain >= 10).all()
    assert plain.tolist() == moved.tolist()


@pytest.mark.parametrize("seed", range(10))
def test_a_copy_computes_the_same(seed):
    function = random_function(seed)
    given = ([0.3, -0.6, 0.9], {"weights": np.array([0.5, 0.2, -0.4])})
    inlined = function_of(lambda *x: ir.inline(function, *x), 3)
    for copy in (ir.Rewriter().function(function), inlined):
        assert ir.interpret(copy, *given) == ir.interpret(function, *given)


def test_the_fingerprint_follows_the_computation():
    assert ir.fingerprint(counting_kernel()) == ir.fingerprint(counting_kernel())
    bodies = [
        lambda x, y: [x * 0.0],
        lambda x, y: [x * -0.0],
        lambda x, y: [y * 0.0],
        lambda x, y: [x * WEIGHTS[0]],
        lambda x, y: [x * WEIGHTS[1]],
        lambda x, y: ir.call(function_of(lambda x: [x + 1]), x),
        lambda x, y: ir.call(function_of(lambda x: [x + 2]), x),
    ]
    assert len({ir.fingerprint(function_of(body)) for body in bodies}) == len(bodies)
