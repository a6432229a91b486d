"""The progress bar, which costs a look at the clock until it is due."""

from __future__ import annotations

import sys
import warnings
from time import monotonic
from typing import Any

# A shorter solve is over before anyone wonders about it, so it gets no bar.
_QUIET_SECONDS = 2.0


class Progress:
    """Counts finished members.

    Args:
        show: True, False, or "auto" for a bar after two seconds, if someone is watching.
    """

    def __init__(self, total: int, show: bool | str) -> None:
        self.done = 0
        self._total = total
        self._automatic = show == "auto"
        self._due = monotonic() + _QUIET_SECONDS * self._automatic if show else float("inf")
        self._bar: Any = None

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def move_to(self, done: int) -> None:
        self.done = done
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif monotonic() >= self._due:
            self._due = float("inf")
            if not self._automatic or (done < self._total and _is_watched()):
                self._bar = _open_bar(done, self._total)


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _open_bar(done: int, total: int) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # In a notebook with no widgets it warns, and draws text.
        from tqdm.auto import tqdm

    # With `miniters=0` the clock runs on while no member finishes.
    return tqdm(total=total, initial=done, unit=" members", unit_scale=True, miniters=0)
