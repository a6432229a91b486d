"""Waiting for a compiler in such a way that Ctrl-C comes through."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# On Windows a signal does not end a wait, and elsewhere it may reach another thread.
_SECONDS_PER_LOOK = 0.05

_unfinished: set[threading.Event] = set()


def interruptibly(call: Callable[[], T]) -> T:
    """The result of native code that releases the GIL, but looks at no signal.

    After Ctrl-C it runs to its end in the background, and its result is dropped.
    """
    if threading.current_thread() is not threading.main_thread():
        return call()  # No other thread gets signals.
    results: list[T] = []
    errors: list[BaseException] = []
    ended = threading.Event()

    def run() -> None:
        _unfinished.add(ended)
        try:
            results.append(call())
        except BaseException as error:
            errors.append(error)
        finally:
            _unfinished.discard(ended)
            ended.set()

    try:
        threading.Thread(target=run, name="ensemblegpu compiler", daemon=True).start()
    except RuntimeError:  # The system has no more threads, or Python is shutting down.
        return call()
    _wait_for(ended)
    if errors:
        raise errors.pop()
    return results[0]


def _wait_for(ended: threading.Event) -> None:
    while not ended.wait(_SECONDS_PER_LOOK):
        pass


@atexit.register
def _outlive_compilers() -> None:
    """A normal exit destroys a compiler's global objects, which would crash one that is at work.

    A script that Ctrl-C ends dies by the signal instead, and need not wait.
    """
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    if not is_interrupted or hasattr(sys, "ps1") or os.name != "posix":
        for ended in list(_unfinished):
            _wait_for(ended)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)
