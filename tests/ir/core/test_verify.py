"""The verifier rejects each kind of malformed IR."""

import pytest

from ensemblegpu import ir

from ..programs import WEIGHTS, F

OUT = ir.buffer("out", F, writable=True)


def value_out_of_its_branch(x):
    with ir.when(x > 0):
        inner = x * x
    return [inner + 1]


def result_out_of_its_branch(x):
    with ir.when(x > 0):
        return [x * x]


def counter_after_its_loop(x):
    with ir.loop(0, 2) as i:
        OUT[i] = x
    return [WEIGHTS[i]]


def store_to_read_only_memory(x):
    WEIGHTS[0] = x
    return []


def callee_that_sees_its_caller(x):
    return ir.call(ir.function("inner", [], lambda: [x + 1]))


def array_of_another_size(x):
    callee = ir.function("inner", [ir.ArrayOf(F, 2)], lambda array: [array[0]])
    return ir.call(callee, ir.array(F, 3))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (value_out_of_its_branch, "operand out of scope"),
        (result_out_of_its_branch, "result out of scope"),
        (counter_after_its_loop, "operand out of scope"),
        (callee_that_sees_its_caller, "operand out of scope"),
        (store_to_read_only_memory, "ill typed"),
        (array_of_another_size, "ill typed"),
        (lambda x: [ir.variable(x)], "a result must be a number"),
        (lambda x: [ir.variable(x) + 1], "ill typed"),
        (lambda x: [ir.array(F, 2)[2]], "ill typed"),
        (lambda x: [WEIGHTS[x]], "ill typed"),
        (lambda x: [ir.bitcast(x, ir.I32)], "ill typed"),
        (lambda x: [ir.sample(ir.texture("table", 2), ir.cast(x, ir.F32))], "ill typed"),
        (lambda x: [WEIGHTS[0] + ir.argument("weights", F)], "share a name"),
    ],
)
def test_a_malformed_function(body, message):
    with pytest.raises(ir.InvalidIR, match=message):
        ir.verify(ir.function("f", [F], body))


def setup_that_writes_a_buffer(builder):
    OUT[ir.MEMBER] = 1


def setup_written_later(builder):
    fixed = ir.array(F, 1)
    with builder.finish():
        fixed[0] = 1
        OUT[ir.MEMBER] = fixed[0]


def value_of_start_used_in_finish(builder):
    with builder.start():
        value = WEIGHTS[0] * 2
    with builder.finish():
        OUT[ir.MEMBER] = value


def flag_outside_the_state(builder):
    with builder.step(ir.variable(ir.TRUE)):
        OUT[ir.MEMBER] = 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (setup_that_writes_a_buffer, "setup touches a writable buffer"),
        (setup_written_later, "written after it"),
        (value_of_start_used_in_finish, "out of scope"),
        (flag_outside_the_state, "running is not in the state"),
    ],
)
def test_a_malformed_kernel(build, message):
    with ir.KernelBuilder().active() as builder:
        build(builder)
    with pytest.raises(ir.InvalidIR, match=message):
        ir.verify(builder.kernel("k"))
