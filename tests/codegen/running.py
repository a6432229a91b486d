import numpy as np

from ensemblegpu import ir
from ensemblegpu.backends import cpu
from ensemblegpu.ir import Op


def compile_kernel(kernel):
    return cpu.open(cpu.devices()[0]).compile(kernel)


def orbit_kernel():
    """Iterates a chaotic map `passes[member]` times, so that any difference in rounding shows."""
    with ir.KernelBuilder().active() as builder:
        passes = ir.buffer("passes", ir.I64)[ir.MEMBER]
        with builder.start():
            x = ir.variable(ir.buffer("x0", ir.F64)[ir.MEMBER])
            done, running = ir.variable(0, ir.I64), ir.variable(passes > 0)
        with builder.step(running):
            x.set(ir.op(Op.SIN, 3.1 * x.get() + 0.4) * 1.7 - x.get() * 0.3)
            done.set(done.get() + 1)
            running.set(done.get() < passes)
        with builder.finish():
            ir.buffer("x", ir.F64, writable=True)[ir.MEMBER] = x.get()
    return builder.kernel("orbit")


def orbit_arguments(passes):
    passes = np.array(passes, np.int64)
    return {"passes": passes, "x0": np.linspace(0, 1, len(passes)), "x": np.zeros(len(passes))}
