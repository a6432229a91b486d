"""Solves and fused functions that JAX can differentiate."""

from ._elementwise import elementwise
from ._solve import solve

__all__ = ["elementwise", "solve"]
