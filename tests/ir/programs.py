"""Random IR functions, and Jacobians of any function by each mode and by finite differences."""

import random

import numpy as np

from ensemblegpu import ir
from ensemblegpu.ir import Op
from ensemblegpu.ir.autodiff.forward import jvp
from ensemblegpu.ir.autodiff.reverse import vjp

F = ir.F64
WEIGHTS = ir.buffer("weights", F)
GRADIENT = ir.buffer("gradient", F, writable=True)
SIZE = 3


def function_of(body, arity=None):
    arity = body.__code__.co_argcount if arity is None else arity
    function = ir.function("f", [F] * arity, body)
    ir.verify(function)
    return function


def dense(nodes):
    return [ir.const(0, F) if node is None else node for node in nodes]


def forward_function(function, weights=0):
    """The Jacobian, column by column: the operands first and then the items of `WEIGHTS`."""
    arity = len(function.params)

    def seeds(direction, buffer, index):
        if direction < arity:
            return None
        return ir.select(ir.equal(index, direction - arity), ir.const(1, F), 0)

    def body(*x):
        units = [[1 if i == d else None for i in range(arity)] for d in range(arity + weights)]
        return [node for column in jvp(function, x, units, seeds)[1] for node in dense(column)]

    return function_of(body, arity)


def reverse_function(function):
    """Takes the operands and then the cotangents, and adds that of `WEIGHTS` to `GRADIENT`."""
    arity = len(function.params)

    def accumulate(buffer, index, value):
        GRADIENT[index] = GRADIENT[index] + value

    def body(*x):
        return dense(vjp(function, x[:arity], x[arity:], accumulate, buffers=[WEIGHTS])[1])

    return function_of(body, arity + len(function.results))


def by_forward(function, x, weights=()):
    found = ir.interpret(forward_function(function, len(weights)), x, _given(weights))
    return np.reshape(found, (-1, len(function.results))).T


def by_reverse(function, x, weights=()):
    pullback, rows = reverse_function(function), []
    for unit in np.eye(len(function.results)):
        arguments = _given(weights) | {"gradient": np.zeros(len(weights))}
        rows.append([*ir.interpret(pullback, [*x, *unit], arguments), *arguments["gradient"]])
    return np.array(rows)


def by_differences(function, x, weights=(), step=1e-6):
    def at(point):
        return np.array(ir.interpret(function, point[: len(x)], _given(point[len(x) :])))

    point = np.array([*x, *weights], float)
    return np.array([at(point + h) - at(point - h) for h in step * np.eye(len(point))]).T / step / 2


def _given(weights):
    return {"weights": np.array(weights, float)}


def random_function(seed, statements=7):
    """Three numbers from three numbers and `SIZE` weights, through all kinds of control flow."""

    def body(*x):
        scope = _Scope(random.Random(seed), list(x), [], [], [], depth=0)
        scope.declare_variable()
        scope.declare_array()
        scope.run(statements)
        total = sum(m[i] * (i + 1) for m in scope.arrays for i in range(SIZE))
        return [scope.expression(), sum(v.get() for v in scope.variables), total]

    return function_of(body, 3)


class _Scope:
    def __init__(self, rng, values, variables, arrays, counters, depth):
        self.rng, self.depth = rng, depth
        self.values, self.variables = list(values), list(variables)
        self.arrays, self.counters = list(arrays), list(counters)

    def inner(self, *counters):
        outer = (self.values, self.variables, self.arrays, [*self.counters, *counters])
        return _Scope(self.rng, *outer, self.depth + 1)

    def index(self):
        if self.counters and self.rng.random() < 0.6:
            return ir.op(Op.REMAINDER, self.rng.choice(self.counters), SIZE)
        if self.rng.random() < 0.2:
            return ir.cast(self.atom() > 0.1234, ir.I32)
        return self.rng.randrange(SIZE)

    def atom(self):
        kind = self.rng.randrange(6)
        if kind == 0:
            return WEIGHTS[self.index()]
        if kind in (1, 2) and self.variables:
            return self.rng.choice(self.variables).get()
        if kind == 3 and self.arrays:
            return self.rng.choice(self.arrays)[self.index()]
        return self.rng.choice(self.values)

    def expression(self):
        a, b = self.atom(), self.atom()
        return self.rng.choice(
            [
                lambda: 0.6 * a - 0.3 * b,
                lambda: ir.op(Op.SIN, a * b),
                lambda: a / (1 + b * b),
                lambda: ir.op(Op.TANH, a) * b + 0.2,
                lambda: ir.maximum(a, b * 0.7 + 0.01),
                lambda: ir.select(a > 0.05, ir.op(Op.SQRT, a) * b, 0.4 - b),
                lambda: ir.op(Op.EXP, -a * a),
            ]
        )()

    def run(self, count):
        simple = [self.compute, self.assign, self.assign, self.store, self.store]
        declarations = [self.declare_variable, self.declare_array]
        nested = [self.branch, self.counted, self.varying, self.conditional, self.call]
        for _ in range(count):
            self.rng.choice(simple + declarations + nested * (self.depth < 3))()

    def compute(self):
        self.values.append(self.expression())

    def assign(self):
        self.rng.choice(self.variables).set(self.expression())

    def store(self):
        self.rng.choice(self.arrays)[self.index()] = self.expression()

    def declare_variable(self):
        self.variables.append(ir.variable(self.rng.choice([0.5, self.expression()]), F))

    def declare_array(self):
        array = ir.array(F, SIZE)
        with ir.loop(0, SIZE) as i:
            array[i] = self.inner(i).expression()
        self.arrays.append(array)

    def branch(self):
        with ir.when(self.atom() > 0.1234):
            self.inner().run(3)
        with ir.otherwise():
            self.inner().run(2)

    def counted(self):
        start = self.rng.choice([0, 1, *self.counters])
        with ir.loop(start, 3) as i:
            self.inner(i).run(3)

    def varying(self):
        with ir.loop(1, ir.cast(ir.minimum(abs(self.atom()) * 3.21 + 1.4, 4.5), ir.I32)) as i:
            self.inner(i).run(3)

    def conditional(self):
        left = ir.variable(ir.minimum(abs(self.atom()) + 0.0123, 1))
        going = ir.variable(left.get() > 0.2)
        with ir.repeat_while(going):
            scope = self.inner()
            scope.values.append(left.get())
            scope.run(3)
            left.set(left.get() * 0.55)
            going.set(left.get() > 0.2)

    def call(self):
        def body(x, array):
            scope = _Scope(self.rng, [x], [ir.variable(x)], [array], [], self.depth + 1)
            scope.run(3)
            return [scope.expression()]

        callee = ir.function("callee", [F, ir.ArrayOf(F, SIZE)], body)
        self.values += ir.call(callee, self.atom(), self.rng.choice(self.arrays))
