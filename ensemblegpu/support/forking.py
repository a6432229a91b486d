"""Makes a fork wait until no other thread holds a lock that a solve in the child would need.

The child has only the thread that forked, so any other's locks stay taken there, and its imports
half done. All the work is done by the thread that forks, and none by a solve.
"""

from __future__ import annotations

import _imp
import os
import sys
import threading
import time
from contextlib import suppress
from functools import cached_property
from types import FrameType
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_IMPORT_SYSTEM, _TQDM = "<frozen importlib", os.path.join("tqdm", "std.py")
# The other thread may itself be waiting for the one that forks.
_MOST_SECONDS = 60.0
# The child may need a module that the user's own code is importing. But that import may be the
# whole program, so a thread that outlasts this is not waited for again.
_MOST_SECONDS_FOR_OTHERS = 5.0
# How long a lock is waited for before all are let go, and the pause after that. Both exceed the 5
# ms after which Python switches threads, so that the lock's holder gets to run.
_PATIENCE_SECONDS, _POLL_SECONDS = 0.1, 0.01

# Hooks run in reverse order of import, so those of these modules may take their locks before ours
# runs. An import that we wait for may need them, or be the one that adds the hook.
_LOCKS_OF_LATER_HOOKS = {
    module: lock
    for module, lock in [
        ("logging", "_lock"),
        ("concurrent.futures.thread", "_global_shutdown_lock"),
    ]
    if module not in sys.modules
}

_own_locks: list[Any] = []
_endless_importers: set[int] = set()
_taken = threading.local()


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock, for a module's state, that no other thread holds at a fork."""
    _own_locks.append(lock := threading.RLock())
    return lock


def _locks_of_later_hooks(*, settled: bool) -> list[Any]:
    """With `settled`, not those of a module being imported, which may have no hook yet."""
    modules = {sys.modules.get(module): lock for module, lock in _LOCKS_OF_LATER_HOOKS.items()}
    return [
        getattr(module, lock)
        for module, lock in modules.items()
        if module and hasattr(module, lock)
        if not (settled and getattr(module.__spec__, "_initializing", False))
    ]


def _locks_of_a_solve() -> list[Any]:
    """Each is reentrant."""
    found = list(_own_locks)
    # A thread may import while it holds logging's, so that must be taken before the import lock.
    found.append(getattr(sys.modules.get("logging"), "_lock", None))
    writing = getattr(sys.modules.get("tqdm.std"), "TqdmDefaultWriteLock", None)
    found.append(getattr(writing, "th_lock", None))
    if sys.version_info < (3, 12):  # A `cached_property` has one lock for all instances.
        found += [
            attribute.lock  # type: ignore[attr-defined]
            for name, module in sys.modules.copy().items()
            if module and name.startswith("ensemblegpu.")
            for owner in vars(module).copy().values()
            if issubclass(type(owner), type) and owner.__module__ == name
            for attribute in vars(owner).copy().values()
            if type(attribute) is cached_property
        ]
    return [lock for lock in found if lock is not None]


def _files(frame: FrameType | None) -> list[str]:
    """A thread's stack, from the innermost call."""
    files = []
    while frame is not None:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    return files


def _must_wait(*, for_others: bool) -> bool:
    """Whether another thread is importing, or draws our bar under tqdm's shared semaphore."""
    for thread, frame in sys._current_frames().items():
        files = _files(frame) if thread != threading.get_ident() else []
        is_busy = False
        for file in files:
            is_busy |= file.startswith(_IMPORT_SYSTEM) or file.endswith(_TQDM)
            if is_busy and file.startswith(_PACKAGE):
                return True
        if thread not in _endless_importers and any(f.startswith(_IMPORT_SYSTEM) for f in files):
            if for_others:
                return True
            _endless_importers.add(thread)
    return False


def _release(locks: list[Any]) -> None:
    for lock in reversed(locks):
        with suppress(RuntimeError):  # Not taken, or made anew in the child by its own hook.
            lock.release()


def _take_all(locks: list[Any]) -> bool:
    """All or none, since other threads take them in any order."""
    for count, lock in enumerate(locks):
        if not lock.acquire(timeout=_PATIENCE_SECONDS):
            _release(locks[:count])
            return False
    return True


def _before() -> None:
    _taken.locks = None
    if len(sys._current_frames()) == 1:
        return
    start = time.monotonic()
    _release(_locks_of_later_hooks(settled=False))
    while (waited := time.monotonic() - start) < _MOST_SECONDS:
        theirs, ours = _locks_of_later_hooks(settled=True), _locks_of_a_solve()
        if _take_all(theirs + ours):
            _imp.acquire_lock()  # No import can begin or end.
            is_current = (theirs, ours) == (
                _locks_of_later_hooks(settled=True),
                _locks_of_a_solve(),
            )
            if is_current and not _must_wait(for_others=waited < _MOST_SECONDS_FOR_OTHERS):
                _taken.locks = ours
                return
            _imp.release_lock()
            _release(theirs + ours)
        time.sleep(_POLL_SECONDS)
    for lock in _locks_of_later_hooks(settled=True):
        lock.acquire()


def _after() -> None:
    locks, _taken.locks = getattr(_taken, "locks", None), None
    if locks is not None:
        _imp.release_lock()
        _release(locks)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
