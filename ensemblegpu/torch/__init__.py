"""Solves and fused functions that PyTorch can differentiate."""

from ._elementwise import elementwise
from ._solve import solve

__all__ = ["elementwise", "solve"]
