"""Problems: a model, where it starts, and what is swept."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from .arguments import checks as check
from .arguments.adapters import without_time
from .arguments.hints import belong_to, explaining, unknown_keyword
from .arguments.labels import UNLABELLED, Fields, Names, axis_names, named_items, order_of
from .arguments.tables import read_only
from .events import AnyEvent, TimedEvent, as_events
from .frontend.inputs.names import Names as Inputs
from .frontend.inputs.names import part_of
from .support.dynamo import untraced
from .support.warning import warn
from .sweep import Sweep, as_sweep


def _span(t_span: Any) -> tuple[float, float]:
    try:
        t0, t1 = t_span
    except (TypeError, ValueError):
        raise ValueError(
            "t_span must be two times (t0, t1), and comes before y0. Output times go in "
            'solve_ensemble\'s t_eval, and spans that differ in sweep={"t_span[1]": ...}'
        ) from None
    span = check.real_number("t_span", t0), check.real_number("t_span", t1)
    if not math.isfinite(span[0] if math.isinf(span[1]) else span[1] - span[0]):
        raise ValueError(f"t_span must be finite, or have only an infinite end, not {span}")
    return span


@dataclass(frozen=True, eq=False)
class SteadyState:
    """As a problem's `y0`: where the model settles, with its time held at the start and no events.

    Args:
        guess: Where it settles from, which decides any conserved totals: a sequence, or a function
            `guess(*args)`.
        inputs: By name, the values that inputs have until the start, such as `{"dose": 0}`.
    """

    guess: Any
    inputs: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Mapping | None):
            raise TypeError('inputs must map names to values, as in inputs={"dose": 0}')
        given = (self.inputs or {}).items()
        copies = {name: np.array(check.numeric_array(f"inputs[{name!r}]", x)) for name, x in given}
        object.__setattr__(self, "inputs", copies)


def _initial_state(y0: Any) -> np.ndarray | Callable[..., Any]:
    if callable(y0):
        return y0
    given = check.numeric_array("y0", named_items("y0", y0)[0])
    if given.ndim > 1:
        raise ValueError(
            f"y0 must be one-dimensional, not of shape {given.shape}. For many initial states give "
            'one here and all of them as sweep={"y0": ...}; for a matrix, flatten it'
        )
    if given.size == 0:
        raise ValueError("y0 must hold at least one state")
    return read_only(np.array(given, np.complex128 if given.dtype.kind == "c" else float, ndmin=1))


def _arguments(args: Any) -> tuple[Any, ...]:
    if args is None:
        return ()
    if not isinstance(args, tuple | list | np.ndarray) or getattr(args, "ndim", 1) == 0:
        shown = reprlib.repr(args)
        raise TypeError(f"args must be a tuple: for one argument write args=({shown},)")
    return tuple(args)


def _mass_matrix(matrix: Any) -> Any:
    if matrix is None:
        return None
    if callable(matrix):
        raise TypeError("mass_matrix must be a constant matrix: solve for y' in the model instead")
    is_sparse = hasattr(matrix, "tocsr")
    matrix = matrix if is_sparse else check.numeric_array("mass_matrix", matrix)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"mass_matrix must be a square matrix, not of shape {matrix.shape}")
    copy = (matrix.tocsr() if is_sparse else matrix) * 1.0
    if not np.isfinite(read_only(copy.data if is_sparse else copy)).all():
        raise ValueError("mass_matrix must be finite")
    return copy


def _state_names(names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    listed = tuple(names) if np.iterable(names) and not isinstance(names, str) else None
    if listed is None or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"state_names must be a sequence of strings, not {names!r}")
    if len(set(listed)) < len(listed):
        raise ValueError(f"state_names must all differ: {listed}")
    return listed


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name != "self"}


def _misplaced(name: str) -> str:
    """Why a problem's constructor does not take this keyword."""
    if kinds := [each.__name__ for each in Problem.__subclasses__() if name in each._FIELDS]:
        return f"only an {' or '.join(kinds)} takes {name}"
    return unknown_keyword(name, [*Problem._FIELDS])


