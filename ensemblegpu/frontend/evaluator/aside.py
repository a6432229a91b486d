"""Code that is read apart from the path being followed: on trial, or for an unknown count."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ... import ir
from ...errors import ModelError
from ..values.paths import attempt, changes_since, differing, roll_back, same
from ..values.storage import UNBORN, spoil, touch
from ..values.symbolic import LOST, MISSING
from ..values.trace import PathEnded, current, refuse


@contextmanager
def on_its_own() -> Iterator[None]:
    """Within the block nothing has failed yet, and no branch or `try` is open."""
    trace = current()
    outer = trace.conditions, trace.failed, trace.catchers
    trace.conditions, trace.failed, trace.catchers = (), ir.FALSE, []
    try:
        yield
    finally:
        trace.conditions, trace.failed, trace.catchers = outer


def tentatively(action: Callable[[], Any], *, must_return: bool = False) -> Any:
    """Run an action, and take back what it has done if it is refused.

    With `must_return`, it is refused too if it raises on every path.
    """
    trace = current()
    mark, trace.logged = len(trace.log), set()
    before = trace.conditions, trace.failed, trace.waiting, trace.builder.origin
    arrivals = [(each.junction.arrivals, len(each.junction.arrivals)) for each in trace.catchers]
    try:
        try:
            return attempt(action) if must_return else action()
        except PathEnded:
            if not must_return:
                raise
            refuse("this call always raises", "Check its arguments")
    except ModelError:
        roll_back(mark)
        trace.conditions, trace.failed, trace.waiting, trace.builder.origin = before
        for paths, count in arrivals:
            del paths[count:]
        raise


def forgetting(action: Callable[[], Any]) -> tuple[Any, bool]:
    """Run an action, and make whatever it changes unknown. Says whether there was any."""
    trace = current()
    mark, trace.logged = len(trace.log), set()
    try:
        result = action()
        changes = [each for each in changes_since(mark).values() if each.before is not UNBORN]
    finally:
        roll_back(mark)
    for container, before, after in changes:
        touch(container)
        if type(before) is dict:
            changed = (k for k in {**before, **after} if not _is_kept(k, before, after))
            container.update(dict.fromkeys(changed, LOST))
        elif type(before) is list:
            if len(before) != len(after):
                refuse(
                    "how often this adds to a list, or takes from one, is not known",
                    "Leave the list alone here, and record what you need afterwards",
                )
            container[:] = [x if same(x, y) else LOST for x, y in zip(before, after, strict=True)]
        elif before.dtype == object:
            for i in differing(before, after):
                container.flat[i] = LOST
        else:
            spoil(container)
    return result, bool(changes)


def _is_kept(key: Any, before: dict[Any, Any], after: dict[Any, Any]) -> bool:
    return same(before.get(key, MISSING), after.get(key, MISSING))
