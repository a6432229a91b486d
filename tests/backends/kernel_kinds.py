"""Every kind of kernel, for the compilers and drivers that the rest of the suite does not reach.

To add one, write a check that runs it in float32 on the backend that it is given and asserts on
the answer. NVRTC and hipRTC then compile it, Oclgrind watches it, and rusticl runs it.
"""

from . import ir_kinds

KINDS = dict(ir_kinds.KINDS)


def kind(check):
    KINDS[check.__name__.replace("_", " ")] = check
    return check
