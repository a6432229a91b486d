"""Runs a fused function's kernels on one device, each as a single launch over whole arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .. import ir
from ..backends import Runtime
from ..backends.accelerator import Accelerator
from ..execution.job import Job
from ..execution.programs import compiled_for
from ..support.frozen import copy_of
from .broadcast import Grid, Shape, merge_axes
from .kernels import FAILURE, FOLD, fold_kernel, map_kernel
from .partials import products
from .recycling import Recycler


class ItemFailed(Exception):
    """The function has failed at the item with this flat index."""

    def __init__(self, index: int) -> None:
        self.index = index


@dataclass(frozen=True)
class Launcher:
    """Takes arrays from anywhere, and gives contiguous ones of its own device and dtype."""

    runtime: Runtime
    dtype: np.dtype[Any]
    recycler: Recycler

    def map(
        self, function: ir.Function, operands: Sequence[Any], shape: Shape, data: Mapping[str, Any]
    ) -> list[Any]:
        """The function's real results over operands that broadcast to `shape`.

        Args:
            data: The function's own leaves, by name.
        """
        results = [self._empty(shape) for each in function.results if each.type.is_float]
        if 0 in shape:
            return results
        operands = [_without_repeats(each) for each in operands]
        extents, spans = merge_axes(shape, [each.shape for each in operands])
        grid = Grid.of(extents, self.runtime.uses_host_memory)
        given = {**data, **grid.arguments(extents)}
        key = (function, grid, spans)
        self._run(key, lambda: map_kernel(function, grid, spans), operands, results, given)
        return results

    def expand(self, array: Any, shape: Shape) -> Any:
        """The array, or if it is a number its repeats, on the device."""
        if array.shape == shape:
            return self.runtime.to_device(array, self.dtype)
        return self.map(products(ir.Type.of(self.dtype), (1.0,)), [array], shape, {})[0]

    def sum_of_products(self, cotangent: Any, factor: Any, shape: Shape) -> Any:
        """`cotangent * factor`, summed over the axes along which `shape` is broadcast to them."""
        constant = isinstance(factor, float)
        function = products(ir.Type.of(self.dtype), (factor if constant else None,))
        operands = [cotangent] if constant else [cotangent, factor]
        merged, (kept,) = merge_axes(cotangent.shape, [shape])
        extents = list(merged)
        for axis in sorted(range(len(extents)), key=lambda axis: -extents[axis]):
            while not kept[axis] and extents[axis] > 1:
                operands = [self._fold(function, operands, extents, axis)]
                function = products(ir.Type.of(self.dtype), (1.0,))
                extents[axis] = math.ceil(extents[axis] / FOLD)
        return operands[0]

    def zeros(self, shape: Shape, dtype: np.dtype[Any] | None = None) -> Any:
        dtype = self.dtype if dtype is None else dtype
        if not isinstance(self.runtime, Accelerator):
            return np.zeros(shape, dtype)
        array = self.runtime.empty(shape, dtype)
        self.runtime.fill(array, 0)
        self.runtime.synchronize()
        return array

    def to_host(self, array: Any) -> np.ndarray:
        if not isinstance(self.runtime, Accelerator):
            return array
        host = self.runtime.empty_on_host(array.shape, array.dtype)
        self.runtime.to_host(array, host)
        return host

    def _empty(self, shape: Shape) -> Any:
        source = self.recycler if self.runtime.uses_host_memory else self.runtime
        return source.empty(shape, self.dtype)

    def _place(self, array: Any, dtype: np.dtype[Any]) -> Any:
        if self.runtime.uses_host_memory and array.dtype == dtype and array.flags.c_contiguous:
            return array
        with np.errstate(over="ignore"):
            move = partial(self.runtime.to_device, array, dtype)
            return copy_of(array, (self.runtime, dtype), move)

    def _fold(
        self, function: ir.Function, operands: list[Any], extents: list[int], axis: int
    ) -> Any:
        inner, pieces = math.prod(extents[axis + 1 :]), math.ceil(extents[axis] / FOLD)
        shape = (math.prod(extents[:axis]), pieces * inner)
        grid = Grid.of(shape, self.runtime.uses_host_memory)
        given = grid.arguments(shape)
        given.update(length=extents[axis] * inner, terms=math.ceil(extents[axis] / pieces))
        # Not from the recycler, which keeps blocks of one size.
        result = self.runtime.empty(shape, self.dtype)
        self._run((function, grid), lambda: fold_kernel(function, grid), operands, [result], given)
        return result

    def _run(
        self,
        key: Hashable,
        build: Callable[[], ir.Kernel],
        operands: Sequence[Any],
        results: Sequence[Any],
        given: Mapping[str, Any],
    ) -> None:
        (compiled,) = compiled_for(Job(key, build, {}, {}, {}), [self.runtime], None)
        arguments = {**given, **compiled.data}
        arguments.update((f"operand{i}", each) for i, each in enumerate(operands))
        for name, dtype in compiled.buffers.items():
            if name in arguments:
                arguments[name] = self._place(arguments[name], dtype)
        arguments.update((f"result{i}", each) for i, each in enumerate(results))
        can_fail = FAILURE.attr in compiled.buffers
        if can_fail:
            arguments[FAILURE.attr] = self.zeros((1,), FAILURE.type.dtype)
        compiled.program.run(results[0].size, arguments)
        if can_fail and (failure := int(self.to_host(arguments[FAILURE.attr])[0])):
            raise ItemFailed(failure - 1)


def _without_repeats(array: Any) -> Any:
    """A view in which the axes that were made by broadcasting have one item."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None if stride else 1) for stride in array.strides)]