class Problem:
    """What all kinds of problem share."""

    t_span: tuple[float, float]
    y0: np.ndarray | Callable[..., Any]
    args: tuple[Any, ...]
    sweep: Sweep
    events: tuple[AnyEvent, ...]
    tstops: np.ndarray
    tfirst: bool
    state_names: tuple[str, ...] | None
    paths: int = 1
    # What its methods must solve, and whether they draw random numbers.
    _KIND: ClassVar[str] = "ode"
    _IS_RANDOM: ClassVar[bool] = False
    # If y0 was given as a `SteadyState`, its inputs. `y0` is then its guess.
    _settles_with: Mapping[str, np.ndarray] | None = None
    # Named inputs that have one new value for all members.
    _shared: Mapping[str, np.ndarray] = {}
    # The labels of y0, and of the mass matrix's rows and columns, in the order that they have now.
    _labels: Mapping[tuple[str, int], Names] = {}

    # How each argument is checked and kept.
    _FIELDS: ClassVar[dict[str, Callable[[Any], Any]]] = {
        "t_span": _span,
        "y0": _initial_state,
        "args": _arguments,
        "sweep": as_sweep,
        "events": as_events,
        "tstops": lambda times: read_only(
            np.unique(check.times("tstops", () if times is None else times))
        ),
        "tfirst": bool,
        "state_names": _state_names,
    }

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        copy._assign(**changes)
        return copy

    def _with_shared(self, values: Mapping[str, Any]) -> Self:
        """A copy in which the named inputs have these values, in every member."""
        if both := [name for name in values if name in self.sweep]:
            raise ValueError(f"{both[0]!r} is both swept and shared: give it once")
        copy = self.replace()
        checked = {
            name: self._by_state("shared['y0']", x)
            if name == "y0"
            else check.numeric_array(f"shared[{name!r}]", x)
            for name, x in values.items()
        }
        vars(copy)["_shared"] = {**self._shared, **checked}
        return copy

    @untraced
    def _assign(self, **fields: Any) -> None:
        if "y0" in fields:
            is_settled = isinstance(y0 := fields["y0"], SteadyState)
            vars(self)["_settles_with"] = y0.inputs if is_settled else None
            fields["y0"] = y0.guess if is_settled else y0
        for name, value in fields.items():
            if name not in self._FIELDS:
                raise TypeError(
                    f"{type(self).__name__} has no {name!r}; it has {', '.join(self._FIELDS)}. "
                    "The model's inputs go in args or sweep, and options in solve_ensemble"
                )
            vars(self)[name] = self._FIELDS[name](value)
        is_plain = type(fields.get("y0")) in UNLABELLED and fields.get("mass_matrix") is None
        if self._labels or not is_plain:
            self._match_states(fields)
        if self.sweep.labels is not None and "sweep" in fields:
            self._warn_of_an_index_that_is_an_input(self.sweep.labels.index)
        for name, labels in self.sweep.item_names.items():
            if name == "y0":
                order = self._order("sweep['y0']", labels, is_strict="sweep" in fields)
            else:
                order = self._order_of_fields(name, labels)
            vars(self)["sweep"] = self.sweep._reordered(name, order or [])

    def _match_states(self, given: Mapping[str, Any]) -> None:
        """Put a labelled y0 and mass matrix in the order of the states."""
        if "fun" in given or "drift" in given:  # The old model's order says nothing of the new.
            vars(self)["_labels"] = {k: v for k, v in self._labels.items() if k[0] not in given}
        for name, axis in ("y0", 0), ("mass_matrix", 0), ("mass_matrix", 1):
            labels, value = self._labels.get((name, axis)), given.get(name)
            if name in given:
                labels = named_items(name, value)[1] if name == "y0" else axis_names(value, axis)
            elif labels is None:
                continue
            others = {key: each for key, each in self._labels.items() if key != (name, axis)}
            # A matrix's rows are equations, which may have names of their own.
            is_strict = name in given and (name, axis) != ("mass_matrix", 0)
            if labels and (order := self._order(name, labels, is_strict, value)):
                vars(self)[name] = read_only(vars(self)[name].take(order, axis))
                labels = tuple(labels[i] for i in order)
            vars(self)["_labels"] = others | ({(name, axis): labels} if labels else {})

    def _order(
        self, name: str, labels: Names, is_strict: bool = True, given: Any = None
    ) -> list[int] | None:
        """Where each state is among the labels, or None if they say nothing of that.

        Without `state_names`, a labelled y0 tells the order, and other labels are no error.
        """
        names = self.state_names or self._labels.get(("y0", 0), ())
        is_strict = is_strict and not isinstance(labels, Fields)
        if sorted(labels) == sorted(names) or (is_strict and self.state_names):
            return order_of(name, labels, names, "state_names")
        if isinstance(given, Mapping):
            raise TypeError(
                f"{name} is a dict, so the problem needs state_names to put it in order"
            )
        return None

    def _by_state(self, name: str, given: Any) -> np.ndarray:
        """The numbers of a sequence, Series or dict with one for each state, in their order."""
        items, labels = named_items(name, given)
        array = check.numeric_array(name, items)
        order = labels and self._order(name, labels, True, given)
        return array[order] if order else array

    def _order_of_result(self, role: str, returned: Sequence[tuple[Any, ...]]) -> list[int] | None:
        """Where each state is in a function's result, given the labels that it returns."""
        named = [labels for labels in returned if all(isinstance(x, str) for x in labels)]
        first, *others = [self._order(role, each, role == "y0") for each in named] or [None]
        if any(order != first for order in others):
            raise ValueError(f"{role} returns labels in different orders: use one order")
        return first

    def _order_of_fields(self, name: str, labels: Names) -> list[int] | None:
        """The same for a swept input that stands in for a named tuple or a Series."""
        root, steps = self._input(name)
        if root is None:
            return None
        fields = axis_names(part_of(root.value, steps), 0) or ()
        if len(fields) != len(labels) or set(fields).isdisjoint(labels):
            return None
        return order_of(f"sweep[{name!r}]", labels, fields, "its fields")

    def _warn_of_an_index_that_is_an_input(self, index: Any) -> None:
        """`groupby` and `set_index` move a column to where it is no longer swept."""
        for name in index.names:
            if not isinstance(name, str) or name in self.sweep:
                continue
            root, _ = self._input(name)
            if root is not None and root.kind in ("argument", "default"):
                warn(
                    f"the sweep's index is named {name!r}, as an input of the model is, but an "
                    "index is not swept. To sweep it, use reset_index(); otherwise rename it",
                    UserWarning,
                )

    def _input(self, name: str) -> tuple[Any, tuple[Any, ...]]:
        """The variable that a name begins with, or None, and the steps from it."""
        try:
            return self._resolved(name)
        except ValueError:  # If it is swept, that is reported when the model is read.
            return None, ()

    def _resolved(self, name: str) -> tuple[Any, tuple[Any, ...]]:
        return Inputs(self._functions, self.args).resolve(name)

    def _identify(self, name: str) -> tuple[Hashable, ...]:
        """Equal for the names of one input, such as `"p.k"` and `"args[0]['k']"`."""
        root, steps = self._input(name)
        return (name,) if root is None else (root.identity, *map(str, steps))

    @property
    def _functions(self) -> list[Callable[..., Any]]:
        """The user's functions, the model first."""
        found = [self._model, getattr(self, "diffusion", None), self.y0]
        for event in self.events:
            found += (
                event._schedule.functions if isinstance(event, TimedEvent) else [event.condition]
            )
            found.append(event.affect)
        return [each for each in found if callable(each)]

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"problems are immutable: use problem.replace({name}=...)")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("problems are immutable: use problem.replace(...)")

    @property
    def _model(self) -> Callable[..., Any]:
        return vars(self).get("fun") or vars(self)["drift"]

    def __repr__(self) -> str:
        model = getattr(self._model, "__wrapped__", self._model)
        name = getattr(model, "__name__", type(model).__name__)
        span = "" if self._KIND == "root" else f" on {self.t_span}"
        sweep = f", {repr(self.sweep)[1:-1]}" if self.sweep else ""
        paths = f", {self.paths:,} paths a row" if self.paths > 1 else ""
        return f"<{type(self).__name__} {name}{span}{sweep}{paths}>"


