"""An observer or a stepper that the driver has never heard of works through its hooks alone."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg
from ensemblegpu import ir
from ensemblegpu.ir.core.launch import Output
from ensemblegpu.kernel import driver
from ensemblegpu.kernel.model.model import Model
from ensemblegpu.kernel.observers.observer import Jump, Observer
from ensemblegpu.kernel.results import write
from ensemblegpu.kernel.steppers.explicit import ExplicitRungeKutta
from ensemblegpu.kernel.vectors import Vector
from ensemblegpu.planning.options import Options
from ensemblegpu.planning.plan import make_plan
from ensemblegpu.running.runner import Runner

COUNTS = ("covers", "arrivals", "resets", "restarts", "rejections", "commits")
PROBLEM = eg.ODEProblem(
    lambda t, y: [-40 * y[0] + (t > 0.6)],
    (0, 1),
    [1],
    events=[eg.TimedEvent([0.2, 0.4], lambda t, y: y + 1)],
)


def count(variable):
    variable.set(variable.get() + 1)


class CountingStepper(ExplicitRungeKutta):
    def start(self):
        self.counts = {name: ir.variable(0, ir.I32) for name in COUNTS}

    def attempt(self, start, h, cell):
        step = super().attempt(start, h, cell)
        return replace(step, commit=lambda theta: count(self.counts["commits"]))

    def restart(self):
        count(self.counts["restarts"])

    def reject(self):
        count(self.counts["rejections"])


class CountingObserver(Observer):
    sees_every_step = True

    def __init__(self, member):
        self.counts, self.length = member.stepper.counts, ir.variable(member.zero)

    @classmethod
    def outputs(cls, spec, times, directions):
        counts = dict.fromkeys(COUNTS, Output((), np.dtype(np.int32)))
        return counts | {"length": Output((), spec.real.dtype)}

    @classmethod
    def all_of(cls, spec, member, tangents):
        return [cls(member)]

    def cover(self, advance):
        count(self.counts["covers"])
        self.length.set(self.length.get() + (advance.offset - advance.attempt.begin))

    def on_arrival(self):
        count(self.counts["arrivals"])

    def on_jump(self, jump, shifts):
        if jump is Jump.STATE:
            count(self.counts["resets"])

    def finish(self, end):
        for name, variable in (*self.counts.items(), ("length", self.length)):
            write(name, variable.get())


@pytest.mark.parametrize("steps", [{"first_step": 0.2}, {"dt": 0.01}], ids=["adaptive", "fixed"])
def test_each_hook_is_called_when_it_is_due(monkeypatch, steps):
    plain = eg.solve_ensemble(PROBLEM, backend="cpu", **steps)
    monkeypatch.setattr(driver, "OBSERVERS", (*driver.OBSERVERS, CountingObserver))
    monkeypatch.setattr(driver, "stepper_class", lambda method: CountingStepper)
    plan = make_plan(PROBLEM, Options.parse(PROBLEM, None, {"backend": "cpu", **steps}))
    plan.jobs = [replace(job, key=("counting", job.key)) for job in plan.jobs]
    (seen,) = Runner.of(plan).solve(range(1)).results

    assert_array_equal(seen["y_final"], plain.y_final)
    assert seen["covers"] == seen["arrivals"] == seen["commits"] == plain.n_steps
    assert seen["rejections"] == plain.n_rejected
    assert (plain.n_rejected > 0) == ("dt" not in steps)
    # The start and two doses; and for the stepper the switch too.
    assert (seen["resets"], seen["restarts"]) == (3, 4)
    assert_allclose(seen["length"], 1)


def test_a_long_model_that_is_composed_keeps_its_sparsity():
    def chain(t, y):
        return [y[i] - y[i - 1] * ir.select(t < 1, y[i], 0) for i in range(y.size)], y[0] < 0

    model = Model.define("chain", ir.F64, [40], chain).mapped(lambda values: values[1:] * 2)
    assert model.sparsity == [[i - 1, i] for i in range(1, 40)]
    assert model.reads_time and not model.has_slope_in_time and model.can_fail
    assert ir.interpret(model.next_switch, [0.0, 1.0]) == [1]

    def at_ones():
        values, failed = model(ir.const(2, ir.F64), Vector.filled(40, ir.const(1, ir.F64)))
        return [values.sum_of_squares(), failed]

    assert ir.interpret(ir.function("at_ones", [], at_ones), []) == [39 * 4, False]
