"""Turns the user's Python functions into IR, by partial evaluation of their syntax trees.

Constants are computed as ordinary Python, and whatever depends on the time, the state or an input
emits IR. From the bottom up:

- `values`, `arrays`: computed numbers and arrays, and the state of a reading.
- `evaluator`: expressions, statements, loops and calls. Both arms of a branch are run, and merged.
- `library`: what stands in for library functions, found through `values.registry`.
- `frameworks`: calls of JAX and PyTorch, which those trace down to their primitives.
- `inputs`, `reader`, `check`: a problem's inputs, the way in, and the comparison with Python.
"""

from . import frameworks, library
from .inputs.packing import Input, Location
from .reader import ModelReader, Traced
