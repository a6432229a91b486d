"""Models in JAX and PyTorch.

The user's own code is read as ever. Each call of a framework's function is run by the framework,
on placeholders, and the primitives that this gives are done with NumPy on the computed values.
"""

from importlib import import_module

from ..values.registry import on_import

_LAZY = {"jax.numpy": "jax_calls", "torch.nn": "torch_calls"}


@on_import(*_LAZY)
def _load(library: str) -> None:
    import_module(f"{__name__}.{_LAZY[library]}")
