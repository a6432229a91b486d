"""A problem made ready to run: any range of its members can be solved."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import backends, ir
from ..errors import ModelError
from ..execution.job import Job
from ..execution.progress import compiling
from ..ir.core.launch import Output
from ..kernel.building import build_kernel
from ..kernel.driver import outputs
from ..kernel.spec import Route, Spec
from ..problem import Problem
from . import derivatives, guarding
from .options import Options
from .reading import Reading, functions_of
from .settling import settling_cells, settling_inputs, settling_spec, with_settling_inputs
from .values import Values

TEXTURE_BACKENDS = ("cuda", "opencl")


class Translation:
    """A problem's functions, read once, with all else that does not depend on its numbers.

    Args:
        differentiated: Inputs to keep symbolic, beside `options.sensitivities`.
        textures: Whether the devices have texture units.

    Attributes:
        wide: If a solve in float32 starts at a steady state, the one in float64 that finds it.
    """

    def __init__(
        self,
        problem: Problem,
        options: Options,
        *,
        textures: bool,
        differentiated: Sequence[str] = (),
    ) -> None:
        problem = with_settling_inputs(problem)
        if options.sensitivities:
            parts = derivatives.parts_of(
                problem, functions_of(problem, options), options.sensitivities
            )
            options = replace(options, sensitivities=parts)
        names = (*options.sensitivities, *differentiated)
        # A texture unit gives no derivative, so a member that needs one stays explicit.
        textures = textures and not names and options.method.capabilities.textures
        textures = textures and problem._settles_with is None and problem._KIND != "dde"
        if names and problem._KIND == "jump":
            raise ValueError(
                "a jump process has no derivatives, since its path changes only in jumps. Compare "
                "the means of nearby rows of a sweep, or differentiate the rate equations"
            )
        self.options = options
        self.is_compared = False
        read = partial(Reading, options=options, differentiated=names, textures=textures)
        self.reading = compiling(options.progress, partial(_read, problem, read))
        self.located = derivatives.locate(self.reading, names)
        cells = [cell for name in options.sensitivities for cell in self.located[name].cells]
        self.groups = derivatives.group(self.reading, list(dict.fromkeys(cells)))
        self.outputs = list(map(self.outputs_of, self.groups))
        self.values = Values(self.reading, options)
        is_narrow = options.real is ir.F32
        self.guard = guarding.guard_of_float32(self.reading, options, names) if is_narrow else None
        self.integers = [] if is_narrow else guarding.integers_of(self.reading)
        self.wide = None
        if is_narrow and problem._settles_with is not None:
            in_double = replace(options, dtype="float64")
            with warnings.catch_warnings(action="ignore"):  # The first reading has given them.
                self.wide = Translation(
                    problem, in_double, textures=False, differentiated=differentiated
                )

    @property
    def readings(self) -> list[Reading]:
        return [self.reading, self.wide.reading] if self.wide else [self.reading]

    def outputs_of(self, group: derivatives.Group) -> dict[str, Output]:
        return outputs(self.reading.spec, self.reading.times, len(group.directions))


class Plan:
    """A translation with one problem's numbers.

    Args:
        inputs: For each of its readings, new values of the model's unswept inputs, by buffer.

    Attributes:
        size: The number of members.
        jobs: One for each group of sensitivities. The first gives the solution.
        guard: Checks that the dtype has lost no number that matters.
    """

    def __init__(
        self,
        translation: Translation,
        problem: Problem,
        seed: int | None,
        inputs: Sequence[Mapping[str, np.ndarray]] = (),
    ) -> None:
        if seed is None and problem._is_seeded:
            seed = secrets.randbits(63)
        problem = with_settling_inputs(problem)
        self.translation = translation
        self.options = translation.options
        self.problem = problem
        self.seed = seed
        self.size = problem.sweep.rows * problem.paths
        self.values = translation.values.for_problem(problem, inputs[0] if inputs else {}, seed)
        self.guard = translation.guard
        if self.guard is None and (translation.integers or translation.reading.rounded):
            self.guard = guarding.guard_of_integers(
                translation.reading, self.options, problem, self.values, translation.integers
            )
        self._before_start = None
        self._wide = translation.wide and Plan(translation.wide, problem, seed, inputs[1:])
        if problem._settles_with is not None:
            self._before_start = settling_inputs(translation.reading, problem)
            self.values.add_settled(len(self.start_cells or ()))
        self.jobs = list(map(self.job, translation.groups, translation.outputs))

    @property
    def start_cells(self) -> tuple[derivatives.Cell, ...] | None:
        """If it starts at a steady state, the cells in which that may be differentiated."""
        if self._before_start is None:
            return None
        return settling_cells(self.translation.located, list(self._before_start))

    @property
    def changes(self) -> dict[str, Any]:
        """What its kernels' spec has that the reading's has not, but for their directions."""
        return {"bindings": tuple(self.values.bindings.items()), "start_cells": self.start_cells}

    def job(self, group: derivatives.Group, written: Mapping[str, Output]) -> Job:
        reading = self.translation.reading
        return _job(reading.spec, reading.key, self.changes, self.values, group, written)

    def settling_jobs(self, *, with_slopes: bool) -> tuple[list[Job], Values]:
        """Those that find the steady state of each row, and its derivatives in `start_cells`."""
        wide = self._wide or self
        reading, values = (
            wide.translation.reading,
            wide.values.for_settling(wide._before_start or {}),
        )
        spec, changes = settling_spec(reading.spec), {"bindings": tuple(values.bindings.items())}
        cells = self.start_cells if with_slopes else ()
        return [
            _job(
                spec,
                (reading.key, "settling"),
                changes,
                values,
                x,
                outputs(spec, 0, len(x.directions)),
            )
            for x in derivatives.group(reading, cells or ())
        ], values

    def check_model(self) -> None:
        """Compare the IR with the user's functions, once for each reading, before it is compiled.

        A caller that keeps the reading for later does so at once, while its globals are as read.
        """
        if not self.translation.is_compared:
            check = partial(self.translation.reading.check, self.problem, self.values.span_of)
            compiling(self.options.progress, check)
            self.translation.is_compared = self.size > 0


def make_plan(problem: Problem, options: Options) -> Plan:
    """Read the model. Nothing is compiled yet."""
    return Plan(
        Translation(problem, options, textures=has_textures(options)), problem, options.seed
    )


def has_textures(options: Options) -> bool:
    """With an executor the devices are the workers', and this process need have none."""
    if options.executor is not None:
        return options.backend in TEXTURE_BACKENDS
    # The first time, this starts a driver and may try its compiler.
    select = partial(backends.select, options.backend, options.device, options.dtype)
    return all(runtime.has_textures for runtime in compiling(options.progress, select))


def _read(problem: Problem, read: Callable[[Problem], Reading]) -> Reading:
    try:
        return read(problem)
    except (ModelError, ValueError) as error:
        from .mix_ups import remedy

        if advice := remedy(problem, read):
            error.args = (f"{str(error).rstrip()}\n{advice}.",)
        raise


def _job(
    spec: Spec,
    spec_key: Hashable,
    changes: Mapping[str, Any],
    values: Values,
    group: derivatives.Group,
    written: Mapping[str, Output],
) -> Job:
    key = (spec_key, *changes.values(), group.directions)
    build = partial(_build, spec, **changes, directions=group.directions)
    return Job(
        key,
        build,
        values.shared | group.arguments if group.arguments else values.shared,
        values.per_member,
        written,
        partial(_variant, key, build, written) if spec.hands_over else None,
    )


def _build(spec: Spec, route: Route = frozenset(), **changes: Any) -> ir.Kernel:
    return build_kernel(replace(spec, **changes).after(route))


def _variant(
    key: Hashable, build: Callable[[Route], ir.Kernel], written: Mapping[str, Output], route: Route
) -> Job:
    return Job((key, route), partial(build, route), {}, {}, written)
