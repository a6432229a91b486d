"""Random kernels whose results are exact, so that any compiler must match the interpreter."""

import random

import numpy as np

from ensemblegpu import ir
from ensemblegpu.ir import BOOL, F32, F64, I8, I32, I64, U32, Op

TYPES = [BOOL, I32, U32, I64, F32, F64]
SIZE = 5  # Of arrays, and of each member's row of a buffer.
ROWS = 6  # Outputs of each type for each member.
_FLOAT_OPS = [
    Op.ADD,
    Op.SUB,
    Op.DIV,
    Op.NEG,
    Op.ABS,
    Op.MIN,
    Op.MAX,
    Op.FLOOR,
    Op.CEIL,
    Op.TRUNC,
    Op.RINT,
]
_INTEGER_OPS = [Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR, Op.NOT]


class Scope:
    """What the code being generated can see."""

    def __init__(self, rng, functions, outer=None):
        self.rng, self.functions = rng, functions
        for name in ("values", "variables", "arrays", "constant_arrays"):
            setattr(self, name, list(getattr(outer, name, [])))

    def inner(self):
        return Scope(self.rng, self.functions, self)

    def pick(self, type):
        rng = self.rng
        readable = [v for v in self.variables if v.type is type]
        known = [v for v in self.values[-25:] if v.type is type]
        choice = rng.random()
        if readable and choice < 0.4:
            return rng.choice(readable).get()
        if known and choice < 0.85:
            return rng.choice(known)
        if choice < 0.92:
            return _input(type)[ir.MEMBER]
        if choice < 0.96:
            return ir.argument(f"number_{type.name}", type)
        return ir.const(rng.randint(0, 1) if type is BOOL else rng.randint(-9, 9), type)

    def below(self, limit):
        """An integer from 0 up to `limit`, which may or may not be uniform."""
        if self.rng.random() < 0.25:
            return ir.const(self.rng.randrange(limit), I32)
        type = self.rng.choice([I32, I64])
        return ir.cast(ir.op(Op.REMAINDER, self.pick(type) & 0xFFFF, limit), I32)

    def expression(self, type):
        rng, pick = self.rng, self.pick
        kind = rng.random()
        if kind < 0.1:
            return ir.select(pick(BOOL), pick(type), pick(type))
        if kind < 0.25:
            x = pick(rng.choice(TYPES))
            if x.type.is_float and type.is_integer:
                x = ir.clamp(x, 0 if type is U32 else -1e6, 1e6)
            return ir.cast(ir.cast(x, I8) if x.type.is_integer and kind < 0.12 else x, type)
        if kind < 0.35:
            arrays = [a for a in self.arrays + self.constant_arrays if a.type is type]
            return rng.choice([*arrays, _input(type)])[self.below(SIZE)]
        if type is BOOL:
            if kind < 0.6:
                return ir.op(rng.choice([Op.AND, Op.OR, Op.XOR]), pick(BOOL), ~pick(BOOL))
            compared = rng.choice(TYPES)
            return ir.op(rng.choice([Op.LT, Op.LE, Op.EQ, Op.NE]), pick(compared), pick(compared))
        if type.is_float:
            return self._float_expression(type)
        if kind < 0.45:
            divisor = ir.maximum(pick(type), 1)
            return ir.op(rng.choice([Op.QUOTIENT, Op.REMAINDER]), pick(type), divisor)
        if kind < 0.55:
            return ir.op(rng.choice([Op.SHL, Op.SHR]), pick(type), pick(type) & (type.bits - 1))
        extra = Op.MULHI if type is U32 else Op.ABS
        name = rng.choice([*_INTEGER_OPS, extra])
        return ir.op(name, *(pick(type) for _ in range(ir.OPERATIONS[name].arity)))

    def _float_expression(self, type):
        name = self.rng.choice([*_FLOAT_OPS, Op.MUL, Op.SQRT])
        operands = [self.pick(type) for _ in range(ir.OPERATIONS[name].arity)]
        if name in ir.EXTREMES:  # A NaN on the right may give either operand.
            operands[1] = ir.maximum(operands[1], -1e30)
        result = ir.op(name, *operands)
        # A bare product could be fused into a sum, and be rounded differently.
        return ir.maximum(result, -1e30) if result.op is Op.MUL else result

    def statements(self, count, depth):
        for _ in range(count):
            self.statement(depth)

    def statement(self, depth):
        rng, type = self.rng, self.rng.choice(TYPES)
        kind = rng.random()
        if kind < 0.3:
            self.values.append(self.expression(type))
        elif kind < 0.38:
            self.variables.append(ir.variable(self.expression(type)))
        elif kind < 0.6 and self.variables:
            variable = rng.choice(self.variables)
            variable.set(self.expression(variable.type))
        elif kind < 0.64:
            self.arrays.append(self.new_array(type))
        elif kind < 0.74 and self.arrays:
            array = rng.choice(self.arrays)
            array[self.below(SIZE)] = self.expression(array.type)
        elif kind < 0.8 and self.functions:
            self.call(rng.choice(self.functions))
        elif depth:
            rng.choice([self.branch, self.branch, self.counted_loop, self.while_loop])(depth - 1)

    def new_array(self, type):
        array = ir.array(type, SIZE)
        with ir.loop(0, SIZE) as i:
            scope = self.inner()
            scope.values.append(i)
            array[i] = scope.expression(type)
        return array

    def call(self, function):
        operands = []
        for param in function.signature:
            if isinstance(param, ir.ArrayOf):
                fitting = [a for a in self.arrays if a.type is param.type]
                if not fitting or self.rng.random() < 0.3:
                    fitting = [self.new_array(param.type)]
                    self.arrays += fitting
                operands.append(self.rng.choice(fitting))
            else:
                operands.append(self.pick(param))
        self.values += ir.call(function, *operands)

    def branch(self, depth):
        with ir.when(self.expression(BOOL)):
            self.inner().statements(self.rng.randint(1, 6), depth)
        if self.rng.random() < 0.5:
            with ir.otherwise():
                self.inner().statements(self.rng.randint(1, 4), depth)

    def counted_loop(self, depth):
        with ir.loop(self.below(2), self.below(4)) as i:
            scope = self.inner()
            scope.values.append(i)
            scope.statements(self.rng.randint(1, 5), depth)

    def while_loop(self, depth):
        left = ir.variable(self.below(4))
        going = ir.variable(left.get() > 0)
        with ir.repeat_while(going):
            scope = self.inner()
            scope.statements(self.rng.randint(1, 5), depth)
            left.set(left.get() - 1)
            going.set((left.get() > 0) & (scope.pick(BOOL) | (left.get() > 1)))

    def write_out(self, rows):
        """Fold what is in scope into the outputs, so that little of it is dead."""
        for type in TYPES:
            items = [v.get() for v in self.variables if v.type is type]
            items += [a[self.below(SIZE)] for a in self.arrays if a.type is type]
            items += [self.pick(type) for _ in rows]
            self.rng.shuffle(items)
            for row, item in zip(rows, items, strict=False):
                count = ir.argument(Op.COUNT, I64)
                index = row * count + ir.MEMBER if type.is_float else ir.MEMBER * ROWS + row
                ir.buffer(f"out_{type.name}", type, writable=True)[index] = item


