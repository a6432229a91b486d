"""Where kernels run. A backend is a module with `devices()`, `open(device)`, `source(kernel)`."""

from .arrays import is_device_array, to_numpy
from .base import Device, Program, Runtime
from .registry import NAMES, devices, forget, select, source, survey
