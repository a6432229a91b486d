"""Reading the functions of one problem into IR."""

from __future__ import annotations

import copy
import functools
import inspect
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import BuiltinFunctionType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from .. import ir
from ..arguments.labels import Fields, axis_labels
from ..errors import ModelError
from ..ir.arrays.parameters import narrowed
from ..ir.core.cleanup import remove_dead_code
from ..support.warning import warn
from .arrays.making import asarray, astype, collapsed
from .check import Sample, compare
from .evaluator.calls import call
from .evaluator.objects import own_array
from .inputs.buffers import Inputs
from .inputs.names import Found, leading_names
from .inputs.packing import Input, Location
from .inputs.plain import essence, keys_read
from .library.pandas import Series
from .memory import after_calls
from .values.constants import sources
from .values.frameworks import Framework, frameworks, of_module
from .values.numbering import Numbered, from_whole, is_long, numbering, numbers_of, whole_nodes
from .values.paths import attempt, distribute
from .values.reach import package_of, reach
from .values.source import origin_of
from .values.sources import from_nodes
from .values.symbolic import (
    BOOL,
    COMPLEX,
    REAL,
    Array,
    Choice,
    Kind,
    Scalar,
    Wrapper,
    complex_nodes,
    real_node,
)
from .values.trace import (
    AlwaysRaises,
    Ambition,
    NoDerivative,
    PathEnded,
    Specialise,
    TooLarge,
    Trace,
    current,
    exclusively,
    located,
    refuse,
)

_TIME_NAMES = ("t", "time", "_t", "voi")
# What still spreads after so many calls is taken to be read in the end.
_MOST_EARLIER_CALLS = 4


@dataclass(frozen=True, eq=False)
class Call:
    """One of the user's functions. `states` is None if it is not called with `t` and `y`.

    Attributes:
        framework: The one whose arrays `t` and `y` are, if they are not NumPy's.
        batch_axes: How many axes of length 1 come before that of `y`, as a module may expect.
        requires_grad: `t` and `y` are tensors in which PyTorch's autograd can differentiate.
    """

    function: Callable[..., Any]
    states: int | None
    complex_state: bool
    tfirst: bool
    framework: Framework | None = None
    batch_axes: int = 0
    requires_grad: bool = False

    def arranged(self, t: Any, y: Any) -> tuple[Any, ...]:
        """The function's leading arguments, real or computed."""
        if self.requires_grad:
            t, y = t.requires_grad_(), y.requires_grad_()
        return (t, y) if self.tfirst else (y, t)

    def parameters(self) -> tuple[ir.Node, ...]:
        trace, items = current(), (self.states or 0) * (2 if self.complex_state else 1)
        if self.states is not None and is_long(self.states):
            return ir.parameter(trace.real), ir.parameter(ir.Shaped(trace.real, (items,)))
        trace.spend(0, items)
        return tuple([ir.parameter(trace.real) for _ in range(items + (self.states is not None))])


@dataclass(frozen=True, eq=False)
class Traced:
    """A function as IR: `(t, *y) -> (*values, failed)`, complex numbers as pairs.

    Any run of the states or the values may be one array.
    """

    function: ir.Function
    shape: tuple[int, ...]
    is_complex: bool
    is_bool: bool
    call: Call
    trace: Trace
    labels: tuple[tuple[Any, ...], ...] = ()
    keys: frozenset[str] | None = None


def _evaluate(target: Call, params: Sequence[ir.Node], args: tuple[Any, ...]) -> Any:
    if target.states is None:
        return call(target.function, *args)
    kind, width = (COMPLEX, 2) if target.complex_state else (REAL, 1)
    if params[1].shape:
        parts = [ir.gather(params[1], np.arange(k, params[1].count, width)) for k in range(width)]
        y: Array = from_whole(from_nodes(parts, kind), (target.states,))
    else:
        firsts = range(1, len(params), width)
        states = (Scalar(params[k], kind, params[k + 1] if width == 2 else None) for k in firsts)
        y = Array(np.fromiter(states, object, target.states), kind)
    # solve_ivp passes NumPy's float for the time, and odeint Python's.
    point: tuple[Any, ...] = (Scalar(params[0], REAL, None, target.tfirst), y)
    if framework := target.framework:
        current().has_tensors = True
        point = tuple(map(framework.holding, (point[0], y[(None,) * target.batch_axes])))
    return call(target.function, *target.arranged(*point), *args)


