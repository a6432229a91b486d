"""Turns the user's Python functions into IR, by partial evaluation of their syntax trees.

Constants are computed as ordinary Python, and whatever depends on the time, the state or an input
emits IR. From the bottom up:

- `values`, `scalars`, `arrays`, `indexing`: computed numbers and arrays.
- `trace`, `storage`, `paths`: the state of a reading, and branches, which are run and merged.
- `expressions`, `statements`, `loops`, `calls`: the evaluator; `replay` for code with no source.
- `core`, `numerics`: what stands in for library functions, found through `registry`.
- `names`, `packing`, `inputs`, `reader`, `check`: a problem's inputs, and the way in.
"""

from . import core
from .packing import Input, Location
from .reader import ModelReader, Traced
