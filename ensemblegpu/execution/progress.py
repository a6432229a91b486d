"""The progress bar, and the notice of a long compilation. Each costs little until it is due."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from time import monotonic, sleep
from typing import Any, TypeVar

from ..support.forking import fork_safe_lock

T = TypeVar("T")

# A shorter solve is over before anyone wonders about it, so it gets no bar.
_QUIET_SECONDS = 2.0
_SECONDS_PER_LOOK = 0.1
# The stages of one compilation follow each other more closely than this.
_LONGEST_PAUSE = 0.5


class Progress:
    """Counts finished members.

    Args:
        show: True, False, or "auto" for a bar after two seconds, if someone is watching.
    """

    def __init__(self, total: int, show: bool | str) -> None:
        self.done = 0
        self.show = show
        self.bar: Any = None
        self._total = total
        self._automatic = show == "auto"
        self._due = monotonic() + _QUIET_SECONDS * self._automatic if show else float("inf")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def move_to(self, done: int) -> None:
        self.done = done
        _own.ended = 0.0  # Members have run, so the next compilation is another one.
        if self.bar is not None:
            self.bar.update(done - self.bar.n)
        elif monotonic() >= self._due:
            self._due = float("inf")
            if not self._automatic or (done < self._total and _is_watched()):
                self.bar = _open_bar(done, self._total)


class _Own(threading.local):
    """When a thread's compilation began and its last stage ended, and whom it is done for."""

    began = ended = 0.0
    client: Progress | bool | str = False


_own = _Own()


def compiling(progress: Progress | bool | str, stage: Callable[[], T]) -> T:
    """Run a stage of a compilation, and say so once that has taken two seconds in all."""
    show, bar = _wishes(progress)
    if not show:
        show, bar = _wishes(_own.client)
    thread = threading.get_ident()
    if not show or (show == "auto" and not _is_watched()) or thread in _notices:
        return stage()
    if (now := monotonic()) - _own.ended > _LONGEST_PAUSE:
        _own.began = now
    notice = _Notice(_own.began, bar)
    # Not a context manager, in whose own methods Ctrl-C could leave the notice up for ever.
    try:
        _notices[thread] = notice
        _watcher.wake()
        _own.ended = 0.0  # If the stage fails, the compilation is over.
        result = stage()
        _own.ended = monotonic()
        return result
    finally:
        _notices.pop(thread, None)
        with _drawing:
            notice.draw("")


@contextmanager
def on_behalf_of(progress: Progress | bool | str) -> Iterator[None]:
    """Runs that count no members of their own still announce their compilations there."""
    outer, _own.client = _own.client, progress
    try:
        yield
    finally:
        _own.client = outer


def _wishes(progress: Progress | bool | str) -> tuple[bool | str, Any]:
    return (progress.show, progress.bar) if isinstance(progress, Progress) else (progress, None)


class _Notice:
    """A line of its own, or the label of a bar that is already shown."""

    def __init__(self, began: float, bar: Any) -> None:
        self.began = began
        self.context = copy_context()  # It tells a notebook which cell is writing.
        self._bar = bar
        self._text = ""

    def draw(self, text: str) -> None:
        if text == self._text:
            return
        width, self._text = len(self._text), text
        with suppress(OSError, ValueError, AttributeError):  # There may be no stderr to write to.
            if self._bar is not None:
                self._bar.set_description_str(text)
            else:
                # With the cursor at the start, a warning overwrites the notice.
                sys.stderr.write(f"\r{text:{width}}\r")
                sys.stderr.flush()


class _Watcher:
    """A thread that draws the notices. It lingers, so that a loop of solves starts few threads."""

    def __init__(self) -> None:
        self._is_awake = False

    def reset(self) -> None:
        self._is_awake = False
        _notices.clear()

    def wake(self) -> None:
        with _drawing, suppress(RuntimeError):  # The system may have no more threads.
            if not self._is_awake:
                threading.Thread(target=self._watch, name="ensemblegpu notice", daemon=True).start()
                self._is_awake = True

    def _watch(self) -> None:
        while True:
            sleep(_SECONDS_PER_LOOK)
            with _drawing:
                if not (notices := list(_notices.values())):
                    self._is_awake = False
                    return
                first = min(notices, key=lambda notice: notice.began)
                if (seconds := monotonic() - first.began) >= _QUIET_SECONDS:
                    first.context.run(first.draw, f"Compiling ({int(seconds)} s)")


_notices: dict[int, _Notice] = {}
_drawing = fork_safe_lock()
_watcher = _Watcher()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watcher.reset)


def _is_watched() -> bool:
    try:
        return "ipykernel" in sys.modules or sys.stderr.isatty()
    except (AttributeError, ValueError):  # It is None, closed, or a logger's stand-in.
        return False


def _open_bar(done: int, total: int) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # In a notebook with no widgets it warns, and draws text.
        from tqdm.auto import tqdm

    # With `miniters=0` the clock runs on while no member finishes.
    return tqdm(total=total, initial=done, unit=" members", unit_scale=True, miniters=0)
