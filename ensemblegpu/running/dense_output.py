"""The states at any times, found by solving again. Outputs never change the steps."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ..arguments import checks as check
from ..arguments.schedules import Schedule
from ..kernel.driver import outputs
from ..kernel.spec import ScheduleSpec
from ..planning.plan import Plan
from .runner import Runner

# Members this far apart are solved in separate runs.
_WIDEST_GAP = 256


class DenseOutput:
    """Its plan has copies of the numbers that the model was solved with."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan = copy.copy(plan)
        plan.translation = translation = copy.copy(plan.translation)
        reading = translation.reading = copy.copy(translation.reading)
        reading.spec = replace(reading.spec, t_eval=ScheduleSpec(), saves_states=True, outputs=())
        reading.key = reading.spec.key()

    def __call__(self, members: np.ndarray, given: Any) -> np.ndarray:
        plan, reading = self._plan, self._plan.translation.reading
        times = check.real_array("times", given)
        if not np.isfinite(times).all():
            raise ValueError("the times of sol must be finite")
        rising, places = np.unique(times, return_inverse=True)
        wanted, rows = np.unique(members, return_inverse=True)
        y = np.empty((len(wanted), len(rising), reading.spec.states), plan.options.dtype)
        if y.size:
            runner, done = self._runner(rising), 0
            for run in np.split(wanted, np.flatnonzero(np.diff(wanted) > _WIDEST_GAP) + 1):
                (found,) = runner.solve(range(run[0], run[-1] + 1), plan.options.progress).results
                y[done : (done := done + len(run))] = found["y"][run - run[0]]
        y = y.view(np.result_type(y.dtype, np.complex64)) if reading.is_complex else y
        return y[np.ix_(rows, places.ravel())].reshape(len(rows), *times.shape, reading.states)

    def _runner(self, times: np.ndarray) -> Runner:
        """The first group's sensitivities are solved for too, as they have shaped the steps."""
        plan = copy.copy(self._plan)
        group, spec = plan.translation.groups[0], plan.translation.reading.spec
        plan.values = plan.values.with_t_eval(Schedule("t_eval", times))
        plan.jobs = [plan.job(group, outputs(spec, len(times), len(group.directions)))]
        return replace(Runner.of(plan), on_compile=None, guard=None)
