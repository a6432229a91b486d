"""Python's builtin functions of single values, and those of `operator`."""

from __future__ import annotations

import builtins
import functools
import operator
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from .... import ir
from ....ir import Op
from ...arrays.making import asarray
from ...evaluator.calls import call, drop
from ...evaluator.containers import entries, get_item, truth
from ...evaluator.objects import get_attribute, lookup
from ...evaluator.operators import binary, unary
from ...values import scalars
from ...values.constants import concrete, specialised
from ...values.paths import distribute, merge, presence
from ...values.registry import implements
from ...values.symbolic import (
    MISSING,
    PYTHON_TYPES,
    REAL,
    TEXT,
    Array,
    Bound,
    Choice,
    Masked,
    Scalar,
    Wrapper,
    boolean,
    complex_nodes,
    describe,
    dtype_of,
    real_node,
)
from ...values.trace import current, refuse


def always(*functions: Any) -> Callable[[Any], Any]:
    """Implement functions for any arguments. A choice as the first is taken option by option."""

    def register(run: Any) -> Any:
        def each_option(*args: Any, **kwargs: Any) -> Any:
            if args and type(args[0]) is Choice:
                return distribute(args[0], lambda option: run(option, *args[1:], **kwargs))
            return run(*args, **kwargs)

        implements(*functions, always=True)(each_option)
        return run

    return register


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


implements(_apply, always=True)(_apply)


def helper(function: Any) -> Bound:
    """One of the front end's own functions, as a value that a model may call."""
    return Bound(_apply, function)


def python_number(x: Any) -> Any:
    """A number, or an array of one, as one of Python's own."""
    if type(x) is not Scalar:
        array = asarray(x)
        if array.size != 1:
            raise ValueError("only an array of one element can be made a number")
        x = array.items.flat[0]
    if type(x) is not Scalar:
        return x.item()
    number = Scalar(x.node, x.kind, x.imag, False)
    number.integer = x.integer
    return number


implements(range)(lambda *bounds: range(*concrete(bounds, "the length of this `range`")))


@implements(float)
def _float(x: Any) -> Scalar:
    if isinstance(x, list | tuple) or (isinstance(x, Array) and x.size != 1):
        current().throw(TypeError(f"float() takes a number, not {describe(x)}"))
    return Scalar(real_node(x), REAL, None, False)


@implements(int)
def _int(x: Any) -> Any:
    return scalars.rounded(Op.TRUNC, python_number(x))


@implements(complex)
def _complex(real: Any = 0.0, imag: Any = 0.0) -> Scalar:
    (a, b), (c, d) = (complex_nodes(python_number(x)) for x in (real, imag))
    return scalars.from_parts((a - d, c if ir.is_const(b, 0) else b + c), False)


@implements(round)
def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return scalars.rounded(Op.RINT, number)
    if getattr(number, "numpy", True):
        return call(np.round, number, ndigits)
    digits = concrete(ndigits, "the number of decimals")
    if number.kind is not REAL or digits <= 0 or current().real is not ir.F64:
        return python_number(call(np.round, number, digits))
    # Python rounds the exact product, which may lie to one side of what looks like a tie.
    scale = 10.0**digits
    product = number.node * scale
    lost, nearest = ir.op(Op.FMA, number.node, scale, -product), ir.op(Op.RINT, product)
    is_tie = ir.equal(abs(product - nearest), 0.5) & ir.unequal(lost, 0)
    whole = ir.select(is_tie, ir.op(Op.RINT, product + ir.op(Op.COPYSIGN, 0.5, lost)), nearest)
    return Scalar(whole / scale, REAL, None, False)


always(bool, operator.truth)(lambda x=False: boolean(truth(x)))
always(operator.not_)(lambda x: boolean(~truth(x)))
always(abs)(lambda x: unary("abs", x))
always(divmod)(lambda a, b: (binary("floordiv", a, b), binary("mod", a, b)))
always(callable)(callable)
implements(slice, always=True)(slice)
implements(super, always=True)(super)
implements(functools.partial, always=True)(functools.partial)
implements(print, always=True)(lambda *args, **kwargs: drop("print"))
implements(warnings.warn, always=True)(lambda *args, **kwargs: drop("warnings.warn"))
implements(warnings.simplefilter, warnings.filterwarnings, always=True)(
    lambda *args, **kwargs: None
)


