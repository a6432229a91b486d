"""Random small models, with branches, loops, early exits, helpers and writes in place."""

import linecache
import math
import random

import numpy as np

STATES = 3
_UNARY = (
    "np.sin({})",
    "math.cos({})",
    "abs({})",
    "np.tanh({})",
    "(-{})",
    "np.floor({})",
    "({})**2",
)
_BINARY = (
    *("({} + {})", "({} - {})", "({} * {})", "max({}, {})", "np.minimum({}, {})"),
    *("({} / (1.5 + abs({})))", "({} % (0.7 + abs({})))", "({} // (0.9 + abs({})))"),
)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = 0

    def pick(self, *options):
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def index(self):
        return self.pick("0", "1", "-1", lambda: f"int(2.9 * abs(np.sin({self.number(0)})))")

    def number(self, depth=2):
        if depth <= 0 or self.random.random() < 0.15:
            constant = f"{self.random.uniform(-2, 2):.3f}"
            return self.pick(
                "t", "k", "a", "b", "c", "y[0]", "y[1]", "y[2]", "v[1]", f"({constant})"
            )
        inner = lambda: self.number(depth - 1)  # noqa: E731
        return self.pick(
            lambda: self.pick(*_UNARY).format(inner()),
            *[lambda: self.pick(*_BINARY).format(inner(), inner())] * 4,
            lambda: f"({inner()} if {self.test(depth - 1)} else {inner()})",
            lambda: f"{self.pick('v', 'w', 'row')}[{self.index()}]",
            lambda: self.pick("v.sum()", "w @ y", "sum(x for x in row if x > a)", "v[v > b].sum()"),
            lambda: self.pick(f"math.sqrt(3 + {inner()})", f"helper({inner()}, w)", "box['x']"),
        )

    def test(self, depth=1):
        simple = f"{self.number(depth)} {self.pick('<', '>')} {self.random.uniform(-1, 1):.4f}"
        return self.pick(
            *[simple] * 3,
            lambda: f"not {simple}",
            lambda: f"({simple} {self.pick('and', 'or')} {self.test(0)})",
        )

    def block(self, depth, in_loop=False):
        count = self.random.randint(1, 3)
        return ["    " + line for _ in range(count) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        bounded = lambda: f"3 * np.sin({self.number()})"  # noqa: E731
        simple = (
            *[lambda: [f"{self.pick('a', 'b', 'c')} = {bounded()}"]] * 3,
            lambda: [f"{self.pick('v', 'w', 'row')}[{self.index()}] = {bounded()}"],
            lambda: [f"box['x'] += {bounded()}"],
            lambda: [self.pick("v *= 0.9", "v[v < a] = 0.37", "a, b = b, a", "w[:2] = w[1:]")],
            lambda: [f"if {self.test()}:", "    " + self.exit(in_loop)],
        )
        if depth <= 0 or self.random.random() < 0.4:
            return self.pick(*simple)
        self.counters += 1
        i, inner = f"i{self.counters}", lambda looped=in_loop: self.block(depth - 1, looped)
        return self.pick(
            lambda: [f"if {self.test()}:", *inner()],
            lambda: [
                f"if {self.test()}:",
                *inner(),
                f"elif {self.test()}:",
                *inner(),
                "else:",
                *inner(),
            ],
            lambda: [
                f"for {i} in range({self.pick('2', '5', 'int(t)')}):",
                f"    c += 0.1 * {i}",
                *inner(True),
            ],
            lambda: [
                f"{i} = 0",
                f"while {i} < 3 and {self.test()}:",
                f"    {i} += 1",
                *inner(True),
                "else:",
                *inner(),
            ],
            lambda: (
                [f"if {self.test()}:", f"    w = {self.pick('v', 'y', 'v * 2', 'v[::-1]')}"]
                * (depth == 2)
                or ["pass"]
            ),
        )

    def exit(self, in_loop):
        return self.pick(
            *("break", "continue") * 2 * in_loop, f"return [{self.number(1)}, a, w[0]]"
        )

    def program(self):
        body = [line for _ in range(2) for line in self.block(2)]
        return "\n".join(
            [
                "def helper(x, w):",
                "    if x > 0.5:",
                "        return w[0] - x",
                "    return 0.3 * x",
                "def model(t, y, k):",
                "    a, b, c = 0.3, y[0], k",
                "    v, w, row, box = y * 0.5, np.ones(3), [0.1, t, 0.3], {'x': 0.2}",
                *body,
                "    return [a + box['x'], b * c + sum(row), v.sum() + w @ y]\n",
            ]
        )


def random_model(seed):
    """A function `model(t, y, k)`, and its source."""
    text, file = _Writer(seed).program(), f"<program {seed}>"
    linecache.cache[file] = (len(text), None, text.splitlines(True), file)
    namespace = {"np": np, "math": math}
    exec(compile(text, file, "exec"), namespace)
    return namespace["model"], text
