"""What the rest of the front end knows of JAX and PyTorch, whose code is in `frameworks`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from .registry import load_more
from .symbolic import Wrapper


class FrameworkArray(Wrapper):
    """A framework's array, constant or computed. A model never holds the framework's own."""

    __slots__ = ()

    def special(self, name: str) -> Any:
        """A special method such as `__add__`, or None."""
        raise NotImplementedError

    def constant(self, plain: Callable[[Any], Any]) -> Any:
        """What code that is run gets in its place. `plain` raises for computed contents."""
        raise NotImplementedError


class Framework:
    """A library that traces its own functions, so that only its primitives need rules.

    Attributes:
        packages: The framework, and the libraries that are written in it.
        managers: The context managers that change no value, so that a `with` is just its body.
        has_autograd: A model can differentiate only in arrays on which `requires_grad_` was called.
    """

    name: str
    packages: frozenset[str]
    managers: tuple[Any, ...]
    has_autograd = False

    def is_array(self, value: Any) -> bool:
        raise NotImplementedError

    def is_module(self, value: Any) -> bool:
        raise NotImplementedError

    def is_tracked(self, array: Any) -> bool:
        """Whether the caller of the solve is differentiating or tracing this array."""
        raise NotImplementedError

    def members(self, module: Any) -> dict[str, Any]:
        """A module's parameters, parts and other attributes, by name."""
        raise NotImplementedError

    def is_registered(self, module: Any, name: str) -> bool:
        """Whether a member is one input under all of its names, as tied weights are."""
        return False

    def unwrapped(self, function: Any) -> Any:
        """The function that gives the same values as a wrapper or a module, or else that itself."""
        raise NotImplementedError

    def mapped(self, function: Callable[[Any], Any], value: Any) -> Any:
        """One of the framework's own containers, with a function applied to its arrays."""
        return value

    def numbers(self, array: Any) -> Any:
        """A NumPy array of its contents, in 64 bits."""
        raise NotImplementedError

    def adopted(self, array: Any) -> Any:
        """What a model holds in place of one of the framework's own arrays."""
        raise NotImplementedError

    def holding(self, contents: Any) -> FrameworkArray:
        raise NotImplementedError

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def array(self, numbers: Any) -> Any:
        """One of the framework's own arrays, with all the digits of these numbers."""
        raise NotImplementedError

    def rehearsed(self, action: Callable[[], Any], lent: Mapping[int, Any]) -> Any:
        """Run real code in 64 bits. `lent` has, by `id`, what replaces registered members."""
        raise NotImplementedError


_loaded: list[Framework] = []
register = _loaded.append


def frameworks() -> list[Framework]:
    """Those that the user has imported."""
    load_more()
    return _loaded


def of_array(value: Any) -> Framework | None:
    if not hasattr(type(value), "shape"):
        return None
    return next((each for each in frameworks() if each.is_array(value)), None)


def of_module(value: Any) -> Framework | None:
    return next((each for each in frameworks() if each.is_module(value)), None)


def of_function(function: Any) -> Framework | None:
    """The framework whose code a function, a class or a callable object is."""
    if not frameworks():
        return None
    owner = getattr(function, "__self__", None)
    function = getattr(function, "__func__", function)
    if type(function) is FunctionType:
        modules = [function.__globals__.get("__name__")]
    else:
        kinds = (x if isinstance(x, type) else type(x) for x in (function, owner))
        modules = [base.__module__ for kind in kinds for base in kind.__mro__]
        modules.append(getattr(function, "__module__", None))
    packages = {str(module).partition(".")[0] for module in modules}
    return next((each for each in _loaded if each.packages & packages), None)


def adopted(value: Any) -> Any:
    framework = of_array(value)
    return value if framework is None else framework.adopted(value)


def is_ignored_manager(maker: Any) -> bool:
    return any(maker is each for framework in frameworks() for each in framework.managers)
