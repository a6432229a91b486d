"""Calls of PyTorch from a model: each is run on placeholders, and its primitives are caught.

They are caught below autograd, so a derivative that the model takes arrives as primitives too.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import _decomp, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from ...support.device_arrays import to_numpy
from ..arrays.making import asarray
from ..evaluator.calls import call
from ..evaluator.containers import Stream, get_item, set_item
from ..evaluator.objects import get_attribute
from ..library.python.builtins import helper
from ..values.constants import is_concrete, nodes_in, plain, sources, specialised
from ..values.frameworks import Framework, register
from ..values.registry import implements
from ..values.storage import born, live
from ..values.symbolic import INT, NUMPY_TYPES, REAL, Scalar, Symbolic, kind_of
from ..values.trace import current, refuse
from .aten import RULES, VIEWS, numpy_type
from .crossing import Crossing, Framed, bare, for_each_option, wraps_users
from .primitives import converted, refuse_noise, refuse_primitive, wide, xp

# If the caller wants gradients, this is told of a tensor that requires one and would get none.
on_lost_gradient: ContextVar[Callable[[Any], None] | None] = ContextVar("lost", default=None)
_decomposing: ContextVar[tuple[Any, ...]] = ContextVar("decomposing", default=())

_TYPES = (torch.bool, torch.int64, torch.float64, torch.complex128)
_WIDER = {
    **dict.fromkeys((torch.float32, torch.float16, torch.bfloat16), torch.float64),
    torch.complex64: torch.complex128,
}
_REGISTERS = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = frozenset(vars(nn.Module()))


class _Placeholder(torch.Tensor):
    """A tensor with no memory.

    Attributes:
        contents: A constant or computed array.
        tracked: A tensor that it is computed from, and whose gradient would be lost.
    """

    contents: Any
    tracked: Any
    __module__ = "torch"  # It is PyTorch's to the evaluator, which holds a `Tensor` in its place.
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, contents: Any, tracked: Any = None) -> Any:
        kind = kind_of(contents)
        contents = xp.asarray(contents, NUMPY_TYPES[kind])
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, contents.shape, dtype=_TYPES[kind], device=torch.device("cpu")
        )
        tensor.contents, tensor.tracked = contents, tracked if kind >= REAL else None
        return tensor

    def __init__(self, contents: Any, tracked: Any = None) -> None:
        pass

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<computed tensor of shape {tuple(self.shape)}>"

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return _primitive(func, args, kwargs or {})


class Tensor(Framed):
    """`tensor` is a placeholder, or what one of `torch.func`'s transformations has made of one."""

    __slots__ = ("original", "tensor")

    def __init__(self, tensor: Any, original: Any = None) -> None:
        self.tensor, self.original = tensor, original

    @property
    def contents(self) -> Any:  # type: ignore[override]
        if type(self.tensor) is not _Placeholder:
            refuse(
                "a tensor is used as a Python number or a NumPy array inside a function that"
                " `torch.func` transforms",
                "Use PyTorch's functions there, and `torch.where` for a branch",
            )
        if self.tensor.tracked is not None and (report := on_lost_gradient.get()):
            report(self.tensor.tracked)
        return self.tensor.contents

    def real_type(self) -> type:
        return torch.Tensor

    def constant(self, plain: Callable[[Any], Any]) -> Any:
        numbers = plain(getattr(self.tensor, "contents", Symbolic()))
        if self.original is not None and live(self.tensor.contents) is self.tensor.contents:
            return self.original
        return TORCH.array(numbers if self.tensor.tracked is None else plain(self.contents))

    def item(self, key: Any) -> Any:
        if _has_computed_position(key):
            return self.holding(get_item(self.contents, _bare_key(key)))
        return super().item(key)

    def special(self, name: str) -> Any:
        def write(key: Any, value: Any) -> None:
            if _has_computed_position(key):
                set_item(self.contents, _bare_key(key), bare(value))
            else:
                TORCH.call(operator.setitem, self, key, value)

        if name == "__setattr__":
            return functools.partial(TORCH.call, _set_flag, self)
        return write if name == "__setitem__" else super().special(name)

    def attribute(self, name: str) -> Any:
        if name == "numpy":
            return helper(lambda force=False: self.tensor.contents if force else self.contents)
        if name == "shape":
            return self.tensor.shape
        if name == "data":
            return TORCH.call(torch.detach, self)
        return super().attribute(name)


