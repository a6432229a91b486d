"""From the buffers that a batch writes on a device to its rows of the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, cast

import numpy as np

from .. import ir
from ..backends.accelerator import Accelerator, ResumableProgram
from ..backends.transfers import Transfers
from ..ir import Op
from ..support.device_arrays import is_device_array

# A thread that transposes takes this many members, whose items make up a sector or two.
_MEMBERS_A_THREAD = 8
# With rows so short, a block of threads has that many between them, and a thread takes one.
_LONGEST_SHARED_ROW = 16
_FLAG = np.dtype(np.int8)


class Delivery:
    """A number that is the same for all of a batch's members, as a status is, crosses the bus once.

    Args:
        written: The buffers of the batch.
        targets: Its rows of the results, for each output that the kernel does not write in place.
        varied: The outputs that have been seen to differ, and are not compared again.
    """

    def __init__(
        self,
        runtime: Accelerator,
        transfers: Transfers,
        written: Mapping[str, Any],
        targets: Mapping[str, Any],
        member_minor: frozenset[str],
        varied: set[str],
    ) -> None:
        self._runtime, self._transfers = runtime, transfers
        self._written, self._targets = written, targets
        self._member_minor, self._varied = member_minor, varied
        self._firsts = {
            name: np.empty(1, target.dtype)
            for name, target in targets.items()
            if target.size == len(target) >= runtime.full_load // 4
            and not is_device_array(target)
            and name not in varied
        }
        self._differs = np.empty(len(self._firsts), _FLAG)

    def queue(self) -> None:
        """Queue what takes the results there. It may be done again, after a further launch."""
        for name, target in self._targets.items():
            array = self._written[name]
            if name in self._member_minor:
                is_direct = self._runtime.takes_slices and is_device_array(target)
                rows = target if is_direct else self._runtime.empty(target.shape, target.dtype)
                self._transpose(array, rows)
                array = rows
            if name in self._firsts:
                self._transfers.download(array[:1], self._firsts[name])
            elif not is_device_array(target):
                self._transfers.download(array, target)
            elif array is not target:
                self._runtime.copy(array, target)
        if self._firsts:
            self._compare()

    def complete(self) -> None:
        """After the wait for what was queued."""
        for (name, first), differs in zip(self._firsts.items(), self._differs, strict=True):
            if differs:
                self._varied.add(name)
                self._transfers.download(self._written[name], self._targets[name])
            else:
                self._targets[name].fill(first[0])

    def _transpose(self, columns: Any, rows: Any) -> None:
        count, length = len(rows), math.prod(rows.shape[1:])
        program = _program(self._runtime, _transposing, ir.Type.of(rows.dtype))
        given = {"columns": columns, "rows": rows, "count": count, "length": length}
        each = given["each"] = 1 if length <= _LONGEST_SHARED_ROW else _MEMBERS_A_THREAD
        program.queue(math.ceil(count / each) * length, given)

    def _compare(self) -> None:
        arrays = [self._written[name] for name in self._firsts]
        differs = self._runtime.empty(self._differs.shape, _FLAG)
        self._runtime.fill(differs, 0)
        given = {f"x{k}": array for k, array in enumerate(arrays)} | {"differs": differs}
        program = _program(self._runtime, _comparing, *(ir.Type.of(x.dtype) for x in arrays))
        program.queue(len(arrays[0]), given)
        self._transfers.download(differs, self._differs)


@cache
def _program(runtime: Accelerator, emit: Callable[..., None], *types: ir.Type) -> ResumableProgram:
    with ir.KernelBuilder().active() as builder, builder.start():
        emit(*types)
    return cast(ResumableProgram, runtime.compile(builder.kernel(emit.__name__)))


def _transposing(type: ir.Type) -> None:
    """Neighbours write neighbouring items, and a block reads whole sectors."""
    count, length, each = (ir.argument(name, ir.I64) for name in ("count", "length", "each"))
    tile = ir.op(Op.QUOTIENT, ir.MEMBER, length)
    item, first = ir.MEMBER - tile * length, tile * each
    for member in (first + k for k in range(_MEMBERS_A_THREAD)):
        with ir.when(member < ir.minimum(first + each, count)):
            value = ir.buffer("columns", type)[item * count + member]
            ir.buffer("rows", type, writable=True)[member * length + item] = value


def _comparing(*types: ir.Type) -> None:
    for k, type in enumerate(types):
        pair = [ir.buffer(f"x{k}", type)[index] for index in (0, ir.MEMBER)]
        with ir.when(ir.unequal(*(map(ir.bits_of, pair) if type.is_float else pair))):
            ir.buffer("differs", ir.I8, writable=True)[k] = 1
