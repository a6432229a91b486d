"""PyTorch's primitives, done with NumPy. Views are NumPy's views, so writes go through them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy import linalg as scipy_linalg

from ..arrays.making import asarray
from ..evaluator.calls import call
from ..evaluator.containers import get_item, set_item
from ..values.constants import concrete, is_concrete
from ..values.storage import as_view
from ..values.symbolic import BOOL, COMPLEX, NUMPY_TYPES, kind_of
from ..values.trace import refuse
from .primitives import (
    ELEMENTWISE,
    Rule,
    along,
    converted,
    correlated,
    fft,
    linalg,
    padded,
    refuse_primitive,
    sp,
    xp,
)

_NARROW = {torch.uint8: np.uint8, torch.int8: np.int8, torch.int16: np.int16}


def numpy_type(dtype: torch.dtype) -> Any:
    if dtype.is_floating_point or dtype.is_complex:
        return complex if dtype.is_complex else float
    return bool if dtype is torch.bool else _NARROW.get(dtype, int)


def _copy(x: Any, dtype: Any = None, *_: Any, **__: Any) -> Any:
    return converted(x, numpy_type(dtype)) if isinstance(dtype, torch.dtype) else xp.array(x)


def _filled(like: Any, shape: Any, value: Any, dtype: Any = None, **_: Any) -> Any:
    kind = NUMPY_TYPES[kind_of(like)] if dtype is None else numpy_type(dtype)
    return converted(xp.broadcast_to(value, tuple(shape)), kind)


def _axes(x: Any, dim: Any) -> Any:
    if dim is None or not np.size(dim) or not x.ndim:
        return None
    return dim if isinstance(dim, int) else tuple(dim)


def _reduction(function: Rule) -> Rule:
    def run(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        x = x if dtype is None else _copy(x, dtype)
        return function(x, axis=_axes(x, dim), keepdims=keepdim)

    return run


def _extreme(name: str) -> Rule:
    value, place = (_reduction(getattr(xp, each)) for each in (name, f"arg{name}"))

    def run(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, int):
            return value(x, dim, keepdim), place(x, dim, keepdim)
        return value(x) if dim is None else getattr(xp, f"{name}imum")(x, dim)

    return run


def _variance(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    ddof = 1 if correction is None else correction
    return xp.var(x, axis=_axes(x, dim), ddof=ddof, keepdims=keepdim)


def _norm(x: Any, order: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    sizes, total = xp.abs(x) if order != 2 or kind_of(x) is COMPLEX else x, _reduction(xp.sum)
    if np.isinf(order):
        return _reduction(xp.max if order > 0 else xp.min)(sizes, dim, keepdim)
    if not order:
        return 1.0 * total(x != 0, dim, keepdim)
    powers = total(sizes**order, dim, keepdim)
    return xp.sqrt(powers) if order == 2 else powers ** (1 / order)


def _scaled(x: Any, factor: Any) -> Any:
    return x if is_concrete(factor) and factor == 1 else xp.multiply(factor, x)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return xp.divide(a, b)
    return xp.floor_divide(a - xp.fmod(a, b) if rounding_mode == "trunc" else a, b)


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    return xp.clip(x, min, max)


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return xp.where(x * beta > threshold, x, xp.logaddexp(x * beta, 0.0) / beta)


def _slice(x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    return x[along(dim % x.ndim, slice(start, end, step))]


def _split(x: Any, sizes: Any, dim: int = 0) -> list[Any]:
    ends = (
        range(0, x.shape[dim] + sizes, sizes) if isinstance(sizes, int) else np.cumsum([0, *sizes])
    )
    return [_slice(x, dim, int(start), int(end)) for start, end in itertools.pairwise(ends)]


def _squeeze(x: Any, dim: Any = None) -> Any:
    axes = range(x.ndim) if dim is None or not x.ndim else np.atleast_1d(dim).astype(int).tolist()
    return xp.squeeze(x, tuple(i for i in axes if x.shape[i] == 1))


def _expand(x: Any, size: Sequence[int], **_: Any) -> Any:
    own = (1,) * (len(size) - x.ndim) + x.shape
    return xp.broadcast_to(x, tuple(n if m == -1 else m for n, m in zip(own, size, strict=True)))


def _cat(parts: Sequence[Any], dim: int = 0) -> Any:
    return xp.concatenate([x for x in parts if x.shape != (0,)] or parts, dim)


def _key(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else each for each in indices)


def _has_computed_mask(indices: Sequence[Any]) -> bool:
    return any(x is not None and kind_of(x) is BOOL and not is_concrete(x) for x in indices)


def _refuse_mask() -> None:
    refuse(
        "a tensor is indexed by a computed mask, so the length of the result is not constant",
        "Use `torch.where(mask, a, b)`",
    )


def _index(x: Any, indices: Sequence[Any]) -> Any:
    if _has_computed_mask(indices):
        _refuse_mask()
    return xp.array(get_item(x, _key(indices)))


def _index_put(x: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    if _has_computed_mask(indices) and values.size > 1:
        _refuse_mask()
    result = xp.array(x)
    if accumulate:
        call(np.add.at, result, _key(indices), values)
    else:
        set_item(result, _key(indices), get_item(values, ()))
    return result


def _picked(index: Any, dim: int) -> list[Any]:
    """The indices with which `gather` and `scatter` reach their items."""
    indices = list(np.indices(index.shape, sparse=True))
    indices[dim] = index
    return indices


def _scatter(x: Any, dim: int, index: Any, values: Any, *, accumulate: bool = False) -> Any:
    values = values[tuple(map(slice, index.shape))] if np.ndim(values) else xp.asarray(values)
    return _index_put(x, _picked(index, dim), values, accumulate)


def _index_add(x: Any, dim: int, index: Any, values: Any, alpha: Any = 1) -> Any:
    return _index_put(x, [*[None] * (dim % x.ndim), index], _scaled(values, alpha), True)


def _placed(view: Rule) -> Rule:
    """The rule that writes where another one reads."""

    def run(x: Any, values: Any, *args: Any) -> Any:
        result = xp.array(x)
        set_item(view(result, *args), ..., values)
        return result

    return run


def _select(x: Any, dim: int, index: Any) -> Any:
    return get_item(x, along(dim % x.ndim, index))


def _sort(x: Any, dim: int = -1, descending: bool = False, **_: Any) -> Any:
    sign = -1 if descending else 1
    return sign * xp.sort(sign * x, dim), xp.argsort(sign * x, dim, kind="stable")


def _searchsorted(knots: Any, x: Any, *, right: bool = False, side: Any = None, **_: Any) -> Any:
    return xp.searchsorted(knots, x, side=side or ("right" if right else "left"))


def _pad(x: Any, pad: Sequence[int], value: Any = 0) -> Any:
    ends = [(before, after, 0) for before, after in zip(pad[::2], pad[1::2], strict=True)]
    return xp.array(padded(x, value, [(0, 0, 0)] * (x.ndim - len(ends)) + ends[::-1]))


def _convolution(x: Any, weights: Any, bias: Any, *how: Any) -> Any:
    stride, padding, dilation = (list(np.broadcast_to(each, x.ndim - 2)) for each in how[:3])
    if how[3]:
        refuse_primitive("PyTorch", "a transposed convolution")
    x = padded(x, 0.0, [(0, 0, 0), (0, 0, 0), *((n, n, 0) for n in padding)])
    result = correlated(x, weights, stride, dilation, how[5])
    return result if bias is None else result + xp.reshape(bias, (-1, *[1] * len(stride)))


def _product(*ranks: int) -> Rule:
    def run(a: Any, b: Any) -> Any:
        if (a.ndim, b.ndim) != ranks:
            raise ValueError(f"this product takes tensors with {ranks[0]} and {ranks[1]} axes")
        return xp.matmul(a, b)

    return run


def _add_product(x: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    return _scaled(x, beta) + _scaled(xp.matmul(a, b), alpha)


def _solve(a: Any, b: Any, left: bool = True, **_: Any) -> Any:
    if not left:
        refuse_primitive("PyTorch", "linalg.solve with left=False")
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    x = linalg.solve(a, b[..., None])[..., 0] if is_vector else linalg.solve(a, b)
    return x, *_no_factors(a), np.zeros(a.shape[:-2], int)


def _no_factors(a: Any) -> tuple[Any, Any]:
    """Only PyTorch's own derivatives use the factors, with a primitive that is refused."""
    return a * np.nan, np.zeros(a.shape[:-1], int)


