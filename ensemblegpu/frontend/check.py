"""Comparing what was read with the real function, before anything is compiled from it."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import ir
from ..errors import ModelError
from ..ir import Op
from ..support.warning import warn
from .inputs.buffers import Inputs
from .inputs.packing import flattened
from .rehearsal import Rehearsal
from .values.frameworks import of_array
from .values.source import origin_of
from .values.symbolic import NUMBER_KINDS
from .values.trace import located

if TYPE_CHECKING:
    from .reader import Traced

Sample = tuple[Any, Any, Mapping[str, Any]]

# NumPy's float32 functions are not correctly rounded.
_NOISE = 2e-7
# A relative difference that is never a mismatch: a hundred roundings of float32, which a model may
# use.
_TOLERANCE = 1e-5
# A point is passed over if its iterations take more operations than this, which is some seconds.
_MOST_ITERATED = 10**6


class _Noisy(ir.Rewriter):
    """Copies a function with a small error in every result, to show how far rounding can carry."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._random = np.random.default_rng(seed)

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old.type is ir.F64 and old.op in ir.STRUCTURAL - {Op.GATHER}:
            args = [self._noisy(arg, own) for arg, own in zip(args, old.args, strict=True)]
        new = super().node(old, args)
        if old.op is Op.READ and old.type is ir.F64:
            # Python holds an integer past 2**53 whole. Whether that matters is judged elsewhere.
            return ir.select(abs(new) < 2.0**53, new, new * self._errors(1e-15, old))
        return self._noisy(new, old) if old.type is ir.F64 and old.op in ir.OPERATIONS else new

    def _noisy(self, new: ir.Node, old: ir.Node) -> ir.Node:
        return ir.select(ir.equal(new, ir.op(Op.RINT, new)), new, new * self._errors(_NOISE, old))

    def _errors(self, size: float, old: ir.Node) -> ir.Node:
        return ir.table(1 + size * self._random.uniform(-1, 1, old.shape), ir.F64)


def compare(traced: Traced, inputs: Inputs, samples: Sequence[Sample]) -> None:
    own, errors, is_compared = _own_values(inputs), [], False
    for _, member in itertools.groupby(samples, lambda sample: id(sample[2])):
        points = list(member)
        buffers = _buffers(inputs, {**inputs.swept, **points[0][2], **(own or {})})
        readings = []
        for t, y, _rows in points:
            operands = [] if traced.call.states is None else np.r_[t, flattened(_state(traced, y))]
            try:
                found = ir.interpret_items(traced.function, operands, buffers, _MOST_ITERATED)
            except TimeoutError:
                continue
            # A loop that the kernel gives up on might never end in Python. No failure is silent.
            if not found[-1]:
                readings.append((t, y, operands, found[:-1]))
        results: list[tuple[Any, ...]] = []
        with Rehearsal(traced.trace, buffers, sets_variables=own is None) as rehearsal:
            function, *args = rehearsal.open(traced.keys)
            # The first point comes again at the end, to show what the calls have left behind.
            for t, y, *reading in readings + readings[:1]:
                try:
                    results.append(
                        (*reading, _real_result(traced, function, t, y, args, rehearsal.lent))
                    )
                except Exception as error:
                    # Python raises where the kernel goes on, as in a division by zero.
                    errors.append(f"{type(error).__name__}: {error}".rstrip(":. "))
        for operands, computed, expected in results:
            _require_close(traced, operands, buffers, computed, expected)
            is_compared = True
    if errors and not is_compared:
        message = (
            f"the compiled model cannot be compared with the real one, which raises {errors[0]}."
        )
        warn(located(_origin(traced), message))


def _state(traced: Traced, y: Any) -> np.ndarray:
    return np.array(y, complex if traced.call.complex_state else float).reshape(-1)


def _origin(traced: Traced) -> ir.Origin | None:
    return origin_of(traced.call.function) or traced.trace.builder.origin


def _buffers(inputs: Inputs, rows: Mapping[str, Any]) -> dict[str, np.ndarray]:
    buffers = {}
    for name, held in inputs.buffers.items():
        row = held.values if held.swept is None else rows[held.swept]
        buffers[name] = flattened(held.derive(np.asarray(row)[None]) if held.derive else row)
    return buffers


