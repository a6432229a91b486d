"""From a spec to its kernel, through the driver for its kind of problem."""

from __future__ import annotations

from importlib import import_module

from .. import ir
from .driver import assemble, finished
from .inputs import bind_inputs
from .linear.jacobian import LARGEST_UNROLLED_LU
from .model.system import is_inlined
from .spec import Spec
from .steppers.methods import FAMILIES
from .vectors import unrolling


def build_kernel(spec: Spec) -> ir.Kernel:
    path = "delays.driver.DelayDriver" if spec.history else FAMILIES[spec.method.family].driver
    module, name = path.rsplit(".", 1)
    kind = getattr(import_module(f"{__package__}.{module}"), name)
    is_large = spec.method.capabilities.stiff and not is_inlined(spec.rhs)
    with unrolling(sparingly=is_large and spec.states > LARGEST_UNROLLED_LU):
        kernel, driver = assemble(kind, spec)
        return finished(driver.bound(bind_inputs(kernel, dict(spec.bindings))))
