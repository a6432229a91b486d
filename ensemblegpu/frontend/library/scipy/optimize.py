"""The root finders of `scipy.optimize`. Each root is found to full precision, whatever is asked."""

from __future__ import annotations

import functools
import math
import types
from typing import Any

from scipy import optimize

from .... import ir
from ...arrays.making import asarray
from ...evaluator.calls import call
from ...evaluator.containers import elements, get_item
from ...values.constants import concrete
from ...values.storage import born
from ...values.symbolic import LOST, real_node
from ...values.trace import refuse
from ..numerics import roots
from ..numerics.callbacks import Callback, extra_arguments, method_of, numbers_in, shaped
from ..python.builtins import helper

_CONVERGED = "The solution converged."


def _residual(function: Any, shape: tuple[int, ...], args: Any, beside: Any) -> Callback:
    unknowns = math.prod(shape)
    if not 0 < unknowns <= ir.MOST_UNROLLED:
        refuse(
            f"a root is compiled for 1 to {ir.MOST_UNROLLED} unknowns, not {unknowns}",
            "Make the unknowns algebraic states, with `mass_matrix`",
        )
    callback = Callback(function, shape, extra_arguments(args), beside=beside)
    if math.prod(callback.shape) != unknowns:
        raise TypeError(f"{math.prod(callback.shape)} equations are given for {unknowns} unknowns")
    return callback


def _report(root: Any) -> Any:
    """A member that has not converged has failed, so the others have nothing else to learn."""
    counts = dict.fromkeys(("iterations", "function_calls"), LOST)
    return call(types.SimpleNamespace, root=root, converged=True, flag="converged", **counts)


def _bracketed(
    f: Any,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    full_output: Any = False,
    disp: Any = True,
    *,
    interpolates: bool,
) -> Any:
    function = _residual(f, (), args, (a, b))
    found = roots.in_bracket(function, real_node(a), real_node(b), interpolates=interpolates)
    root = shaped([found], ())
    return (root, _report(root)) if concrete(full_output, "`full_output`") else root


method_of(optimize.brentq)(functools.partial(_bracketed, interpolates=True))
method_of(optimize.bisect)(functools.partial(_bracketed, interpolates=False))


@method_of(optimize.newton)
def _newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = None,
    maxiter: Any = None,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = None,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    shape, args = asarray(x0).shape, tuple(elements(args))
    function = _residual(func, shape, args, (x0, x1))
    given = [] if fprime is None else [each for each in (fprime, fprime2) if each is not None]
    slopes = [Callback(each, shape, args) for each in given]
    found = roots.from_guess(
        function, numbers_in(x0), None if x1 is None else numbers_in(x1), slopes
    )
    root = shaped(found, shape or function.shape or (1,))
    root = root if shape or function.shape else root[0]
    if not concrete(full_output, "`full_output`"):
        return root
    if len(found) > 1:
        refuse("`full_output` is not compiled for an array of guesses", "Leave it out")
    return root, _report(root)


@method_of(optimize.root_scalar)
def _root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    **tolerances: Any,
) -> Any:
    args = extra_arguments(args)
    if fprime is True or fprime2 is True:
        f, fprime, fprime2 = _item(f, 0), _item(f, 1), _item(f, 2) if fprime2 is True else None
    method = method and method.lower()
    if method in ("brentq", "bisect") or (method is None and bracket is not None):
        a, b = elements(bracket)
        return _report(_bracketed(f, a, b, args, interpolates=method != "bisect"))
    if method not in (None, "newton", "secant", "halley"):
        refuse(f"the method {method!r} cannot be compiled", 'Use "brentq", "bisect" or "newton"')
    if not fprime and (method == "newton" or (method is None and x1 is None)):
        fprime = _forward_difference(f)
    fprime = None if method == "secant" else fprime or None
    fprime2 = None if method == "newton" else fprime2 or None
    return _report(_newton(f, x0, fprime, args, fprime2=fprime2, x1=x1))


def _item(function: Any, index: int) -> Any:
    return helper(lambda *args: get_item(call(function, *args), index))


def _forward_difference(function: Any) -> Any:
    def slope(x: Any, *args: Any) -> Any:
        step = real_node(x).type.eps ** 0.5 * (abs(x) + 1)
        return (call(function, x + step, *args) - call(function, x, *args)) / step

    return helper(slope)


def _system(function: Any, x0: Any, args: Any) -> tuple[Any, Any]:
    """The root, and the residual there."""
    guess = numbers_in(x0)
    shape = (len(guess),)
    residual = _residual(function, shape, args, x0)
    found = roots.of_system(residual, guess)
    return shaped(found, shape), shaped(residual(found)[0], shape)


@method_of(optimize.fsolve)
def _fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = False,
    *tuning: Any,
    **named_tuning: Any,
) -> Any:
    root, residual = _system(func, x0, args)
    if not concrete(full_output, "`full_output`"):
        return root
    return root, call(dict, fvec=residual, nfev=LOST), 1, _CONVERGED


@method_of(optimize.root)
def _root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    if method.lower() not in ("hybr", "lm") or callback is not None:
        refuse("`root` is compiled for MINPACK's methods alone", 'Use "hybr", with no callback')
    root, residual = _system(_item(fun, 0) if jac is True else fun, x0, args)
    outcome = {"success": True, "status": 1, "message": _CONVERGED, "nfev": LOST}
    return born(optimize.OptimizeResult(x=root, fun=residual, **outcome))
