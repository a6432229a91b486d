"""Solves and fused functions that JAX can differentiate."""

from ._elementwise import elementwise

__all__ = ["elementwise"]
