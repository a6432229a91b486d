"""Finds and reads the methods, each of which is one TOML file of exact coefficients."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

# Methods of SciPy that are not offered, with the nearest one here and what it is good for.
_NEAREST = {
    "rk23": ("Tsit5", "an explicit method for most problems that are not stiff"),
    "dop853": ("Vern9", "an explicit method for tight tolerances"),
    "radau": ("Rodas5P", "a stiff method of order 5"),
    "bdf": ("Rodas5P", "a stiff method of order 5"),
    "lsoda": ("Rodas5P", "a stiff method; use 'Tsit5' if the problem is not stiff"),
}

# The default method goes by the first name. It is the second, and the third for stiff members.
AUTOMATIC, EXPLICIT_METHOD, STIFF_METHOD = "auto", "Tsit5", "Rodas5P"


@dataclass(frozen=True)
class Capabilities:
    """What a family of methods can do. Planning asks these, and never a family's name.

    Attributes:
        solves: The kind of problem: `"ode"`, with or without delays, `"sde"`, `"jump"` or `"root"`.
        stochastic: It draws random numbers.
        stiff: It is stable on stiff problems, and its stages are solved to `rtol` and `atol`.
        mass_matrix: It takes one, singular or not.
        textures: It needs no derivative of the model, which a texture unit could not give.
        leaps: It fires many reactions at once.
    """

    solves: str = "ode"
    stochastic: bool = False
    stiff: bool = False
    mass_matrix: bool = False
    textures: bool = False
    leaps: bool = False


class Family(NamedTuple):
    """`stepper` is a module of this package and a class in it, and `driver` one of `kernel`."""

    stepper: str
    capabilities: Capabilities
    driver: str = "driver.Driver"


FAMILIES = {
    "explicit": Family("explicit.ExplicitRungeKutta", Capabilities(textures=True)),
    "rosenbrock": Family("rosenbrock.Rosenbrock", Capabilities(stiff=True, mass_matrix=True)),
    "esdirk": Family("esdirk.Esdirk", Capabilities(stiff=True, mass_matrix=True)),
    "stochastic": Family("stochastic.Stochastic", Capabilities("sde", stochastic=True)),
    "newton": Family("", Capabilities("root", stiff=True), "newton.NewtonDriver"),
    "direct": Family("", Capabilities("jump", stochastic=True), "jumps.driver.JumpDriver"),
    "leaping": Family(
        "", Capabilities("jump", stochastic=True, leaps=True), "jumps.driver.JumpDriver"
    ),
}


@dataclass(frozen=True)
class Method:
    """A method's data. The stepper that `family` names gives the tables their meaning.

    Attributes:
        error_order: The order of the embedded solution; None if there is no error estimate.
        coefficients: The file's table of that name, with its strings as fractions and its lists
            as tuples. So is `interpolant`.
        properties: The file's other top-level keys.
        definition: The file's text.
    """

    name: str
    family: str
    order: int
    error_order: int | None
    aliases: tuple[str, ...] = field(repr=False)
    literature: str = field(repr=False)
    coefficients: Mapping[str, Any] = field(repr=False, compare=False)
    interpolant: Mapping[str, Any] = field(repr=False, compare=False)
    properties: Mapping[str, Any] = field(repr=False, compare=False)
    definition: str = field(repr=False)

    @property
    def capabilities(self) -> Capabilities:
        return FAMILIES[self.family].capabilities


# Those that have a driver of their own, and no coefficients.
_UNTABULATED = [
    Method("Newton", "newton", 2, 1, (), "Deuflhard, Newton Methods (2004)", {}, {}, {}, ""),
    Method("Gillespie", "direct", 1, 1, ("SSA",), "Gillespie (1977)", {}, {}, {}, ""),
    Method("TauLeaping", "leaping", 2, 1, (), "Hu, Li and Min (2011)", {}, {}, {}, ""),
]


def methods_for(kind: str) -> list[Method]:
    return [each for each in (*all_methods(), *_UNTABULATED) if each.capabilities.solves == kind]


def find_method(name: str) -> Method:
    """The method of this name or alias, in any letter case."""
    if not isinstance(name, str):
        raise TypeError(f"method must be a name such as 'Tsit5', not {name!r}")
    key = name.lower()
    if key in _files():
        return _load(key)
    for method in itertools.chain(_UNTABULATED, map(_load, _files())):
        if key in (known.lower() for known in (method.name, *method.aliases)):
            return method
    raise ValueError(_unknown(name))


def all_methods() -> list[Method]:
    return [_load(stem) for stem in _files()]


def parse_method(definition: str) -> Method:
    import tomllib

    keys = tomllib.loads(definition)
    return Method(
        name=keys.pop("name"),
        family=keys.pop("family"),
        order=keys.pop("order"),
        error_order=keys.pop("error_order", None),
        aliases=tuple(keys.pop("aliases", ())),
        literature=keys.pop("literature"),
        coefficients=_exact(keys.pop("coefficients", {})),
        interpolant=_exact(keys.pop("interpolant", {})),
        properties=keys,
        definition=definition,
    )


@cache
def _files() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[2]
    installed = package / "_methods"
    folder = installed if installed.is_dir() else package.parent / "solvers"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


@cache
def _load(stem: str) -> Method:
    return parse_method(_files()[stem].read_text(encoding="utf-8"))


def _exact(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _exact(item) for key, item in value.items()}
    if isinstance(value, list):
        return tuple(_exact(item) for item in value)
    return Fraction(value) if isinstance(value, str) else value


def _unknown(name: str) -> str:
    import difflib

    if name.lower() in _NEAREST:
        nearest, purpose = _NEAREST[name.lower()]
        return f"method {name!r} is SciPy's and is not offered. Use {nearest!r}, {purpose}."
    names = {method.name.lower(): method.name for method in (*all_methods(), *_UNTABULATED)}
    close = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.4)
    guess = f" Did you mean {names[close[0]]!r}?" if close else ""
    return f"unknown method {name!r}.{guess} The methods are {', '.join(names.values())}."
