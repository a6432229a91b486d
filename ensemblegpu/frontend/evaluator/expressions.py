"""Evaluating expressions."""

from __future__ import annotations

import ast
import builtins
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from ... import ir
from ...arguments import adapters
from ..values.constants import concrete, plain
from ..values.frameworks import adopted
from ..values.numbering import is_long
from ..values.paths import branch, distribute, maybe, presence, under
from ..values.reach import is_opaque
from ..values.registry import dispatch
from ..values.source import nested_definition
from ..values.storage import born, live, writable
from ..values.symbolic import (
    BOOL,
    INT,
    MISSING,
    TEXT,
    UNUSED,
    Array,
    Choice,
    Scalar,
    boolean,
    number_kind,
)
from ..values.trace import refuse
from .containers import Stream, elements, entries, get_item, set_item, solid, truth
from .frames import Closure, Frame
from .holders import require_current
from .objects import get_attribute, set_attribute
from .operators import binary, contains, identical, unary

OPERATOR_NAMES: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"},
    **{ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and"},
    **{ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"},
}


def evaluate(node: Any, frame: Frame) -> Any:
    value = _RULES.get(type(node), unsupported)(node, frame)
    if frame.trace.superseded and id(value) in frame.trace.superseded:
        require_current(value)
    return adopted(value) if is_opaque(type(value)) else value


def unsupported(node: ast.AST, frame: Frame) -> Any:
    text = ast.unparse(node).partition("\n")[0]
    refuse(f"`{text}` cannot be compiled", "Move it out of the model, or write it another way")


def locate(node: Any, frame: Frame) -> None:
    definition = frame.definition
    if definition.file != adapters.__file__:  # An error belongs to the function that is adapted.
        frame.trace.builder.origin = ir.Origin(definition.file, node.lineno, definition.name)


def _binary(node: Any, frame: Frame) -> Any:
    # Generated code has sums of thousands of terms, which nest too deep to recurse on.
    chain = []
    while type(node) is ast.BinOp:
        chain.append(node)
        node = node.left
    value = evaluate(node, frame)
    for link in reversed(chain):
        value = binary(OPERATOR_NAMES[type(link.op)], value, evaluate(link.right, frame))
    return value


def _unary(node: ast.UnaryOp, frame: Frame) -> Any:
    if isinstance(node.op, ast.Not):
        return boolean(~test(node.operand, frame))
    return unary(OPERATOR_NAMES[type(node.op)], evaluate(node.operand, frame))


def test(node: ast.expr, frame: Frame) -> ir.Node:
    """An expression's truth. `a or b` then needs no common type for `a` and `b`."""
    if type(node) is ast.BoolOp:
        steps = [lambda part=part: boolean(test(part, frame)) for part in node.values]
        return truth(_short_circuit(isinstance(node.op, ast.And), steps))
    return truth(evaluate(node, frame))


def _short_circuit(is_and: bool, steps: Sequence[Callable[[], Any]]) -> Any:
    value = steps[0]()
    if len(steps) == 1:
        return value
    condition = truth(value)
    stopped = value
    if type(value) is Scalar and value.kind is BOOL:
        stopped = boolean(ir.const(not is_and, ir.BOOL), value.numpy)
    arms = (lambda: _short_circuit(is_and, steps[1:]), lambda: stopped)
    return branch(condition, *(arms if is_and else reversed(arms)))


def _logical(node: ast.BoolOp, frame: Frame) -> Any:
    steps = [lambda part=part: evaluate(part, frame) for part in node.values]
    return _short_circuit(isinstance(node.op, ast.And), steps)


def _compare(node: ast.Compare, frame: Frame) -> Any:
    operands = [evaluate(node.left, frame)]
    locate(node, frame)

    def link(i: int) -> Any:
        operands.append(evaluate(node.comparators[i], frame))
        left, right, op = operands[i], operands[i + 1], type(node.ops[i])
        if op in OPERATOR_NAMES:
            return binary(OPERATOR_NAMES[op], left, right)
        holds = identical(left, right) if op in (ast.Is, ast.IsNot) else contains(right, left)
        return holds if op in (ast.Is, ast.In) else boolean(~truth(holds))

    return _short_circuit(True, [lambda i=i: link(i) for i in range(len(node.ops))])


def _conditional(node: ast.IfExp, frame: Frame) -> Any:
    condition = test(node.test, frame)
    return branch(
        condition, lambda: evaluate(node.body, frame), lambda: evaluate(node.orelse, frame)
    )


def _spread(nodes: Sequence[ast.expr], frame: Frame) -> list[Any]:
    values: list[Any] = []
    for node in nodes:
        if type(node) is ast.Starred:
            values.extend(elements(evaluate(node.value, frame)))
        else:
            values.append(evaluate(node, frame))
    return values


def _mapping(node: ast.expr, frame: Frame) -> dict[Any, Any]:
    value = evaluate(node, frame)
    return solid(value) if isinstance(value, dict) else dispatch(operator.call, dict, value)


def _is_long_sum(node: Any, frame: Frame) -> bool:
    """Whether this sums a comprehension that may need to be a loop, and not a list."""
    if len(node.args) != 1 or node.keywords:
        return False
    if not isinstance(node.args[0], ast.GeneratorExp | ast.ListComp):
        return False
    comprehension = node.args[0]
    source = comprehension.generators[0].iter
    if _is_shadowed(comprehension):
        return False
    return is_range(source, frame) or _may_be_long(source, frame)


def _is_shadowed(node: Any) -> bool:
    own = _targets(node)
    return any(type(n) is ast.Name and n.id in own for n in ast.walk(node.generators[0].iter))


def _may_be_long(source: ast.AST, frame: Frame) -> bool:
    """Whether an expression names a long sequence or a large count. Nothing in it is called."""
    if isinstance(source, ast.Constant) or (isinstance(source, ast.expr) and _is_dotted(source)):
        value = live(evaluate(source, frame))  # type: ignore[arg-type]
        if type(value) is Scalar:
            return value.kind is INT and frame.trace.numbering is not None
        if isinstance(value, Array | np.ndarray):
            return is_long(value.size)
        if isinstance(value, list | tuple | range):
            return is_long(len(value))
        return isinstance(value, int | np.integer) and is_long(int(value))
    if not isinstance(source, ast.Call | ast.Subscript | ast.BinOp):
        return False
    parts = source.args if isinstance(source, ast.Call) else ast.iter_child_nodes(source)
    return any(_may_be_long(part, frame) for part in parts)


def _list_comprehension(node: ast.ListComp, frame: Frame) -> Any:
    is_plain = not any(clause.ifs for clause in node.generators) and not _is_shadowed(node)
    if is_plain and _may_be_long(node.generators[0].iter, frame):
        return dispatch(ast.comprehension, node, _comprehension_frame(node, frame), False)
    return born(list(_generator(node, frame).entries()))


def is_range(node: ast.expr, frame: Frame) -> bool:
    if not isinstance(node, ast.Call) or node.keywords:
        return False
    function = evaluate(node.func, frame) if _is_dotted(node.func) else None
    return function is range or getattr(function, "__name__", "") == "prange"


def _is_dotted(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (
        isinstance(node, ast.Attribute) and _is_dotted(node.value)
    )


def _call(node: ast.Call, frame: Frame) -> Any:
    function = evaluate(node.func, frame)
    if (function is sum or function is np.sum) and _is_long_sum(node, frame):
        inner = _comprehension_frame(node.args[0], frame)
        total = dispatch(ast.comprehension, node.args[0], inner, True)
        return total if function is sum else dispatch(operator.call, np.sum, total)
    args = _spread(node.args, frame)
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        if keyword.arg is None:
            kwargs.update(_mapping(keyword.value, frame))
        else:
            kwargs[keyword.arg] = evaluate(keyword.value, frame)
    locate(node, frame)
    if function is super and not args:
        args = [frame.load("__class__"), frame.load(frame.definition.positional[0])]
    elif function is locals:
        return born(dict(frame.variables))
    elif function is eval and args and isinstance(args[0], str) and not kwargs:
        return _evaluated_text(frame, *args)
    elif function is globals:
        return frame.function.__globals__
    return dispatch(operator.call, function, *args, **kwargs)


def _evaluated_text(frame: Frame, text: str, outer: Any = None, inner: Any = None) -> Any:
    """`eval`, in a frame that holds just the names that the text uses."""
    body = ast.parse(text.strip(), mode="eval").body
    scope = frame.function.__globals__ if outer is None else outer
    if inner is None:
        inner = frame.variables if outer is None else {}
    visible = {**solid(scope), **live(inner)}
    origin = frame.trace.builder.origin
    for node in ast.walk(body):
        if isinstance(node, ast.NamedExpr):
            unsupported(node, frame)
        node.lineno = origin.line if origin else 1  # type: ignore[attr-defined]
    names = {node.id for node in ast.walk(body) if isinstance(node, ast.Name)}
    variables = {name: visible.get(name, vars(builtins).get(name, MISSING)) for name in names}
    return evaluate(body, Frame(frame.definition, frame.function, variables, is_comprehension=True))


def subscript_parts(node: ast.Subscript, frame: Frame) -> tuple[Any, Any]:
    """What is subscripted, and by what. `a[i][j]` is `a[i, j]`, which gathers no whole row."""
    if type(node.value) is not ast.Subscript:
        return evaluate(node.value, frame), evaluate(node.slice, frame)
    base, first = subscript_parts(node.value, frame)
    leading = first if type(first) is tuple else (first,)
    is_array = type(base) is np.ndarray or isinstance(base, Array)
    if not (is_array and len(leading) < base.ndim and all(map(number_kind, leading))):
        return get_item(base, first), evaluate(node.slice, frame)
    key = evaluate(node.slice, frame)
    return (base, (*leading, key)) if number_kind(key) else (get_item(base, first), key)


def _slice(node: ast.Slice, frame: Frame) -> slice:
    return slice(*(part and evaluate(part, frame) for part in (node.lower, node.upper, node.step)))


def _dict(node: ast.Dict, frame: Frame) -> dict[Any, Any]:
    result = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            result.update(_mapping(value, frame))
        else:
            name = concrete(evaluate(key, frame), "the key of a dict")
            result[name] = evaluate(value, frame)
    return born(result)


def _comprehension_frame(node: Any, frame: Frame) -> Frame:
    names = dict.fromkeys(_targets(node), UNUSED)
    return Frame(frame.definition, frame.function, names, frame, is_comprehension=True)


def _targets(node: Any) -> list[str]:
    targets = (n for loop in node.generators for n in ast.walk(loop.target))
    return [n.id for n in targets if isinstance(n, ast.Name)]


def _generated(node: Any, frame: Frame, element: Callable[[Frame], Any]) -> Iterator[Any]:
    """The entries of a comprehension, as they are asked for."""
    first = entries(evaluate(node.generators[0].iter, frame))
    inner = _comprehension_frame(node, frame)

    def guarded(condition: ir.Node, produce: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        if condition is ir.TRUE:
            yield from produce()
            return
        if len(node.generators) > 1:
            made: Any = one_by_one(condition, produce())
        else:
            made = under(condition, lambda: tuple(produce()))
        for exists, value in map(presence, () if made is UNUSED else made):
            yield maybe(condition & exists, value)

    def one_by_one(condition: ir.Node, source: Iterator[Any]) -> Iterator[Any]:
        """The inner loops go on with the variables of their own path, and not the merged ones."""
        taken: list[Any] = []

        def advance() -> None:
            taken.extend((entry, dict(inner.variables)) for entry in itertools.islice(source, 1))

        under(condition, advance)
        while taken:
            entry, variables = taken.pop()
            writable(inner.variables).update(variables)
            yield entry
            under(condition, advance)

    def filtered(depth: int, tests: list[ast.expr]) -> Iterator[Any]:
        if tests:
            yield from guarded(test(tests[0], inner), lambda: filtered(depth, tests[1:]))
        elif depth + 1 < len(node.generators):
            yield from level(depth + 1, entries(evaluate(node.generators[depth + 1].iter, inner)))
        else:
            yield element(inner)

    def level(depth: int, source: Any) -> Iterator[Any]:
        loop = node.generators[depth]
        for exists, value in map(presence, source):
            frame.trace.spend()
            assign(loop.target, value, inner)
            yield from guarded(exists, lambda: filtered(depth, loop.ifs))

    return level(0, first)


def _generator(node: Any, frame: Frame) -> Stream:
    return Stream(_generated(node, frame, lambda inner: evaluate(node.elt, inner)))


def _dict_comprehension(node: ast.DictComp, frame: Frame) -> Any:
    pairs = _generated(node, frame, lambda f: (evaluate(node.key, f), evaluate(node.value, f)))
    return dispatch(operator.call, dict, Stream(pairs))


def make_closure(node: Any, frame: Frame) -> Closure:
    arguments = node.args
    defaults = tuple(evaluate(default, frame) for default in arguments.defaults)
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    keyword_defaults = {a.arg: evaluate(default, frame) for a, default in keywords if default}
    return Closure(
        nested_definition(node, frame.definition.file), frame, defaults, keyword_defaults
    )


def _named(node: ast.NamedExpr, frame: Frame) -> Any:
    value = evaluate(node.value, frame)
    frame.enclosing_call().store(node.target.id, value)
    return value


def _formatted(node: ast.JoinedStr, frame: Frame) -> Any:
    text = ""
    for part in node.values:
        if not isinstance(part, ast.FormattedValue):
            text += evaluate(part, frame)
            continue
        specification = evaluate(part.format_spec, frame) if part.format_spec else ""
        known, values = plain((evaluate(part.value, frame), specification))
        if not known:
            return TEXT
        conversion = {-1: lambda x: x, ord("s"): str, ord("r"): repr, ord("a"): ascii}
        text += format(conversion[part.conversion](values[0]), values[1])
    return text


def refuse_inner_yield(node: Any, frame: Frame) -> NoReturn:
    refuse("this `yield` is part of a larger expression", "Make it a statement of its own")


def assign(target: Any, value: Any, frame: Frame) -> None:
    if type(target) is ast.Name:
        frame.store(target.id, value)
    elif type(target) is ast.Subscript:
        set_item(*subscript_parts(target, frame), value)
    elif type(target) is ast.Attribute:
        set_attribute(evaluate(target.value, frame), target.attr, value)
    else:
        _unpack(target.elts, value, frame)


def _unpack(targets: list[ast.expr], value: Any, frame: Frame) -> None:
    if type(value) is Choice:
        distribute(value, lambda option: _unpack(targets, option, frame))
        return
    if type(value) is Array and value.ndim == 1:
        values = value.items.tolist()
    else:
        values = list(elements(value))
    stars = [i for i, target in enumerate(targets) if type(target) is ast.Starred]
    if stars and len(values) >= len(targets) - 1:
        rest = slice(stars[0], len(values) - (len(targets) - 1 - stars[0]))
        values[rest] = [born(values[rest])]
    if len(values) != len(targets):
        raise ValueError(f"{len(values)} values cannot be unpacked into {len(targets)} names")
    for target, item in zip(targets, values, strict=True):
        assign(target.value if isinstance(target, ast.Starred) else target, item, frame)


_RULES: dict[type, Callable[[Any, Frame], Any]] = {
    ast.Constant: lambda node, frame: node.value,
    ast.Name: lambda node, frame: frame.load(node.id),
    ast.Attribute: lambda node, frame: get_attribute(evaluate(node.value, frame), node.attr),
    ast.Subscript: lambda node, frame: get_item(*subscript_parts(node, frame)),
    ast.Tuple: lambda node, frame: tuple(_spread(node.elts, frame)),
    ast.List: lambda node, frame: born(_spread(node.elts, frame)),
    ast.Set: lambda node, frame: dispatch(operator.call, set, _spread(node.elts, frame)),
    ast.ListComp: _list_comprehension,
    ast.SetComp: lambda node, frame: dispatch(operator.call, set, _generator(node, frame)),
    ast.DictComp: _dict_comprehension,
    ast.GeneratorExp: _generator,
    ast.Slice: _slice,
    ast.Dict: _dict,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _logical,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Call: _call,
    ast.Lambda: make_closure,
    ast.NamedExpr: _named,
    ast.JoinedStr: _formatted,
    ast.Yield: refuse_inner_yield,
    ast.YieldFrom: refuse_inner_yield,
}
