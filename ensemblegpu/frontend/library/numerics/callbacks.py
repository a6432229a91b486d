"""A function that the model hands to a numerical method, read once for the method to copy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import ir
from ....ir import Node, Op
from ....ir.autodiff.forward import jvp
from ....ir.core.cleanup import remove_dead_code
from ....ir.core.continuity import Continuity
from ...arrays.making import asarray, from_elements, unwrap
from ...evaluator.aside import forgetting, on_its_own
from ...evaluator.calls import GiveWay, call, run_or_else
from ...values.constants import nodes_in, sources
from ...values.paths import attempt
from ...values.registry import implements
from ...values.symbolic import REAL, Scalar, real_node
from ...values.trace import PathEnded, current, refuse


def method_of(*functions: Any) -> Callable[[Any], Any]:
    """Implement a library's function that calls back. On constants the real one still runs."""

    def register(run: Any) -> Any:
        def compiled(name: str, /, *args: Any, **kwargs: Any) -> Any:
            if current().lanes:
                raise ir.NotANumber("an iteration cannot be run for many lanes")
            origin, result = current().builder.origin, run(*args, **kwargs)
            current().iterated[name] = origin
            return result

        for function in functions:
            implements(function, always=True)(
                lambda *args, function=function, **kwargs: run_or_else(
                    functools.partial(compiled, function.__name__), function, args, kwargs
                )
            )
        return run

    return register


def extra_arguments(args: Any) -> tuple[Any, ...]:
    """SciPy takes anything but a tuple for a single argument."""
    return args if isinstance(args, tuple) else (args,)


def numbers_in(value: Any) -> list[Node]:
    return [real_node(x) for x in asarray(value).items.flat]


def shaped(nodes: Sequence[Node], shape: tuple[int, ...]) -> Any:
    """An array, or one of Python's floats if it has no axes."""
    if not shape:
        return Scalar(nodes[0], REAL, None, False)
    return unwrap(from_elements(map(Scalar, nodes), shape))


class _Copy(ir.Rewriter):
    """Copies part of a function. What it has not copied stands for itself."""

    def __init__(self, continuity: Continuity | None = None) -> None:
        super().__init__()
        self._continuity = continuity

    def value(self, old: Node) -> Any:
        return self.new.get(old, old)

    def node(self, old: Node, args: list[Any]) -> Any:
        if self._continuity is not None:
            ir.active_builder.get().continuity = self._continuity
        return super().node(old, args)


class Callback:
    """`function(x, *args)` as IR, for an `x` of some shape.

    What does not depend on `x` is computed once, where the model makes the call, and keeps its
    switches. The branches on `x` are no switches of the model: a method passes them many times.

    Attributes:
        shape: That of its result.
    """

    def __init__(
        self, function: Any, shape: tuple[int, ...], args: Any, *, beside: Any = None
    ) -> None:
        """With `beside`, the method's other operands, it gives way if all are constants."""
        self._x = [ir.parameter(current().real) for _ in range(int(np.prod(shape)))]

        def read() -> tuple[ir.Block, list[Node]]:
            return self._read(lambda: call(function, shaped(self._x, shape), *args))

        (block, self._results), has_written = forgetting(read)
        if has_written:  # It must not use what an earlier call of it has left.
            (block, self._results), _ = forgetting(read)
        remove_dead_code([block], self._results)
        self._hoisted, self._body = _Copy(), list[Node]()
        inner = set(self._x)
        for node in block:
            if (node.op in ir.PURE or node.op in ir.STRUCTURAL) and inner.isdisjoint(node.args):
                self._hoisted.block([node])
            else:
                self._body.append(node)
                inner.update(ir.walk([node]))
        if any(isinstance(each, ir.Placeholder) for each in ir.callees(self._body)):
            refuse(
                "the function that is passed here calls past",
                "For a distributed delay, sum over fixed nodes, such as those of NumPy's leggauss."
                " Otherwise call past beforehand",
            )
        used = [*(arg for node in ir.walk(self._body) for arg in node.args), *self._results]
        self._outer = [x for x in dict.fromkeys(used) if x not in inner and x.op not in ir.LEAVES]
        if beside is not None:
            self._give_way_to_constants(beside)

    def _read(self, action: Callable[[], Any]) -> tuple[ir.Block, list[Node]]:
        # With `x` in the block, nothing that is made of it is moved out as invariant.
        trace, block = current(), list(self._x)
        origin, errors = trace.builder.origin, trace.first_error
        trace.loops.append((trace.builder.block, block))
        try:
            with on_its_own(), trace.builder.nested(block):
                trace.first_error = None
                result = attempt(asarray, attempt(action))
                self.shape = result.shape
                results = [*numbers_in(result), trace.failed]
            return block[len(self._x) :], results
        except PathEnded:
            if trace.first_error is not None:
                raise trace.first_error from None
            refuse("the function that is passed here always fails", "Call it once to see why")
        finally:
            trace.loops.pop()
            trace.builder.origin, trace.first_error = origin, errors

    def _give_way_to_constants(self, others: Any) -> None:
        cells = sources([*map(self._hoisted.value, self._outer), *nodes_in(others)])
        if cells is not None:
            cells |= {(x.args[0].attr, -1) for x in ir.walk(self._body) if x.op is Op.READ}
            inputs = current().inputs
            if inputs.can_fix({cell for cell in cells if cell[0] in inputs.buffers}):
                raise GiveWay

    def as_written(self) -> ir.Function:
        """With its own nodes and their marks, to be looked at and not to be called."""
        return ir.Function("callback", (*self._x, *self._outer), self._body, tuple(self._results))

    def _function(self, results: Sequence[Node]) -> tuple[ir.Function, list[Node]]:
        def body(*params: Node) -> list[Node]:
            copy = _Copy(Continuity.SEAMLESS)
            copy.new.update(zip((*self._x, *self._outer), params, strict=True))
            copy.block(self._body)
            return [copy.value(x) for x in results]

        signature = [ir.signature_of(x) for x in (*self._x, *self._outer)]
        function = ir.function("callback", signature, body)
        current().spend(1, sum(1 for _ in ir.walk(function.body)))
        return function, [self._hoisted.value(x) for x in self._outer]

    def __call__(self, x: Sequence[Node]) -> tuple[list[Node], Node]:
        """Its values, and whether it fails."""
        function, outer = self._function(self._results)
        *values, failed = ir.inline(function, *x, *outer)
        return values, failed

    def linearised(
        self, x: Sequence[Node], nodes: Sequence[Node] | None = None
    ) -> tuple[list[Node], list[list[Node | None]]]:
        """Its results, or other nodes of it, and their derivatives in each item of `x`."""
        function, outer = self._function(self._results if nodes is None else nodes)
        count = len(x) + len(outer)
        units = [[1.0 if i == j else None for j in range(count)] for i in range(len(x))]
        return jvp(function, [*x, *outer], units)