def _flatten(result: Any) -> tuple[list[ir.Node], tuple[int, ...], Kind]:
    is_short = type(result) in (list, tuple) and not is_long(len(result))
    if is_short and all(type(x) is Scalar and x.kind is REAL for x in result):
        return [x.node for x in result], (len(result),), REAL
    if type(result) is Choice:
        result = collapsed(distribute(result, _returned))
    array = _returned(result)
    if is_long(array.size) and not numbering().is_unrolled(numbers := numbers_of(array)):
        flat = astype(Numbered(numbers.ravel(), array.kind), max(array.kind, REAL))
        return [_interleaved(whole_nodes(flat))], array.shape, array.kind
    if array.kind is COMPLEX:
        return [n for x in array.items.flat for n in complex_nodes(x)], array.shape, COMPLEX
    return [real_node(x) for x in array.items.flat], array.shape, array.kind


def _interleaved(parts: Sequence[ir.Node]) -> ir.Node:
    size, width = parts[0].count, len(parts)
    places = (ir.Table((size,), None, k, [width]) for k in range(width))
    return ir.scatter_add(zip(parts, places, strict=True), (size * width,))


def _returned(result: Any) -> Array:
    if result is None:
        raise TypeError("it returns None, not numbers. It may lack a `return`")
    if isinstance(result, Wrapper):
        labels, result = result.labels if isinstance(result, Series) else None, result.contents
    elif isinstance(result, tuple) and hasattr(result, "_fields"):
        labels = Fields(result._fields)
    else:
        labels = axis_labels(result, 0)
    if labels is not None:
        current().result_labels[labels if type(labels) is Fields else tuple(labels)] = None
    return asarray(own_array(result))


def _package(value: Any) -> str:
    if issubclass(type(value), ModuleType):
        return value.__name__.partition(".")[0]
    if type(value) in (FunctionType, BuiltinFunctionType):
        return str(value.__module__).partition(".")[0]
    return package_of(type(value))


@functools.lru_cache(maxsize=4)
def _readings(*setting: Hashable) -> dict[Hashable, tuple[Traced, frozenset[Any]]]:
    """What has been read of plain functions in this setting, each with the cells it relies on."""
    return {}


