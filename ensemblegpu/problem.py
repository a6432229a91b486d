"""Problems: a model, where it starts, and what is swept."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from .arguments import checks as check
from .arguments import fields
from .arguments.adapters import taking_past, without_time
from .arguments.hints import belong_to, explaining, unknown_keyword
from .arguments.labels import UNLABELLED, Fields, Names, axis_names, named_items, order_of
from .arguments.tables import read_only
from .events import AnyEvent, TimedEvent, TriggeredEvent, as_events, draws_lots
from .frontend.inputs.names import Names as Inputs
from .frontend.inputs.names import part_of
from .support.dynamo import untraced
from .support.warning import warn
from .sweep import Sweep, as_sweep, updated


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

    @untraced
    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Mapping | None):
            raise TypeError('inputs must map names to values, as in inputs={"dose": 0}')
        given = (self.inputs or {}).items()
        copies = {name: np.array(check.numeric_array(f"inputs[{name!r}]", x)) for name, x in given}
        object.__setattr__(self, "inputs", copies)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name != "self"}


def _misplaced(name: str) -> str:
    """Why a problem's constructor does not take this keyword."""
    if kinds := [each.__name__ for each in Problem.__subclasses__() if name in each._FIELDS]:
        return f"only {'an' if kinds[0][0] in 'OS' else 'a'} {' or '.join(kinds)} takes {name}"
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
    # Of "y0" and "t_span", those that name an entry of a dict in args, as an id in SBML may.
    _taken_names: frozenset[str] = frozenset()
    # Named inputs that have one new value for all members.
    _shared: Mapping[str, np.ndarray] = {}
    # The labels of y0, and of the mass matrix's rows and columns, in the order that they have now.
    _labels: Mapping[tuple[str, int], Names] = {}

    # How each argument is checked and kept. A kind's own begin with its model.
    _FIELDS: ClassVar[dict[str, Callable[[Any], Any]]] = {
        "t_span": fields.span,
        "y0": fields.initial_state,
        "args": fields.arguments,
        "sweep": as_sweep,
        "events": as_events,
        "tstops": lambda times: read_only(
            np.unique(check.times("tstops", () if times is None else times))
        ),
        "tfirst": bool,
        "state_names": fields.state_names,
    }

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        copy._assign(**changes)
        return copy

    def _updated_sweep(self, old: Sweep, given: Any, t_eval: Any, summaries: Any) -> Sweep:
        """The sweep of one call that gives `given`, and has these options."""
        timed = [*self.events, *(summaries.values() if isinstance(summaries, Mapping) else ())]
        schedules = [t_eval, *(getattr(each, "_schedule", None) for each in timed)]
        return updated(old, given, self._identify, schedules)

    def _with_shared(self, values: Mapping[str, Any]) -> Self:
        """A copy in which the named inputs have these values, in every member."""
        if both := [name for name in values if name in self.sweep]:
            raise ValueError(f"{both[0]!r} is both swept and shared: give it once")
        copy = self.replace()
        checked = {
            name: self._by_state("shared['y0']", x)
            if name == "y0" and name not in self._taken_names
            else check.numeric_array(f"shared[{name!r}]", x)
            for name, x in values.items()
        }
        vars(copy)["_shared"] = {**self._shared, **checked}
        return copy

    @untraced
    def _assign(self, **given: Any) -> None:
        if "y0" in given:
            is_settled = isinstance(y0 := given["y0"], SteadyState)
            vars(self)["_settles_with"] = y0.inputs if is_settled else None
            given["y0"] = y0.guess if is_settled else y0
        for name, value in given.items():
            if name not in self._FIELDS:
                raise TypeError(
                    f"{type(self).__name__} has no {name!r}; it has {', '.join(self._FIELDS)}. "
                    "The model's inputs go in args or sweep, and options in solve_ensemble"
                )
            vars(self)[name] = self._FIELDS[name](value)
        is_plain = type(given.get("y0")) in UNLABELLED and all(
            given.get(name) is None for name in ("mass_matrix", "history")
        )
        if self._labels or not is_plain:
            self._match_states(given)
        if self.sweep.labels is not None and "sweep" in given:
            self._warn_of_an_index_that_is_an_input(self.sweep.labels.index)
        for name, labels in self.sweep.item_names.items():
            if name == "y0":
                order = self._order("sweep['y0']", labels, is_strict="sweep" in given)
            else:
                order = self._order_of_fields(name, labels)
            vars(self)["sweep"] = self.sweep._reordered(name, order or [])

    def _match_states(self, given: Mapping[str, Any]) -> None:
        """Put a labelled y0 and mass matrix in the order of the states."""
        if next(iter(self._FIELDS)) in given:  # The old model's order says nothing of the new.
            vars(self)["_labels"] = {k: v for k, v in self._labels.items() if k[0] not in given}
        for name, axis in ("y0", 0), ("history", 0), ("mass_matrix", 0), ("mass_matrix", 1):
            labels, value = self._labels.get((name, axis)), given.get(name)
            if name in given:
                labels = (
                    axis_names(value, axis)
                    if name == "mass_matrix"
                    else named_items(name, value)[1]
                )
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
        first, *others = [self._order(role, each, role in ("y0", "history")) for each in named] or [
            None
        ]
        if any(order != first for order in others):
            raise ValueError(f"{role} returns labels in different orders: use one order")
        return first

    def _order_of_fields(self, name: str, labels: Names) -> list[int] | None:
        """The same for a swept input that stands in for a named tuple or a Series."""
        root, steps = self._input(name)
        if root is None:
            return None
        own = axis_names(part_of(root.value, steps), 0) or ()
        if len(own) != len(labels) or set(own).isdisjoint(labels):
            return None
        return order_of(f"sweep[{name!r}]", labels, own, "its fields")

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
        found = [self._model, *map(vars(self).get, ("diffusion", "history")), self.y0]
        for event in self.events:
            found += (
                event._schedule.functions if isinstance(event, TimedEvent) else [event.condition]
            )
            found.append(event.affect)
            if isinstance(event, TriggeredEvent):
                found += [event.delay, event.values, event.priority]
        return [each for each in found if callable(each)]

    @property
    def _is_seeded(self) -> bool:
        return self._IS_RANDOM or draws_lots(self.events)

    def __setattr__(self, name: str, value: Any) -> NoReturn:
        raise AttributeError(f"problems are immutable: use problem.replace({name}=...)")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("problems are immutable: use problem.replace(...)")

    @property
    def _model(self) -> Callable[..., Any]:
        return vars(self)[next(iter(self._FIELDS))]  # type: ignore[no-any-return]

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
        events: `Event`s, `TimedEvent`s, `TriggeredEvent`s, `StepEvent`s or SciPy's event functions.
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
        "mass_matrix": fields.mass_matrix,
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


