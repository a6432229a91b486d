"""What stands in for each library's functions when their arguments are computed."""

from importlib import import_module

from ..values.registry import on_import
from . import numba, pandas
from .numpy import (
    creation,
    differences,
    elementary,
    grouping,
    mapping,
    matrices,
    products,
    reductions,
    selecting,
    shapes,
)
from .python import builtins, collections, copying, iteration
from .scipy import measures

# The modules that implement each library. They are imported only once the library has been.
_LAZY = {
    "control.nlsys": ("control",),
    "ensemblegpu.table": ("tables",),
    "math": ("python.math",),
    "numpy": ("numpy.linalg", "numpy.polynomials", "numpy.searching"),
    "numpy.fft": ("numpy.fourier",),
    "numpy.polynomial": ("numpy.polynomial_series",),
    "scipy.fft": ("scipy.fft",),
    "scipy.fftpack": ("scipy.fftpack",),
    "scipy.integrate": ("scipy.integrate",),
    "scipy.interpolate": ("scipy.interpolate",),
    "scipy.linalg": ("scipy.linalg",),
    "scipy.ndimage": ("scipy.ndimage",),
    "scipy.optimize": ("scipy.optimize",),
    "scipy.signal": ("scipy.signal", "scipy.filters"),
    "scipy.sparse": ("scipy.sparse",),
    "scipy.sparse.linalg": ("scipy.sparse_linalg",),
    "scipy.spatial.transform": ("scipy.rotation",),
    "scipy.special": ("scipy.special",),
    "scipy.stats": ("scipy.stats",),
    "sympy": ("sympy",),
}


@on_import(*_LAZY)
def _load(library: str) -> None:
    for module in _LAZY[library]:
        import_module(f"{__name__}.{module}")
