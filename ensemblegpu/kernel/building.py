"""From a spec to its kernel, through the driver for its kind of problem."""

from __future__ import annotations

from importlib import import_module

from .. import ir
from .driver import assemble, finished
from .linear.jacobian import LARGEST_UNROLLED_LU
from .model.system import is_inlined
from .spec import Spec
from .steppers.methods import FAMILIES
from .vectors import unrolling


def build_kernel(spec: Spec) -> ir.Kernel:
    module, name = FAMILIES[spec.method.family].driver.rsplit(".", 1)
    driver = getattr(import_module(f"{__package__}.{module}"), name)
    is_large = spec.method.capabilities.stiff and not is_inlined(spec.rhs)
    with unrolling(sparingly=is_large and spec.states > LARGEST_UNROLLED_LU):
        return finished(assemble(driver, spec)[0], spec)