def _own_values(inputs: Inputs) -> dict[str, np.ndarray] | None:
    """What the real function finds in the swept globals and attributes, if that could be a row."""
    outside = (names for root, names in inputs.wanted.values() if root.kind != "argument")
    rows = {}
    for name in (each.name for names in outside for each in names if each.is_swept):
        own, example = inputs.originals[name], np.asarray(inputs.swept[name])
        numbers = own if type(own) in (list, tuple) else [own]
        if type(own) is not np.ndarray and not all(type(x) in NUMBER_KINDS for x in numbers):
            return None
        own = np.asarray(own)
        is_widened = own.dtype in (np.int64, np.float64) and np.can_cast(own.dtype, example.dtype)
        # Python's booleans are not NumPy's, and narrow types wrap.
        is_alike = is_widened or (own.dtype == example.dtype and own.dtype != bool)
        if own.shape != example.shape or not is_alike:
            return None
        rows[name] = own.astype(example.dtype)
    return rows


def _real_result(
    traced: Traced, function: Any, t: Any, y: Any, args: list[Any], lent: Mapping[int, Any]
) -> np.ndarray:
    target, used = traced.call, traced.trace.frameworks

    def run(convert: Callable[[Any], Any], args: list[Any]) -> np.ndarray:
        point: tuple[Any, ...] = ()
        if target.states is not None:
            time, state = np.float64(t) if target.tfirst else float(t), _state(traced, y)
            point = target.arranged(convert(time), convert(state[(None,) * target.batch_axes]))
        result = function(*point, *args)
        kind = complex if traced.is_complex else float
        return flattened(np.array(_numbers(result) if used else result, kind))

    def rehearsed(convert: Callable[[Any], Any], args: list[Any]) -> np.ndarray:
        action: Callable[[], Any] = functools.partial(run, convert, args)
        for each in used:
            action = functools.partial(each.rehearsed, action, lent)
        return action()

    if not used:
        return run(lambda x: x, args)
    with contextlib.suppress(Exception):
        return rehearsed(target.framework.array if target.framework else lambda x: x, args)
    # The reading takes NumPy's numbers where a framework wants its own, as `jit` does.
    array = (target.framework or next(iter(used))).array
    with contextlib.suppress(Exception):
        return rehearsed(array, [array(x) if _is_real(x) else x for x in args])
    # Some of JAX's functions do not mix 64 bits with the 32 of the model's own arrays.
    return rehearsed(lambda x: array(np.asarray(x, "F" if np.iscomplexobj(x) else "f")), args)


def _is_real(x: Any) -> bool:
    return isinstance(x, float | np.floating | np.ndarray) and np.asarray(x).dtype.kind == "f"


def _numbers(result: Any) -> Any:
    if isinstance(result, list | tuple):
        return list(map(_numbers, result))
    framework = of_array(result)
    return result if framework is None else framework.numbers(result)


def _require_close(
    traced: Traced,
    operands: Any,
    buffers: dict[str, np.ndarray],
    values: np.ndarray,
    expected: np.ndarray,
) -> None:
    detail = f"it returns {expected.size} numbers, not {values.size}"
    if expected.shape == values.shape:
        with np.errstate(all="ignore"):
            excess = np.abs(values - expected) - _TOLERANCE * np.abs(expected) - 1e-290
            # Python may overflow, or multiply a zero by an infinity, where the kernel does not.
            is_lost = np.isfinite(expected) & ~np.isfinite(values)
            for seed in range(6):
                wrong = np.flatnonzero(is_lost | (np.isfinite(excess) & (excess > 0)))
                if not wrong.size:
                    return
                noisy = _Noisy(seed).function(traced.function)
                shaken = ir.interpret_items(noisy, operands, buffers)[:-1]
                excess -= 30 * np.abs(shaken - values)
                is_lost &= ~np.isfinite(shaken)
        i = wrong[0]
        detail = f"its result {i} is {expected[i]:.17g} in Python and {values[i]:.17g} compiled"
    origin = _origin(traced)
    cause = (
        "Either it carries memory between calls, which should be made a state, or it uses a feature"
        " in a way that is not understood."
    )
    if traced.trace.iterated:
        *_, origin = traced.trace.iterated.values()
        cause = (
            f"The likely cause is {' or '.join(f'`{x}`' for x in traced.trace.iterated)}, which a"
            " kernel takes to full precision, and SciPy only to its tolerances. Tighten those, the"
            " absolute one too. Start nearer to the root that you need, or mark an integrand's"
            " peaks and jumps with `points`."
        )
    message = f"the compiled model would not match the real one: {detail}. {cause}"
    raise ModelError(located(origin, message))
