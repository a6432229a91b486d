"""Kernels that between them use all of the IR. Each check runs one on the backend it is given."""

import itertools
from functools import cache, partial

import numpy as np

from ensemblegpu import ir
from ensemblegpu.execution.job import Job
from ensemblegpu.ir import BOOL, F32, F64, I8, I32, I64, U32, Op
from ensemblegpu.ir.core.launch import Output

from .jobs import check_counting, counting_job, run

NARROW_TYPES = (BOOL, I8, I32, U32, I64, F32)
TYPES = (*NARROW_TYPES, F64)
_FLOATS = [0.0, -0.0, 0.1, -0.75, 1.0, -1.0, 2.5, -3.5, 20.3, 1e10, np.inf, -np.inf, np.nan]
_COUNT = len(_FLOATS) ** 2
# OpenCL allows its elementary functions this much, and division and roots 3.
_MOST_ULPS = 16


def interpreted(job, count):
    kernel = job.build()
    ir.verify(kernel)
    results = {name: np.zeros((count, *o.shape), o.dtype) for name, o in job.outputs.items()}
    ir.interpret_kernel(kernel, count, {**job.shared, **job.per_member, **results})
    return results


def _samples(type):
    if type.is_float:
        return np.array(_FLOATS, type.dtype)
    if type is BOOL:
        return np.arange(len(_FLOATS)) % 2 == 0
    limits = np.iinfo(type.dtype)
    values = [0, 1, -1, 2, 7, -7, 31, 100, 2**31, 123456789, -(10**15), limits.min, limits.max]
    return np.array(values, np.int64).astype(type.dtype)


def operations_on(type, types=TYPES):
    """Each operation's name and operand type, with the result's type for a conversion."""
    for name, operation in ir.OPERATIONS.items():
        if type in operation.accepts and name not in (Op.CAST, Op.BITCAST, Op.GAUGE):
            yield name, type, None
    for other in types:
        if other is not type:
            yield Op.CAST, type, other
            if other.bits == type.bits >= 32:
                yield Op.BITCAST, type, other


def _apply(name, target, a, b, c):
    """The operation, with operands brought within what the IR defines."""
    if name is Op.CAST and a.type.is_float and target.is_integer:
        a = ir.clamp(a, 0 if target is U32 else -100, 100)
    if target is not None:
        return ir.cast(a, target) if name is Op.CAST else ir.bitcast(a, target)
    if name is Op.SELECT:
        return ir.select(a < b, b, c)
    if name in (Op.QUOTIENT, Op.REMAINDER):
        b = ir.maximum(b, 1)
    elif name in (Op.SHL, Op.SHR):
        b = b & (a.type.bits - 1)
    elif name in ir.EXTREMES and a.type.is_float:
        b = ir.select(ir.equal(b, b) & ir.unequal(b, 0), b, 0.5)
    return ir.op(name, *(a, b, c)[: ir.OPERATIONS[name].arity])


@cache
def operations_job(types):
    """Every operation on every pair of samples, and every sample as a constant."""
    rows = np.array([(i, j, i + j) for i, j in itertools.product(range(len(_FLOATS)), repeat=2)])
    operands = {f"in {t.value}": _samples(t)[rows % len(_FLOATS)] for t in types}
    labels = {type: [] for type in types}
    with ir.KernelBuilder().active() as builder, builder.start():
        values = {type: [] for type in types}
        for type in types:
            inputs = [ir.buffer(f"in {type.value}", type)[ir.MEMBER * 3 + i] for i in range(3)]
            for name, _, target in operations_on(type, types):
                value = _apply(name, target, *inputs)
                values[value.type].append(value)
                labels[value.type].append((name, type.value))
            for sample in _samples(type):
                values[type].append(ir.const(sample, type))
                labels[type].append(("const", sample))
        for type, results in values.items():
            out = ir.buffer(type.value, type, writable=True)
            for i, value in enumerate(results):
                out[ir.MEMBER * len(results) + i] = value
    kernel = builder.kernel("operations")
    outputs = {type.value: Output((len(labels[type]),), type.dtype) for type in types}
    job = Job(("operations", types), lambda: kernel, {}, operands, outputs)
    return job, labels, interpreted(job, _COUNT)


def check_operations(backend, types):
    job, labels, expected = operations_job(types)
    results = run(job, backend, _COUNT)
    for type in types:
        columns = results[type.value].T, expected[type.value].T, labels[type]
        for found, wanted, label in zip(*columns, strict=True):
            is_rounded = label[0] in ir.OPERATIONS and ir.OPERATIONS[label[0]].cost > 2
            if type.is_float and is_rounded:
                limits = np.finfo(type.dtype)
                tolerances = {"rtol": _MOST_ULPS * limits.eps, "atol": limits.tiny}
                np.testing.assert_allclose(found, wanted, **tolerances, err_msg=str(label))
                continue
            np.testing.assert_array_equal(found, wanted, err_msg=str(label))
            if type.is_float:
                signs = (np.signbit(each[wanted == 0]) for each in (found, wanted))
                np.testing.assert_array_equal(*signs, err_msg=str(label))