def _fourier(name: str, is_forward: bool, x: Any, dim: Any, scaling: int, size: Any = None) -> Any:
    norm = ("backward", "ortho", "forward")[scaling if is_forward else 2 - scaling]
    sizes = [x.shape[i] for i in dim[:-1]] + [size or x.shape[dim[-1]]]
    return getattr(fft, name)(x, sizes, tuple(dim), norm)


def _number(x: Any) -> Any:
    return concrete(call(np.ndarray.item, x), "a tensor that PyTorch's own code takes as a number")


def _read_only(copy: Any, source: Any) -> Any:
    """A copy where PyTorch has a view. A write that would show the difference is refused."""
    as_view(copy := asarray(copy), source)
    return copy


def _unfold(x: Any, dim: int, size: int, step: int) -> Any:
    windows = np.add.outer(np.arange(0, x.shape[dim] - size + 1, step), np.arange(size))
    return _read_only(xp.moveaxis(xp.take(x, windows, dim), dim % x.ndim + 1, -1), x)


def _same(x: Any, *_: Any, **__: Any) -> Any:
    return x


# They give views of their first operand, so they are never left to PyTorch, even for constants.
VIEWS: dict[str, Rule] = {
    **dict.fromkeys(("alias", "detach", "lift_fresh"), _same),
    **dict.fromkeys(("view", "_unsafe_view"), lambda x, size: xp.reshape(x, tuple(size))),
    "select": _select,
    "slice": _slice,
    "split": _split,
    "split_with_sizes": _split,
    "unbind": lambda x, dim=0: [_select(x, dim, i) for i in range(x.shape[dim])],
    "squeeze": _squeeze,
    "unsqueeze": xp.expand_dims,
    "expand": _expand,
    "t": xp.transpose,
    "permute": xp.transpose,
    "transpose": lambda x, first, second: xp.swapaxes(x, first, second) if x.ndim else x,
    "diagonal": xp.diagonal,
    "_conj": xp.conj,
    "view_as_real": lambda x: _read_only(xp.stack([xp.real(x), xp.imag(x)], -1), x),
    "view_as_complex": lambda x: _read_only(x[..., 0] + 1j * x[..., 1], x),
    "unfold": _unfold,
}
_SPECIAL = ("erfcx", "ndtr", "ndtri", "log_ndtr", "entr", "xlog1py", "i0e", "i1", "i1e")
_FILLS = {"zeros": 0, "empty": 0, "ones": 1}
RULES: dict[str, Rule] = {
    **ELEMENTWISE,
    **{f"special_{name}": getattr(sp, name) for name in _SPECIAL},
    **{name: _reduction(getattr(xp, name)) for name in ("sum", "prod", "mean", "any", "all")},
    **{name: _reduction(getattr(xp, name)) for name in ("amax", "amin", "argmax", "argmin")},
    **{name: getattr(xp, name) for name in ("dot", "flip", "tril", "triu", "trace", "where")},
    **{"mm": _product(2, 2), "mv": _product(2, 1), "bmm": _product(3, 3)},
    **dict.fromkeys(("addmm", "addmv", "baddbmm", "_sparse_addmm"), _add_product),
    **dict.fromkeys(("clone", "_to_copy", "convert_element_type"), _copy),
    **{
        f"{name}_like": lambda x, fill=fill, **how: _filled(x, x.shape, fill, **how)
        for name, fill in _FILLS.items()
    },
    **{
        f"new_{name}": lambda x, size, fill=fill, **how: _filled(x, size, fill, **how)
        for name, fill in _FILLS.items()
    },
    "full_like": lambda x, value, **how: _filled(x, x.shape, value, **how),
    "new_full": _filled,
    "fill": lambda x, value: _filled(x, x.shape, value),
    "copy": lambda x, value, *_: _filled(x, x.shape, value),
    "zero": lambda x: _filled(x, x.shape, 0),
    "add": lambda a, b, alpha=1: xp.add(a, _scaled(b, alpha)),
    "sub": lambda a, b, alpha=1: xp.subtract(a, _scaled(b, alpha)),
    "rsub": lambda a, b, alpha=1: xp.subtract(b, _scaled(a, alpha)),
    "div": _divide,
    "floor_divide": xp.floor_divide,
    "reciprocal": lambda x: xp.divide(1.0, x),
    "round": lambda x, decimals=0: xp.round(x, decimals),
    **{"sgn": xp.sign, "bitwise_not": xp.invert, "sigmoid": sp.expit, "erfinv": sp.erfinv},
    **{"i0": sp.i0, "xlogy": sp.xlogy, "sinc": xp.sinc, "conj_physical": xp.conj},
    **{"clamp": _clamp, "clamp_min": xp.maximum, "clamp_max": xp.minimum},
    "relu": lambda x: xp.maximum(x, 0),
    "softplus": _softplus,
    "_softmax": lambda x, dim, _: sp.softmax(x, dim),
    "_log_softmax": lambda x, dim, _: sp.log_softmax(x, dim),
    "logsumexp": _reduction(sp.logsumexp),
    "masked_fill": lambda x, mask, value: xp.where(mask, _filled(x, (), value), x),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "var": _variance,
    "std": lambda *args, **how: xp.sqrt(_variance(*args, **how)),
    "linalg_vector_norm": _norm,
    "cumsum": lambda x, dim, dtype=None: xp.cumsum(_copy(x, dtype), dim),
    "cumprod": lambda x, dim, dtype=None: xp.cumprod(_copy(x, dtype), dim),
    "sort": _sort,
    "searchsorted": _searchsorted,
    "bucketize": lambda x, knots, **how: _searchsorted(knots, x, **how),
    "cat": _cat,
    "stack": xp.stack,
    "repeat": xp.tile,
    "roll": lambda x, shifts, dims=(): xp.roll(x, tuple(shifts), tuple(dims) or None),
    "constant_pad_nd": _pad,
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_index_put_impl"), lambda *args: _index_put(*args[:4])),
    "index_select": lambda x, dim, index: xp.take(x, xp.ravel(index), dim),
    "index_add": _index_add,
    "gather": lambda x, dim, index, **_: _index(x, _picked(index, dim)),
    "scatter": _scatter,
    "scatter_add": lambda *args: _scatter(*args, accumulate=True),
    "select_scatter": _placed(_select),
    "slice_scatter": _placed(_slice),
    "select_backward": lambda x, size, *key: _placed(_select)(_filled(x, size, 0), x, *key),
    "slice_backward": lambda x, size, *key: _placed(_slice)(_filled(x, size, 0), x, *key),
    "convolution": _convolution,
    "linalg_cross": lambda a, b, dim=-1: xp.cross(a, b, axis=dim),
    "_linalg_solve_ex": _solve,
    "linalg_inv_ex": lambda a, **_: (linalg.inv(a), np.zeros(a.shape[:-2], int)),
    "_linalg_det": lambda a: (linalg.det(a), *_no_factors(a)),
    "linalg_matrix_exp": lambda a: call(scipy_linalg.expm, a),
    "_linalg_check_errors": lambda *_, **__: None,
    "_fft_r2c": lambda x, dim, n, half: _fourier("rfftn" if half else "fftn", True, x, dim, n),
    "_fft_c2r": lambda *args: _fourier("irfftn", False, *args),
    "_fft_c2c": lambda x, dim, n, on: _fourier("fftn" if on else "ifftn", on, x, dim, n),
    "polar": lambda size, angle: size * xp.exp(1j * angle),
    "linalg_cholesky_ex": lambda a, upper=False, **_: (
        xp.conj(xp.swapaxes(linalg.cholesky(a), -1, -2)) if upper else linalg.cholesky(a),
        np.zeros(a.shape[:-2], int),
    ),
    "_cdist_forward": lambda a, b, order, _: _norm(a[..., None, :] - b[..., None, :, :], order, -1),
    "_has_same_storage_numel": lambda a, b: a.size == b.size,
    "_local_scalar_dense": _number,
}
