"""The state of one reading of a model, and the ways in which a reading stops."""

from __future__ import annotations

import enum
import os
import threading
import traceback
import weakref
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from ... import ir
from ...arguments.bare import lost_unit
from ...errors import ModelError
from ...ir import Op

if TYPE_CHECKING:
    from ..inputs.buffers import Inputs
    from .numbering import Numbering
    from .paths import Junction

# Reading and compiling more would take minutes, and a loop without end must be refused in time.
MOST_OPERATIONS = 200_000
MOST_STEPS = 200_000
# Reading takes a few times the memory of the model's largest array.
MOST_ELEMENTS = 50_000_000

_active: ContextVar[Trace] = ContextVar("trace")
current = _active.get
_lock = threading.RLock()


def is_reading() -> bool:
    return _active.get(None) is not None


def exclusively() -> threading.RLock:
    """Held to look at the user's objects, which change for a moment while a function rehearses."""
    return _lock


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class PathEnded(BaseException):
    """The path being followed has returned, left its loop or failed. Other paths may go on."""


class Specialise(BaseException):
    """The model must be read again, with these cells of its inputs as constants."""

    def __init__(self, cells: set[tuple[str, int]]) -> None:
        self.cells = cells


class Refusal(ModelError):
    """A kind of error that only the front end tells apart. Tracebacks show the public name."""

    kinds: ClassVar[list[type[Refusal]]] = []

    def __init_subclass__(cls) -> None:
        cls.kinds.append(cls)
        cls.__module__ = ModelError.__module__
        cls.__name__ = cls.__qualname__ = ModelError.__name__

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.kinds.index(type(self)), self.args), vars(self)


def _unpickled(kind: int, args: tuple[Any, ...]) -> Refusal:
    return Refusal.kinds[kind](*args)


class AlwaysRaises(Refusal, ValueError):
    """The model raises whatever the time and state, as it does when `y0` or `args` do not fit."""


class TooLarge(Refusal):
    """The model is past a limit of size."""


class NotKnown(Refusal):
    """A value that was lost is needed."""


class NoDerivative(Refusal, ValueError):
    """An input that is differentiated turns out to be a count or an index."""


def located(origin: ir.Origin | None, message: str) -> str:
    if origin is None:
        return message
    return f"{origin.file}, line {origin.line}, in {origin.function}: {message}"


def refuse(cause: str, remedy: str, error: type[ModelError] = ModelError) -> NoReturn:
    message = f"{cause.rstrip('.')}. {remedy[:1].upper()}{remedy[1:].rstrip('.')}."
    raise error(located(current().builder.origin or _caller(), message))


