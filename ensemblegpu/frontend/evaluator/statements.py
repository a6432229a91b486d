"""Executing statements and whole functions."""

from __future__ import annotations

import ast
import contextlib
import importlib
import operator
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from ... import ir
from ..arrays.claims import Use, decline, write_claimed
from ..arrays.making import pack
from ..values.frameworks import is_ignored_manager
from ..values.paths import Junction, attempt, branch, under
from ..values.registry import dispatch, implements
from ..values.source import EXITS, Definition, has_node
from ..values.storage import born, writable
from ..values.symbolic import LOST, Array, Masked, boolean
from ..values.trace import AlwaysRaises, Catcher, NotKnown, PathEnded, TooLarge, current, refuse
from .aside import forgetting
from .containers import Stream, delete_item, get_item, set_item, solid, truth
from .expressions import (
    OPERATOR_NAMES,
    assign,
    evaluate,
    locate,
    make_closure,
    subscript_parts,
    test,
    unsupported,
)
from .frames import Frame, bind_arguments
from .generators import generator, refuse_cleanup
from .loops import run_for, run_while
from .objects import get_attribute, set_attribute
from .operators import binary, identical, in_place, unary
from .side_by_side import require_plain_sum, sum_update

# Each nested call takes many of Python's own frames, of which there are 1,000 by default.
MOST_DEPTH = 40
# The functions that a test of text or of a clock may call.
_QUESTIONS = frozenset(
    {"len", "str", "join", "strip", "startswith", "endswith", "time", "perf_counter"}
)