def _set_flag(tensor: Any, name: str, value: Any) -> None:
    if name != "requires_grad":
        refuse(f"a tensor's `.{name}` cannot be assigned to in a model", "Make a new tensor")
    tensor.requires_grad = value


def _has_computed_position(key: Any) -> bool:
    """PyTorch would ask for the value of such an index, where NumPy's rules give the same."""
    parts = (x for x in (key if type(key) is tuple else (key,)) if type(x) in (Tensor, Scalar))
    numbers = [bare(x) for x in parts if not get_attribute(x, "ndim")]
    return any(kind_of(x) is INT and not specialised(x)[0] for x in numbers)


def _bare_key(key: Any) -> Any:
    return tuple(map(bare, key)) if type(key) is tuple else bare(key)


def _placeholder(tensor: Any) -> _Placeholder:
    return tensor if type(tensor) is _Placeholder else TORCH.adopted(tensor).tensor


def _primitive(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    current().spend()
    name = func.overloadpacket.__name__
    with _Caught():
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
    if torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name:
        refuse_noise(f"torch.{name}")
    if func._schema.is_mutable and (name.endswith("_") or "out" in kwargs):
        return _in_place(name.removesuffix("_"), func, args, kwargs)
    return _pure(name, func, args, kwargs)


def _in_place(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    target = kwargs.pop("out") if "out" in kwargs else args[0]
    if name in VIEWS:
        reshaped = _placeholder(target)
        reshaped.contents = _pure(name, None, args, kwargs).contents
        with torch._C._DisableTorchDispatch():
            return func(reshaped, *args[1:], **kwargs)
    if name in RULES:
        result = _pure(name, None, args, kwargs)
    else:
        with _Caught():
            result = getattr(torch.ops.aten, name)(*args, **kwargs)
    written = _placeholder(target)
    set_item(written.contents, ..., result.contents)
    written.tracked = written.tracked if result.tracked is None else result.tracked
    return target


def _pure(name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = pytree.tree_map_only(torch.Tensor, _placeholder, (args, kwargs))
    tensors = [x for x in pytree.tree_leaves((args, kwargs)) if type(x) is _Placeholder]
    tracked = next((x.tracked for x in tensors if x.tracked is not None and name != "detach"), None)
    is_aten = getattr(func, "namespace", "aten") == "aten" or name == "convert_element_type"
    rule = (VIEWS.get(name) or RULES.get(name)) if is_aten else None
    if rule is not None and tensors:
        args, kwargs = pytree.tree_map_only(
            _Placeholder, lambda x: live(x.contents), (args, kwargs)
        )
        result = rule(*args, **kwargs)
        if name in ("_local_scalar_dense", "_has_same_storage_numel"):
            return result
    elif not getattr(func, "is_view", False) and all(is_concrete(x.contents) for x in tensors):
        args, kwargs = pytree.tree_map_only(
            _Placeholder, lambda x: TORCH.array(plain(x.contents)[1]), (args, kwargs)
        )
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        result = func(*args, **kwargs)
        if getattr(result, "dtype", None) in _WIDER and name in _FACTORIES:
            result = func(*args, **{**kwargs, "dtype": _WIDER[result.dtype]})
        return pytree.tree_map_only(
            torch.Tensor, lambda x: _Placeholder(born(np.array(TORCH.numbers(x))), tracked), result
        )
    else:
        return _decomposed(func, args, kwargs)

    def made(x: Any) -> Any:
        is_new = type(x) is np.ndarray and x.base is None and name not in VIEWS
        return x if x is None else _Placeholder(born(x) if is_new else x, tracked)

    return type(result)(map(made, result)) if isinstance(result, list | tuple) else made(result)


def _decomposed(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """PyTorch writes most of its primitives in terms of a few others."""
    rule, open_ = _decomp.decomposition_table.get(func), _decomposing.get()
    rule = getattr(func, "impl_aten", None) if func.namespace == "prims" else rule
    if rule is None or func in open_:
        refuse_primitive("PyTorch", (*open_, func)[0].overloadpacket.__name__)
    token = _decomposing.set((*open_, func))
    try:
        with _Caught():
            return rule(*args, **kwargs)
    finally:
        _decomposing.reset(token)


class _Caught(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it imports it, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _primitive(func, args, kwargs or {})


class _InDouble(TorchFunctionMode):
    """Runs code in 64 bits on the host, whatever its tensors. `lent` replaces some, by `id`."""

    def __init__(self, lent: Mapping[int, Any]) -> None:
        super().__init__()
        self._lent = lent

    def _widened(self, x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            x = self._lent.get(id(x), x)
            x = x.to(_WIDER[x.dtype]) if x.dtype in _WIDER else x
            return x.cpu() if x.device.type != "cpu" else x
        return _WIDER.get(x, x) if isinstance(x, torch.dtype) else x

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("float", "half", "bfloat16"):
            func = torch.Tensor.double
        is_written = name in ("__setitem__", "__set__") or (name[-1:] == "_" != name[-2:-1])
        kept = args[:1] if is_written and id(args[0]) not in self._lent else ()
        args, kwargs = pytree.tree_map(self._widened, (args[len(kept) :], kwargs or {}))
        result = func(*kept, *args, **kwargs)
        if kept or not isinstance(result, torch.Tensor) or result.dtype not in _WIDER:
            return result
        if name in _FACTORIES:
            return func(*args, **{**kwargs, "dtype": _WIDER[result.dtype]})
        return result.to(_WIDER[result.dtype])


# These would round their arguments to the default type.
_FACTORIES = frozenset(
    {"tensor", "as_tensor", "asarray", "scalar_tensor", "full", "arange", "linspace", "logspace"}
)


def _for_torch(value: Any) -> Any:
    if type(value) is Tensor:
        return value.tensor
    if isinstance(value, type | np.dtype | np.generic):
        return value
    return _Placeholder(live(asarray(value) if isinstance(value, Framed) else value))


def _require_tensor(function: Any, first: Any) -> None:
    """PyTorch takes no NumPy array. Its error here has the model read again, with tensors."""
    for x in live(first) if isinstance(first, list | tuple) else [first]:
        if isinstance(x, Symbolic) and type(x) is not Tensor and sources(nodes_in(x)) is None:
            name = getattr(function, "__name__", type(function).__name__)
            raise TypeError(f"`{name}` takes a tensor, not NumPy's or Python's numbers")


def _has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


class _Torch(Framework):
    name = "PyTorch"
    packages = frozenset({"torch"})
    managers = (torch.no_grad, torch.enable_grad, torch.set_grad_enabled, torch.inference_mode)
    has_autograd = True

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def is_module(self, value: Any) -> bool:
        return isinstance(value, nn.Module)

    def is_tracked(self, array: Any) -> bool:
        return array.requires_grad and on_lost_gradient.get() is not None

    def members(self, module: Any) -> dict[str, Any]:
        found = {name: x for each in _REGISTERS for name, x in vars(module)[each].items()}
        return found | {name: x for name, x in vars(module).items() if name not in _BOOKKEEPING}

    def is_registered(self, module: Any, name: str) -> bool:
        return any(name in vars(module)[each] for each in _REGISTERS)

    def unwrapped(self, function: Any) -> Any:
        if isinstance(function, nn.Module):
            if _has_hooks(function):
                return function
            forward = getattr(function, "_orig_mod", function).forward
            return forward if wraps_users(getattr(forward, "__func__", forward)) else function
        return getattr(function, "_torchdynamo_orig_callable", function)

    def numbers(self, array: Any) -> Any:
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            array = torch.zeros_like(array) if array._is_zerotensor() else array.detach()
            values = to_numpy(array if array.layout is torch.strided else array.to_dense())
        return values.astype(wide(values.dtype), copy=False)

    def adopted(self, array: Any) -> Any:
        if type(array) is _Placeholder or torch._C._functorch.is_functorch_wrapped_tensor(array):
            return Tensor(array)
        known = current().adopted
        if id(array) not in known:
            tracked = array if self.is_tracked(array) else None
            tensor = _Placeholder(self.numbers(array), tracked)
            known[id(array)] = (array, Tensor(tensor, array))
        if array.dtype not in _TYPES:
            live(array)  # Its copy would not see a write to the memory by another name.
        return known[id(array)][1]

    def holding(self, contents: Any) -> Tensor:
        current().frameworks.add(self)
        return Tensor(_Placeholder(contents))

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (result := for_each_option(self, function, args, kwargs)) is not NotImplemented:
            return result
        if (inner := self.unwrapped(function)) is not function:
            return call(inner, *args, **kwargs)
        is_chain = getattr(type(function), "forward", None) is nn.Sequential.forward
        if is_chain and not _has_hooks(function):
            # A layer may be the user's own, whose code is then read.
            return functools.reduce(lambda x, layer: call(layer, x), function, *args)
        if (
            args
            and not current().has_tensors
            and getattr(function, "__module__", "") != "_operator"
        ):
            _require_tensor(function, args[0])
        try:
            return _run(function, args, kwargs)
        except TypeError:
            # A function may take a number and no tensor, and one in `args` can be a constant.
            given = [specialised(x) if type(x) is not Tensor else (False, x) for x in args]
            named = {k: specialised(x) for k, x in kwargs.items() if type(x) is not Tensor}
            return _run(
                function,
                [new if known else old for old, (known, new) in zip(args, given, strict=True)],
                kwargs | {name: x for name, (known, x) in named.items() if known},
            )

    def array(self, numbers: Any) -> Any:
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            return torch.from_numpy(np.array(numbers, wide(np.asarray(numbers).dtype)))

    def rehearsed(self, action: Callable[[], Any], lent: Mapping[int, Any]) -> Any:
        with torch.enable_grad(), _InDouble(lent):
            return action()


def _run(function: Any, args: Any, kwargs: Any) -> Any:
    current().origins.append(current().builder.origin)
    function, args, kwargs = Crossing(TORCH, _for_torch)((function, tuple(args), kwargs))
    try:
        with np.errstate(all="ignore"), torch.enable_grad(), _Caught(), _InDouble({}):
            result = function(*args, **kwargs)
    except RuntimeError as error:
        if isinstance(error, RecursionError):
            raise
        # It is the model's own error, as a mismatch of shapes is in NumPy.
        raise ValueError(str(error)) from error
    if isinstance(result, Iterator):
        return Stream(list(result))
    if isinstance(result, torch.Size):
        return result
    return pytree.tree_map_only(torch.Tensor, TORCH.adopted, result)


TORCH = Tensor.framework = _Torch()
register(TORCH)


def _made(data: Any, dtype: Any = None, *, shares: bool, **options: Any) -> Any:
    """A tensor of numbers, nested lists, NumPy's arrays or other tensors."""
    if type(data) is Tensor:
        tensor = data if shares else TORCH.call(torch.clone, TORCH.call(torch.detach, data))
        tensor = tensor if dtype is None else tensor.attribute("to")(dtype)
    else:
        contents = xp.asarray(data) if shares else xp.array(data)
        is_same = dtype is None or wide(numpy_type(dtype)) is NUMPY_TYPES[kind_of(contents)]
        tensor = TORCH.holding(contents if is_same else converted(contents, numpy_type(dtype)))
    return tensor.attribute("requires_grad_")() if options.get("requires_grad") else tensor


def _of_floats(*data: Any) -> Any:
    if all(type(x) in (int, torch.Size) for x in data):
        return TORCH.call(torch.zeros, *data or (0,))
    (numbers,) = data
    return _made(numbers, torch.float64, shares=False)


@implements(checkpoint, always=True)
def _checkpoint(function: Any, *args: Any, **kwargs: Any) -> Any:
    """It changes only what PyTorch keeps in memory."""
    own = {"preserve_rng_state", *inspect.signature(checkpoint).parameters}
    return call(function, *args, **{name: x for name, x in kwargs.items() if name not in own})


implements(torch.tensor, always=True)(functools.partial(_made, shares=False))
implements(torch.as_tensor, torch.asarray, torch.from_numpy, always=True)(
    functools.partial(_made, shares=True)
)
implements(torch.Tensor, torch.FloatTensor, torch.DoubleTensor, always=True)(_of_floats)
implements(torch.is_tensor, always=True)(lambda x: call(isinstance, x, torch.Tensor))
implements(torch.full_like, always=True)(
    lambda like, fill_value, dtype=None, **how: call(
        torch.full, like.shape, fill_value, dtype=dtype or like.dtype, **how
    )
)
implements(torch.full, always=True)(
    lambda size, fill_value, **how: _made(
        xp.broadcast_to(fill_value, tuple(specialised(size)[1])), shares=False, **how
    )
)