class ODEProblem(Problem):
    """An ensemble of the ordinary differential equations y' = fun(t, y, *args).

    Args:
        fun: The model, as written for `scipy.integrate.solve_ivp`.
        t_span: The first and last time. It may run backward or have zero length. With a terminal
            event, its end may be infinite.
        y0: A number, a one-dimensional sequence, a function `y0(*args)` or a `SteadyState`. A
            Series or a dict is matched to `state_names`.
        args: Further arguments of every user function.
        sweep: The inputs that vary, by name: a mapping of equally long arrays, a table (pandas,
            Arrow, Polars or a structured array), a `grid` or a `sample`. Host arrays are copied.
        events: `Event`s, `TimedEvent`s, `StepEvent`s or SciPy's event functions.
        tstops: Times that every member steps on exactly.
        mass_matrix: The constant M of M y' = fun(t, y), for stiff methods. It may be sparse, and
            singular.
        tfirst: False for `odeint`'s order of arguments, `fun(y, t, *args)`.
        state_names: The states' labels, for tables, plots and labelled inputs.
    """

    fun: Callable[..., Any]
    mass_matrix: Any

    _FIELDS: ClassVar = {
        "fun": lambda fun: check.function("fun", fun),
        **Problem._FIELDS,
        "mass_matrix": _mass_matrix,
    }

    @explaining(_misplaced, "ODEProblem takes fun, t_span, y0, a tuple of args and then keywords")
    def __init__(
        self,
        fun: Callable[..., Any],
        t_span: Sequence[float],
        y0: Any,
        args: Sequence[Any] = (),
        *,
        sweep: Any = None,
        events: Any = (),
        tstops: Any = (),
        mass_matrix: Any = None,
        tfirst: bool = True,
        state_names: Sequence[str] | None = None,
    ) -> None:
        self._assign(**_given(locals()))


