"""Where kernels run. A backend is a module with `devices()`, `open(device)`, `source(kernel)`.

If its driver may list a device that it builds no kernel for, it also has `fault(device)`.
"""

from .base import Device, Program, Runtime
from .registry import NAMES, devices, forget, select, source, survey
