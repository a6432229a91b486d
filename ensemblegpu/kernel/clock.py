"""Time, as the driver keeps it.

A member's progress is an *offset* s that rises whichever way time runs: t = origin + direction * s.
In float32 the origin is the start of the span, so that a span far from zero keeps its resolution,
and times cross the host boundary with float64's precision although the kernel holds no double. In
float64 it is the start or zero, whichever makes the conversion exact.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from .. import ir
from ..ir import Op

# A time in a buffer is the sum of this many floats, the largest first.
PARTS = {ir.F32: 3, ir.F64: 1}
# The type in which a kernel stores a float64 time: in float32, its bits.
STORED_TIME = {ir.F32: ir.I64, ir.F64: ir.F64}

# Stands for the end of a span that has none. Sums of a few such times stay finite.
NEVER = {ir.F32: 2.0**120, ir.F64: 2.0**1000}

Time = Sequence[ir.Node]


def split_times(times: np.ndarray, real: ir.Type) -> np.ndarray:
    """Finite float64 times as a kernel reads them, with the parts along a new last axis."""
    if real is ir.F64:
        return times[..., None]
    parts = np.empty((*times.shape, PARTS[real]), real.dtype)
    for i in range(PARTS[real]):
        parts[..., i] = times
        times = times - parts[..., i]
    return parts


def read_time(real: ir.Type, name: str, index: ir.Node | int) -> Time:
    """An item of a buffer that `split_times` has made."""
    return [ir.buffer(name, real)[index * PARTS[real] + part] for part in range(PARTS[real])]


class Clock:
    """A member's span, from the inputs `t0` and `t1`.

    Attributes:
        direction: 1 or -1.
        start, end: The offsets of the ends of the span.
    """

    def __init__(self, real: ir.Type, *, has_grid: bool) -> None:
        self.real = real
        self.eps = real.eps
        t0, self._t1 = self.read("t0"), self.read("t1")
        span = _difference(self._t1, t0)
        self.direction = ir.select(span < 0, ir.const(-1, real), 1)
        self._limits = ir.minimum(t0[0], self._t1[0]), ir.maximum(t0[0], self._t1[0])
        self._origin = t0
        if real is ir.F64:
            # Differences of floats within a factor of two are exact.
            self._origin = [ir.select(abs(span) <= 0.5 * abs(t0[0]), t0[0], 0)]
            # Every point of a grid is rounded at the scale of its start.
            self._blur = abs(t0[0] if has_grid else self._origin[0])
        else:
            self._blur = ir.minimum(abs(t0[0]), abs(span)) + 2.0**-29 * abs(t0[0])
        self.start = self.offset(t0) if real is ir.F64 else ir.const(0, real)
        self.end = self.offset(self._t1)

    @property
    def has_end(self) -> ir.Node:
        return ir.unequal(abs(self._t1[0]), NEVER[self.real])

    @property
    def span(self) -> ir.Node:
        """Its length, or one unit of time if it has no end."""
        return ir.select(self.has_end, self.end - self.start, 1)

    def read(self, name: str, index: ir.Node | int = 0) -> Time:
        return read_time(self.real, name, index)

    def offset(self, time: Time) -> ir.Node:
        """The offset of a time. One that the model computed has a single part."""
        offset = self.direction * _difference(time, self._origin)
        if len(time) < PARTS[self.real]:
            return ir.select(ir.equal(time[0], self._t1[0]), self.end, offset)
        return offset

    def time(self, offset: ir.Node) -> ir.Node:
        return ir.op(Op.FMA, self.direction, offset, self._origin[0])

    def limits(self) -> tuple[ir.Node, ir.Node]:
        """The least and greatest time of the span."""
        return self._limits

    def slack(self, offset: ir.Node) -> ir.Node:
        """Offsets this close are the same time, told apart by rounding alone."""
        return 2 * self.eps * (abs(offset) + self._blur)

    def slacks(self, count: int, offset: ir.Node) -> ir.Node:
        """That many slacks, and never zero, in one operation."""
        factor = 2 * count * self.eps
        return ir.op(Op.FMA, factor, abs(offset), factor * self._blur + self.real.tiny)

    def nudge(self, offset: ir.Node) -> ir.Node:
        """A distance at which the model's own arithmetic tells a time from this one."""
        magnitude = abs(offset) + 2 * ir.maximum(abs(self._origin[0]), self._blur)
        return 4 * self.eps * magnitude + self.eps**2 * ir.minimum(self.end - self.start, 1)

    def stored(self, offset: ir.Node) -> ir.Node:
        """The time in the type of `STORED_TIME`."""
        if self.real is ir.F64:
            return self.time(offset)
        high, low = exact_sum(self._origin[0], self.direction * offset)
        inside = _float64_bits(exact_sum(high, low + self._origin[1]))
        return ir.select(offset >= self.end, _float64_bits(self._t1), inside)

    @property
    def stored_nan(self) -> ir.Node:
        nan = np.float64("nan").view(STORED_TIME[self.real].dtype)
        return ir.const(nan, STORED_TIME[self.real])


