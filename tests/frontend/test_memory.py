"""What a call leaves behind is refused if any later call reads it, however much later."""

import functools
import heapq
import queue
import types

import numpy as np
import pytest

import ensemblegpu as eg

from .harness import Model, random_points


def shift_in_place(held, value):
    held.values[1:] = held.values[:-1]
    held.values[0] = value


def roll(held, value):
    held.values = np.roll(held.values, 1)
    held.values[0] = value


def concatenate(held, value):
    held.values = np.append(value, held.values[:-1])


def insert_and_pop(held, value):
    held.values.insert(0, value)
    held.values.pop()


def rebuild(held, value):
    held.values = [value, *held.values[:-1]]


@pytest.mark.parametrize("length", [3, 4, 50])
@pytest.mark.parametrize("push", [shift_in_place, roll, concatenate, insert_and_pop, rebuild])
def test_a_buffer_of_past_values_is_refused(push, length):
    is_list = push in (insert_and_pop, rebuild)
    held = types.SimpleNamespace(values=[1.0] * length if is_list else np.ones(length))

    def delayed(t, y):
        push(held, y[0])
        return -y * held.values[-1]

    with pytest.raises(eg.ModelError, match="carries memory"):
        Model(delayed, 1)
    assert list(held.values) == [1] * length


def test_a_buffer_of_past_states_is_refused():
    past = [np.ones(2) for _ in range(10)]

    def delayed(t, y):
        past.append(y.copy())
        return -past.pop(0)

    with pytest.raises(eg.ModelError, match="carries memory"):
        Model(delayed, 2)


def test_a_value_that_an_event_reads_two_calls_later_is_refused():
    held = {"last": 1.0, "before": 1.0}

    def model(t, y):
        held["before"], held["last"] = held["last"], y[0]
        return -y

    event = eg.Event(lambda t, y: y[0] - 0.5 * held["before"])
    with pytest.raises(eg.ModelError, match="carries memory"):
        eg.solve_ensemble(eg.ODEProblem(model, (0, 1), [1], events=event), backend="cpu")


def test_records_that_no_result_reads_are_no_memory():
    log = types.SimpleNamespace(calls=0, times=np.zeros(20), states=[], all=np.zeros(0), last=None)

    def model(t, y):
        log.times[log.calls % 20] = t
        log.calls += 1
        log.states.append((log.calls, t, y.copy()))
        log.all = np.append(log.all, t)
        log.before, log.last = log.last, y[0]
        return -y

    assert Model(model, 2).assert_matches(random_points(2))


def test_an_attribute_of_a_class_may_be_scratch_but_no_latch():
    class Base:
        rate = 1.0

    class Decay(Base):
        def scratch(self, t, y):
            Base.rate = 1.0
            if t > 3:
                Base.rate = 2.0
            return -y * [self.rate, super().rate, Decay.rate]

        def latch(self, t, y):
            if 3 < t < 4:
                Base.rate = 2.0
            return -y * self.rate

    assert Model(Decay().scratch, 3).assert_matches(random_points(3)) == 12
    with pytest.raises(eg.ModelError, match="carries memory"):
        Model(Decay().latch, 3)


@pytest.mark.parametrize("kind", ["heap", "queue"])
def test_a_library_may_not_take_an_item_from_a_queue(kind):
    heap, waiting = [1.0, 2.0, 3.0], queue.Queue()
    waiting.put(1.0)

    def model(t, y):
        if t > 3:
            y = y + (heapq.heappop(heap) if kind == "heap" else waiting.get())
        return y

    with pytest.raises(eg.ModelError, match="changes an object"):
        Model(model, 1)
    assert (heap, waiting.qsize()) == ([1, 2, 3], 1)


def test_a_cache_may_hold_only_what_its_arguments_decide():
    held = [0.0]
    stale, sound = functools.cache(lambda: held[0]), functools.cache(lambda t: np.sin(t))

    def model(t, y):
        held[0] = t
        return y * stale()

    with pytest.raises(eg.ModelError, match="Remove the cache"):
        Model(model, 1)
    assert Model(lambda t, y: y * sound(t), 1).assert_matches(random_points(1))
