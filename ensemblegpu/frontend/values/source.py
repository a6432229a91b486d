"""Finding the syntax tree of a function, and making sure that it is the code that really runs."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from ... import ir

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
EXITS = ast.Return | ast.Break | ast.Continue
# These differ with how a module was compiled, such as a cell at a time, and mean nothing here.
_PLUMBING = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "PRECALL", "RESUME", "CACHE"})
# Code in these packages is never read: it is run if its arguments are constants, or implemented.
# They rest on compiled code, or have numbers of their own. Any other library is read.
_FOREIGN = sys.stdlib_module_names | {
    *("numpy", "scipy", "pandas", "xarray", "sympy", "mpmath", "numba", "matplotlib", "sklearn"),
    *("torch", "jax", "jaxlib", "tensorflow", "cupy", "casadi", "tqdm", "ensemblegpu"),
    *("networkx", "astropy", "pint", "lmfit", "cantera", "qutip", "CoolProp"),
    *("pyfftw", "polars", "pyarrow", "h5py"),
    *("equinox", "flax", "diffrax", "jaxtyping"),
}
_SELFTEST_MODELS = "ensemblegpu.commands.known_answers"
_LIBRARY_FOLDER = (getattr(functools, "__file__", None) or "").rpartition("functools")[0]


def is_foreign(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package not in _FOREIGN or module == _SELFTEST_MODELS:
        return False
    if package not in sys.stdlib_module_names:
        return True
    # A module of the user's may have the name of one in the standard library.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or not file.endswith(".py") or file.startswith(_LIBRARY_FOLDER)


def is_users(function: Any) -> bool:
    return type(function) is FunctionType and not is_foreign(function.__globals__.get("__name__"))


def is_installed(file: str) -> bool:
    """Whether a file is a library's, so that the user did not write it and cannot change it."""
    return "site-packages" in file or "dist-packages" in file


class Definition:
    """A `def` or `lambda`, and what its names refer to."""

    def __init__(self, node: ast.FunctionDef | ast.Lambda, file: str) -> None:
        self.node, self.file = node, file
        self.name = getattr(node, "name", "<lambda>")
        self.body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        arguments = node.args
        self.positional = [a.arg for a in arguments.posonlyargs + arguments.args]
        self.keywords = [a.arg for a in arguments.args + arguments.kwonlyargs]
        self.is_simple = not (arguments.vararg or arguments.kwarg or arguments.kwonlyargs)
        own = list(own_nodes(self.body))
        self.globals = {n for s in own if isinstance(s, ast.Global) for n in s.names}
        self.nonlocals = {n for s in own if isinstance(s, ast.Nonlocal) for n in s.names}
        parameters = {a.arg for a in ast.walk(arguments) if isinstance(a, ast.arg)}
        self.locals = (parameters | _bound_names(own)) - self.globals - self.nonlocals
        self.is_generator = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in own)
        self.is_captured = any(isinstance(n, (*_SCOPES, ast.GeneratorExp)) for n in own)


def origin_of(function: Any) -> ir.Origin | None:
    is_adapter = hasattr(function, "further_arguments")
    code = getattr(function.__wrapped__ if is_adapter else function, "__code__", None)
    return code and ir.Origin(code.co_filename, code.co_firstlineno, code.co_name)


def has_node(statements: Any, kinds: Any) -> bool:
    """Whether there is a node of these kinds in the statements, outside nested functions."""
    return any(isinstance(node, kinds) for node in own_nodes(statements))


