"""JAX's traced programs, interpreted with NumPy on computed values."""

from __future__ import annotations

import functools
import math
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend import core
from scipy import linalg as scipy_linalg

from ... import ir
from ...ir.core.continuity import Continuity, marked
from ..arrays.making import collapsed
from ..evaluator.calls import call, drop
from ..evaluator.containers import get_item, set_item, truth
from ..evaluator.statements import run_function
from ..library.python.builtins import helper
from ..values.constants import plain
from ..values.paths import branch
from ..values.source import definition_of
from ..values.storage import live
from ..values.symbolic import BOOL, INT, kind_of
from ..values.trace import current
from .primitives import (
    ELEMENTWISE,
    Rule,
    along,
    converted,
    correlated,
    fft,
    flat_positions,
    padded,
    refuse_noise,
    refuse_primitive,
    sp,
    wide,
    xp,
)


@dataclass(frozen=True, eq=False)
class Placeholder:
    """A computed value, as a parameter of a primitive."""

    value: Any


# It has no operands, so JAX takes it for a constant however deep in transformations it is bound.
computed = core.Primitive("computed")
computed.def_abstract_eval(lambda *, held, aval: aval)
_CALLS = ("jaxpr", "call_jaxpr", "fun_jaxpr")
_INLINED = frozenset(
    {"jit", "pjit", "closed_call", "core_call", "checkpoint", "remat", "remat2"}
    | {"custom_jvp_call", "custom_vjp_call", "custom_vjp_call_jaxpr"}
)


def numbers_of(array: Any) -> Any:
    values = np.asarray(array)
    return values if values.dtype == jax.dtypes.float0 else values.astype(wide(values.dtype))


def interpret(program: Any, *operands: Any) -> list[Any]:
    jaxpr, trace = getattr(program, "jaxpr", program), current()
    constants = map(numbers_of, getattr(program, "consts", ()))
    values = dict(zip(jaxpr.invars, operands, strict=True))
    for equation in jaxpr.eqns:
        if equation.primitive.name.startswith(("random_", "threefry", "rng_")):
            refuse_noise("jax.random")
    values.update(zip(jaxpr.constvars, constants, strict=True))

    def read(atom: Any) -> Any:
        return numbers_of(atom.val) if isinstance(atom, core.Literal) else live(values[atom])

    origin = trace.builder.origin
    for equation in _needed(jaxpr):
        trace.spend()
        trace.builder.origin = _origin(equation) or origin
        results = _apply(equation, [read(atom) for atom in equation.invars])
        results = results if equation.primitive.multiple_results else [results]
        values.update(zip(equation.outvars, map(xp.asarray, results), strict=True))
    trace.builder.origin = origin
    return [read(atom) for atom in jaxpr.outvars]


def _needed(jaxpr: Any) -> list[Any]:
    """Transformations leave much behind that no result needs."""
    used, kept = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if equation.primitive.name in ("debug_callback", "debug_print"):
            drop("jax.debug.print")
        elif not used.isdisjoint(map(id, equation.outvars)):
            used.update(map(id, equation.invars))
            kept.append(equation)
    return kept[::-1]


# The name of the scope that a call from the model is traced in starts so, and ends in a number.
SCOPE = "model_line_"


def _origin(equation: Any) -> ir.Origin | None:
    """The user's line, for an equation in a function that `grad`, `scan` or the like called."""
    _, found, rest = str(equation.source_info.name_stack).rpartition(SCOPE)
    number = rest.partition("_")[0]
    origins = current().origins
    return origins[int(number)] if found and int(number) < len(origins) else None


def _apply(equation: Any, operands: list[Any]) -> Any:
    primitive, params = equation.primitive, equation.params
    name = primitive.name.replace("-", "_")
    if name == "jit" and params["name"] == "signbit":
        return [xp.signbit(*operands)]  # JAX looks at the bits, which computed values lack.
    if name in _INLINED:
        return interpret(next(params[key] for key in _CALLS if key in params), *operands)
    if name in _PLAIN:
        return _PLAIN[name](*operands)
    if name in _RULES:
        return _RULES[name](*operands, **params)
    known, numbers = plain(operands)
    if not known or "callback" in name:
        refuse_primitive("JAX", name)
    typed = (np.asarray(x, v.aval.dtype) for x, v in zip(numbers, equation.invars, strict=True))
    with jax.ensure_compile_time_eval():
        return jax.tree.map(numbers_of, primitive.bind(*typed, **params))


