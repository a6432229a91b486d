"""The values that are not known until the kernel runs. Anything else is an ordinary Python object.

Their operators go to the evaluator, so they also work in code that Python itself runs. Whatever
asks one for a plain number gets the right one or an error, never a guess.
"""

from __future__ import annotations

import enum
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ... import ir
from ...ir import Op
from .dtypes import BOOL as BOOL
from .dtypes import COMPLEX as COMPLEX
from .dtypes import DTYPE_KINDS as DTYPE_KINDS
from .dtypes import INT as INT
from .dtypes import NUMPY_TYPES as NUMPY_TYPES
from .dtypes import PYTHON_TYPES as PYTHON_TYPES
from .dtypes import REAL as REAL
from .dtypes import Held, IntegerWhere, Narrow, Unsure, from_dtype, to_dtype
from .dtypes import Kind as Kind
from .registry import dispatch
from .trace import current, refuse

NUMBER_KINDS: dict[type, Kind] = {
    **{
        each: DTYPE_KINDS[np.dtype(each).kind]
        for each in set(np.sctypeDict.values())
        if np.dtype(each).kind in DTYPE_KINDS
    },
    **dict(zip(PYTHON_TYPES, Kind, strict=True)),
}
_HELD_AS = {each: from_dtype(np.dtype(each)) for each in NUMBER_KINDS} | {int: INT}


class Marker(enum.Enum):
    MISSING = "no such variable or entry"
    UNUSED = "a value that nothing will look at"


MISSING, UNUSED = Marker


