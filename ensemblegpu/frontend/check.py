"""Comparing what was read with the real function, before anything is compiled from it."""

from __future__ import annotations

import contextlib
import copy
import io
import random
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import ir
from ..errors import ModelError
from .inputs import Inputs
from .packing import flattened
from .source import origin_of
from .storage import Stored, root_of
from .trace import located

if TYPE_CHECKING:
    from .reader import Traced

Sample = tuple[Any, Any, Mapping[str, Any]]

# The model may use float32 arrays, which the reading does not round to.
_NOISE = 2e-7
_TOLERANCE = 1e-5


class _Noisy(ir.Rewriter):
    """Copies a function with a small error in every result, to show how far rounding can carry."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._random = random.Random(seed)

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        new = super().node(old, args)
        if old.type is not ir.F64 or old.op not in ir.OPERATIONS:
            return new
        error = 1 + _NOISE * self._random.uniform(-1, 1)
        return ir.select(ir.equal(new, ir.op("rint", new)), new, new * error)


def compare(traced: Traced, inputs: Inputs, samples: Sequence[Sample]) -> None:
    if traced.trace.dropped.keys() - {"print"}:
        return
    for t, y, rows in samples:
        buffers = _buffers(inputs, rows)
        if buffers is None:
            return
        operands = [] if traced.call.states is None else [t, *flattened(_state(traced, y))]
        *values, failed = ir.interpret(traced.function, operands, buffers)
        # A loop that the kernel gives up on might never end in Python.
        if not failed:
            for expected in _real_results(traced, inputs, buffers, t, y):
                _require_close(traced, operands, buffers, np.array(values), expected)


def _state(traced: Traced, y: Any) -> np.ndarray:
    return np.array(y, complex if traced.call.complex_state else float).reshape(-1)


def _buffers(inputs: Inputs, rows: Mapping[str, Any]) -> dict[str, np.ndarray] | None:
    """The real function sees its own globals and attributes, so those stand for swept values."""
    outside = {
        each.name
        for root, names in inputs.wanted.values()
        if root.kind != "argument"
        for each in names
    }
    buffers = {name: held.values for name, held in inputs.buffers.items()}
    for name, (values, swept) in inputs.buffers.items():
        if swept in outside:
            example, own = np.asarray(inputs.swept[swept]), inputs.originals[swept]
            try:
                if np.shape(own) != example.shape or not np.can_cast(
                    np.asarray(own).dtype, example.dtype, "same_kind"
                ):
                    return None
            except ValueError:
                return None
            buffers[name] = flattened(np.asarray(own, np.result_type(example.dtype, float)))
        elif swept is not None:
            buffers[name] = flattened(rows.get(swept, values))
    return buffers


def _real_results(
    traced: Traced, inputs: Inputs, buffers: dict[str, np.ndarray], t: Any, y: Any
) -> list[np.ndarray]:
    """What the real function gives, if it can be called without changing the user's objects."""
    target, writes = traced.call, traced.trace.lasting_writes
    quiet = (
        contextlib.redirect_stdout(io.StringIO())
        if traced.trace.dropped
        else contextlib.nullcontext()
    )
    try:
        function, args = target.function, [part.example(buffers) for part in inputs.args]
        if writes:
            copied: dict[int, Any] = {}
            function, args, _ = copy.deepcopy(
                (function, args, [p.value for p in inputs.args]), copied
            )
            if not _is_isolated(traced, inputs, copied):
                return []
        results = []
        with quiet, np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for _ in range(2 if writes else 1):
                point: tuple[Any, ...] = ()
                if target.states is not None:
                    state = _state(traced, y)
                    point = (np.float64(t), state) if target.tfirst else (state, float(t))
                result = function(*point, *args)
                results.append(flattened(np.array(result, complex if traced.is_complex else float)))
    except Exception:
        # Python raises where the kernel goes on with an infinity, as in a division by zero.
        return []
    return results


def _is_isolated(traced: Traced, inputs: Inputs, copied: dict[int, Any]) -> bool:
    """Whether all that the model writes to was copied, and is not also reached as a global."""
    trace, originals = traced.trace, copied.get(id(copied), ())
    safe = {*copied, *(id(getattr(each, "__dict__", None)) for each in originals)} - {id(None)}
    safe |= {id(table) for owner, table in trace.side_tables.values() if id(owner) in copied}
    for part in inputs.args:
        made = trace.bound.get(id(part))
        if made is not None and type(made) in (Stored, list):
            safe.add(id(root_of(made.example) if type(made) is Stored else made))
    if not all(id(container) in safe for container, _ in trace.lasting_writes.values()):
        return False
    for function in trace.functions:
        reached = [function.__globals__.get(name) for name in function.__code__.co_names]
        reached += [cell.cell_contents for cell in function.__closure__ or ()]
        if any(id(getattr(value, "__self__", value)) in copied for value in reached):
            return False
    return True


def _require_close(
    traced: Traced,
    operands: list[Any],
    buffers: dict[str, np.ndarray],
    values: np.ndarray,
    expected: np.ndarray,
) -> None:
    detail = f"it returns {expected.size} numbers, not {values.size}"
    if expected.shape == values.shape:
        with np.errstate(all="ignore"):
            excess = np.abs(values - expected) - _TOLERANCE * np.abs(expected) - 1e-290
            for seed in range(6):
                wrong = np.flatnonzero(np.isfinite(excess) & (excess > 0))
                if not wrong.size:
                    return
                noisy = _Noisy(seed).function(traced.function)
                excess -= 30 * np.abs(ir.interpret(noisy, operands, buffers)[:-1] - values)
        i = wrong[0]
        detail = f"its result {i} is {expected[i]:.17g} in Python and {values[i]:.17g} compiled"
    raise ModelError(
        located(
            origin_of(traced.call.function) or traced.trace.builder.origin,
            f"the compiled model would not match the real one: {detail}. Either it carries memory"
            " between calls, which should be made a state, or it uses a feature in a way that is"
            " not understood.",
        )
    )