class Timeline:
    """A cursor over times that are stored in rising order, in the order that the solve meets them.

    Attributes:
        next: The offset of the time under the cursor, or infinity past the last.
    """

    def __init__(
        self,
        clock: Clock,
        count: Callable[[], ir.Node],
        time_at: Callable[[ir.Node], Time],
        declare: Callable[[ir.Node], ir.Variable] = ir.variable,
    ) -> None:
        self._clock = clock
        self._count = count
        self._time_at = time_at
        self._passed = declare(ir.const(0, ir.I32))
        self.next = declare(self._offset())

    @staticmethod
    def of_buffer(clock: Clock, name: str) -> Timeline:
        """Over the buffer `name`, which is not empty, and has `{name}_count` times."""
        count = ir.argument(f"{name}_count", ir.I32)
        return Timeline(clock, lambda: count, lambda i: clock.read(name, i))

    @property
    def index(self) -> ir.Node:
        """Where the time under the cursor is stored."""
        last = self._count() - 1
        passed = ir.minimum(self._passed.get(), last)
        return ir.select(self._clock.direction > 0, passed, last - passed)

    def consume(
        self, limit: ir.Operand, visit: Callable[[], None] | None = None, *, inclusive: bool = False
    ) -> None:
        """Move past each time whose offset is below `limit`, calling `visit` on it first."""
        comparison = Op.LE if inclusive else Op.LT
        more = ir.variable(ir.op(comparison, self.next.get(), limit))
        with ir.repeat_while(more, trips=1):
            if visit is not None:
                visit()
            self.move_on()
            more.set(ir.op(comparison, self.next.get(), limit))

    def move_on(self) -> None:
        self._passed.set(self._passed.get() + 1)
        self.next.set(self._offset())

    def _offset(self) -> ir.Node:
        offset = self._clock.offset(self._time_at(self.index))
        return ir.select(self._passed.get() < self._count(), offset, float("inf"))


def _difference(a: Time, b: Time) -> ir.Node:
    high = a[0] - b[0]
    return high if len(a) == 1 else high + (a[1] - b[1])


def exact_sum(a: ir.Node, b: ir.Node) -> tuple[ir.Node, ir.Node]:
    """The rounded sum and its rounding error (Knuth's two-sum)."""
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def _float64_bits(parts: Time) -> ir.Node:
    """The bits of the float64 sum of float32 parts, each within half an ulp of the one before."""
    bits = ir.bitcast(parts[0], ir.I32)
    magnitude = bits & 0x7FFFFFFF
    exponent = magnitude >> 23
    # 2**-exponent with the sign of the sum, which turns a lesser part into float64 ulps.
    scale = ir.op(Op.COPYSIGN, ir.bitcast((254 - exponent) << 23, ir.F32), parts[0])
    # Just below a power of two the ulps are half as large.
    is_finer = ir.equal(bits & 0x7FFFFF, 0) & (parts[1] * scale < 0)
    per_unit = ir.select(is_finer, ir.const(2.0**53, ir.F32), 2.0**52)
    wide = (ir.cast(magnitude, ir.I64) << 29) + ((1023 - 127) << 52)
    for part in parts[1:]:
        wide = wide + ir.cast(ir.cast(part * scale * per_unit, ir.I32), ir.I64)
    wide = ir.select(bits < 0, wide | -(1 << 63), wide)
    return ir.select(ir.equal(exponent, 0), 0, wide)
