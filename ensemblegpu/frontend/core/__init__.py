"""Python's builtins, `math` and the core of NumPy, for computed values."""

from . import (
    collections,
    creation,
    elementary,
    filters,
    labelled,
    matrices,
    products,
    python,
    reductions,
    selecting,
    shapes,
)