def run_function(
    definition: Definition,
    callee: Any,
    function: FunctionType,
    parent: Frame | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call `callee`: the real `function` itself, or a closure that was made in `parent`."""
    trace = current()
    variables = bind_arguments(definition, callee, args, kwargs)
    if trace.depth >= MOST_DEPTH:
        refuse(
            f"calls nest more than {MOST_DEPTH} deep",
            "Write recursion whose depth depends on computed values as a loop",
            TooLarge,
        )
    mark, origin = len(trace.log), trace.builder.origin
    frame = Frame(definition, function, variables, parent)
    if definition.is_generator:
        return generator(frame, execute, _lowered)
    end = Junction(None if definition.is_captured else variables)
    frame.leave = end.arrive
    trace.depth += 1
    try:
        result = end.run(_run_body, definition.body, frame)
    finally:
        trace.depth -= 1
        trace.builder.origin = origin or trace.builder.origin
    if trace.cleanups and not trace.depth:
        refuse_cleanup()
    if not definition.is_captured:
        trace.log[mark:] = [entry for entry in trace.log[mark:] if entry[0] is not variables]
        del trace.fresh[id(variables)]
        trace.logged.discard(id(variables))
    return result


def _run_body(body: list[Any], frame: Frame) -> Any:
    for node in body:
        locate(node, frame)
        if type(node) is ast.Return:
            return node.value and evaluate(node.value, frame)
        _RULES.get(type(node), unsupported)(node, frame)
    return None


def execute(body: Sequence[ast.stmt], frame: Frame) -> None:
    frame.trace.spend(len(body))
    for node in body:
        locate(node, frame)
        _RULES.get(type(node), unsupported)(node, frame)


def _added_in_passes(node: ast.stmt, frame: Frame) -> bool:
    """Do `a[i] += term` for a loop whose passes run side by side, and may share that element."""
    update = sum_update(node) if frame.trace.passes else None
    if update is None or not isinstance(update[0], ast.Subscript):
        return False
    (owner, key), term = subscript_parts(update[0], frame), evaluate(update[2], frame)
    is_minus = isinstance(update[1], ast.Sub)
    if is_minus:
        require_plain_sum(term)
    signed = unary("neg", term) if is_minus else term
    is_container = isinstance(owner, Array | np.ndarray) or type(owner) is list
    if not (is_container and write_claimed(Use.ADD, owner, key, signed)):
        old = get_item(owner, key)
        if isinstance(old, list | Array | np.ndarray) and not isinstance(owner, Array | np.ndarray):
            decline("it adds to an array within a list")
        set_item(owner, key, binary("add", old, signed))
    return True


def _assign(node: ast.Assign, frame: Frame) -> None:
    if _added_in_passes(node, frame):
        return
    value = evaluate(node.value, frame)
    for target in node.targets:
        assign(target, value, frame)


def _annotated(node: ast.AnnAssign, frame: Frame) -> None:
    if node.value is not None:
        assign(node.target, evaluate(node.value, frame), frame)


def _augmented(node: ast.AugAssign, frame: Frame) -> None:
    def updated(old: Any) -> Any:
        return in_place(OPERATOR_NAMES[type(node.op)], old, evaluate(node.value, frame))

    target = node.target
    if _added_in_passes(node, frame):
        return
    if isinstance(target, ast.Name):
        frame.store(target.id, updated(frame.load(target.id)))
    elif isinstance(target, ast.Attribute):
        owner = evaluate(target.value, frame)
        set_attribute(owner, target.attr, updated(get_attribute(owner, target.attr)))
    else:
        owner, key = subscript_parts(target, frame)
        old = get_item(owner, key)
        if isinstance(owner, Array | np.ndarray) and isinstance(old, Array | np.ndarray):
            old = get_attribute(old, "copy")()
        elif isinstance(owner, Array | np.ndarray) and type(old) is Masked:
            old = Masked(pack(old.array), old.mask)
        set_item(owner, key, updated(old))


def _return(node: ast.Return, frame: Frame) -> None:
    frame.leave(node.value and evaluate(node.value, frame))
    raise PathEnded


def _break(node: ast.Break, frame: Frame) -> None:
    frame.loops[-1][0]()
    raise PathEnded


def _continue(node: ast.Continue, frame: Frame) -> None:
    frame.loops[-1][1].arrive()
    raise PathEnded


def _if(node: ast.If, frame: Frame) -> None:
    trace = frame.trace
    before = trace.conditions, trace.waiting
    try:
        condition = test(node.test, frame)
    except NotKnown:
        trace.conditions, trace.waiting = before
        arms = (_only_reports(body, frame) for body in (node.body, node.orelse))
        if not (all(map(_only_asks, ast.walk(node.test))) and all(arms)):
            locate(node, frame)
            raise
        return
    branch(condition, lambda: execute(node.body, frame), lambda: execute(node.orelse, frame))


def _only_asks(node: ast.AST) -> bool:
    """Whether a part of a test can be left out, since it changes nothing."""
    if isinstance(node, ast.Call):
        return getattr(node.func, "attr", getattr(node.func, "id", None)) in _QUESTIONS
    return not isinstance(node, ast.NamedExpr)


def _only_reports(body: Sequence[ast.stmt], frame: Frame) -> bool:
    """Run code that Python may or may not run, and say whether its path goes on as it was."""
    trace = frame.trace
    before = trace.failed, trace.waiting, trace.conditions
    try:
        forgetting(lambda: attempt(execute, body, frame))
    except (PathEnded, AlwaysRaises):
        return False
    return before == (trace.failed, trace.waiting, trace.conditions)


def _raise(node: ast.Raise, frame: Frame) -> None:
    if node.exc is None:
        error = frame.variables.get("<caught>")
    else:
        # The message may be made of computed values, and nothing depends on it.
        is_call = isinstance(node.exc, ast.Call)
        error = evaluate(node.exc.func if isinstance(node.exc, ast.Call) else node.exc, frame)
        if is_call and not isinstance(error, type):
            error = evaluate(node.exc, frame)
        elif isinstance(error, type) and issubclass(error, BaseException):
            parts = getattr(node.exc, "args", ())
            if frame.trace.catcher(error):
                given = [part.value if isinstance(part, ast.Constant) else LOST for part in parts]
            else:
                given = list(map(ast.unparse, parts))
            error = error.__new__(error, *given)
    frame.trace.throw(error if isinstance(error, BaseException) else RuntimeError())


def _assert(node: ast.Assert, frame: Frame) -> None:
    if __debug__:
        condition = test(node.test, frame)
        if condition is ir.FALSE:
            frame.trace.throw(AssertionError(ast.unparse(node.test)))
        frame.trace.fail(~condition, AssertionError)


def _try(node: ast.Try, frame: Frame) -> None:
    (_try_finally if node.finalbody else _try_except)(node, frame)


def _try_finally(node: ast.Try, frame: Frame) -> None:
    """Each way out of the statement is diverted through its `finally`, and then goes on."""
    if has_node(node.finalbody, EXITS):
        refuse(
            "`return`, `break` and `continue` cannot be compiled inside `finally`",
            "Put them after the `try`",
        )
    trace, end = frame.trace, Junction()
    detours: list[tuple[Junction, Callable[[Any], None]]] = []

    def detour(go_on: Callable[[Any], None]) -> Junction:
        detours.append((Junction(), go_on))
        return detours[-1][0]

    def protected() -> None:
        outside = leave, loops, catchers = frame.leave, frame.loops, trace.catchers
        frame.leave = detour(leave).arrive
        if loops:
            stop, next_pass = loops[-1]
            frame.loops = [(detour(lambda _: stop()).arrive, detour(next_pass.arrive))]
        trace.catchers = [each._replace(junction=detour(each.junction.arrive)) for each in catchers]
        try:
            attempt(_try_except, node, frame)
        finally:
            frame.leave, frame.loops, trace.catchers = outside
        execute(node.finalbody, frame)

    def finish(junction: Junction, go_on: Callable[[Any], None]) -> None:
        value = junction.join(alone=False)
        execute(node.finalbody, frame)
        go_on(value)
        raise PathEnded

    end.follow((), protected)
    for junction, go_on in detours:
        end.follow((), finish, junction, go_on)
    end.join()


def _try_except(node: ast.Try, frame: Frame) -> None:
    trace, end = frame.trace, Junction()
    clauses = [(clause, Junction()) for clause in node.handlers]

    def protected() -> None:
        outside = len(trace.catchers)
        for clause, junction in reversed(clauses):
            caught = evaluate(clause.type, frame) if clause.type else Exception
            _refuse_numpys_errors(caught)
            trace.catchers.append(Catcher(caught, junction, trace.nesting))
        try:
            attempt(execute, node.body, frame)
        finally:
            del trace.catchers[outside:]
        execute(node.orelse, frame)

    def handle(clause: ast.ExceptHandler, junction: Junction) -> None:
        error = junction.join(alone=False)
        writable(frame.variables)["<caught>"] = error
        if clause.name:
            frame.store(clause.name, error)
        execute(clause.body, frame)

    end.follow((), protected)
    for clause, junction in clauses:
        end.follow((), handle, clause, junction)
    end.join()


def _refuse_numpys_errors(caught: Any) -> None:
    """NumPy's overflow or invalid value never raises in a kernel, whatever NumPy has been told."""
    kinds = caught if isinstance(caught, tuple) else (caught,)
    is_raised = current().numpy_raises or "raise" in np.geterr().values()
    if (
        (is_raised and issubclass(FloatingPointError, caught))
        or RuntimeWarning in kinds
        or Warning in kinds
    ):
        refuse("NumPy's floating-point errors cannot be caught", "Test the values with `if`")


def _without_with(node: ast.With, frame: Frame) -> list[ast.stmt]:
    body = node.body
    for item in reversed(node.items):
        manager = item.context_expr
        maker = evaluate(manager.func, frame) if isinstance(manager, ast.Call) else None
        if maker is contextlib.suppress and isinstance(manager, ast.Call):
            clause = ast.ExceptHandler(ast.Tuple(manager.args), None, [])
            body = [ast.copy_location(ast.Try(body, [clause], [], []), node)]
            continue
        is_ignored = maker in (np.errstate, warnings.catch_warnings) or is_ignored_manager(maker)
        if not is_ignored or item.optional_vars:
            unsupported(node, frame)
        if maker is np.errstate and isinstance(manager, ast.Call):
            modes = (evaluate(each.value, frame) for each in manager.keywords)
            if any(type(mode) is not str or mode == "raise" for mode in modes):
                current().numpy_raises = True
                for catcher in current().catchers:
                    _refuse_numpys_errors(catcher.caught)
    return body


def _lowered(node: ast.With | ast.Match, frame: Frame) -> list[ast.stmt]:
    """Simpler statements that do the same, which are all that a generator can pause in."""
    if isinstance(node, ast.With):
        return _without_with(node, frame)
    chosen, cases, rest = ast.Name(f"<case {node.lineno}>"), [], list[ast.stmt]()
    for i, case in reversed(list(enumerate(node.cases))):
        note = ast.copy_location(ast.Assign([chosen], ast.Constant(i)), node)
        cases.append(ast.match_case(case.pattern, case.guard, [note]))
        is_chosen = ast.Compare(chosen, [ast.Eq()], [ast.Constant(i)])
        rest = [
            ast.copy_location(ast.If(ast.copy_location(is_chosen, node), case.body, rest), node)
        ]
    frame.store(chosen.id, -1)
    return [ast.copy_location(ast.Match(node.subject, cases[::-1]), node), *rest]


def _matches(pattern: ast.pattern, subject: Any, frame: Frame) -> ir.Node:
    if isinstance(pattern, ast.MatchValue):
        return truth(binary("eq", subject, evaluate(pattern.value, frame)))
    if isinstance(pattern, ast.MatchSingleton):
        return truth(identical(subject, pattern.value))
    if isinstance(pattern, ast.MatchAs):
        holds = ir.TRUE if pattern.pattern is None else _matches(pattern.pattern, subject, frame)
        if name := pattern.name:
            under(holds, lambda: frame.store(name, subject))
        return holds
    if isinstance(pattern, ast.MatchOr):
        steps = [partial(_matches, part, subject, frame) for part in pattern.patterns]
    elif isinstance(pattern, ast.MatchSequence) and isinstance(subject, list | tuple):
        if ast.MatchStar in map(type, pattern.patterns):
            return unsupported(pattern, frame)
        if len(solid(subject)) != len(pattern.patterns):
            return ir.FALSE
        steps = [
            partial(_matches, part, item, frame)
            for part, item in zip(pattern.patterns, solid(subject), strict=True)
        ]
    else:
        return unsupported(pattern, frame)
    results = Stream(boolean(step()) for step in steps)
    return truth(dispatch(any if isinstance(pattern, ast.MatchOr) else all, results))


def _match(node: ast.Match, frame: Frame) -> None:
    subject = evaluate(node.subject, frame)

    def try_cases(cases: list[ast.match_case]) -> None:
        if cases:
            case = cases[0]
            holds, guard = _matches(case.pattern, subject, frame), case.guard
            if guard is not None:
                holds = truth(branch(holds, lambda: evaluate(guard, frame), lambda: False))
            branch(holds, lambda: execute(case.body, frame), lambda: try_cases(cases[1:]))

    try_cases(node.cases)


def _define(node: ast.FunctionDef, frame: Frame) -> None:
    function = make_closure(node, frame)
    for decorator in reversed(node.decorator_list):
        function = dispatch(operator.call, evaluate(decorator, frame), function)
    frame.store(node.name, function)


def _import(node: ast.Import, frame: Frame) -> None:
    for alias in node.names:
        module = importlib.import_module(alias.name)
        package = alias.name.partition(".")[0]
        frame.store(alias.asname or package, module if alias.asname else __import__(package))


def _import_from(node: ast.ImportFrom, frame: Frame) -> None:
    names = [alias.name for alias in node.names]
    module = __import__(node.module or "", frame.function.__globals__, None, names, node.level)
    for alias in node.names:
        frame.store(alias.asname or alias.name, get_attribute(module, alias.name))


def _delete(node: ast.Delete, frame: Frame) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            delete_item(*subscript_parts(target, frame))
        elif isinstance(target, ast.Name) and target.id in frame.variables:
            del writable(frame.variables)[target.id]
        else:
            unsupported(node, frame)


@implements(ast.comprehension, always=True)
def _comprehension_as_loop(node: Any, frame: Frame, is_sum: bool) -> Any:
    """`sum(x for ...)` or `[x for ...]`, as the loops that it stands for."""
    loops = vars(node).setdefault("as_loops", {})
    if is_sum not in loops:
        result = ast.Name("<result>")
        loop: ast.stmt = ast.Assign([result], ast.BinOp(result, ast.Add(), node.elt))
        if not is_sum:
            loop = ast.Expr(ast.Call(ast.Attribute(result, "append"), [node.elt], []))
        for clause in reversed(node.generators):
            for condition in reversed(clause.ifs):
                loop = ast.If(condition, [loop], [])
            loop = ast.For(clause.target, clause.iter, [loop], [])
        loops[is_sum] = ast.fix_missing_locations(ast.copy_location(loop, node))
    frame.store("<result>", 0 if is_sum else born([]))
    execute([loops[is_sum]], frame)
    return frame.load("<result>")


def _nothing(node: ast.stmt, frame: Frame) -> None:
    pass


_RULES: dict[type, Callable[[Any, Frame], Any]] = {
    ast.Expr: lambda node, frame: evaluate(node.value, frame),
    ast.For: lambda node, frame: run_for(node, frame, execute),
    ast.While: lambda node, frame: run_while(node, frame, execute),
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Return: _return,
    ast.Break: _break,
    ast.Continue: _continue,
    ast.If: _if,
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.Try: _try,
    ast.With: lambda node, frame: execute(_without_with(node, frame), frame),
    ast.Match: _match,
    ast.FunctionDef: _define,
    ast.Import: _import,
    ast.ImportFrom: _import_from,
    ast.Delete: _delete,
    ast.Pass: _nothing,
    ast.Global: _nothing,
    ast.Nonlocal: _nothing,
}
