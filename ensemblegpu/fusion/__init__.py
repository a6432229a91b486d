"""Scalar Python functions as broadcasting kernels that also give their partial derivatives."""

from .function import Fused, elementwise
