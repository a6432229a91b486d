import itertools
import math

import numpy as np
import pytest

from ensemblegpu import ir
from ensemblegpu.ir import Op, op, select
from ensemblegpu.ir.core.continuity import Continuity, marked
from ensemblegpu.kernel.analysis.switches import find_switches

DATA = {"start": np.array([1.0, 4.0, 7.5]), "stop": np.array([1.25, 5.0, 7.75]), "T": 0.4}


def model(body, type=ir.F64):
    return ir.function("f", [type, type], lambda t, y: [ir.cast(body(t, y), type)])


def mod(x, period):
    rest = op(Op.FMOD, x, period)
    return select(ir.unequal(rest, 0) & (rest < 0), rest + period, rest)


def stops(function, start, end):
    """Walk the span as the driver does, from a few ulp inside each segment."""
    finder = find_switches([function])
    ir.verify(finder)
    direction, found = math.copysign(1, end - start), []
    real = function.params[0].type.dtype.type
    t = real(start)
    for _ in range(100):
        inside = t + real(4 * direction) * np.spacing(abs(t))
        (t,) = ir.interpret(finder, [inside, direction], DATA)
        assert direction * t > direction * inside
        if direction * t >= direction * end:
            return found
        # Rounding can part two decisions that coincide on paper.
        if not found or abs(t - found[-1]) > 1e-13:
            found.append(t)
    raise AssertionError(f"no progress at {t}")


def windows_in_a_loop(t, y):
    start, stop, total = ir.buffer("start", ir.F64), ir.buffer("stop", ir.F64), ir.variable(y)
    with ir.loop(0, 3) as i:
        total.set(total.get() + select((start[i] <= t) & (t < stop[i]), y, 0))
    return total.get()


def period_by_subtraction(t, y):
    phase, more = ir.variable(t), ir.variable(t >= 4)
    with ir.repeat_while(more):
        phase.set(phase.get() - 4)
        more.set(phase.get() >= 4)
    return phase.get() < 1


def window_in_an_array(t, y):
    since = ir.array(ir.F64, 2)
    since[0], since[1] = t - 2, t - 7
    return since[ir.cast(t >= 5, ir.I32)] > 0


def inside_a_call_inside_a_branch(t, y):
    result = ir.variable(y)
    with ir.when(y > 0):
        result.set(ir.call(model(lambda t, y: t < 3), 2 * t, y)[0])
    return result.get()


CASES = {
    "parameter": (lambda t, y: t < ir.argument("T", ir.F64), [0.4]),
    "window": (lambda t, y: (t > 5) & (t < 6), [5, 6]),
    "outside": (lambda t, y: (t < 5) | (t > 6), [5, 6]),
    "train": (lambda t, y: mod(t, 4) < 0.1, [0.1, 4, 4.1, 8, 8.1]),
    "late train": (lambda t, y: mod(t - 5, 4) < 0.5, [1, 1.5, 5, 5.5, 9, 9.5]),
    "ended train": (lambda t, y: (mod(t, 1) < 0.5) & (t < 1.25), [0.5, 1, 1.25]),
    "gated train": (lambda t, y: select(t < 1.75, mod(t, 1), y), [1, 1.75]),
    "distance": (lambda t, y: abs(t - 5) < 0.1, [4.9, 5, 5.1]),
    "square": (lambda t, y: (t - 5) * (t - 5) < 0.01, [4.9, 5.1]),
    "weekday": (lambda t, y: op(Op.REMAINDER, ir.cast(t / 3, ir.I32), 7) < 2, [3, 6, 9]),
    "floor": (lambda t, y: t - op(Op.FLOOR, t / 4) * 4 <= 1, [1, 4, 5, 8, 9]),
    "ceil": (lambda t, y: op(Op.CEIL, 1 - t / 4), [4, 8]),
    "rint": (lambda t, y: op(Op.RINT, t / 4), [2, 6]),
    "trunc": (lambda t, y: op(Op.TRUNC, (t - 5) / 2), [1, 3, 7, 9]),
    "copysign": (lambda t, y: op(Op.COPYSIGN, 2, 3 - t), [3]),
    "ramp": (lambda t, y: ir.clamp(t - 2, 0, 1), [2, 3]),
    "sine": (lambda t, y: op(Op.SIN, t) > 0, [math.pi, 2 * math.pi, 3 * math.pi]),
    "cosine": (lambda t, y: 1 - 2 * op(Op.COS, t) < 0, np.array([1, 5, 7]) * math.pi / 3),
    "rectified": (lambda t, y: abs(op(Op.SIN, t / 2)) > 0.5, np.array([1, 5, 6, 7]) * math.pi / 3),
    "decay": (lambda t, y: 3 * op(Op.EXP, -t) < 1, [math.log(3)]),
    "root": (lambda t, y: op(Op.SQRT, t) <= 2, [4]),
    "under a state branch": (lambda t, y: select((y > 0) & (t > 2), y, 0), [2]),
    "threshold by state": (lambda t, y: t < select(y > 0, ir.const(2, t.type), 3), [2, 3]),
    "loop": (windows_in_a_loop, [1, 1.25, 4, 5, 7.5, 7.75]),
    "while": (period_by_subtraction, [1, 4, 5, 8, 9]),
    "array": (window_in_an_array, [2, 5, 7]),
    "call": (inside_a_call_inside_a_branch, [1.5]),
}


