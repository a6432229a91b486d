"""Python's builtins, `math` and the core of NumPy, for computed values."""

from . import (
    collections,
    copying,
    creation,
    elementary,
    filters,
    iteration,
    labelled,
    mapping,
    matrices,
    products,
    python,
    reductions,
    selecting,
    shapes,
)
