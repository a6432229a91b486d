"""From cotangents of a solution to gradients in its inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from ..arguments.hints import explaining
from ..arguments.inputs import ByInput
from ..errors import SolverError
from ..execution import Progress
from ..planning.derivatives import Cell
from ..planning.plan import Plan
from ..running.gathering import counts_by_buffer
from ..running.runner import Buffers, Runner
from ..solution import Solution
from ..support.device_arrays import take_rows, to_numpy
from ..support.dynamo import untraced
from ..support.warning import warn
from .cotangents import Cotangents, Side, parse_cotangents
from .modes import ForwardMode, Mode
from .reverse_mode import ReverseMode, reversible

# Members are taken in blocks of this size. It does not depend on `batch_size`, threads or free
# memory, so neither does the order of a sum.
_HOST_BLOCK_BYTES, _DEVICE_BLOCK_BYTES, _LEAST_BLOCK = 16 << 20, 256 << 20, 32
# With no more numbers to differentiate in, forward mode takes fewer operations.
_MOST_FORWARD = 2


class Pullback:
    """What `vjp` returns. It keeps no trajectory: each call solves the members again."""

    def __init__(self, plan: Plan, solution: Solution, names: Sequence[str]) -> None:
        self._plan = plan
        self._runtimes = Runner.of(plan).runtimes()
        self._solution = solution
        self._side = Side(self._runtimes)
        self._located = {name: plan.translation.located[name] for name in names}
        cells = sorted({cell for each in self._located.values() for cell in each.cells})
        if not cells:
            raise ValueError(f"wrt {tuple(names)} names only empty arrays")
        self._modes = _choose_modes(plan, self._side, cells, solution)
        cells = [cell for mode in self._modes for cell in mode.cells]
        self._columns = {cell: column for column, cell in enumerate(cells)}
        self._swept = [
            name for name, each in self._located.items() if all(map(self._is_swept, each.cells))
        ]

    @untraced
    @explaining(
        lambda name: f"a pullback takes y, y_final, t_final, outputs and summaries, not {name!r}",
        "a pullback takes each cotangent by its result's name, as in pullback(y_final=...)",
    )
    def __call__(
        self,
        *,
        y: Any = None,
        y_final: Any = None,
        t_final: Any = None,
        outputs: Mapping[str, Any] | None = None,
        summaries: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The gradient in each input of a loss, given its derivatives in these results."""
        plan, side = self._plan, self._side
        given = {"y": y, "y_final": y_final, "t_final": t_final}
        progress = Progress(plan.size * sum(x.runs for x in self._modes), plan.options.progress)
        with closing(progress), np.errstate(invalid="ignore", over="ignore"):
            reading = plan.translation.reading
            cotangents = parse_cotangents(given, outputs, summaries, self._solution, reading, side)
            sums = self._sums(cotangents, progress)
            return ByInput({name: side.call(self._delivered, name, x) for name, x in sums.items()})

    def _is_swept(self, cell: Cell) -> bool:
        (buffer, index), reading = cell, self._plan.translation.reading
        if buffer in reading.reader.inputs:
            name = reading.reader.inputs[buffer].swept
        elif buffer in ("t0", "t1"):
            name = reading.swept_ends.get(int(buffer[1]))
        else:
            name = reading.swept_states.get(index if buffer == "y0" else int(buffer[3:]))
        return name in self._plan.problem.sweep

    def _sums(self, cotangents: Cotangents, progress: Progress) -> dict[str, Any]:
        side, problem = self._side, self._plan.problem
        zeros = partial(side.call, side.xp.zeros)
        columns = {
            name: side.adopt(np.array([self._columns[cell] for cell in each.cells], np.intp))
            for name, each in self._located.items()
        }
        by_row = {name: zeros((problem.sweep.rows, len(columns[name]))) for name in self._swept}
        total, doubts = zeros(len(self._columns)), _Doubts(self._plan, self._solution)

        def add(members: range, gradients: Any) -> None:
            nonlocal total
            if len(by_row) < len(columns):
                total += gradients.sum(0, dtype=float)
            first, count = members.start // problem.paths, math.ceil(len(members) / problem.paths)
            for name, rows in by_row.items():
                paths = gradients[:, columns[name]].reshape(count, len(members) // count, -1)
                rows[first : first + count] += paths.sum(1, dtype=float)

        for members in self._blocks() if cotangents else ():
            side.call(add, members, self._gradients(members, cotangents, progress, doubts))
        doubts.report()
        return side.call(
            lambda: {n: by_row[n] if n in by_row else total[columns[n]] for n in columns}
        )

    def _blocks(self) -> Iterator[range]:
        """Each is some whole rows, or a part of one."""
        plan, paths = self._plan, self._plan.problem.paths
        room = _HOST_BLOCK_BYTES if self._runtimes[0].uses_host_memory else _DEVICE_BLOCK_BYTES
        size = max(room // sum(mode.bytes_per_member for mode in self._modes), _LEAST_BLOCK)
        stride = max(size // paths, 1) * paths
        for first in range(0, plan.size, stride):
            stop = min(first + stride, plan.size)
            yield from (range(i, min(i + size, stop)) for i in range(first, stop, size))

    def _gradients(
        self, members: range, cotangents: Cotangents, progress: Progress, doubts: _Doubts
    ) -> Any:
        """A row for each member, with NaN where a cotangent weighs what has no gradient."""
        side, block = self._side, slice(members.start, members.stop)

        def weighed(rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
            """Those of the rows in which any of these cotangents is not zero."""
            found = np.zeros(len(rows), bool)
            for name in cotangents.keys() & names if len(rows) else ():
                some = to_numpy(take_rows(cotangents[name][block], rows))
                found |= some.reshape(len(rows), -1).any(1)
            return rows[found]

        # A member that failed has stopped at no particular time.
        failed = np.flatnonzero(to_numpy(self._solution.status[block]) < 0)
        lost, parts = [weighed(failed, ["y_final", "t_final"])], []
        found = (part for x in self._modes for part in x.parts(members, cotangents, progress))
        for gradients, buffers in found:
            parts.append(gradients)
            lost.append(weighed(doubts.strays(members, buffers), list(cotangents)))
            doubts.note(members, lost[-1])
        gradients = parts[0] if len(parts) == 1 else side.call(side.xp.concatenate, parts, 1)
        if len(rows := np.concatenate(lost)):
            side.call(gradients.__setitem__, rows, np.nan)
        return gradients

    def _delivered(self, name: str, total: Any) -> Any:
        options = self._plan.options
        array = total.reshape(total.shape[:-1] + self._located[name].shape).astype(options.dtype)
        if options.output != "device":
            return to_numpy(array)
        if self._side.is_device or self._runtimes[0].uses_host_memory:
            return array
        return self._runtimes[0].to_device(array, array.dtype).reshape(array.shape)


def _choose_modes(plan: Plan, side: Side, cells: Sequence[Cell], solution: Solution) -> list[Mode]:
    backward = reversible(plan, cells) if len(cells) > _MOST_FORWARD else []
    if len(backward) <= _MOST_FORWARD:
        return [ForwardMode(plan, side, cells)]
    rest = sorted(set(cells).difference(backward))
    reverse = ReverseMode(plan, side, backward, solution)
    return [reverse, ForwardMode(plan, side, rest)] if rest else [reverse]


class _Doubts:
    """Gathers the members whose gradients cannot be trusted, to report them once."""

    def __init__(self, plan: Plan, solution: Solution) -> None:
        self._plan = plan
        self._solution = solution
        self._lost: set[int] = set()

    def strays(self, members: range, buffers: Buffers) -> np.ndarray:
        """The rows that succeeded, but end otherwise or meet other events when solved again."""
        solution, block = self._solution, slice(members.start, members.stop)
        status = to_numpy(solution.status[block])
        differs = to_numpy(buffers["status"]) != status
        for name, counts in counts_by_buffer(self._plan, solution, block).items():
            differs |= (to_numpy(buffers[name]) != counts).any(axis=1)
        return np.flatnonzero(differs & (status >= 0))

    def note(self, members: range, lost: np.ndarray) -> None:
        self._lost.update((members.start + lost).tolist())

    def report(self) -> None:
        if self._lost:
            message = (
                f"the gradients of {len(self._lost):,} members, such as member {min(self._lost)}, "
                "are NaN: solved again with their derivatives, they met other events or failed. "
                "They may graze an event or have no finite derivative; tighten rtol, or raise "
                "max_steps"
            )
            if self._plan.options.on_failure == "raise":
                raise SolverError(message, self._solution)
            warn(message)