@pytest.mark.parametrize("name", CASES)
def test_every_switch_is_found_in_both_directions(name):
    body, expected = CASES[name]
    np.testing.assert_allclose(stops(model(body), 0.01, 9.9), expected, rtol=4e-15)
    np.testing.assert_allclose(stops(model(body), 9.9, 0.01)[::-1], expected, rtol=4e-15)


def test_a_plain_threshold_is_met_exactly():
    assert stops(model(lambda t, y: (t <= 0.1) | (mod(t, 10) > 0.7)), 0, 1) == [0.1, 0.7]


@pytest.mark.parametrize("type", [ir.F32, ir.F64])
@pytest.mark.parametrize(
    "body",
    [
        lambda t, y: 1850 + t < 1853.3,
        lambda t, y: mod(t + 1000.1, 0.7) <= 0.05,
        lambda t, y: op(Op.SIN, 3 * t + 100) > 0.99,
    ],
)
def test_stops_are_where_the_rounded_model_flips(body, type):
    function = model(body, type)
    grid = [ir.interpret(function, [t, 0])[0] for t in np.linspace(0.01, 5, 500)]
    for span in [(0.01, 5), (5, 0.01)]:
        found = stops(function, *span)
        assert len(found) == np.count_nonzero(np.diff(grid))
        for t in found:
            sides = [ir.interpret(function, [t + k * np.spacing(t), 0])[0] for k in (-3, 3)]
            assert sides[0] != sides[1]


@pytest.mark.parametrize("limit", [math.inf, -math.inf, math.nan])
def test_thresholds_that_are_never_reached_give_infinity(limit):
    finder = find_switches([model(lambda t, y: (t - limit < 0) ^ (t < limit))])
    for direction in (1, -1):
        assert ir.interpret(finder, [1.0, direction]) == [direction * math.inf]


def seamless(t, y):
    with marked(Continuity.SEAMLESS):
        return select(t < 1, t * t, t) + abs(op(Op.FLOOR, t) + 0.5 - t)


@pytest.mark.parametrize(
    "body",
    [
        lambda t, y: y * op(Op.SIN, t) + t * t,
        lambda t, y: select(y > t, y, 0),
        lambda t, y: select(ir.equal(t, 1), y, 0),
        lambda t, y: select(ir.argument("T", ir.F64) > 0, t, y),
        seamless,
    ],
)
def test_smooth_models_have_no_switches(body):
    assert find_switches([model(body)]) is None


def test_a_decision_shared_with_seamless_code_still_counts():
    assert stops(model(lambda t, y: seamless(t, y) + select(t < 1, y, 0)), 0, 5) == [1]


def test_the_nearest_switch_of_several_functions_wins():
    finder = find_switches([model(lambda t, y: t < 3), model(lambda t, y: t < 2)])
    assert [ir.interpret(finder, [t, 1])[0] for t in (0, 2.5)] == [2, 3]


def random_course(rng, t, depth):
    """A random value that is piecewise linear in time."""
    if depth == 0:
        return t * rng.uniform(-2, 2) + rng.uniform(-5, 5)
    a, b, c = (random_course(rng, t, depth - 1), random_course(rng, t, 0), rng.uniform(2, 4))
    return [
        lambda: a + b,
        lambda: abs(a) - c,
        lambda: mod(a, c),
        lambda: ir.maximum(a, b),
        lambda: op(Op.COPYSIGN, a, b),
        lambda: a - op(rng.choice([Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT]), b / c),
        lambda: select((a < b) & (mod(b, c) > 1) | (a > c), a, -b),
    ][rng.integers(7)]()


@pytest.mark.parametrize("seed", range(20))
def test_random_models_are_linear_between_their_stops(seed):
    function = model(lambda t, y: random_course(np.random.default_rng(seed), t, 3))
    forward = [0.01, *stops(function, 0.01, 6), 6]
    backward = [6, *stops(function, 6, 0.01), 0.01]
    for start, end in [*itertools.pairwise(forward), *itertools.pairwise(backward)]:
        times = np.linspace(start + 1e-9 * (end - start), end - 1e-9 * (end - start), 12)
        values = [ir.interpret(function, [t, 0])[0] for t in times]
        np.testing.assert_allclose(np.diff(values, 2), 0, atol=1e-12)
