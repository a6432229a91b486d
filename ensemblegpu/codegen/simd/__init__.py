"""Kernels as LLVM text for a CPU, with one member in each SIMD lane.

`schedule` wraps a kernel in the loop that feeds members to lanes, `polling` makes its loops
interruptible, `uniformity` finds the values that differ between lanes, `masking` turns the control
flow that depends on them into masks, and `printer` writes the result.
"""

from .memory import bytes_per_lane
from .printer import Module, print_module
from .target import Lanes, Target, choose_lanes