for _exit in (sys.exit, *(vars(builtins)[x] for x in ("exit", "quit") if x in vars(builtins))):
    implements(_exit, always=True)(lambda code=None: current().throw(SystemExit()))

# A model may time itself, if no result depends on that.
for _clock in (time.time, time.perf_counter, time.monotonic, time.process_time):
    _cause = f"`time.{_clock.__name__}` reads a clock, so the model is not a function of (t, y)"
    _reading = Choice([], (_cause, "Use `t`, or limit the work with `max_steps`"))
    implements(_clock, always=True)(lambda reading=_reading: reading)


@implements(functools.wraps, always=True)
def _wraps(wrapped: Any) -> Any:
    return helper(lambda wrapper: wrapper)


@implements(pow, always=True)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary("pow", base, exp)
    return pow(*concrete((base, exp, mod), "a modular power"))


@implements(np.seterr, always=True)
def _seterr(*args: Any, **kwargs: Any) -> Any:
    if "raise" in (*args, *kwargs.values()):
        refuse("floating-point errors cannot be made to raise", "Test the values with `if`")
    return np.geterr()


def _type_of(x: Any) -> type:
    if type(x) is Scalar:
        return dtype_of(x).type if x.numpy else PYTHON_TYPES[x.kind]
    if isinstance(x, Wrapper):
        return x.real_type()
    return np.ndarray if isinstance(x, Array | Masked) else type(x)


def _by_type(x: Any, ask: Callable[[type], Any]) -> Any:
    """What `ask` says of a value's type, which may be an integer's on some paths."""
    scalars.require_real(x)
    if type(x) is not Scalar:
        return ask(_type_of(x))
    python = scalars.where_python(x)
    own = merge(python, ask(PYTHON_TYPES[x.kind]), ask(_type_of(x)))
    return (
        own if x.integer is None else merge(x.integer, merge(python, ask(int), ask(np.int64)), own)
    )


always(type)(lambda x: _by_type(x, lambda own: own))


@always(isinstance)
def _isinstance(x: Any, types: Any) -> Any:
    if _type_of(x) is type(x):
        return isinstance(x, types)
    return _by_type(x, lambda own: issubclass(own, types))


@always(getattr)
def _getattr(instance: Any, name: Any, default: Any = MISSING) -> Any:
    name = concrete(name, "the name of an attribute")
    if default is MISSING:
        return get_attribute(instance, name)
    return merge(*presence(lookup(instance, name)), default)


@always(hasattr)
def _hasattr(instance: Any, name: str) -> Any:
    if _type_of(instance) is not type(instance):
        return hasattr(_type_of(instance), name)
    return boolean(presence(lookup(instance, name))[0])


def _text(function: Any, *args: Any, **kwargs: Any) -> Any:
    if args and type(args[0]) is Choice and args[0].options:
        return distribute(args[0], lambda option: _text(function, option, *args[1:], **kwargs))
    known, values = specialised((args, kwargs))
    return function(*values[0], **values[1]) if known else TEXT


_function: Any
for _function in (str, repr, format, str.format, np.array2string, np.array_str):
    implements(_function, always=True)(functools.partial(_text, _function))
always(str.join)(lambda glue, parts: _text(str.join, glue, list(entries(parts))))


def _getter(get: Any, *keys: Any) -> Bound:
    def pick(source: Any) -> Any:
        picked = tuple(get(source, key) for key in keys)
        return picked if len(keys) > 1 else picked[0]

    return helper(pick)


def _dotted(source: Any, name: str) -> Any:
    return functools.reduce(get_attribute, name.split("."), source)


implements(operator.itemgetter, always=True)(functools.partial(_getter, get_item))
implements(operator.attrgetter, always=True)(functools.partial(_getter, _dotted))


always(vars)(vars)