def _divide(a: Any, b: Any) -> Any:
    return xp.floor_divide(a - xp.fmod(a, b), b) if kind_of(a) is INT else xp.divide(a, b)


def _select(which: Any, *cases: Any) -> Any:
    if kind_of(which) is BOOL:
        return xp.where(which, cases[-1], cases[0])
    result = cases[0]
    for i, case in enumerate(cases[1:], 1):
        result = xp.where(which >= i, case, result)
    return result


def _round(x: Any, rounding_method: Any) -> Any:
    if rounding_method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        return xp.rint(x)
    return xp.trunc(x + xp.copysign(np.nextafter(0.5, 0), x))


def _broadcast(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return xp.broadcast_to(xp.reshape(x, [sizes.get(i, 1) for i in range(len(shape))]), shape)


def _iota(*, dtype: Any, shape: Any, dimension: int, **_: Any) -> Any:
    return np.broadcast_to(np.indices(shape, wide(dtype), sparse=True)[dimension], shape)


def _reshape(x: Any, *, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return xp.reshape(x if dimensions is None else xp.transpose(x, dimensions), new_sizes)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _dot(a: Any, b: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    (summed, other_summed), (batch, other_batch) = dimension_numbers
    left, right = string.ascii_lowercase[: a.ndim], list(string.ascii_uppercase[: b.ndim])
    for i, j in zip((*summed, *batch), (*other_summed, *other_batch), strict=True):
        right[j] = left[i]
    free = [x for x in left if x not in right] + [x for x in right if x not in left]
    return xp.einsum(
        f"{left},{''.join(right)}->{''.join([*(left[i] for i in batch), *free])}", a, b
    )


def _convolution(x: Any, weights: Any, *, dimension_numbers: Any, padding: Any, **how: Any) -> Any:
    if how["batch_group_count"] != 1:
        refuse_primitive("JAX", "conv_general_dilated with groups of batches")
    first, second, out = dimension_numbers
    gaps = [(*ends, step - 1) for ends, step in zip(padding, how["lhs_dilation"], strict=True)]
    x = padded(xp.transpose(x, first), 0.0, [(0, 0, 0), (0, 0, 0), *gaps])
    steps = how["window_strides"], how["rhs_dilation"], how["feature_group_count"]
    return xp.transpose(correlated(x, xp.transpose(weights, second), *steps), np.argsort(out))


def _cumulative(function: np.ufunc) -> Rule:
    def run(x: Any, *, axis: int, reverse: bool) -> Any:
        key = along(axis, slice(None, None, -1 if reverse else 1))
        return call(function.accumulate, x[key], axis)[key]

    return run


def _sort(*operands: Any, dimension: int, num_keys: int, **_: Any) -> list[Any]:
    if num_keys > 1:
        refuse_primitive("JAX", "sort by several keys")
    first, others = operands[0], operands[1:]
    order = xp.argsort(first, dimension, kind="stable") if others else None
    return [xp.sort(first, dimension), *(xp.take_along_axis(x, order, dimension) for x in others)]


def _fourier(x: Any, *, fft_type: Any, fft_lengths: Any) -> Any:
    transform = getattr(fft, f"{fft_type.name.lower()}n")
    return transform(x, fft_lengths, tuple(range(-len(fft_lengths), 0)))


def _window(shape: Any, starts: Sequence[Any], sizes: Any) -> Any:
    """The flat positions of a block that is moved, if need be, to lie within an array."""
    strides = [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    first = sum(
        xp.clip(start, 0, length - size) * stride
        for start, length, size, stride in zip(starts, shape, sizes, strides, strict=True)
        if length > size
    )
    return xp.add(first, flat_positions(shape)[tuple(map(slice, sizes))])


def _update(x: Any, update: Any, *starts: Any) -> Any:
    flat = xp.array(xp.ravel(x))
    set_item(flat, xp.ravel(_window(x.shape, starts, update.shape)), xp.ravel(update))
    return xp.reshape(flat, x.shape)


def _places(
    shape: Any, indices: Any, sizes: Any, mapped: Any, batches: Any, window_axes: Any
) -> tuple[Any, Any]:
    """For each item of a gather or a scatter, its flat position and whether that is in range.

    Args:
        sizes: Of the window, for each axis of the array. It is None where the axis is dropped.
        mapped: The array's axis for each component of an index.
        batches: The axis of the indices that runs along each of some axes of the array.
        window_axes: Where the window's axes are among those of the items.
    """
    outer, strides = indices.shape[:-1], [math.prod(shape[i + 1 :]) for i in range(len(shape))]
    first: Any = np.zeros(outer, int)
    is_inside: Any = np.ones(outer, bool)
    for axis, own in batches.items():
        first = first + np.indices(outer, sparse=True)[own] * strides[axis]
    for i, axis in enumerate(mapped):
        start, last = get_item(indices, (..., i)), shape[axis] - (sizes[axis] or 1)
        first = first + xp.clip(start, 0, last) * strides[axis]
        is_inside = is_inside & (start >= 0) & (start <= last)
    window = flat_positions(shape)[tuple(0 if n is None else slice(n) for n in sizes)]
    rank, wider = len(outer) + window.ndim, (*outer, *[1] * window.ndim)
    order = np.argsort([*(i for i in range(rank) if i not in window_axes), *window_axes])
    positions = xp.reshape(first, wider) + window
    is_inside = xp.broadcast_to(xp.reshape(is_inside, wider), np.shape(positions))
    return xp.transpose(positions, order), xp.transpose(is_inside, order)


def _gather(x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, **how: Any) -> Any:
    numbers = dimension_numbers
    own = numbers.operand_batching_dims
    dropped = (*numbers.collapsed_slice_dims, *own)
    sizes = [None if i in dropped else size for i, size in enumerate(slice_sizes)]
    batches = dict(zip(own, numbers.start_indices_batching_dims, strict=True))
    positions, is_inside = _places(
        x.shape, indices, sizes, numbers.start_index_map, batches, numbers.offset_dims
    )
    found = get_item(xp.ravel(x), positions)
    known, flags = plain(is_inside)
    if how["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP or (known and np.all(flags)):
        return found
    return xp.where(is_inside, found, how["fill_value"])


def _scatter(function: np.ufunc | None) -> Rule:
    def run(x: Any, indices: Any, updates: Any, *, dimension_numbers: Any, **how: Any) -> Any:
        numbers = dimension_numbers
        if function is None and how["update_jaxpr"] is not None:
            refuse_primitive("JAX", ".at[...].apply")
        own, window = numbers.operand_batching_dims, iter(numbers.update_window_dims)
        dropped = (*numbers.inserted_window_dims, *own)
        sizes = [None if i in dropped else updates.shape[next(window)] for i in range(x.ndim)]
        batches = dict(zip(own, numbers.scatter_indices_batching_dims, strict=True))
        mapped = numbers.scatter_dims_to_operand_dims
        positions, is_inside = _places(
            x.shape, indices, sizes, mapped, batches, numbers.update_window_dims
        )
        if how["mode"] != jax.lax.GatherScatterMode.CLIP:
            positions = xp.where(is_inside, positions, x.size)
        # The last item takes what is out of range.
        flat = xp.concatenate([xp.ravel(x), xp.ravel(x)[:1]])
        if function is None:
            set_item(flat, xp.ravel(positions), xp.ravel(updates))
        else:
            call(function.at, flat, xp.ravel(positions), xp.ravel(updates))
        return xp.reshape(get_item(flat, slice(-1)), x.shape)

    return run


def _cond(index: Any, *operands: Any, branches: Any, **how: Any) -> Any:
    def from_branch(i: int) -> Any:
        if i == len(branches) - 1:
            return tuple(interpret(branches[i], *operands))
        return branch(
            truth(xp.less_equal(index, i)),
            lambda: tuple(interpret(branches[i], *operands)),
            lambda: from_branch(i + 1),
        )

    return [collapsed(each) for each in from_branch(0)]


# The evaluator reads these two, and so makes loops of the kernel from them where that pays.
def _while_loop(goes_on: Any, step: Any, carry: Any) -> Any:
    while goes_on(carry):
        carry = step(carry)
    return carry


def _counted_loop(counts: Any, step: Any, carry: Any) -> Any:
    for i in counts:
        carry = step(i, carry)
    return carry


def _read(loop: Any, *args: Any) -> list[Any]:
    definition = definition_of(loop)
    assert definition is not None
    return [collapsed(x) for x in run_function(definition, loop, loop, None, args, {})]


def _within(origin: Any, program: Any, *operands: Any) -> tuple[Any, ...]:
    """A loop's body, which belongs to the user's line. Its results are its own to carry."""
    current().builder.origin = origin
    return tuple(map(xp.array, interpret(program, *map(collapsed, operands))))


def _while(*operands: Any, cond_jaxpr: Any, body_jaxpr: Any, **counts: int) -> Any:
    first, origin = counts["cond_nconsts"], current().builder.origin
    last = first + counts["body_nconsts"]
    goes_on = functools.partial(_within, origin, cond_jaxpr, *operands[:first])
    step = functools.partial(_within, origin, body_jaxpr, *operands[first:last])

    def masked(carry: Any) -> Any:
        """Under `vmap`, each item of the batch ends on its own."""
        (mask,) = goes_on(*carry)
        return tuple(
            xp.where(xp.reshape(mask, mask.shape + (1,) * (new.ndim - mask.ndim)), new, old)
            for new, old in zip(step(*carry), carry, strict=True)
        )

    is_batched = bool(cond_jaxpr.out_avals[0].shape)
    return _read(
        _while_loop,
        helper(lambda carry: xp.any(goes_on(*carry)[0])),
        helper(masked if is_batched else lambda carry: step(*carry)),
        operands[last:],
    )


def _scan(*operands: Any, jaxpr: Any, length: int, reverse: bool, **how: Any) -> Any:
    first, carried, origin = how["num_consts"], how["num_carry"], current().builder.origin
    rows = operands[first + carried :]
    outputs = [xp.zeros((length, *x.shape), wide(x.dtype)) for x in jaxpr.out_avals[carried:]]

    def step(i: Any, carry: Any) -> Any:
        items = (xp.asarray(get_item(each, i)) for each in rows)
        results = _within(origin, jaxpr, *operands[:first], *carry, *items)
        for output, result in zip(outputs, results[carried:], strict=True):
            set_item(output, i, result)
        return results[:carried]

    counts = range(length)[:: -1 if reverse else 1]
    return _read(_counted_loop, counts, helper(step), operands[first : first + carried]) + outputs


def _for_each_matrix(rule: Rule) -> Rule:
    """A rule for matrices that gives a list, as one for stacks of them."""

    def run(*operands: Any, **how: Any) -> list[Any]:
        if operands[0].ndim == 2:
            return rule(*operands, **how)
        parts = [run(*(x[i] for x in operands), **how) for i in range(len(operands[0]))]
        return [xp.stack(column) for column in zip(*parts, strict=True)]

    return run


@_for_each_matrix
def _lu(a: Any) -> list[Any]:
    rows, columns = (np.arange(n) for n in a.shape)
    order, pivots = rows, []
    # Which row is the pivot changes no solution, so it is no switch for the solver to locate.
    with marked(Continuity.SEAMLESS):
        for k in range(min(a.shape)):
            pivots.append(k + xp.argmax(xp.abs(a[k:, k])))
            a = _swapped(a, rows[:, None] == k, xp.equal(rows[:, None], pivots[-1]))
            order = _swapped(order, rows == k, xp.equal(rows, pivots[-1]))
            factors = a[k + 1 :, k : k + 1] / xp.where(a[k, k] == 0, 1.0, a[k, k])
            rest = a[k + 1 :, k + 1 :] - factors * a[k, columns > k]
            a = xp.concatenate([a[: k + 1], xp.concatenate([a[k + 1 :, :k], factors, rest], 1)])
    return [a, xp.stack(pivots), order]


def _swapped(a: Any, one: Any, other: Any) -> Any:
    first, second = (xp.sum(xp.where(mask, a, 0), 0) for mask in (one, other))
    return xp.where(one, second, xp.where(other, first, a))


@_for_each_matrix
def _triangular(a: Any, b: Any, *, left_side: bool, lower: bool, **how: bool) -> list[Any]:
    a = xp.conj(a) if how["conjugate_a"] else a
    if how["transpose_a"] == left_side:
        a, lower = a.T, not lower
    options = {"lower": lower, "unit_diagonal": how["unit_diagonal"], "check_finite": False}
    x = call(scipy_linalg.solve_triangular, a, b if left_side else b.T, **options)
    return [x if left_side else x.T]


def _linear_solve(*operands: Any, const_lengths: Any, jaxprs: Any) -> Any:
    first = const_lengths.matvec + const_lengths.vecmat
    own, given = operands[first : first + const_lengths.solve], operands[sum(const_lengths) :]
    with marked(Continuity.SEAMLESS):
        return interpret(jaxprs.solve, *own, *given)


def _same(x: Any) -> Any:
    return x


# The primitives whose parameters change no value.
_PLAIN: dict[str, Rule] = {
    **ELEMENTWISE,
    **dict.fromkeys(("copy", "copy_p", "stop_gradient", "reduce_precision", "name"), _same),
    **dict.fromkeys(("device_put", "optimization_barrier"), lambda *xs: xs),
    **{"add": xp.add, "add_any": xp.add, "sub": xp.subtract, "div": _divide, "rem": xp.fmod},
    **{"max": xp.maximum, "min": xp.minimum, "is_finite": xp.isfinite, "not": xp.invert},
    **{"and": xp.bitwise_and, "or": xp.bitwise_or, "xor": xp.bitwise_xor, "select_n": _select},
    **{"lt_to": xp.less, "le_to": xp.less_equal, "eq_to": xp.equal, "shift_left": xp.left_shift},
    **{"shift_right_arithmetic": xp.right_shift, "logistic": sp.expit, "erf_inv": sp.erfinv},
    **{"bessel_i0e": sp.i0e, "bessel_i1e": sp.i1e, "regularized_incomplete_beta": sp.betainc},
    "clamp": lambda low, x, high: xp.clip(x, low, high),
    "dynamic_update_slice": _update,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
}
_REDUCTIONS = {"sum": xp.sum, "prod": xp.prod, "max": xp.max, "min": xp.min}
_COMBINERS = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_RULES: dict[str, Rule] = {
    **{
        f"reduce_{name}": lambda x, axes, run=run, **_: run(x, axis=tuple(axes))
        for name, run in {**_REDUCTIONS, "and": xp.all, "or": xp.any}.items()
    },
    **{
        f"scatter_{name}": _scatter(function)
        for name, function in {**_COMBINERS, "max": np.maximum, "min": np.minimum}.items()
    },
    "computed": lambda held, aval: held.value,
    "convert_element_type": lambda x, new_dtype, **_: converted(x, new_dtype),
    "integer_pow": lambda x, y: xp.power(x, y),
    "round": _round,
    "argmax": lambda x, axes, **_: xp.argmax(x, *axes),
    "argmin": lambda x, axes, **_: xp.argmin(x, *axes),
    "cumsum": _cumulative(np.add),
    "cumprod": _cumulative(np.multiply),
    "cummax": _cumulative(np.maximum),
    "cummin": _cumulative(np.minimum),
    "sort": _sort,
    "iota": _iota,
    "empty": lambda shape, dtype, **_: np.zeros(shape, wide(dtype)),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda x, dimensions: xp.squeeze(x, tuple(dimensions)),
    "transpose": lambda x, permutation: xp.transpose(x, permutation),
    "rev": lambda x, dimensions: xp.flip(x, tuple(dimensions)),
    "tile": lambda x, reps: xp.tile(x, reps),
    "concatenate": lambda *xs, dimension: xp.concatenate(xs, dimension),
    "stack": lambda *xs, axis: xp.stack(xs, axis),
    "unstack": lambda x, axis: [x[along(axis, i)] for i in range(x.shape[axis])],
    "split": lambda x, sizes, axis: xp.split(x, np.cumsum(sizes)[:-1], axis),
    "pad": lambda x, value, padding_config: padded(x, value, padding_config),
    "slice": _slice,
    "dynamic_slice": lambda x, *starts, slice_sizes: get_item(
        xp.ravel(x), _window(x.shape, starts, slice_sizes)
    ),
    "gather": _gather,
    "scatter": _scatter(None),
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "fft": _fourier,
    "lu": _lu,
    "cholesky": lambda a: _for_each_matrix(lambda x: [call(np.linalg.cholesky, x)])(a)[0],
    "triangular_solve": lambda a, b, **how: _triangular(a, b, **how)[0],
    "custom_linear_solve": _linear_solve,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
}
