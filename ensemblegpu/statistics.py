"""An ensemble's statistics over time, with no member kept."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .support.dynamo import untraced


@dataclass(eq=False, repr=False, kw_only=True)
class Statistics:
    """Statistics of n states at T times. A member counts at the times that it covered.

    Attributes:
        t: `(T,)`, the times of `t_eval`.
        mean: `(T, n)`. Like the others it is float64, and NaN where `count` is zero.
        var: `(T, n)`, with `ddof=0`, as NumPy's.
        min: `(T, n)`.
        max: `(T, n)`.
        quantiles: `(Q, T, n)`, from a sketch whose error the manual states.
        count: `(T,)`, how many members covered each time.
        n_failed: How many members failed. They too count until then.
        seed: The seed of the noise.
        outputs: For each name, statistics in which the output's shape takes the place of n. With
            `save_states=False`, those of the states are None.
    """

    t: np.ndarray
    mean: Any
    var: Any
    min: Any
    max: Any
    quantiles: Any
    count: np.ndarray
    n_failed: int
    seed: int | None
    outputs: dict[str, Statistics]
    _shares: np.ndarray
    _size: int
    _state_names: tuple[str, ...] | None

    def __repr__(self) -> str:
        from .results.text import describe_statistics

        return describe_statistics(self)

    def __getstate__(self) -> dict[str, Any]:
        from .results.storing import statistics_state

        return statistics_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        from .results.storing import statistics_fields

        fields = statistics_fields(state)
        outputs = {name: Statistics(**each) for name, each in fields["outputs"].items()}
        vars(self).update(fields, outputs=outputs)

    @untraced
    def plot(self, what: Any = None, *, ax: Any = None, **style: Any) -> Any:
        """Draw the mean against time with Matplotlib, and return the axes, or the first.

        Pairs of quantiles are shaded from the outside in, and one left in the middle is dotted.
        With no quantiles, the shade is one standard deviation either side.

        Args:
            what: A state's index or name, an output's name, or a list of those. By default all
                states, or the outputs if only those were kept.
            ax: The axes to draw on, or a list with one for each thing drawn. By default there is a
                new figure, in which things of very different sizes get axes of their own.
            **style: Passed to Matplotlib's `plot`.
        """
        from .results.plotting import plot_statistics

        return plot_statistics(self, what, ax, style)
