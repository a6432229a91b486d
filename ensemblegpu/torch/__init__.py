"""Solves and fused functions that PyTorch can differentiate."""

from ._elementwise import elementwise

__all__ = ["elementwise"]