class DDEProblem(Problem):
    """An ensemble of the delay equations y' = fun(t, y, past, *args).

    The other arguments are those of `ODEProblem`. An event's function, an output or a summary is
    given `past` too if it has a keyword-only parameter of that name.

    Args:
        fun: The model, in which `past(s)` is the state at any time s up to t.
        t_span: The first and last time. It runs forward.
        history: The state before the start: a sequence, or a function `history(t, *args)`.
        y0: The state at the start, if that is not the history's.
    """

    fun: Callable[..., Any]
    history: np.ndarray | Callable[..., Any]
    # Without one, `y0` is the history itself.
    _has_own_y0: bool

    _KIND = "dde"
    _FIELDS: ClassVar = {
        "fun": lambda fun: check.function("fun", fun, "(t, y, past, *args)"),
        "history": lambda history: fields.initial_state(history, "history"),
        **{name: rule for name, rule in Problem._FIELDS.items() if name != "tfirst"},
    }

    @explaining(
        _misplaced, "DDEProblem takes fun, t_span, history, a tuple of args and then keywords"
    )
    def __init__(
        self,
        fun: Callable[..., Any],
        t_span: Sequence[float],
        history: Any,
        args: Sequence[Any] = (),
        *,
        y0: Any = None,
        sweep: Any = None,
        events: Any = (),
        tstops: Any = (),
        state_names: Sequence[str] | None = None,
    ) -> None:
        given = _given(locals())
        vars(self)["tfirst"] = True
        self._assign(**given)

    def _assign(self, **given: Any) -> None:
        if "y0" in given:
            vars(self)["_has_own_y0"] = given["y0"] is not None
        if not self._has_own_y0 and given.keys() & {"y0", "history"}:
            given["y0"] = given.get("history", vars(self).get("history"))
        super()._assign(**given)

    @property
    def _model(self) -> Callable[..., Any]:
        from .frontend.library.past import recall

        return taking_past(self.fun, recall)


class JumpProblem(Problem):
    """An ensemble of jump processes, in which reaction j adds `changes[j]` to y at its rate.

    The other arguments are those of `ODEProblem`.

    Args:
        rates: `rates(t, y, *args)` returns one for each of the m reactions.
        changes: An `(m, n)` table of whole numbers, dense or sparse.
        t_span: The first and last time. It runs forward.
        y0: The counts at the start: a sequence, or a function `y0(*args)`.
        paths: Paths for each row of the sweep. Member `i * paths + j` is path j of row i.
    """

    rates: Callable[..., Any]
    changes: Any

    _KIND, _IS_RANDOM = "jump", True
    _FIELDS: ClassVar = {
        "rates": lambda rates: check.function("rates", rates),
        "changes": fields.changes,
        **{k: rule for k, rule in Problem._FIELDS.items() if k not in ("tfirst", "tstops")},
        "paths": SDEProblem._FIELDS["paths"],
    }
    # The labels of the table's rows and columns.
    _reactions: Names | None
    _columns: Names | None

    @explaining(
        _misplaced,
        "JumpProblem takes rates, changes, t_span, y0, a tuple of args and then keywords",
    )
    def __init__(
        self,
        rates: Callable[..., Any],
        changes: Any,
        t_span: Sequence[float],
        y0: Any,
        args: Sequence[Any] = (),
        *,
        sweep: Any = None,
        paths: int = 1,
        events: Any = (),
        state_names: Sequence[str] | None = None,
    ) -> None:
        given = _given(locals())
        vars(self).update(tstops=np.zeros(0), tfirst=True)
        self._assign(**given)

    def _assign(self, **given: Any) -> None:
        if "changes" in given:
            table = given["changes"]
            vars(self).update(_columns=axis_names(table, 1), _reactions=axis_names(table, 0))
        super()._assign(**given)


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