class Symbolic:
    __slots__ = ()
    __array_priority__ = 1000

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return dispatch(operator.call, function, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch(operator.call, function, *args, **kwargs)

    def _passed_to(self, function: Any, args: tuple[Any, ...]) -> Any:
        """What `__array_function__` is to NumPy, for this package's own callables."""
        return dispatch(operator.call, function, *args)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return dispatch(getattr, self, name)

    def __bool__(self) -> bool:
        return bool(dispatch(Symbolic.__float__, self))

    def __float__(self) -> float:
        return float(dispatch(Symbolic.__float__, self))

    def __int__(self) -> int:
        return int(dispatch(Symbolic.__float__, self))

    def __index__(self) -> int:
        return operator.index(dispatch(Symbolic.__float__, self))

    def __complex__(self) -> complex:
        return complex(dispatch(Symbolic.__float__, self))

    def __format__(self, specification: str) -> str:
        return "?"

    if TYPE_CHECKING:

        def __add__(self, other: Any) -> Any: ...
        def __neg__(self) -> Any: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __mod__ = __floordiv__ = __add__
        __and__ = __or__ = __xor__ = __lt__ = __le__ = __gt__ = __ge__ = __add__
        __abs__ = __invert__ = __neg__


def forward(function: Any, *, reflected: bool = False) -> Callable[..., Any]:
    """A special method that hands its work to the evaluator."""
    if reflected:
        return lambda self, other: dispatch(function, other, self)
    return lambda *args: dispatch(function, *args)


ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
for _name in ARITHMETIC:
    _function = getattr(operator, f"__{_name}__")
    setattr(Symbolic, f"__{_name}__", forward(_function))
    setattr(Symbolic, f"__r{_name}__", forward(_function, reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    setattr(Symbolic, f"__{_name}__", forward(getattr(operator, _name)))
Symbolic.__hash__ = None  # type: ignore[assignment,method-assign]


class Scalar(Symbolic):
    """A number. An integer is held as a whole-valued float.

    Attributes:
        numpy: It is one of NumPy's scalars, whose booleans add and invert unlike Python's.
        integer: For a float that Python holds as an `int` on some paths, the condition of those.
        narrow: Its type, unless that is the default of its kind.
        python: For one of NumPy's that is Python's on some paths, the condition of those. It is
            `MISSING` for a float, whose condition is not worth its operations.
    """

    __slots__ = ("imag", "integer", "kind", "narrow", "node", "numpy", "python")

    def __init__(
        self, node: ir.Node, kind: Kind = REAL, imag: ir.Node | None = None, numpy: bool = True
    ) -> None:
        self.node = node
        self.kind = kind
        self.imag = imag
        self.numpy = numpy
        self.integer: ir.Node | None = None
        self.narrow: Narrow | Unsure | None = None
        self.python: ir.Node | Marker | None = None

    def __repr__(self) -> str:
        return f"<computed {self.kind.name.lower()}>"


class Collection(Symbolic):
    __slots__ = ()
    __getitem__ = forward(operator.getitem)
    __setitem__ = forward(operator.setitem)
    __contains__ = forward(operator.contains)

    def __len__(self) -> int:
        return operator.index(dispatch(len, self))

    def __iter__(self) -> Iterator[Any]:
        return iter(dispatch(tuple, self))


for _name in ARITHMETIC:
    setattr(Collection, f"__i{_name}__", forward(getattr(operator, f"__i{_name}__")))


class Array(Collection):
    """An array of `Scalar`s and NumPy numbers, all of one type. Views share `items`' memory."""

    __slots__ = ("_items", "kind")

    def __init__(self, items: np.ndarray, kind: Kind = REAL) -> None:
        self._items = items
        self.kind = kind

    @property
    def items(self) -> np.ndarray:
        return self._items

    @property
    def cells(self) -> np.ndarray:
        """What NumPy may move about in its place: the elements, or their serial numbers."""
        return self.items

    @property
    def held(self) -> Held:
        """The type of its elements. They carry it, so whatever moves them about keeps it."""
        items = self._items
        first = items.flat[0] if items.size and items.dtype == object else None
        return self.kind if number_kind(first) is not self.kind else held_as(first)

    @property
    def ingredients(self) -> Iterable[Any]:
        """The values that it is computed from."""
        return self.items.flat

    @property
    def layout(self) -> np.ndarray:
        """An array with the same order in memory, which costs nothing to get."""
        return self._items

    @property
    def shape(self) -> tuple[int, ...]:
        return self._items.shape

    @property
    def ndim(self) -> int:
        return self._items.ndim

    @property
    def size(self) -> int:
        return self._items.size

    def __repr__(self) -> str:
        return f"<computed {self.kind.name.lower()} array of shape {self.shape}>"


class Masked(Collection):
    """`array[mask]`: the rows of an array for which computed conditions hold."""

    __slots__ = ("array", "mask")

    def __init__(self, array: Array, mask: Sequence[ir.Node]) -> None:
        self.array = array
        self.mask = mask


class Wrapper(Collection):
    """Computed values in a library's own type, whose operations are not those of an array."""

    __slots__ = ("contents",)

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def real_type(self) -> type:
        raise NotImplementedError

    def unsupported(self, what: str) -> NoReturn:
        refuse(
            f"{what} cannot be compiled for a `{self.real_type().__name__}` of computed values",
            "Make it an array first, with `np.asarray`",
        )

    def as_array(self) -> Any:
        """What NumPy's functions work on."""
        self.unsupported("this use")

    def attribute(self, name: str) -> Any:
        self.unsupported(f"`.{name}`")

    def item(self, key: Any) -> Any:
        self.unsupported("this index")

    def entries(self) -> Iterable[Any]:
        return dispatch(iter, self.as_array()).entries()

    def holding(self, contents: Any) -> Any:
        """The result of an operation on each element."""
        self.unsupported("this operator")


class Choice(Collection):
    """One of several objects that no `select` can merge: the first whose condition holds.

    The last condition is always true. A choice with no options is a value that was lost,
    and has the cause and the remedy with which a use of it is refused.
    """

    __slots__ = ("options", "refusal")

    def __init__(
        self, options: list[tuple[ir.Node, Any]], refusal: tuple[str, str] = ("", "")
    ) -> None:
        self.options, self.refusal = options, refusal

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch(operator.call, self, *args, **kwargs)


LOST = Choice(
    [],
    (
        "this value is not known: it comes from code that runs an unknown number of times, or is an"
        " alias or view of an array that has changed since",
        "Make it again where it is used",
    ),
)
TEXT = Choice(
    [],
    (
        "this text is made from a computed number, so it is not known, and can only be reported",
        "Test and use the number itself",
    ),
)


class Maybe:
    """A variable, or an entry of a list or dict, that exists only where a condition holds."""

    __slots__ = ("condition", "value")

    def __init__(self, condition: ir.Node, value: Any) -> None:
        self.condition = condition
        self.value = value


class Bound:
    """A function with its first arguments, called through the evaluator whoever calls it."""

    __slots__ = ("args", "function")

    def __init__(self, function: Any, *args: Any) -> None:
        self.function = function
        self.args = args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch(operator.call, self.function, *self.args, *args, **kwargs)


def number_kind(x: Any) -> Kind | None:
    """The kind of a single number, computed or not; None for anything else."""
    if type(x) is Scalar:
        return x.kind
    kind = NUMBER_KINDS.get(type(x))
    # NumPy counts a duration among the integers.
    if kind is None and isinstance(x, numbers.Complex) and not isinstance(x, np.timedelta64):
        if isinstance(x, numbers.Integral):
            return INT
        return REAL if isinstance(x, numbers.Real) else COMPLEX
    return kind


def kind_of(x: Any) -> Kind:
    kind = x.kind if isinstance(x, Array) else number_kind(x)
    if kind is None and isinstance(x, np.ndarray):
        kind = DTYPE_KINDS.get(x.dtype.kind)
    return dispatch(Array, x).kind if kind is None else kind


def held_as(x: Any) -> Held:
    """The type of a number, or of an array's elements."""
    if type(x) is Scalar:
        return x.narrow or (x.kind if x.integer is None else IntegerWhere(x.integer))
    held = _HELD_AS.get(type(x))
    if held is not None or (held := number_kind(x)) is not None:
        return held
    if isinstance(x, np.ndarray) and x.dtype.kind in DTYPE_KINDS:
        return from_dtype(x.dtype)
    return (x.array if type(x) is Masked else dispatch(Array, x)).held


def dtype_of(x: Any) -> np.dtype[Any]:
    return to_dtype(held_as(x))


def is_numpy(x: Any) -> bool:
    return x.numpy if type(x) is Scalar else isinstance(x, np.generic)


def real_node(x: Any) -> ir.Node:
    kind = number_kind(x)
    if kind is None:
        if type(x) is Choice:
            return real_node(dispatch(Array, x))
        if isinstance(x, Array | np.ndarray) and x.size == 1:
            return real_node(dispatch(np.ndarray.item, x))
        raise TypeError(f"a number is needed, not {describe(x)}")
    if kind is COMPLEX:
        refuse(
            "a complex number is used where a real one is needed",
            "Take its `.real`, `.imag` or `abs()`",
        )
    if type(x) is not Scalar:
        return ir.const(x, current().real)
    return ir.cast(x.node, current().real) if kind is BOOL else x.node


def complex_nodes(x: Any) -> tuple[ir.Node, ir.Node]:
    if number_kind(x) is not COMPLEX:
        return real_node(x), real_node(0.0)
    if type(x) is Scalar:
        assert x.imag is not None
        return x.node, x.imag
    return real_node(x.real), real_node(x.imag)


def bool_node(x: Any) -> ir.Node:
    """Whether a number is true."""
    if type(x) is not Scalar:
        return ir.TRUE if x else ir.FALSE
    if x.kind is BOOL:
        return x.node
    nonzero = ir.unequal(x.node, 0)
    return nonzero if x.imag is None else nonzero | ir.unequal(x.imag, 0)


def boolean(node: ir.Node, numpy: bool = False) -> Any:
    """The value that a condition stands for: a plain one if it is known."""
    if node.op is Op.CONST:
        return np.bool_(node.attr) if numpy else node.attr
    return Scalar(node, BOOL, None, numpy)


def describe(x: Any) -> str:
    if isinstance(x, Array | np.ndarray):
        return f"an array of shape {x.shape}"
    if type(x) is Masked:
        return "a selection by a computed mask"
    if x is None:
        return "None"
    return "a number" if number_kind(x) is not None else f"a `{type(x).__name__}`"
