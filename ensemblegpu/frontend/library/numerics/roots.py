"""Roots of a model's own functions, with the derivatives of the implicit function theorem.

An iteration finds a root, and no derivative passes through it. Two steps of the chord method
follow, which polish the root and give it exact first and second derivatives, in either mode.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from .... import ir
from ....ir import Node, Op, select
from ....ir.core.continuity import Continuity, marked
from ...arrays.making import from_elements
from ...evaluator.aside import on_its_own
from ...values.failing import give_up, sealed
from ...values.symbolic import Scalar
from ...values.trace import current
from . import elimination
from .callbacks import Callback, numbers_in

# Enough to close in on a root of zero by halving, or on a triple root.
_MOST_PASSES = 300
# MINPACK's bound on the first step, as a multiple of the guess.
_FIRST_REACH = 100
# MINPACK's steps are followed for so many unknowns, whose Jacobian they make dense, and passes.
_MOST_FOLLOWED, _MOST_DOGLEGS = 8, 60


def _all(conditions: Iterable[Node]) -> Node:
    return reduce(Node.__and__, conditions)


def _length(vector: Iterable[Node]) -> Node:
    return reduce(lambda a, b: ir.op(Op.HYPOT, a, b), map(abs, vector))


def _solved(columns: Sequence[Sequence[Node | None]], values: Sequence[Node]) -> list[Node]:
    """The Jacobian's inverse times the values. It is not finite if there is no inverse."""
    n, zero = len(values), ir.const(0, values[0].type)
    rows = [
        [zero if (x := column[i]) is None else ir.without_derivative(x) for column in columns]
        for i in range(n)
    ]
    if all(rows[i][j] is zero for i, j in np.ndindex(n, n) if i != j):
        # A zero is a root even where the slope vanishes.
        slopes = (
            select(ir.equal(f, 0) & ~(abs(rows[i][i]) > 0), 1, rows[i][i])
            for i, f in enumerate(values)
        )
        return [f / slope for f, slope in zip(values, slopes, strict=True)]
    matrix = from_elements((Scalar(x) for row in rows for x in row), (n, n))
    with on_its_own():
        return numbers_in(elimination.solve(matrix, from_elements(map(Scalar, values), (n, 1))))


def _slack(root: Iterable[Node], guess: Iterable[Node]) -> Node:
    """How far rounding may keep an iteration from a root. Near zero, the guess gives the scale."""
    size, scale = (reduce(ir.maximum, map(abs, each)) for each in (root, guess))
    return ir.maximum(
        size * size.type.eps**0.5, select(scale > 0, scale, 1) * (256 * size.type.eps)
    )


def _is_settled(x: Node, step: Node, previous: Node, slack: Node, has_improved: Node) -> Node:
    """Whether a step is negligible, or is small, and neither it nor the residual still shrinks."""
    stalls = (abs(step) <= slack) & (abs(step) >= 0.9 * abs(previous)) & ~has_improved
    return (abs(step) <= x.type.eps**0.5 * abs(x) + 2.0**-40 * slack) | stalls


def _polished(function: Callback, found: Sequence[Node], slack: Node, failed: Node) -> list[Node]:
    """The root near what an iteration has found. If there is none, as at a jump, it fails."""
    x = [ir.without_derivative(each) for each in found]
    (*values, raises), columns = function.linearised(x)
    steps = _solved(columns, values)
    is_near = _all(abs(step) <= 8 * slack for step in steps)
    # Only the derivatives move at first, since a step could cross the end of the function's domain.
    x = [each - (step - ir.without_derivative(step)) for each, step in zip(x, steps, strict=True)]
    steps = _solved(columns, function(x)[0])
    give_up(sealed(failed | raises | ~is_near))
    return [each - step for each, step in zip(x, steps, strict=True)]