class ModelReader:
    """Reads the user's functions, which share `args` and the named inputs.

    Args:
        functions: All of the user's functions, the model first. Names are looked up in them.
        swept: For each swept name, an example of one member's value.
    """

    def __init__(
        self,
        real: ir.Type,
        args: tuple[Any, ...],
        functions: Sequence[Callable[..., Any]],
        *,
        tfirst: bool = True,
        swept: Mapping[str, np.ndarray] = MappingProxyType({}),
        differentiated: Sequence[str] = (),
        textures: bool = False,
        gauges: bool = False,
    ) -> None:
        self._real, self._use_textures, self._has_gauges = real, textures, gauges
        self._functions, self._model, self._tfirst = functions, functions[0], tfirst
        with exclusively():
            self._inputs = Inputs(args, functions, swept, differentiated)
        self._unspecialised, self._memory = self._inputs.specialisation, None
        if self._inputs.of_one_dict:
            self._memory = _readings(self._inputs.of_one_dict, real, textures, gauges)
        self._read: list[Traced] = []
        self._calls_to_settle: dict[Traced, int] = {}
        self._has_warned = False
        # How often the last reading has called a framework.
        self._calls_made = 0

    @property
    def inputs(self) -> dict[str, Input]:
        return self._inputs.buffers

    @property
    def textures(self) -> dict[str, np.ndarray]:
        return self._inputs.textures

    def locate(self, name: str) -> Location:
        """The buffer and index of each element of a swept or differentiated input."""
        return self._inputs.locate(name)

    def uses(self, framework: str) -> bool:
        """Whether any function read so far calls the framework of this name."""
        return any(x.name == framework for each in self._read for x in each.trace.frameworks)

    def unread(self) -> list[str]:
        """The swept names that no function read so far uses."""
        used = {leaf.attr for traced in self._read for leaf in traced.function.leaves}
        names = (held.swept for name, held in self.inputs.items() if name not in used)
        return [name for name in names if name and not isinstance(name, Found)]

    def rebind(self, args: tuple[Any, ...]) -> dict[str, np.ndarray] | None:
        """The inputs' values for new `args`, or None if the model must be read again."""
        with exclusively():
            return self._inputs.rebind(args)

    def check(self, traced: Traced, samples: Sequence[Sample]) -> None:
        """Raise `ModelError` if the IR and the real function disagree at any of the samples."""
        if self._real is not ir.F64 or self._use_textures:
            # The reading is what is in question, and rounding would hide it.
            with self._inputs.scratch():
                compare(self._specialised(traced.call, ir.F64, False), self._inputs, samples)
        else:
            compare(traced, self._inputs, samples)

    def read(
        self,
        function: Callable[..., Any],
        *,
        role: str,
        states: int | None,
        complex_state: bool = False,
        tfirst: bool = True,
        expect: int | None = None,
    ) -> Traced:
        """`role` names the function in messages, and `expect` is how many values it must return."""
        target = Call(function, states, complex_state, tfirst)
        try:
            traced = self._recalled(target)
        except (TooLarge, NoDerivative):
            raise
        except ModelError as error:
            misfit = isinstance(error.__cause__, TypeError) and self._misfit(target, role)
            error.args = (misfit or f"{error}{self._order_hint(target, expect)}",)
            raise
        size = math.prod(traced.shape)
        if expect is not None and size != expect:
            raise ValueError(
                f"{role} must return {expect} value{'s' * (expect != 1)}, but returns {size}."
                f"{self._order_hint(target, expect)}"
            )
        others = [x for x in self._read if traced.trace.lasting_writes or x.trace.lasting_writes]
        pairs = [(traced, traced), *(x for old in others for x in ((traced, old), (old, traced)))]
        for writer, reader in pairs:
            if writer.trace.lasting_writes:
                self._refuse_memory(writer, reader)
        self._warn(traced, role)
        self._read.append(traced)
        return traced

    def _recalled(self, target: Call) -> Traced:
        """A plain function is read only once with the same inputs."""
        inputs, before = self._inputs, self._inputs.specialisation
        key = self._memory is not None and not inputs.fixed and essence(target.function)
        if self._memory is None or not key:
            return self._with_any_arrays(target, self._real, self._use_textures)
        key = key, target.states, target.complex_state, target.tfirst
        if key not in self._memory:
            traced = self._with_any_arrays(target, self._real, self._use_textures)
            is_plain = not (traced.trace.lasting_writes or inputs.observed or inputs.textures)
            if is_plain and inputs.specialisation == before == self._unspecialised:
                self._memory[key] = traced, frozenset(inputs.relied)
            return traced
        traced, relied = self._memory[key]
        inputs.relied |= relied
        trace = copy.copy(traced.trace)
        trace.inputs, trace.roots = inputs, (target.function, inputs.args[0].value)
        return replace(traced, call=target, trace=trace)

    def _warn(self, traced: Traced, role: str) -> None:
        dropped = traced.trace.dropped
        if dropped and not self._has_warned:
            self._has_warned = True
            name, origin = next(iter(dropped.items()))
            warn(located(origin, f"`{name}` is dropped, since a kernel cannot report as it runs."))
        for caution, origin in traced.trace.cautions.items():
            warn(located(origin, caution))
        target = traced.call
        if target.states == 1 and target.function is self._model:
            # With one state, the wrong order often runs, and solves another equation.
            names = leading_names(target.function)[:: 1 if target.tfirst else -1]
            if len(names) == 2 and names[1] in _TIME_NAMES and names[0] not in _TIME_NAMES:
                warn(
                    f"{role} receives the time as `{names[0]}` and the state as `{names[1]}`. If"
                    f" that is the wrong way round, pass tfirst={not target.tfirst}."
                )

    def _misfit(self, target: Call, role: str) -> str:
        """Why the function cannot take the arguments that it is called with, if it cannot."""
        leading = () if target.states is None else ("t", "y") if target.tfirst else ("y", "t")
        count = len(self._inputs.args)
        try:
            signature = inspect.signature(target.function, follow_wrapped=False)
        except (TypeError, ValueError):
            return ""
        try:
            given = signature.bind_partial(*range(len(leading) + count)).arguments
        except TypeError:
            remedy = "Every function of a problem gets all of args: add `*args` to its parameters"
            if target.function is self._model:
                remedy = "Give it a parameter for each, or shorten args"
        else:
            missing = [
                name
                for name, each in signature.parameters.items()
                if each.default is each.empty
                and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
                and name not in (*given, *self._inputs.swept)
            ]
            if not missing:
                return ""
            remedy = f"It is missing the argument {missing[0]!r}: give it in args or sweep"
            if signature.parameters[missing[0]].kind is inspect.Parameter.KEYWORD_ONLY:
                remedy = f"Give its keyword-only argument {missing[0]!r} a default"
        return located(
            origin_of(target.function),
            f"{role} is called as f({', '.join([*leading, '*args'])}), with {count}"
            f" value{'s' * (count != 1)} in args, but takes ({', '.join(signature.parameters)})."
            f" {remedy}.",
        )

    def _order_hint(self, target: Call, expect: int | None) -> str:
        if target.states is None:
            return ""
        names = leading_names(target.function)[:: 1 if target.tfirst else -1]
        if len(names) == 2 and names[0] in _TIME_NAMES:
            return ""  # Any elementwise function gives one value if its state is the time.
        swapped = Call(target.function, target.states, target.complex_state, not target.tfirst)
        try:
            shape = self._with_any_arrays(swapped, self._real, False).shape
        except ModelError:
            return ""
        if expect not in (None, np.prod(shape)):
            return ""
        if not target.tfirst:
            return " It seems to take (t, y), as for solve_ivp: leave out tfirst=False."
        if target.function is self._model or self._tfirst:
            return " It seems to take (y, t), as for odeint: pass tfirst=False."
        return " It seems to take (y, t), but tfirst=False is for the model alone: make it (t, y)."

    def _with_any_arrays(self, target: Call, real: ir.Type, use_textures: bool) -> Traced:
        """Read a function with NumPy's `t` and `y`, or else with those of a framework it uses."""
        errors: list[tuple[int, bool, ModelError]] = []

        def meant() -> ModelError:
            """The error of the way that got farthest."""
            return max(errors, key=lambda error: error[:2])[2]

        for each in self._ways_to_call(target):
            is_rare = each.requires_grad or each.batch_axes > 1
            if is_rare and not isinstance(meant(), AlwaysRaises):
                continue  # The model did not raise, so another way to call it would not help.
            try:
                return self._specialised(each, real, use_textures)
            except (TooLarge, NoDerivative):
                raise
            except ModelError as error:
                errors.append((self._calls_made, not isinstance(error, AlwaysRaises), error))
        raise meant()

    def _ways_to_call(self, target: Call) -> Iterator[Call]:
        own = None if target.states is None else of_module(target.function)
        if own is None:
            yield target
        if target.states is None or not frameworks():
            return
        with exclusively():
            held = reach(self._functions, [part.value for part in self._inputs.args]).values()
        used = (
            [own]
            if own
            else [x for x in frameworks() if not x.packages.isdisjoint(map(_package, held))]
        )
        for axes, flag in ((0, False), (1, False), (0, True), (1, True), (2, False)):
            for x in (x for x in used if x.has_autograd or not flag):
                yield replace(target, framework=x, batch_axes=axes, requires_grad=flag)
        if own:
            yield target

    def _specialised(self, target: Call, real: ir.Type, use_textures: bool) -> Traced:
        """Read a function, and unroll more of it if it cannot be read with its arrays whole."""
        errors: list[ModelError] = []
        last: list[Trace] = []
        for ambition in reversed(Ambition):
            traces: list[Trace] = []
            if errors and ambition is Ambition.ARRAYS and not any(x.has_run_passes for x in last):
                continue
            try:
                return self._with_constants(target, real, use_textures, ambition, traces)
            except ModelError as error:
                errors.append(error)
                last = traces
                if isinstance(error, TooLarge) or not any(
                    x.numbering or x.has_run_passes for x in traces
                ):
                    break
        raise next((each for each in errors[::-1] if not isinstance(each, TooLarge)), errors[-1])

    def _with_constants(
        self,
        target: Call,
        real: ir.Type,
        use_textures: bool,
        ambition: Ambition,
        traces: list[Trace],
    ) -> Traced:
        """Read a function, again with more of its inputs as constants whenever it needs them."""
        attempts = 0
        while True:
            builder, attempts = ir.Builder(), attempts + 1
            token = ir.active_builder.set(builder)
            try:
                with (
                    exclusively(),
                    Trace(real, self._inputs, use_textures, self._has_gauges, ambition) as trace,
                ):
                    traces[:] = [trace]
                    return self._trace(trace, target)
            except Specialise as need:
                if not self._inputs.fix(need.cells, attempts):
                    message = "a value must be known when the model is compiled, and is not."
                    raise ModelError(located(builder.origin, message)) from None
            except ModelError:
                # A branch or loop on `args` alone may do what one on the state cannot.
                found = (sources([condition]) for condition in trace.decisions[:1000])
                cells = [each for each in found if each and self._inputs.can_fix(each)]
                if not self._inputs.fix(set().union(*cells), attempts if cells else 0):
                    raise
            finally:
                self._calls_made = len(trace.origins)
                ir.active_builder.reset(token)

    def _trace(self, trace: Trace, target: Call) -> Traced:
        params = target.parameters()
        keys = None
        if self._memory is not None and essence(target.function):
            keys = keys_read(target.function, 0 if target.states is None else 2)
        values, shape, kind = self._run(trace, target, params, self._inputs.bind(keys))
        results = (*values, trace.failed)
        body = [*trace.reads.values(), *trace.builder.block]
        remove_dead_code([body], results)
        function = narrowed(ir.Function("model", params, body, results))
        labels = tuple(trace.result_labels)
        return Traced(function, shape, kind is COMPLEX, kind is BOOL, target, trace, labels, keys)

    def _run(
        self, trace: Trace, target: Call, params: Sequence[ir.Node], args: tuple[Any, ...]
    ) -> tuple[list[ir.Node], tuple[int, ...], Kind]:
        trace.roots = (target.function, *(part.value for part in self._inputs.args))
        try:
            return attempt(_flatten, attempt(_evaluate, target, params, args))
        except PathEnded:
            raise trace.first_error or AlwaysRaises("the model fails on every path.") from None
        except RecursionError:
            refuse("the model is nested too deeply", "Write its recursion as a loop", TooLarge)

    def _refuse_memory(self, writer: Traced, reader: Traced) -> None:
        """A function may write to what outlives it, if no later result depends on that."""
        for calls in range(self._calls_to_settle.get(writer, 1), _MOST_EARLIER_CALLS + 1):
            is_read, spreads = self._after_calls(writer, calls, reader)
            if is_read:
                break
            if not spreads or writer is not reader:
                self._calls_to_settle[writer] = calls
                return
        *_, (_, origin) = writer.trace.lasting_writes.values()
        message = (
            "a later call reads what is written here, so the model carries memory between calls"
            " and is not a function of (t, y). Make that quantity a state, and change it in an"
            " event's affect if it jumps. If it is a history of past states, use a `DDEProblem`. If"
            " it is the guess for a root, compute that from t and y."
        )
        raise ModelError(located(origin, message))

    def _after_calls(self, writer: Traced, calls: int, reader: Traced) -> tuple[bool, bool]:
        def run(target: Call) -> tuple[list[ir.Node], list[ir.Node]]:
            params = list(target.parameters())
            return params, self._run(trace, target, params, args)[0]

        ambition = min(writer.trace.ambition, reader.trace.ambition)
        with (
            exclusively(),
            ir.Builder().active(),
            Trace(self._real, self._inputs, False, ambition=ambition) as trace,
        ):
            args = self._inputs.bind()
            try:
                return after_calls(lambda: run(writer.call), calls, lambda: run(reader.call))
            except (ModelError, Specialise):
                return True, False