def _input(type):
    return ir.buffer(f"in_{type.name}", type)


def _random_function(rng, functions):
    signature = [*rng.choices(TYPES, k=3), ir.ArrayOf(rng.choice(TYPES), SIZE)]

    def body(*params):
        scope = Scope(rng, list(functions))
        scope.values, scope.arrays = list(params[:-1]), [params[-1]]
        scope.variables = [ir.variable(param) for param in params[:2]]
        scope.statements(8, 1)
        params[-1][scope.below(SIZE)] = scope.expression(params[-1].type)
        return [scope.expression(type) for type in rng.choices(TYPES, k=rng.randint(0, 3))]

    return ir.function("helper", signature, body)


def random_kernel(seed):
    rng = random.Random(seed)
    functions = []
    for _ in range(rng.randint(0, 2)):
        functions.append(_random_function(rng, functions))
    with ir.KernelBuilder().active() as builder:
        setup = Scope(rng, functions)
        setup.statements(8, 1)
        setup.values += [variable.get() for variable in setup.variables]
        setup.constant_arrays, setup.arrays, setup.variables = setup.arrays, [], []
        with builder.start():
            start, state = setup.inner(), setup.inner()
            start.variables += [ir.variable(start.expression(type)) for type in TYPES]
            start.statements(10, 1)
            left = ir.variable(start.below(7))
            running = ir.variable(left.get() > 0)
            state.variables, state.arrays = start.variables, start.arrays
        if rng.random() < 0.75:
            with builder.step(running):
                step = state.inner()
                step.statements(16, 2)
                with ir.when(step.expression(BOOL)):
                    step.write_out([0])
                left.set(left.get() - 1)
                running.set(left.get() > 0)
        with builder.finish():
            finish = state.inner()
            finish.statements(8, 2)
            finish.write_out(range(1, ROWS))
    return ir.hoist_invariants(builder.kernel("random"))


def random_arguments(seed, count):
    rng = np.random.default_rng(seed)
    arguments = {Op.COUNT: count}
    for type in TYPES:
        values = rng.uniform(0 if type is U32 else -20, 20, count + SIZE)
        values = values > 0 if type is BOOL else values.astype(type.dtype)
        arguments[f"in_{type.name}"] = values
        arguments[f"number_{type.name}"] = values[-1]
        arguments[f"out_{type.name}"] = np.zeros(count * ROWS, type.dtype)
    return arguments
