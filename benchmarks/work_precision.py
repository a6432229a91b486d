"""Draws error against work for each adaptive ODE method, for the page on choosing one.

Work is counted rather than timed, so the plots are the same on any machine.
Run it as `python -m benchmarks.work_precision`.
"""

from __future__ import annotations

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

import ensemblegpu as eg
from ensemblegpu.kernel.steppers.methods import Method, all_methods
from tests.kernel.steppers.problems import NONSTIFF, STIFF, Standard, relative_error

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"


def work_per_step(method: Method) -> int:
    """Model evaluations for an explicit method. A stiff step counts as one."""
    if method.capabilities.stiff:
        return 1
    a, b = method.coefficients["a"], method.coefficients["b"]
    last_stage_is_next_first = a[-1] == b[:-1]
    return len(b) - last_stage_is_next_first


def draw_curve(axes: Axes, standard: Standard, method: Method, tolerances: np.ndarray) -> None:
    problem = eg.ODEProblem(standard.fun, standard.t_span, standard.y0)
    errors, work = [], []
    for rtol in tolerances:
        solution = eg.solve_ensemble(
            problem,
            method.name,
            rtol=rtol,
            atol=rtol * standard.floor,
            max_steps=10**6,
            on_failure="raise",
        )
        errors.append(relative_error(standard, solution.y_final[0]))
        work.append((solution.n_steps[0] + solution.n_rejected[0]) * work_per_step(method))
    axes.loglog(errors, work, marker=".", label=method.name)


def draw(
    name: str,
    problems: dict[str, Standard],
    methods: list[Method],
    tolerances: np.ndarray,
    work: str,
) -> None:
    figure, row = plt.subplots(1, len(problems), figsize=(9, 3.4), layout="constrained")
    for axes, (title, standard) in zip(row, problems.items(), strict=True):
        for method in methods:
            draw_curve(axes, standard, method, tolerances)
        axes.set(title=title, xlabel="error at the end")
        axes.invert_xaxis()
        axes.grid(alpha=0.3)
    row[0].set_ylabel(work)
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    IMAGES.mkdir(exist_ok=True)
    figure.savefig(IMAGES / f"work-precision-{name}.png", dpi=90)


def main() -> None:
    adaptive = [method for method in all_methods() if method.error_order is not None]
    explicit = [method for method in adaptive if not method.capabilities.stiff]
    stiff = [method for method in adaptive if method.capabilities.stiff]
    shown = {name: STIFF[name] for name in ("Robertson", "HIRES", "Van der Pol")}
    draw("explicit", NONSTIFF, explicit, np.logspace(-6, -13, 8), "model evaluations")
    draw("stiff", shown, stiff, np.logspace(-3, -9, 7), "attempted steps")


if __name__ == "__main__":
    main()