class SDEProblem(Problem):
    """An ensemble of the stochastic equations dy = drift(t, y, *args) dt + diffusion(...) dW.

    The other arguments are those of `ODEProblem`.

    Args:
        drift: Returns shape `(n,)`.
        diffusion: Returns shape `(n,)` for diagonal noise, or `(n, m)` for m Wiener processes.
        paths: Noise paths for each row of the sweep. Member `i * paths + j` is path j of row i.
        interpretation: `"ito"` or `"stratonovich"`.
    """

    drift: Callable[..., Any]
    diffusion: Callable[..., Any]
    interpretation: str

    _KIND, _IS_RANDOM = "sde", True
    _FIELDS: ClassVar = {
        "drift": lambda drift: check.function("drift", drift),
        "diffusion": lambda diffusion: check.function("diffusion", diffusion),
        **Problem._FIELDS,
        "paths": lambda paths: check.whole_number("paths", paths, 1),
        "interpretation": lambda name: check.one_of(
            "interpretation", str(name).lower(), ("ito", "stratonovich")
        ),
    }

    @explaining(
        _misplaced,
        "SDEProblem takes drift, diffusion, t_span, y0, a tuple of args and then keywords",
    )
    def __init__(
        self,
        drift: Callable[..., Any],
        diffusion: Callable[..., Any],
        t_span: Sequence[float],
        y0: Any,
        args: Sequence[Any] = (),
        *,
        sweep: Any = None,
        paths: int = 1,
        interpretation: str = "ito",
        events: Any = (),
        tstops: Any = (),
        tfirst: bool = True,
        state_names: Sequence[str] | None = None,
    ) -> None:
        self._assign(**_given(locals()))


class RootProblem(Problem):
    """An ensemble of the equations fun(y, *args) = 0. `solve_ensemble` gives roots in `y_final`.

    The other arguments are those of `ODEProblem`.

    Args:
        fun: Returns as many values as there are states, as for `scipy.optimize.root`.
        y0: The first guess: a number, a sequence, or a function `y0(*args)`.
    """

    fun: Callable[..., Any]

    _KIND = "root"
    _FIELDS: ClassVar = {
        "fun": lambda fun: check.function("fun", fun, "(y, *args)"),
        **{name: Problem._FIELDS[name] for name in ("y0", "args", "sweep", "state_names")},
    }

    @explaining(_misplaced, "RootProblem takes fun, y0, a tuple of args and then keywords")
    def __init__(
        self,
        fun: Callable[..., Any],
        y0: Any,
        args: Sequence[Any] = (),
        *,
        sweep: Any = None,
        state_names: Sequence[str] | None = None,
    ) -> None:
        given = _given(locals())
        vars(self).update(t_span=(0.0, 0.0), events=(), tstops=np.zeros(0), tfirst=True)
        self._assign(**given)

    @property
    def _model(self) -> Callable[..., Any]:
        return without_time(self.fun)


belong_to(
    "the problem: give it to ODEProblem or SDEProblem", ODEProblem._FIELDS | SDEProblem._FIELDS
)