def in_bracket(function: Callback, a: Node, b: Node, *, interpolates: bool) -> Node:
    """By Brent's method, or by bisection. Of several roots, it finds the one that SciPy does."""
    eps, zero = a.type.eps, ir.const(0, a.type)
    with marked(Continuity.SEAMLESS):
        ((fa,), raises_a), ((fb,), raises_b) = function([a]), function([b])
        give_up(sealed(raises_a | raises_b))
    # If the error is caught, the signs decide which branch the model takes.
    is_caught = current().catcher(ValueError) is not None
    with marked(Continuity.UNKNOWN if is_caught else Continuity.SEAMLESS):
        is_bracketed = ((fa <= 0) & (fb >= 0)) | ((fa >= 0) & (fb <= 0))
        current().fail(~is_bracketed if is_caught else sealed(~is_bracketed), ValueError)
    wanted = current().predicate
    with marked(Continuity.SEAMLESS):
        # The best point, the one before it, the other end of the bracket, and the last two steps.
        state = [ir.variable(each) for each in (b, fb, a, fa, a, fa, b - a, b - a)]
        running, failed = ir.variable(wanted & is_bracketed), ir.variable(ir.FALSE)
        passes = ir.variable(0, ir.I32)
        least = 2.0**-104 * abs(b - a)
        with ir.repeat_while(running):
            x, f, old, f_old, end, f_end, step, earlier = (each.get() for each in state)
            crossed = (f_old < 0) ^ (f < 0)
            end, f_end = select(crossed, old, end), select(crossed, f_old, f_end)
            step, earlier = select(crossed, x - old, step), select(crossed, x - old, earlier)
            swap = abs(f_end) < abs(f)
            old, x, end = select(swap, x, old), select(swap, end, x), select(swap, x, end)
            f_old, f, f_end = select(swap, f, f_old), select(swap, f_end, f), select(swap, f, f_end)
            half, tolerance = (end - x) / 2, 2 * eps * abs(x) + least
            is_done = ir.equal(f, 0) | (abs(half) <= tolerance)
            trial, is_good = zero, ir.FALSE
            if interpolates:
                near, far = (f_old - f) / (old - x), (f_end - f) / (end - x)
                quadratic = -f * (f_end * far - f_old * near) / (far * near * (f_end - f_old))
                trial = select(ir.equal(old, end), -f / near, quadratic)
                is_good = (abs(earlier) > tolerance) & (abs(f) < abs(f_old))
                is_good &= 2 * abs(trial) < ir.minimum(abs(earlier), 3 * abs(half) - tolerance)
            earlier, step = select(is_good, step, half), select(is_good, trial, half)
            move = select(abs(step) > tolerance, step, ir.op(Op.COPYSIGN, tolerance, half))
            new = select(is_done, x, x + move)
            (value,), raises = function([new])
            for each, now in zip(state, (new, value, x, f, end, f_end, step, earlier), strict=True):
                each.set(now)
            passes.set(passes.get() + 1)
            failed.set(raises | ir.unequal(value, value) | (passes.get() > _MOST_PASSES))
            running.set(~is_done & ~failed.get())
        root = state[0].get()
        return _polished(function, [root], _slack([root], [b - a]), failed.get())[0]