def _structure_kernel():
    x = ir.buffer("p.x[0]", F32)
    out = ir.buffer("out", F32, writable=True)

    def record(value):
        out[ir.MEMBER * 4 + 3] = value + ir.argument("int", F32)
        return []

    recorder = ir.function("<lambda>", [F32], record)

    def accumulate(items, start):
        total = ir.variable(start)
        with ir.loop(0, 5) as i:
            total.set(total.get() - items[i] * x[i])
            items[i] = total.get()
        for i in range(400):  # Too large to be inlined.
            total.set(ir.maximum(total.get(), -1000 - i) + 0.25)
        ir.call(recorder, total.get())
        return [total.get(), total.get() > 90, ir.const(3, I32)]

    accumulator = ir.function("accumulate", [ir.ArrayOf(F32, 5), F32], accumulate)
    with ir.KernelBuilder().active() as builder:
        weights = ir.array(F32, 2)
        weights[0], weights[1] = 0.5, ir.select(ir.argument("flag", BOOL), x[1], 7)
        with builder.start():
            items = ir.array(F32, 5)
            with ir.loop(0, ir.const(5, I64)) as i:
                items[i] = ir.cast(i + ir.MEMBER, F32)
            left, value = ir.variable(ir.cast(ir.MEMBER, I32)), ir.variable(0, F32)
            running = ir.variable(left.get() > 0)
        with builder.step(running):
            growing = ir.variable(True, BOOL)
            with ir.repeat_while(growing):
                value.set(value.get() + weights[left.get() & 1])
                growing.set(value.get() < 3)
            left.set(left.get() - ir.lockstep_min(ir.const(1, I32)))
            running.set(left.get() > 0)
        with builder.finish():
            total, is_large, three = ir.call(accumulator, items, value.get())
            with ir.when(is_large):
                out[ir.MEMBER * 4] = total * x[2] - ir.cast(three, F32)
            with ir.otherwise():
                out[ir.MEMBER * 4] = -ir.call(accumulator, items, total)[0]
            out[ir.MEMBER * 4 + 1] = items[4]
            # More arguments than a launch can take.
            out[ir.MEMBER * 4 + 2] = sum(
                ir.argument(f"a{i}", F32) * (1 + i % 3) for i in range(520)
            )
    return builder.kernel("odd name!")


def check_structure(backend):
    shared = {"p.x[0]": np.float32([1, 2, 0.5, -1, 0.25]), "int": 4, "flag": True}
    shared |= {f"a{i}": i for i in range(520)}
    job = Job("structure", _structure_kernel, shared, {}, {"out": Output((4,), F32.dtype)})
    np.testing.assert_array_equal(run(job, backend, 20)["out"], interpreted(job, 20)["out"])


def _texture_kernel():
    at, out = ir.buffer("at", F32), ir.buffer("out", F32, writable=True)

    def look_up(*position):
        return [ir.sample(ir.texture(f"table {n}", n), *position[:n]) for n in (1, 2, 3)]

    function = ir.function("look_up", [F32] * 3, look_up)
    with ir.KernelBuilder().active() as builder, builder.start():
        for i, value in enumerate(ir.call(function, *(at[ir.MEMBER * 3 + i] for i in range(3)))):
            out[ir.MEMBER * 3 + i] = value
    return builder.kernel("textures")


def check_textures(backend, shapes=((7,), (5, 4), (3, 4, 5))):
    random = np.random.default_rng(0)
    tables = {f"table {len(shape)}": random.random(shape, np.float32) for shape in shapes}
    # Multiples of 1/256, which texture units weight exactly.
    at = np.float32(random.integers(-256, 8 * 256, (60, 3)) / 256)
    at[:3] = [[np.nan, 1, 1], [np.inf, -np.inf, 2], [1, np.nan, 1e20]]
    job = Job("textures", _texture_kernel, tables, {"at": at}, {"out": Output((3,), F32.dtype)})
    found, wanted = run(job, backend, 60)["out"], interpreted(job, 60)["out"]
    np.testing.assert_allclose(found[:, 0], wanted[:, 0], atol=1e-6)
    # The weights of a corner, which are products, are rounded to eight bits as well.
    np.testing.assert_allclose(found, wanted, atol=4 / 256)


def check_resuming(backend):
    steps = np.arange(50)
    check_counting(run(counting_job(steps), backend, 50, batch_size=30), steps)


KINDS = {
    "operations": partial(check_operations, types=NARROW_TYPES),
    "operations in float64": partial(check_operations, types=TYPES),
    "structure": check_structure,
    "textures": check_textures,
    "resuming": check_resuming,
}
