"""Making sure that every MPI rank was given the same job."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..execution.digests import Digests
from ..execution.ranks import Ranks
from ..planning.plan import Plan

# These say where and how fast a rank works. Any other option must be the same on all.
_OWN_OPTIONS = ("backend", "device", "threads", "progress", "output", "comm", "executor")
# The rest of a sweep's attributes are its labels.
_UNLABELLED = ("_columns", "axes", "plain", "rows")
# About as many names as fit on a line of the message.
_MOST_NAMED = 6

_CALL = "Call the same functions in the same order on every rank"
_SWEEP = (
    "Give every rank the whole sweep. Give eg.sample or a random generator the same seed on all, "
    "or make the sweep on one rank and share it, as in sweep = comm.bcast(sweep)"
)
_SETTING = "Give each the same value on every rank: only backend, device and threads may differ"
_MODEL = (
    "Run the same code on every rank, and make what is random or read from a file on one rank, "
    "as in data = comm.bcast(data). Sort any set of strings, whose order differs between processes"
)

# For each remedy, the values that it is for, by the names that the user knows.
Aspects = dict[str, dict[str, Any]]


def check_agreement(ranks: Ranks, plan: Plan, call: str, arguments: Mapping[str, Any]) -> None:
    """Raise on every rank, unless all make the same `call`, with the same plan and `arguments`."""
    with ranks.together():
        digest = Digests()
        own = {
            remedy: {name: digest(value) for name, value in values.items()}
            for remedy, values in _aspects(plan, call, arguments).items()
        }
        whole = digest(own)
    wholes = ranks.from_all(whole)
    others = [rank for rank, each in enumerate(wholes) if each != wholes[0]]
    if not others:
        return
    seen: list[Any] = ranks.from_all(own if ranks.rank in (0, others[0]) else None)
    first, other = seen[0], seen[others[0]]
    # An aspect follows from those before it, so the first that differs is the cause.
    remedy = next(each for each in first if first[each] != other[each])
    ours, theirs = first[remedy], other[remedy]
    names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
    raise ValueError(
        f"every rank of comm must make the same call, but {len(others):,} of {ranks.size:,} "
        f"differ from rank 0. Rank {others[0]} differs in {listed}. {remedy}"
    )


def _aspects(plan: Plan, call: str, arguments: Mapping[str, Any]) -> Aspects:
    problem, sweep = plan.problem, plan.problem.sweep
    options = {
        name: value for name, value in vars(plan.options).items() if name not in _OWN_OPTIONS
    }
    columns = {f"sweep[{name!r}]": column for name, column in sweep._columns.items()}
    labels = {name: value for name, value in vars(sweep).items() if name not in _UNLABELLED}
    return {
        _CALL: {"the function that it called": call},
        _SWEEP: {
            "the sweep's length": sweep.rows,
            "the sweep's names": list(sweep),
            "the sweep's labels": labels,
            **columns,
        },
        _SETTING: {
            **options,
            "seed": plan.seed,
            "summaries": plan.translation.reading.summaries,
            "outputs": plan.translation.reading.outputs,
            "t_eval": plan.options.t_eval and plan.options.t_eval.given,
            **arguments,
            "t_span": problem.t_span,
            "y0": None if callable(problem.y0) else problem.y0,
            "tstops": problem.tstops,
            "paths": problem.paths,
            "state_names": problem.state_names,
        },
        _MODEL: {
            "the model and its events, or the globals that they read": [
                (job.key, job.outputs) for job in plan.jobs
            ],
            "the numbers in args, arrays, tables or events": [
                (job.shared, job.per_member) for job in plan.jobs
            ],
        },
    }