def _caller() -> ir.Origin | None:
    """The line that asked for the solve, for a model that has no lines of its own."""
    for frame, line in traceback.walk_stack(None):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (
            "ensemblegpu",
            "contextlib",
        ):
            return ir.Origin(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None


def has_unit(value: Any) -> bool:
    """Whether this is a unit, or a quantity that is more than its bare numbers."""
    libraries = {str(base.__module__).partition(".")[0] for base in type(value).__mro__}
    if libraries.isdisjoint(("astropy", "pint", "unyt", "pandas", "xarray")):
        return False
    is_unit = any(base.__name__ in ("UnitBase", "Unit") for base in type(value).__mro__)
    return is_unit or lost_unit(value) is not None


def require_no_unit(value: Any) -> None:
    is_time = isinstance(value, np.timedelta64 | np.datetime64)
    if is_time or (type(value) is not np.ndarray and has_unit(value)):
        cause, _, remedy = (lost_unit(value) or "is a unit, which no computed value has").partition(
            ". "
        )
        refuse(
            f"a `{type(value).__name__}` {cause}",
            remedy or 'Work in plain numbers: `x.to_value("m")` in astropy, `x.m_as("m")` in pint',
        )


def require_room(elements: int) -> None:
    if elements > MOST_ELEMENTS:
        refuse(
            f"the model is too large: it makes an array of {elements:,} elements, and the limit is"
            f" {MOST_ELEMENTS:,}",
            "Use a smaller system, or write all-to-all terms as matrix products",
            TooLarge,
        )


class Ambition(enum.IntEnum):
    """What a reading keeps from unrolling. One that is refused is tried again with less."""

    NOTHING = 0
    ARRAYS = 1
    LOOPS = 2


class Nesting(NamedTuple):
    """How many IR loops enclose some code, and its `passes` and `lanes` as `Trace` has them."""

    loops: int
    passes: Any
    lanes: tuple[int, ...]


class Catcher(NamedTuple):
    """An `except` clause."""

    caught: Any
    junction: Junction
    nesting: Nesting


class Trace:
    """Everything that changes while a model is read.

    Attributes:
        conditions: What holds on the path being followed.
        failed: Whether Python would have raised by now.
        log: Each container that has changed and what it held before, so that a path can be undone.
        stand_ins: By `id`, a container of the user's and the copy that takes its writes.
        bound: The lists and arrays that were made to hold the inputs.
        false_views: By the `id` of an array's memory, weak references to it and then to the copies
            that stand for views of it.
        fresh: By `id`, the containers that this call made, which no later call can see.
        displaced: Memory that was written to under another root, and the input's buffer if any.
        roots: The function that is read and its arguments, which lead to all that is the user's.
        lent: By `id`, each plain copy of an `Array` that `plain` last made, and that array.
        reshaped: By the `id` of its memory, each array that is a view or not by an input's order.
        holdings: By `id`, what each of a library's objects holds.
        made_on: By `id`, the path and the depth of loops on which a library made an object.
        superseded: By `id`, each library's object that `+=` has replaced, and on which paths.
        dropped: The name and place of each call that only reports, and is left out.
        reporters: The functions and methods that those calls are of.
        wrappers: Numba's functions and the caches, whose Python function was read instead.
        cached: Where Python would keep the value of each `cached_property` that was read.
        catchers: The enclosing `except` clauses, innermost last.
        loops: For each enclosing IR loop, the block that it will be added to, and its own.
        lanes: The axes along which a number may be an array: the elements that a function is being
            applied to, and the passes of the loops that are run side by side, innermost first.
        passes: Those loops' record of what they read and write.
        numbering: The sources of the long arrays, if there are any.
        counters: The values of counted IR loops as integers, with their least and greatest.
        windows: The masks of the slices whose bounds are computed and a constant distance apart.
        cautions: What the user is warned of, each with its place.
        iterated: The name of each quadrature or root finder that is compiled, with its place.
        decisions: Every condition that a branch or loop was taken on.
        complex_powers: By node, the powers of Python's floats, each with the condition that it is
            complex there.
        cleanups: How many generators are paused inside a `try` that has a `finally`.
        result_labels: The labels of each series that the function returns, on any path.
        has_gauges: Lookups say how far an adaptive step may go, by `Op.GAUGE`.
        frameworks: Those of JAX and PyTorch that the function uses.
        adopted: By `id`, each of their arrays, and what the model holds in its place.
        origins: The places from which they were called.
        has_tensors: The time and the state are given as a framework's arrays.
        numpy_raises: The function has told NumPy to raise its floating-point errors.
        has_gaps: Some list or dict has an entry that exists on some paths only.
    """

    def __init__(
        self,
        real: ir.Type,
        inputs: Inputs,
        use_textures: bool,
        has_gauges: bool = False,
        ambition: Ambition = Ambition.LOOPS,
    ) -> None:
        self.ambition = ambition
        self.keeps_arrays = ambition >= Ambition.ARRAYS
        self.lanes: tuple[int, ...] = ()
        self.passes: Any = None
        self.has_run_passes = False
        # The `id` of each list that passes which run side by side append to.
        self.growing: frozenset[int] = frozenset()
        self.numbering: Numbering | None = None
        self.real = real
        self.inputs = inputs
        self.use_textures = use_textures
        self.has_gauges = has_gauges
        self.builder = ir.active_builder.get()
        self.conditions: tuple[ir.Node, ...] = ()
        self.failed = ir.FALSE
        self.first_error: AlwaysRaises | None = None
        self.log: list[tuple[Any, Any]] = []
        self.logged: set[int] = set()
        self.waiting = 0
        self.stand_ins: dict[int, tuple[Any, Any]] = {}
        self.side_tables: dict[int, tuple[Any, dict[str, Any]]] = {}
        self.bound: dict[int, Any] = {}
        self.false_views: dict[int, list[Any]] = {}
        self.fresh: dict[int, Any] = {}
        self.displaced: list[tuple[np.ndarray, str | None]] = []
        self.roots: tuple[Any, ...] = ()
        self.lent: dict[int, tuple[np.ndarray, Any]] = {}
        self.reshaped: dict[int, Any] = {}
        self.holdings: dict[int, Any] = {}
        self.made_on: dict[int, tuple[tuple[ir.Node, ...], int]] = {}
        self.superseded: dict[int, tuple[Any, list[Any]]] = {}
        self.reporters: list[Any] = []
        self.wrappers: dict[int, Any] = {}
        self.cached: list[tuple[dict[str, Any], Any]] = []
        self.lasting_writes: dict[int, tuple[Any, ir.Origin | None]] = {}
        self.catchers: list[Catcher] = []
        self.loops: list[tuple[ir.Block, ir.Block]] = []
        self.counters: dict[ir.Node, tuple[ir.Node, int, int]] = {}
        self.spills: dict[tuple[Any, ...], tuple[ir.Memory, ir.Block]] = {}
        self.reads: dict[tuple[str, int], ir.Node] = {}
        self.windows: set[tuple[ir.Node, ...]] = set()
        self.cautions: dict[str, ir.Origin | None] = {}
        self.iterated: dict[str, ir.Origin | None] = {}
        self.numpy_raises = False
        self.decisions: list[ir.Node] = []
        self.functions: set[Any] = set()
        self.dropped: dict[str, ir.Origin | None] = {}
        self.proxies: dict[int, Any] = {}
        self.oracle: Any = None
        self.native_call: Any = None
        self.complex_powers: dict[ir.Node, ir.Node] = {}
        self.cleanups = 0
        self.result_labels: dict[tuple[Any, ...], None] = {}
        self.frameworks: set[Any] = set()
        self.adopted: dict[int, tuple[Any, Any]] = {}
        self.origins: list[ir.Origin | None] = []
        self.has_tensors = False
        self.has_gaps = False
        self.depth = 0
        self.steps = 0
        self.throws = 0

    def __enter__(self) -> Trace:
        self._token = _active.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.reset(self._token)

    @property
    def predicate(self) -> ir.Node:
        return conjunction(self.conditions)

    @cached_property
    def parts(self) -> list[Any]:
        """Every part of the arguments and of the named variables."""
        found = [*self.inputs.args, *(part for _, part in self.inputs.others)]
        seen = set(map(id, found))
        for part in found:
            inner = getattr(part, "parts", ())
            for each in inner.values() if isinstance(inner, dict) else inner:
                if id(each) not in seen:
                    seen.add(id(each))
                    found.append(each)
        return found

    @cached_property
    def input_arrays(self) -> dict[str, np.ndarray]:
        """By buffer, the user's arrays whose numbers are read from one."""
        arrays = (part for part in self.parts if hasattr(part, "buffer"))
        return {p.buffer: p.value for p in arrays if self.inputs.buffers[p.buffer].swept is None}

    @cached_property
    def varied_arrays(self) -> list[tuple[str, np.ndarray]]:
        """By name, the user's arrays that are swept or differentiated, or of which a part is."""
        found = list(self.inputs.originals.items())
        found += [(name, part.value) for name, (part, _) in self.inputs._named.items()]
        return [(name, value) for name, value in found if isinstance(value, np.ndarray)]

    @property
    def nesting(self) -> Nesting:
        return Nesting(len(self.loops), self.passes, self.lanes)

    def catcher(self, error: type[BaseException]) -> Catcher | None:
        for each in reversed(self.catchers):
            if issubclass(error, each.caught):
                if each.nesting.loops != len(self.loops) or each.nesting.passes is not self.passes:
                    refuse(
                        "an exception leaves a loop whose length depends on computed values",
                        "Put the `try` inside the loop, or test the condition with `if`",
                    )
                return each
        return None

    def fail(self, condition: ir.Node, error: Any = ValueError) -> None:
        """Python would raise `error`, a class or an instance, here if the condition holds."""
        if condition is ir.FALSE:
            return
        catcher = self.catcher(error if isinstance(error, type) else type(error))
        if catcher is None:
            self.failed = self.failed | (self.predicate & condition)
            return
        before, lanes = self.conditions, catcher.nesting.lanes
        if lanes != self.lanes:
            if any(len(each.shape) > len(lanes) for each in before):
                raise ir.NotANumber("an exception leaves a branch that only some elements take")
            condition = ir.any_within(condition, lanes)
        if condition is not ir.TRUE:
            self.conditions = (*before, condition)
        catcher.junction.arrive(error() if isinstance(error, type) else error)
        self.conditions = (*before, ~condition)

    def throw(self, error: BaseException) -> NoReturn:
        """Python raises here, on the whole of this path."""
        self.throws += 1
        if self.catcher(type(error)) is None:
            message = f"the model raises {type(error).__name__}: {error}".rstrip(":. ") + "."
            always = AlwaysRaises(located(self.builder.origin, message))
            always.__cause__ = error
            if not self.conditions and not self.loops and not self.passes:
                raise always
            self.first_error = self.first_error or always
        self.fail(ir.TRUE, error)
        raise PathEnded

    def spend(self, steps: int = 1, operations: int = 0) -> None:
        """Count work, and refuse a model that is, or with `operations` more would be, too large."""
        self.steps += steps
        if self.builder.size + operations > MOST_OPERATIONS:
            refuse(
                f"the model is too large: it unrolls to more than {MOST_OPERATIONS:,} operations",
                "Write its loops over elements as operations on whole arrays",
                TooLarge,
            )
        if self.steps > MOST_STEPS:
            refuse(
                f"the model is too large: it unrolls to more than {MOST_STEPS:,} steps of Python",
                "Check that its loops end, and compute what is constant outside the model",
                TooLarge,
            )

    def views_of(self, memory: np.ndarray) -> list[Any]:
        """Its entry in `false_views`, which goes with it, as a new array may be given its `id`."""
        views, key = self.false_views, id(memory)
        if key not in views:
            views[key] = [weakref.ref(memory, lambda _: views.pop(key, None))]
        return views[key]

    def read(self, buffer: str, index: int) -> ir.Node:
        """One number of an input. It is read at the top of the function, so is always in scope."""
        node = self.reads.get((buffer, index))
        if node is None:
            args = (ir.buffer(buffer, self.real), ir.const(index, ir.I32))
            node = self.reads[buffer, index] = ir.Node(Op.READ, self.real, args)
        return node

    def data(self, array: np.ndarray) -> ir.Memory:
        """A read-only buffer of constants, which stay out of the kernel's source."""
        require_no_unit(array)
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            refuse("a masked array is read at a computed index", "Fill it first, with `.filled()`")
        return ir.buffer(self.inputs.add_data(array), self.real)

    def texture(self, array: np.ndarray) -> ir.Node:
        return ir.texture(self.inputs.add_texture(array), array.ndim)


def conjunction(conditions: Any) -> ir.Node:
    result = ir.TRUE
    for condition in conditions:
        result = condition if result is ir.TRUE else result & condition
    return result
