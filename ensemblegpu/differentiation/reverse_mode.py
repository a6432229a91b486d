"""Runs the adjoint kernel, with room for as many steps as the members take."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import numpy as np

from .. import ir
from ..execution import Progress
from ..execution.job import Job
from ..execution.progress import compiling
from ..ir.autodiff.activity import flow_of
from ..ir.core.launch import Output
from ..kernel.adjoint.probe import PROBE, Probe, Run, moves_of
from ..kernel.adjoint.storage import Limits
from ..kernel.adjoint.sweep import USUAL_TAPE, Adjoint, build_adjoint
from ..kernel.analysis.switches import find_switches
from ..kernel.control.segments import switching_functions
from ..kernel.driver import outputs
from ..kernel.observers.integrals import integrals_of, with_integrands
from ..kernel.spec import Route
from ..planning.derivatives import Cell
from ..planning.plan import Plan
from ..running.runner import Runner
from ..solution import Solution
from ..support.device_arrays import to_numpy
from .cotangents import Cotangents, Side
from .modes import Mode, Part

# Past these numbers of instructions, LLVM and ptxas take seconds. A CPU thread has a tape of its
# own, which stays in the cache: one for each member would cost more in page faults than the steps.
_ON_HOST = Limits(inlined=18_000, local_array=math.inf, local_tape=USUAL_TAPE)
_ON_GPU = Limits(inlined=4_000, local_array=512, local_tape=None)
# With more states, unrolled code takes long to compile, and a GPU's thread spills kilobytes.
_MOST_UNROLLED_ON_HOST, _MOST_UNROLLED_ON_GPU = 12, 6
# A CPU thread's tape holds about this many states for each of its members.
_STATES_ON_HOST_TAPE = 1 << 14
# A stiff step costs far more to take again than to fetch from beyond the cache.
_STIFF_TAPES = 4
# Up to here only the tape makes a member large, and it is not worth compiling for fewer lanes.
_MOST_STATES_OF_A_SMALL_MODEL = 256
# The probe takes more steps than the solution did. If there is still too little room, it grows.
_MARGIN, _GROWTH = 2, 16


class ReverseMode(Mode):
    def __init__(self, plan: Plan, side: Side, cells: Sequence[Cell], solution: Solution) -> None:
        super().__init__(plan, side, cells)
        reading = plan.translation.reading
        self._solution = solution
        self._progress: Progress | bool | str = plan.options.progress
        self._on_host = Runner.of(plan).runtimes()[0].uses_host_memory
        self._width = reading.spec.states + len(integrals_of(reading.spec.summaries))
        runs = tuple(_runs(plan, cells))
        most = _MOST_UNROLLED_ON_HOST if self._on_host else _MOST_UNROLLED_ON_GPU
        self._probe = Probe(runs=runs, shares_arrays=self._width > most)

    def parts(self, members: range, cotangents: Cotangents, progress: Progress) -> Iterator[Part]:
        block, done = slice(members.start, members.stop), progress.done
        self._progress = progress  # Kernels are also built on the way, for hand-overs.
        steps, rejected = self._solution.n_steps[block], self._solution.n_rejected[block]
        attempts = _MARGIN * (int(to_numpy(steps).max()) + int(to_numpy(rejected).max()) + 8)
        while True:
            buffers = self.run(self.job(cotangents, attempts), members, progress)
            if not self.side.call(_any, buffers["ran_out"]):
                yield Part(buffers["gradient"], buffers)
                return
            # This ends, since `max_steps` ends a member.
            attempts *= _GROWTH
            progress.move_to(done)

    def job(self, cotangents: Cotangents, attempts: int, route: Route = frozenset()) -> Job:
        """One that has room for this many attempted steps."""
        plan, reading, weighed = self.plan, self.plan.translation.reading, tuple(sorted(cotangents))
        length = max(min(attempts, USUAL_TAPE), math.isqrt(attempts))
        if self._on_host:
            # Here the length is part of the code, so it takes few values.
            is_stiff = reading.spec.after(route).method.capabilities.stiff
            room = _STATES_ON_HOST_TAPE * (_STIFF_TAPES if is_stiff else 1)
            length = max(min(room // self._width, _STATES_ON_HOST_TAPE), USUAL_TAPE, length)
            length = 1 << (length - 1).bit_length()
        count = math.ceil(attempts / length) + 1
        limits = _ON_HOST._replace(local_tape=length) if self._on_host else _ON_GPU
        key = (reading.key, *plan.changes.values(), self._probe, weighed, limits, route)
        if not (slot := _built(key)):
            spec = replace(reading.spec, **plan.changes, directions=self._probe)
            # What a noisy path does within a step depends on where it has been sampled before.
            is_drawn = spec.diffusion and (spec.sums or any(x.is_extremum for x in spec.summaries))
            if not is_drawn and not any(x == "y" or x.startswith("output") for x in weighed):
                spec = replace(spec, t_eval=None)
            build = partial(build_adjoint, spec.after(route), weighed, limits)
            slot.append(compiling(self._progress, build))
        adjoint = slot[0]

        kept = ("status", "n_events")
        written = {n: x for n, x in outputs(reading.spec, 0, 1).items() if n.startswith(kept)}
        written["gradient"] = Output((len(self.cells),), reading.real.dtype)
        written["ran_out"] = Output((), np.dtype(np.int8), 0)
        for shelf, entries in ((adjoint.tape, length), (adjoint.checkpoints, count)):
            for name, (stored, width) in shelf.items():
                written[name] = Output((entries, width), stored.dtype, scratch=True)
        shared = {PROBE: self._moves(), "tape_length": length, "checkpoint_count": count}
        shared |= {f"{name}_items": math.prod(x.shape[1:]) for name, x in cotangents.items()}
        rows = {f"cotangent_{name}": each for name, each in cotangents.items()}
        values = plan.values
        variant = partial(self.job, cotangents, attempts) if reading.spec.hands_over else None
        shared, rows = values.shared | shared, values.per_member | rows
        is_small = self._width <= _MOST_STATES_OF_A_SMALL_MODEL
        return Job(key, lambda: adjoint.kernel, shared, rows, written, variant, is_small)

    def _moves(self) -> np.ndarray:
        moves = _probe(len(self.cells)).copy()
        for run in (each for each in self._probe.runs if each.is_scaled):
            values = to_numpy(self.plan.values.shared[run.buffer]).ravel()
            moves[run.column :][: run.length] *= moves_of(values[run.first :][: run.length])
        return moves


def reversible(plan: Plan, cells: Sequence[Cell]) -> list[Cell]:
    """Those that move no switch in time, and no schedule that is computed from padded arrays.

    Where such switches coincide, no transpose exists. And padding would spoil the whole gradient.
    """
    spec, values = plan.translation.reading.spec, plan.values.shared | plan.values.per_member
    # A root's derivatives cost one linear solve each, and a ring of the past has no transpose.
    if spec.method.capabilities.solves == "root" or spec.history:
        return []
    if any(event.trigger for event in spec.events):  # Pending firings have no place on the tape.
        return []
    computed = (x.function for own in spec.schedules.values() for x in (own.times, own.values) if x)
    functions = [each for each in computed if _reads_nan(each, values)]
    extended = with_integrands(spec.rhs, spec.summaries)
    functions += filter(None, [find_switches(switching_functions(spec, extended))])
    moving = set[tuple[str, int | None]]()
    for flow in map(flow_of, functions):
        for buffer, index in (read.args for read in flow.reads if read in flow.useful):
            known = ir.table_of(index)
            items = [None] if known is None else np.ravel(known.compact).tolist()
            moving.update((buffer.attr, item) for item in items)
    return [cell for cell in cells if cell not in moving and (cell[0], None) not in moving]


def _reads_nan(function: ir.Function, values: Mapping[str, Any]) -> bool:
    nodes = (x for node in ir.walk(function.body) for x in node.args if x.op in ir.CONSTANTS)
    arrays = [known.compact for x in nodes if (known := ir.table_of(x)) is not None]
    arrays += [to_numpy(values[x.attr]) for x in function.leaves if x.attr in values]
    return any(np.isnan(each).any() for each in arrays)


def _any(flags: Any) -> bool:
    return bool(flags.any())


@lru_cache(maxsize=32)
def _built(key: Hashable) -> list[Adjoint]:
    """Empty until the kernel is built. Only building it shows how large a tape's entry is."""
    return []


@lru_cache(maxsize=8)
def _probe(size: int) -> np.ndarray:
    """Numbers of like size, in no pattern that a model's symmetry could cancel.

    Its length is about 1, so that `atol` means what it does for one sensitivity.
    """
    uniform = np.random.Generator(np.random.PCG64(0)).random(size) - 0.5
    return (uniform + np.copysign(0.75, uniform)) / math.sqrt(size)


def _runs(plan: Plan, cells: Sequence[Cell]) -> Iterator[Run]:
    """The cells are sorted."""
    reading = plan.translation.reading
    inputs = reading.reader.inputs
    for (buffer, lag), run in groupby(enumerate(cells), lambda x: (x[1][0], x[1][1] - x[0])):
        columns = [column for column, _ in run]
        size = inputs[buffer].values.size if buffer in inputs else reading.spec.states
        is_shared = buffer in inputs and not inputs[buffer].swept
        yield Run(
            buffer, columns[0] + lag, len(columns), columns[0], len(columns) == size, is_shared
        )
