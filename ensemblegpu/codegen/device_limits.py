"""Passes that get a kernel round a device's limits: on its textures, and on its parameters."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from .. import ir
from ..ir import Op


def axis_length(texture: str, axis: int) -> ir.Node:
    return ir.argument(f"{texture}.shape[{axis}]", ir.I64)


def packed_buffer(type: ir.Type) -> ir.Memory:
    return ir.buffer(f"arguments.{type.value}", type)


def sample_in_software(kernel: ir.Kernel, textures: Collection[str]) -> ir.Kernel:
    """Those textures become buffers of the same name, with an `axis_length` for each axis."""
    return _SoftwareSampler(textures).kernel(kernel)


def pack_arguments(kernel: ir.Kernel, packed: dict[ir.Type, list[ir.Node]]) -> ir.Kernel:
    """The listed arguments are read from the `packed_buffer` of their type instead."""
    return _Packer(packed).kernel(kernel)


class _SoftwareSampler(ir.Rewriter):
    def __init__(self, textures: Collection[str]) -> None:
        super().__init__()
        self._textures = textures

    def node(self, old: ir.Node, args: list[Any]) -> Any:
        if old.op is Op.SAMPLE and args[0].attr in self._textures:
            return _interpolate(args[0].attr, args[1:], 0, ir.const(0, ir.I64))
        return super().node(old, args)


def _interpolate(name: str, position: Sequence[ir.Node], axis: int, row: ir.Node) -> ir.Node:
    if axis == len(position):
        return ir.buffer(name, ir.F32)[row]
    length = axis_length(name, axis)
    x = ir.clamp(position[axis], 0, ir.cast(length - 1, ir.F32))
    low = ir.minimum(ir.cast(x, ir.I64), length - 1)  # As a float, the last index may round up.
    below, above = (
        _interpolate(name, position, axis + 1, row * length + index)
        for index in (low, ir.minimum(low + 1, length - 1))
    )
    return below + (x - ir.cast(low, ir.F32)) * (above - below)


class _Packer(ir.Rewriter):
    def __init__(self, packed: dict[ir.Type, list[ir.Node]]) -> None:
        super().__init__()
        self._places = {leaf: i for leaves in packed.values() for i, leaf in enumerate(leaves)}

    def leaf(self, old: ir.Node) -> ir.Node:
        return packed_buffer(old.type)[self._places[old]] if old in self._places else old