def own_nodes(nodes: Any) -> Iterator[ast.AST]:
    """All the nodes but those inside nested functions."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _SCOPES):
            pending.extend(ast.iter_child_nodes(node))


def _bound_names(nodes: list[ast.AST]) -> set[str]:
    private = {id(n) for c in nodes if isinstance(c, ast.comprehension) for n in ast.walk(c.target)}
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and id(node) not in private:
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return names


def nested_definition(node: Any, file: str) -> Definition:
    if not hasattr(node, "definition"):
        node.definition = Definition(node, file)
    return node.definition


def _mangle_private_names(tree: ast.AST) -> None:
    # Inner classes come last in the walk, and must be done first.
    for owner in reversed([n for n in ast.walk(tree) if isinstance(n, ast.ClassDef)]):
        for node in ast.walk(owner):
            for field in ("attr", "id", "arg"):
                name = getattr(node, field, None)
                is_private = isinstance(name, str) and name[:2] == "__" != name[-2:]
                if is_private and not isinstance(node, ast.keyword):
                    setattr(node, field, f"_{owner.name.lstrip('_')}{name}")


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[dict[str, list[Any]], dict[str, list[CodeType]]]:
    """The syntax trees of its functions and their code, by name."""
    functions: dict[str, list[Any]] = {}
    compiled: dict[str, list[CodeType]] = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
            flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            module = compile(text, "<source>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return functions, compiled
    _mangle_private_names(tree)
    for node in (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda)):
        functions.setdefault(getattr(node, "name", "<lambda>"), []).append(node)
    for code in code_objects(module):
        compiled.setdefault(code.co_name, []).append(code)
    return functions, compiled


def _meaning(code: CodeType, ignored_lines: set[int]) -> set[tuple[Any, ...]]:
    """What each place in the source does, in a form that does not depend on the compiler's mood."""
    meaning: set[tuple[Any, ...]] = set()
    for each in code_objects(code):
        parameters = each.co_argcount + each.co_kwonlyargcount
        meaning.add(each.co_varnames[:parameters])
        for op in dis.get_instructions(each):
            place = op.positions
            if op.opname in _PLUMBING or not place or place.lineno in ignored_lines:
                continue
            # A rewritten assertion adds locals, which changes how Python 3.13 pairs their accesses.
            if ignored_lines and (place.col_offset is None or "_FAST" in op.opname):
                continue
            name = op.opname.replace("METHOD", "ATTR")
            is_layout = op.opcode in dis.hasjrel or isinstance(op.argval, CodeType)
            meaning.add((place, name, None if is_layout else repr(op.argval)))
    return meaning


def _spans(node: ast.AST, code: CodeType) -> bool:
    """Whether every instruction of a lambda's code comes from within this lambda's body."""
    body: Any = getattr(node, "body", None)
    places = [p for p in code.co_positions() if p[2] is not None and (p[2], p[3]) != (0, 0)]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return bool(places) and all(start <= (p[0], p[2]) and (p[1], p[3]) <= end for p in places)


def _find(code: CodeType, text: str) -> Definition | None:
    functions, compiled = _parsed(text)
    candidates = [
        node
        for node in functions.get(code.co_name, ())
        if min(n.lineno for n in (node, *getattr(node, "decorator_list", ())))
        == code.co_firstlineno
    ]
    if code.co_name == "<lambda>" and len(candidates) > 1:
        candidates = [node for node in candidates if _spans(node, code)]
    if not candidates:
        return None
    # The walk is breadth first, so the innermost lambda is the last.
    node = candidates[-1]
    twins = [c for c in compiled.get(code.co_name, ()) if c.co_firstlineno == code.co_firstlineno]
    if code not in twins:
        # Test runners rewrite assertions.
        rewritten = any("@py" in name for c in code_objects(code) for name in c.co_names)
        asserts = [n for n in ast.walk(node) if isinstance(n, ast.Assert) and rewritten]
        ignored = {i for n in asserts for i in range(n.lineno, (n.end_lineno or n.lineno) + 1)}
        meaning = _meaning(code, ignored)
        if not any(_meaning(twin, ignored) == meaning for twin in twins):
            return None
    return Definition(node, code.co_filename)


def _texts(function: FunctionType) -> Iterator[str]:
    file = function.__code__.co_filename
    yield "".join(linecache.getlines(file, function.__globals__))
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file, function.__globals__))
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]


_definitions: dict[int, tuple[CodeType, Definition | None]] = {}


def definition_of(function: FunctionType) -> Definition | None:
    """None if the source is gone, or has been edited since the function was defined."""
    code = function.__code__
    known = _definitions.get(id(code))
    if known is None:
        if len(_definitions) > 4096:
            _definitions.clear()
        found = (_find(code, text) for text in _texts(function) if text)
        known = _definitions[id(code)] = (code, next(filter(None, found), None))
    return known[1]
