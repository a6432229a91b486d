"""A generator pauses at each `yield` as in Python, wherever that stands."""

import contextlib
import math
import random

import numpy as np
import pytest

from ensemblegpu.errors import ModelError

from ..harness import Model, assert_same_as_python, random_points


def with_a_return(y, shared):
    for i in range(3):
        shared[0] += y[0]
        yield i
    return


def with_a_computed_return(y, shared):
    for i in range(4):
        if y[i] > 1:
            return
        shared[0] = 2 * shared[0] + y[i]
        yield i


def in_a_computed_branch(y, shared):
    if y[0] > 0:
        for i in range(3):
            shared[0] += y[: i + 1].sum()
            yield shared[0]
    else:
        yield -shared[0]
        yield shared[0] * y[1]
    yield shared[0]


def with_break_and_continue(y, shared):
    for i, value in enumerate(y):
        if value < -1:
            continue
        shared[0] -= value
        yield i + shared[0]
        if value > 1:
            break
    else:
        yield 7.0


def in_a_while(y, shared):
    i = 0
    while i < 4 and y[i] > -1:
        shared[0] *= 1.5
        yield y[i]
        i += 1
    else:
        yield i


def in_a_try(y, shared):
    for value in y:
        try:
            yield shared[0]
            shared[0] += 1
            yield math.sqrt(value)
        except ValueError:
            yield -shared[0]
        else:
            shared[0] *= 2


def in_a_with(y, shared):
    with np.errstate(all="ignore"), contextlib.suppress(ValueError):
        yield shared[0]
        yield math.log(y[0]) + shared[0]
        yield shared[0]


def in_a_match(y, shared):
    match int(y[0]):
        case 0:
            yield shared[0]
            yield shared[0]
        case n if n > 0:
            yield n * shared[0]


def failing_late(y, shared):
    if y[0] > -1:
        yield y[1]
        yield math.sqrt(y[2])
        raise ValueError
    return


def reusing_a_buffer(y, shared):
    buffer = np.zeros(2)
    for value in y:
        if value > 0:
            buffer[0] += value
            yield buffer[0]


def delegating(y, shared):
    def inner():
        yield shared[0]
        if y[0] > 0:
            return y[1]
        yield shared[0]
        return 3.0

    result = yield from inner()
    yield result


def with_a_loop_that_returns(y, shared):
    x = y[0]
    yield x
    while x < 3:
        x = x + 1
        if x * y[1] > 3:
            return
    yield x + shared[0]


def with_a_finally(y, shared):
    for value in y:
        try:
            if value > 1:
                break
            yield shared[0]
            if value < -1:
                return
            yield value
        finally:
            shared[0] += 1
    yield shared[0]


GENERATORS = [
    *(with_a_return, with_a_computed_return, in_a_computed_branch, with_break_and_continue),
    *(in_a_while, in_a_try, in_a_with, in_a_match, failing_late, reusing_a_buffer, delegating),
    with_a_loop_that_returns,
]


def takes_all(t, y, generate):
    shared, total = [1.0], 0.0
    for value in generate(y, shared):
        total = 0.5 * total + value + shared[0]
        shared[0] += t
    return [total, shared[0]]


def takes_the_first(t, y, generate):
    shared = [1.0]
    return [next(generate(y, shared), -1.0), shared[0]]


def stops_when_it_has_enough(t, y, generate):
    shared, total = [1.0], 0.0
    for value in generate(y, shared):
        total += value
        if total > t - 3:
            break
    return [total, shared[0]]


@pytest.mark.parametrize("consumer", [takes_all, takes_the_first, stops_when_it_has_enough])
@pytest.mark.parametrize("generate", GENERATORS)
def test_a_generator_and_its_consumer_take_turns(generate, consumer):
    assert_same_as_python(consumer, 4, (generate,), count=40)


def test_finally_runs_on_every_way_out():
    assert_same_as_python(takes_all, 4, (with_a_finally,), count=60)


@pytest.mark.parametrize("consumer", [takes_the_first, stops_when_it_has_enough])
def test_a_finally_that_python_runs_on_freeing_the_generator_is_refused(consumer):
    with pytest.raises(ModelError, match="left unfinished"):
        Model(consumer, 4, (with_a_finally,))


def random_block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        i = rng.randrange(4)
        simple = ["yield a + shared[0]", f"yield y[{i}]", f"a = 0.5 * a + y[{i}]", "shared[0] += a"]
        simple += [f"a += math.sqrt(y[{i}] + 1.5)", f"if a * y[{i}] > 2: return"]
        simple += [f"if y[{i}] > 1: break", f"if y[{i}] < a: continue"] * in_loop
        if not depth or rng.random() < 0.5:
            lines.append(rng.choice(simple))
            continue
        heads = rng.choice(
            [
                (f"if y[{i}] > a - 1:", "else:"),
                ("for _ in range(2):", "else:"),
                ("try:", "except ValueError:"),
            ]
        )
        for head in heads:
            inner = random_block(rng, depth - 1, in_loop or head.startswith("for"))
            lines += [head, *("    " + line for line in inner)]
    return lines


@pytest.mark.parametrize("seed", range(30))
def test_random_generators(seed, tmp_path):
    body = ["a = 1.0", *random_block(random.Random(seed), 3, False), "yield a"]
    path = tmp_path / "made.py"
    path.write_text("def generate(y, shared):\n" + "".join(f"    {line}\n" for line in body))
    made = {"math": math, "__name__": "made"}
    exec(compile(path.read_text(), str(path), "exec"), made)
    for consumer in (takes_all, stops_when_it_has_enough):
        model = Model(consumer, 4, (made["generate"],))
        assert model.assert_matches(random_points(4, 16, seed=seed)) > 0
