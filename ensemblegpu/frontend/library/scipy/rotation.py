"""`scipy.spatial.transform.Rotation`, for one rotation at a time."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from scipy.spatial.transform import Rotation

from ....ir.core.continuity import Continuity, marked
from ...arrays.making import asarray, pack
from ...values.constants import concrete
from ...values.registry import implements, method
from ...values.symbolic import Wrapper, bool_node
from ...values.trace import current, refuse
from ..python.builtins import helper

_METHODS = ("apply", "as_matrix", "as_quat", "inv")


class Computed(Wrapper):
    """Its contents are a unit quaternion, with the scalar last."""

    __slots__ = ()

    def real_type(self) -> type:
        return Rotation

    def attribute(self, name: str) -> Any:
        if name not in _METHODS:
            self.unsupported(f"`.{name}`")
        return helper(getattr(self, name))

    def unsupported(self, what: str) -> NoReturn:
        refuse(
            f"{what} cannot be compiled for a `Rotation` of computed values",
            "Work it out from `.as_matrix()` or `.as_quat()`",
        )

    def as_quat(self, *, scalar_first: bool = False) -> Any:
        return np.roll(self.contents, 1 if scalar_first else 0)

    def as_matrix(self) -> Any:
        x, y, z, w = self.contents
        return pack(
            [
                [x * x - y * y - z * z + w * w, 2 * (x * y - z * w), 2 * (x * z + y * w)],
                [2 * (x * y + z * w), y * y - x * x - z * z + w * w, 2 * (y * z - x * w)],
                [2 * (x * z - y * w), 2 * (y * z + x * w), z * z - x * x - y * y + w * w],
            ]
        )

    def inv(self) -> Computed:
        return Computed(self.contents * np.array([-1.0, -1.0, -1.0, 1.0]))

    def apply(self, vectors: Any, inverse: bool = False) -> Any:
        return asarray(vectors) @ (self.as_matrix() if inverse else self.as_matrix().T)


def _vector(values: Any, length: int) -> Any:
    vector = asarray(values) * 1.0
    if np.shape(vector) != (length,):
        refuse(
            f"one rotation is made from {length} numbers, not from shape {np.shape(vector)}",
            "Make one `Rotation` at a time, in a loop",
        )
    return vector


def _constructor(function: Any) -> Callable[[Callable[..., Computed]], Any]:
    """Before SciPy 1.17 each is a class method, which is a new object at every access."""
    if not inspect.ismethod(function):
        return implements(function, last_resort=True)
    register = implements(function.__func__, last_resort=True)
    return lambda make: register(lambda _, *args, **kwargs: make(*args, **kwargs))


@_constructor(Rotation.from_quat)
def _from_quat(quat: Any, *, scalar_first: bool = False) -> Computed:
    quat = np.roll(_vector(quat, 4), -1 if scalar_first else 0)
    size = np.linalg.norm(quat)
    current().fail(~bool_node(size), ValueError)
    return Computed(quat / size)


@_constructor(Rotation.from_rotvec)
def _from_rotvec(rotvec: Any, degrees: bool = False) -> Computed:
    vector = _vector(np.radians(asarray(rotvec)) if degrees else rotvec, 3)
    square = vector @ vector
    # Series near zero, where the root has no derivative.
    with marked(Continuity.SEAMLESS):
        is_small = square < 1e-8
        angle = np.sqrt(np.where(is_small, 1.0, square))
        scale = np.where(is_small, 1 / 2 - square / 48, np.sin(angle / 2) / angle)
        scalar = np.where(is_small, 1 - square / 8, np.cos(angle / 2))
    return Computed(np.append(scale * vector, scalar))


@_constructor(Rotation.from_euler)
def _from_euler(seq: Any, angles: Any, degrees: bool = False) -> Computed:
    seq = concrete(seq, "the axes of a rotation")
    Rotation.from_euler(seq, np.zeros(len(seq)))  # SciPy says which sequences are valid.
    angles = _vector(angles if np.ndim(asarray(angles)) else [angles], len(seq))
    halves = (np.radians(angles) if degrees else angles) / 2
    turns = [
        Computed(pack([*(np.sin(half) if x == axis else 0.0 for x in "xyz"), np.cos(half)]))
        for axis, half in zip(seq.lower(), halves, strict=True)
    ]
    return functools.reduce(_composed, turns if seq.isupper() else turns[::-1])


def _quaternion(rotation: Any) -> Any:
    if not isinstance(rotation, Computed | Rotation):
        raise TypeError("a `Rotation` can be multiplied only by another")
    return _vector(rotation.as_quat(), 4)


@method(Computed, "__mul__")
@method(Rotation, "__mul__")
def _composed(first: Any, second: Any) -> Computed:
    p, q = _quaternion(first), _quaternion(second)
    vector = p[3] * q[:3] + q[3] * p[:3] + np.cross(p[:3], q[:3])
    return Computed(np.append(vector, p[3] * q[3] - p[:3] @ q[:3]))


@method(Rotation, "apply", last_resort=True)
def _apply_constant(self: Any, vectors: Any, inverse: bool = False) -> Any:
    return Computed(_quaternion(self)).apply(vectors, inverse)
