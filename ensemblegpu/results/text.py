"""A result in words: what ran, and what failed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..status import Status
from .common import as_tuple, is_of_roots, on_host

if TYPE_CHECKING:
    from ..solution import Solution
    from ..statistics import Statistics

# About as many names as fit on a line.
_MOST_LISTED = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_solution(solution: Solution) -> str:
    title = f"Solution of {counted(len(solution), 'member')} by {solution.method}"
    rows = [(label, text) for label, text in _solution_rows(solution) if text]
    width = max(len(label) for label, _ in rows)
    lines = [f"\n  {label:{width}}  {text}" for label, text in rows]
    return f"<{title} on {solution.backend}{''.join(lines)}>"


def describe_statistics(statistics: Statistics) -> str:
    parts = [] if statistics.mean is None else [counted(statistics.mean[0].size, "state")]
    parts += [_listed(statistics.outputs)] if statistics.outputs else []
    failed = f", {statistics.n_failed:,} failed" if statistics.n_failed else ""
    shares = _listed(f"{share:g}" for share in statistics._shares)
    return (
        f"<Statistics of {counted(statistics._size, 'member')}{failed}: "
        f"{' and '.join(parts)} at {counted(len(statistics.t), 'time')}"
        f"{f', quantiles {shares}' if shares else ''}>"
    )


def _solution_rows(solution: Solution) -> Iterator[tuple[str, str]]:
    yield "device", _listed(device.name for device in as_tuple(solution.device))
    sweep = solution._sweep
    if sweep.axes is not None and solution._is_whole:
        yield "grid", " × ".join(f"{len(axis):,} {name}" for name, axis in sweep.axes.items())
    else:
        yield "sweep", _listed(sweep)
    if solution.seed is not None:
        yield "noise", f"{counted(solution._paths, 'path')} a row, seed {solution.seed}"
    try:
        status, steps = on_host(solution.status).ravel(), on_host(solution.n_steps)
        status.astype(int, copy=False)
    except TypeError:  # JAX is tracing: there are no values yet.
        return
    yield "states", _listed(solution._state_names or ())
    yield "y_final", f"{tuple(solution.y_final.shape)} {solution.y_final.dtype}"
    unsaved = "None without t_eval" if solution.t is None else "None with save_states=False"
    if not is_of_roots(solution):
        yield "y", unsaved if solution.y is None else str(tuple(solution.y.shape))
    if solution._has_own_times:
        yield "t", f"{tuple(solution.t.shape)}, each member's own"
    yield "outputs", _listed(f"{name} {tuple(x.shape)}" for name, x in solution.outputs.items())
    yield "summaries", _listed(solution.summaries)
    yield "sensitivities", _listed(solution.sensitivities)
    if status.size:
        yield "events", _listed(f"fired {_span(on_host(each))}" for each in solution.n_events)
        yield "steps", _span(steps)
        yield from _endings(solution, status)


def _endings(solution: Solution, status: np.ndarray) -> Iterator[tuple[str, str]]:
    succeeded, failed = [], []
    for code in Status:
        ended = status == code
        if not (count := np.count_nonzero(ended)):
            continue
        if code >= 0:
            succeeded.append(f"{count:,} {code.name}")
        else:
            first = solution._members[int(ended.argmax()) % len(solution)]
            failed.append(f"{count:,} {code.name} (first: member {first})")
    yield "status", ", ".join(succeeded)
    yield "failed", ", ".join(failed)


def _span(counts: np.ndarray) -> str:
    low, high = int(counts.min()), int(counts.max())
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _listed(items: Iterable[str]) -> str:
    listed = list(items)
    more = len(listed) - _MOST_LISTED
    return ", ".join(listed[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
