"""python-control is read like the user's own code, but for the signals within a closed loop.

It passes those around until they stop changing. At an equilibrium that is at once, and the
derivatives would then be those of the open loop. So here they go around as often as any may need.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ...ir.core.continuity import Continuity, marked
from ..arrays.making import asarray, pack
from ..evaluator.calls import call
from ..evaluator.objects import get_attribute
from ..values.failing import give_up, sealed
from ..values.registry import implements
from ..values.symbolic import bool_node
from ..values.trace import current


@implements(sys.modules["control"].InterconnectedSystem._compute_static_io, always=True)
def _signals(system: Any, t: Any, x: Any, u: Any) -> tuple[Any, Any]:
    parts, x = system.syslist, asarray(x)
    ends = np.cumsum([(0, 0), *((each.nstates, each.ninputs) for each in parts)], axis=0).tolist()
    inputs = external = asarray(call(np.dot, get_attribute(system, "input_map"), u))
    for _ in range(len(parts) + 1):
        found = [
            call(
                np.ravel,
                call(each._out, t, x[first[0] : last[0]], pack(inputs[first[1] : last[1]])),
            )
            for each, first, last in zip(parts, ends, ends[1:], strict=False)
        ]
        outputs, earlier = call(np.concatenate, found), inputs
        inputs = asarray(call(np.dot, get_attribute(system, "connect_map"), outputs) + external)
    signals = call(np.concatenate, [outputs, earlier])
    with marked(Continuity.SEAMLESS):  # An algebraic loop never settles.
        rounding = 64 * current().real.eps * call(np.max, abs(signals))
        give_up(sealed(bool_node(call(np.any, abs(inputs - earlier) > rounding))))
    return inputs, signals