def from_guess(
    function: Callback, guess: list[Node], second: list[Node] | None, slopes: Sequence[Callback]
) -> list[Node]:
    """For each item on its own, by the secant method, or by Newton's or Halley's with `slopes`."""
    wanted = current().predicate
    with marked(Continuity.SEAMLESS):
        xs, olds, f_olds, failed = guess, guess, guess, ir.FALSE
        if not slopes:
            second = second or [
                x * 1.0001 + select(x < 0, -1e-4, ir.const(1e-4, x.type)) for x in guess
            ]
            (first, failed), (later, _) = function(guess), function(second)
            # SciPy goes on from the point with the larger value.
            swaps = [abs(f) < abs(g) for f, g in zip(later, first, strict=True)]
            xs, olds, f_olds = (
                list(map(select, swaps, *pair))
                for pair in ((guess, second), (second, guess), (later, first))
            )
        state = [
            [ir.variable(each) for each in (*row, ir.const(math.inf, row[0].type), ir.FALSE)]
            for row in zip(xs, olds, f_olds, strict=True)
        ]
        running, broken, passes = ir.variable(wanted), ir.variable(failed), ir.variable(0, ir.I32)
        with ir.repeat_while(running):
            point = [row[0].get() for row in state]
            found = [each(point) for each in (function, *slopes)]
            is_lost = reduce(Node.__or__, (raises for _, raises in found))
            for i, row in enumerate(state):
                x, old, f_old, previous, was_done = (each.get() for each in row)
                f, *derivatives = (values[i % len(values)] for values, _ in found)
                step = f / derivatives[0] if slopes else f * (x - old) / (f - f_old)
                if len(slopes) == 2:
                    bend = step * derivatives[1] / derivatives[0] / 2
                    step = select(abs(bend) < 1, step / (1 - bend), step)
                slack = _slack([x], [guess[i]])
                is_flat = ~ir.is_finite(step) & (abs(previous) <= slack)
                step = select(was_done | is_flat | ir.equal(f, 0), 0, step)
                is_lost |= ~ir.is_finite(step)
                now = (
                    x - step,
                    x,
                    f,
                    step,
                    _is_settled(x, step, previous, slack, abs(f) < abs(f_old)),
                )
                for each, value in zip(row, now, strict=True):
                    each.set(value)
            passes.set(passes.get() + 1)
            broken.set(broken.get() | is_lost | (passes.get() > _MOST_PASSES))
            running.set(~_all(row[-1].get() for row in state) & ~broken.get())
        roots = [row[0].get() for row in state]
        return _polished(function, roots, _slack(roots, guess), broken.get())


def _dogleg(jacobian: np.ndarray, f: np.ndarray, radius: Node) -> np.ndarray:
    """Newton's step or, if that is too long, a blend with steepest descent that has this length."""
    newton, slope = -np.array(_solved(jacobian.T.tolist(), list(f))), f @ jacobian
    size = _length(slope)
    down = _times(-1 / size, slope)
    stretch = _length(jacobian @ down)
    corner = _times(ir.minimum(size / stretch / stretch, radius), down)
    leg = newton - corner
    a, b, c = leg @ leg, corner @ leg, ir.maximum(radius * radius - corner @ corner, 0)
    blend = corner + _times((ir.op(Op.SQRT, b * b + a * c) - b) / a, leg)
    return _chosen(_length(newton) <= radius, newton, blend)


def _times(factor: Node, vector: np.ndarray) -> np.ndarray:
    return np.array([factor * x for x in vector])


