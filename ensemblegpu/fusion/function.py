"""`elementwise`: the fused function that users call, and its pullback."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from .. import ir
from ..backends import select
from ..frontend.values import registry
from ..support.device_arrays import to_numpy
from ..support.dynamo import untraced
from .broadcast import Shape
from .launcher import ItemFailed, Launcher
from .operands import Operands, as_array, gather
from .partials import linearize, products
from .reading import Reading, check_precision, name_of, read
from .recycling import Recycler


def elementwise(f: Callable[..., Any], backend: str = "auto") -> Fused:
    """Turn a Python function of numbers into one kernel over arrays that broadcast.

    Args:
        f: Takes real numbers and returns one. It may branch and loop on them, as a model may.
        backend: As for `solve_ensemble`, except that `"auto"` runs where the arrays are.

    Returns:
        `fused`. `fused(*arrays)` gives the values. `fused.vjp(*arrays)` gives them and a function
        `pullback(cotangent)`, which returns a tuple with the gradient in each array.
    """
    return Fused(f, backend)


class Fused:
    """A scalar function that runs over arrays as one kernel. See `elementwise`."""

    def __init__(self, f: Callable[..., Any], backend: str) -> None:
        if not callable(f):
            raise TypeError(f"elementwise takes a function, not {type(f).__name__}")
        if backend != "auto":
            select(backend, None, np.float32)  # One that is unknown or missing is refused now.
        functools.update_wrapper(self, f, updated=())
        self._f = f
        self._backend = backend
        self._recycler = Recycler()

    def __reduce__(self) -> tuple[Any, ...]:
        module = sys.modules.get(self.__module__)
        is_decorator = getattr(module, getattr(self, "__qualname__", ""), None) is self
        renamed = is_decorator and isinstance(self._f, FunctionType)
        return type(self), (self._undecorated if renamed else self._f, self._backend)

    @functools.cached_property
    def _undecorated(self) -> Callable[..., Any]:
        """A copy of `f` under a name by which pickle finds it, since a decorator took its own."""
        f: Any = self._f
        copy = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        copy.__kwdefaults__, copy.__qualname__ = f.__kwdefaults__, f"{f.__name__}._undecorated"
        return copy

    @untraced
    def __call__(self, *arrays: Any) -> Any:
        return _scalar_if_0d(self._linearize(arrays, ())[0])

    @untraced
    def vjp(self, *arrays: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
        """The values, and a function from their cotangent to the gradient in each array."""
        value, pullback = self._linearize(arrays, range(len(arrays)))
        return _scalar_if_0d(value), lambda cotangent: tuple(
            map(_scalar_if_0d, pullback(cotangent))
        )

    def _linearize(
        self, arrays: Sequence[Any], wrt: Sequence[int], reading: Reading | None = None
    ) -> tuple[Any, Pullback]:
        """The values, and the pullback to the arrays at the positions `wrt`.

        Args:
            reading: Of the function as it was earlier, to be used in place of a new one.
        """
        operands = gather(arrays, self._backend)
        reading = reading or read(self._f, operands.arrays, operands.dtype)
        function, data = reading.function, reading.data
        function, partials = linearize(function, tuple(wrt)) if wrt else (function, ())
        # The value, and a partial and a gradient for each array, of this call and the last.
        self._recycler.most = 2 * (2 * len(arrays) + 1)
        launcher = Launcher(operands.runtime, operands.dtype, self._recycler)
        try:
            results = launcher.map(function, operands.arrays, operands.shape, data)
        except ItemFailed as failure:
            raise self._explain(failure.index, operands) from None
        check_precision(self._f, reading, operands.arrays, operands.dtype)
        pullback = Pullback(
            launcher,
            [each if isinstance(each, float) else results[each] for each in partials],
            [operands.arrays[i].shape for i in wrt],
            operands.shape,
            operands.on_device,
        )
        return pullback.deliver(results[0]), pullback

    def _explain(self, index: int, operands: Operands) -> ValueError:
        where = tuple(map(int, np.unravel_index(index, operands.shape)))
        arrays = (np.broadcast_to(to_numpy(array), operands.shape) for array in operands.arrays)
        items = [array[where] for array in arrays]
        call, exact = ", ".join(map(str, items)), 2 ** (np.finfo(operands.dtype).nmant + 1)
        if any(item.dtype.kind in "iu" and abs(int(item)) >= exact for item in items):
            return ValueError(
                f"{name_of(self._f)}({call}), at index {where}, fails with an integer that "
                f"{operands.dtype} does not hold exactly: keep integers below {exact:,}"
                + ", or pass float64 arrays"
                * (operands.dtype == np.float32)
            )
        return ValueError(
            f"{name_of(self._f)}({call}), at index {where}, raises an "
            "error, indexes out of range or loops without end. Call it on those numbers to see why"
        )


@registry.method(Fused, "__call__")
def _inside_a_model(fused: Fused, *arrays: Any) -> Any:
    return registry.dispatch(operator.call, np.vectorize(fused._f, otypes=[float]), *arrays)


@dataclass(frozen=True)
class Pullback:
    """Multiplies a cotangent by the partials, and sums over the axes that were broadcast.

    Attributes:
        partials: For each array, an array of the result's `shape`, or a float if it is constant.
        shapes: Those of the arrays.
    """

    launcher: Launcher
    partials: list[Any]
    shapes: list[Shape]
    shape: Shape
    on_device: bool

    @untraced
    def __call__(self, cotangent: Any) -> list[Any]:
        launcher = self.launcher
        cotangent = as_array(cotangent, "the cotangent", launcher.runtime.device.backend)
        if cotangent.shape not in (self.shape, ()):
            raise ValueError(
                f"the cotangent must be a number or have the result's shape {self.shape}, "
                f"not {cotangent.shape}"
            )
        size = math.prod(self.shape)
        live = [i for i, p in enumerate(self.partials) if size and not _is_zero(p)]
        whole = [i for i in live if math.prod(self.shapes[i]) == size]
        summed = [i for i in live if i not in whole]
        if summed:
            cotangent = launcher.expand(cotangent, self.shape)
        gradients = dict(zip(whole, self._multiply(cotangent, whole), strict=True))
        for i in summed:
            gradients[i] = launcher.sum_of_products(cotangent, self.partials[i], self.shapes[i])
        return [
            self.deliver(gradients[i].reshape(shape) if i in gradients else launcher.zeros(shape))
            for i, shape in enumerate(self.shapes)
        ]

    def deliver(self, array: Any) -> Any:
        return array if self.on_device else self.launcher.to_host(array)

    def _multiply(self, cotangent: Any, positions: list[int]) -> list[Any]:
        if not positions:
            return []
        partials = [self.partials[i] for i in positions]
        constants = tuple(each if isinstance(each, float) else None for each in partials)
        stored = [each for each in partials if not isinstance(each, float)]
        function = products(ir.Type.of(self.launcher.dtype), constants)
        return self.launcher.map(function, [cotangent, *stored], self.shape, {})


def _is_zero(partial: Any) -> bool:
    return isinstance(partial, float) and partial == 0


def _scalar_if_0d(array: Any) -> Any:
    return array[()] if isinstance(array, np.ndarray) and not array.ndim else array
