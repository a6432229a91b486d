"""What a library's function is called in a message, and what to do if it cannot be compiled."""

from __future__ import annotations

from typing import Any

import numpy as np

_GENERAL = (
    "Write it with the functions that the manual lists for models or, if it takes only a few"
    " numbers, tabulate it beforehand in a `Table`"
)
_ROOT = "Use `brentq` on a bracket that holds the root that you need"
_LOOKUP = "Take the data as arrays beforehand, and use `np.interp` or a `Table`"
# For the functions whose names start so. The first that fits is taken.
_REMEDIES = {
    "cantera.": "Read the mechanism's data from the `Solution` beforehand, and compute the rates"
    " with NumPy, as examples/ignition.py does",
    **dict.fromkeys(("np.roots", "scipy.optimize.brenth", "scipy.optimize.ridder"), _ROOT),
    "scipy.optimize.": "Find a root, or one of the gradient, with `brentq`, `newton` or `fsolve`",
    **dict.fromkeys(
        ("scipy.integrate.odeint", "scipy.integrate.solve_ivp"),
        "Make the inner unknowns states of the model, or take fixed steps in a loop",
    ),
    "scipy.integrate.": "Use `quad`, whose integrand may call `quad` again",
    "scipy.interpolate.": "Fit it outside the model, or use `CubicSpline` or `np.interp`",
    **dict.fromkeys(("FFTW", "pyfftw."), "Use `np.fft` or `scipy.fft`"),
    **dict.fromkeys(
        ("np.linalg.", "scipy.linalg."),
        "Use `solve`, `cholesky`, `qr` or `expm`, or `eigvalsh` if the matrix is symmetric",
    ),
    "np.arange": "Loop over a `range`, whose length may be computed, or mask a constant array",
    "sympy.": "Turn the expression into a function beforehand, with `sympy.lambdify`",
    **dict.fromkeys(("mpmath.", "decimal.", "fractions."), "Use floats, with NumPy or SciPy"),
    **dict.fromkeys(("xarray.", "pandas."), _LOOKUP),
    "datetime.": "Count the time in plain numbers, and look the calendar up in an array",
}


def name_of(function: Any) -> str:
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if isinstance(getattr(function, "__self__", None), np.random.RandomState):
        return f"np.random.{function.__name__}"
    if name is None:
        return type(function).__name__
    module = getattr(function, "__module__", None) or ""
    public = [part for part in module.split(".") if part and part[0] != "_" and part != name]
    if "<locals>" in name:
        public, name = public[:1], function.__name__
    return ".".join([*public, name]).removeprefix("builtins.").replace("numpy.", "np.")


def remedy_for(name: str, otherwise: str = _GENERAL) -> str:
    return next((text for start, text in _REMEDIES.items() if name.startswith(start)), otherwise)


def remedy_for_object(value: Any, otherwise: str) -> str:
    """By the library of its type, which a class of the user's may have been derived from."""
    remedies = (remedy_for(f"{base.__module__}.", "") for base in type(value).__mro__)
    return next(filter(None, remedies), otherwise)