def _chosen(condition: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.frompyfunc(lambda x, y: select(condition, x, y), 2, 1)(a, b)


def _near_minpacks_root(function: Callback, guess: list[Node]) -> list[Node]:
    """Takes the steps of Powell's hybrid method until they are small. Failing that, the guess."""
    real, n, each = guess[0].type, len(guess), np.frompyfunc
    zero, one = ir.const(0, real), ir.const(1, real)
    # The point, the step to try, the residual, the scales of the unknowns, and the Jacobian.
    held = np.array([[ir.variable(x) for x in row] for row in (guess, *[[zero] * n] * (n + 3))])
    counts = [ir.variable(zero) for _ in range(4)]
    flags = [ir.variable(x) for x in (ir.TRUE, ir.TRUE, ir.FALSE, current().predicate)]
    with ir.repeat_while(flags[-1]):
        state = each(ir.Variable.get, 1, 1)(held)
        (x, step, f, scales), jacobian = state[:4], state[4:]
        radius, misses, hits, passes, is_first, renews = (v.get() for v in (*counts, *flags[:2]))
        (*values, raises), columns = function.linearised(list(x + step))
        exact = np.array([[zero if v is None else v for v in own[:n]] for own in columns]).T
        new, predicted, length = np.array(values), f + jacobian @ step, _length(scales * step)
        shares = (_length(v) / _length(f) for v in (new, predicted))
        gain, hoped = (1 - share * share for share in shares)
        ratio = select(hoped > 0, gain / hoped, 0)
        is_hit, is_taken = ratio >= 0.1, renews | (ratio >= 1e-4)
        misses = select(renews, misses, select(is_hit, 0, misses + 1))
        hits = select(renews, hits, select(is_hit, hits + 1, 0))
        tried = select(is_first, ir.minimum(radius, length), radius)
        grown = select((ratio >= 0.5) | (hits > 1), ir.maximum(tried, 2 * length), tried)
        tried = select(is_hit, select(abs(ratio - 1) <= 0.1, 2 * length, grown), tried / 2)
        # Broyden's update serves until two steps in a row have missed.
        update = np.outer(new - predicted, _times(1 / (length * length), scales * scales * step))
        jacobian = _chosen(renews, exact, jacobian + update)
        x, f = _chosen(is_taken, x + step, x), _chosen(is_taken, new, f)
        norms = np.array([_length(column) for column in exact.T])
        norms = _chosen(is_first, np.array([select(v > 0, v, one) for v in norms]), norms)
        scales = _chosen(renews, each(ir.maximum, 2, 1)(scales, norms), scales)
        reach = _FIRST_REACH * select(_length(scales * x) > 0, _length(scales * x), one)
        radius = select(renews, select(is_first, reach, radius), tried)
        step = _dogleg(jacobian / scales, f, radius) / scales
        is_near = _length(scales * step) <= 1e-4 * _length(scales * x)
        is_near = is_near & is_hit & (gain > 0.9) | ir.equal(_length(f), 0)
        is_first, renews = is_first & (renews | ~is_taken), ~renews & ir.equal(misses, 2)
        goes_on = ~is_near & ~raises & ir.is_finite(_length(step)) & (passes < _MOST_DOGLEGS)
        rows = np.vstack([x, _chosen(renews, np.full(n, zero), step), f, scales, jacobian])
        now = (*rows.flat, radius, misses, hits, passes + 1, is_first, renews, is_near, goes_on)
        for variable, value in zip((*held.flat, *counts, *flags), now, strict=True):
            variable.set(value)
    return [select(flags[2].get(), x.get(), old) for x, old in zip(held[0], guess, strict=True)]


def of_system(function: Callback, guess: list[Node]) -> list[Node]:
    """By Newton's method, with each step halved until the residual falls."""
    real, wanted = guess[0].type, current().predicate
    with marked(Continuity.SEAMLESS):
        start = _near_minpacks_root(function, guess) if len(guess) <= _MOST_FOLLOWED else guess
        xs, steps = [ir.variable(x) for x in start], [ir.variable(0, real) for _ in guess]
        best, share = ir.variable(math.inf, real), ir.variable(1, real)
        running, passes = ir.variable(wanted), ir.variable(0, ir.I32)
        is_done = ir.variable(ir.FALSE)
        with ir.repeat_while(running):
            taken = [share.get() * step.get() for step in steps]
            trial = [x.get() - step for x, step in zip(xs, taken, strict=True)]
            (*values, raises), columns = function.linearised(trial)
            size, residual, slack = _length(trial), _length(values), _slack(trial, guess)
            is_tiny = _length(step.get() for step in steps) <= slack
            is_better = ~raises & ir.is_finite(residual) & ((residual < best.get()) | is_tiny)
            new = _solved(columns, values)
            length = _length(new)
            is_regular = ir.is_finite(length)
            moves = zip(trial, new, taken, strict=True)
            is_done.set(
                is_better & _all(_is_settled(*x, slack, residual < best.get()) for x in moves)
            )
            # Where the Jacobian is singular, as it often is at a guess of zero, any step will do.
            unit = select(size > 0, size, 1)
            for i, (x, step) in enumerate(zip(xs, steps, strict=True)):
                x.set(select(is_better, trial[i], x.get()))
                nudge = unit * (-1e-3 / (1 + i))
                step.set(select(is_better, select(is_regular, new[i], nudge), step.get()))
            reach = select(is_regular, ir.minimum(_FIRST_REACH * unit / length, 1), 1)
            share.set(select(is_better, reach, share.get() / 2))
            best.set(select(is_better, select(is_regular, residual, math.inf), best.get()))
            passes.set(passes.get() + 1)
            is_stuck = (passes.get() > _MOST_PASSES) | (~is_better & ir.equal(passes.get(), 1))
            running.set(~is_done.get() & ~is_stuck)
        roots = [x.get() - step.get() for x, step in zip(xs, steps, strict=True)]
        return _polished(function, roots, _slack(roots, guess), ~is_done.get())
