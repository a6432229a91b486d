"""`Table` inside a model."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ... import ir
from ...ir import Node
from ...ir.core.continuity import marked
from ...support.frozen import freeze
from ...table import Table
from ..values.registry import method
from ..values.symbolic import Scalar
from ..values.trace import current
from .numerics.lookup import Axis, Pieces, at_each, gather, gauged, linear, step, tensor_spline

# Beyond this a float32 position no longer resolves the 256 parts of a cell.
_LONGEST_TEXTURE_AXIS = 2**16


def _spline(fitted: Any, *, clamp: bool) -> Callable[..., Any]:
    """One axis gets polynomial pieces, which are quicker; more would multiply their memory."""
    from scipy.interpolate import BSpline

    if len(fitted.t) > 1:
        knots = [freeze(np.array(t)) for t in fitted.t]
        return tensor_spline(knots, freeze(np.array(fitted.c, order="C")), fitted.k, clamp=clamp)
    return partial(Pieces.of_spline(BSpline(fitted.t[0], fitted.c, fitted.k[0])).at, clamp=clamp)


class _Prepared:
    """What is worked out from a table's data once, so that no later solve looks at it."""

    def __init__(self, table: Table) -> None:
        self.axes = [Axis(axis) for axis in table._axes]
        self.values, self.method, self.outside = table._values, table._method, table._outside
        self.fits_texture = max(self.values.shape) <= _LONGEST_TEXTURE_AXIS
        if self.method in ("previous", "nearest"):
            self.edges = [Axis(edges) for edges in table._edges]
        elif self.method == "cubic":
            self.spline = _spline(table._spline, clamp=self.outside == "clamp")

    @cached_property
    def texels(self) -> np.ndarray:
        return freeze(self.values.astype(np.float32))

    def at(self, point: tuple[Node, ...], texture: bool) -> Any:
        located = list(zip(self.axes, point, strict=True))
        if self.outside == "wrap":
            located = [(axis, axis.wrapped(x)) for axis, x in located]
        elif self.outside == "error":
            for axis, x in located:
                current().fail(axis.outside(x), ValueError)
        if self.method == "cubic":
            return self.spline(*(x for _, x in located))
        if self.method != "linear":
            side = "right" if self.method == "previous" else "left"
            pairs = zip(self.edges, located, strict=True)
            return gather([step(edges.count(x, side), x) for edges, (_, x) in pairs], self.values)
        if texture and self.fits_texture and self.outside != "extrapolate":
            return self._sampled(located)
        clamp = self.outside == "clamp"
        return gather([linear(axis, x, clamp=clamp) for axis, x in located], self.values)

    def _sampled(self, located: list[tuple[Axis, Node]]) -> Scalar:
        trace, position = current(), []
        with marked(max(axis.continuity for axis in self.axes)):
            for axis, x in located:
                with marked(axis.continuity):
                    index, fraction = axis.cell(x, clamp=True)
                    position.append(ir.cast(index, ir.F32) + ir.cast(fraction, ir.F32))
            value = ir.cast(ir.sample(trace.texture(self.texels), *position), trace.real)
            for _, x in located:
                value = ir.select(ir.equal(x, x), value, math.nan)
        return Scalar(gauged([value], located, self.values)[0])


_prepared: WeakKeyDictionary[Table, _Prepared] = WeakKeyDictionary()


@method(Table, "__call__")
def look_up(table: Table, *point: Any) -> Any:
    table._check_call(point)
    if table not in _prepared:
        _prepared[table] = _Prepared(table)
    texture = table._texture and current().use_textures
    return at_each(lambda *nodes: _prepared[table].at(nodes, texture), point)
