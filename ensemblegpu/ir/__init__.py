"""A small IR of scalar values with structured control flow. `nodes` describes it."""

from .core.builder import (
    Builder,
    KernelBuilder,
    array,
    as_node,
    bitcast,
    bits_of,
    call,
    cast,
    clamp,
    equal,
    function,
    is_finite,
    lockstep_min,
    loop,
    maximum,
    minimum,
    op,
    otherwise,
    repeat_while,
    sample,
    select,
    unequal,
    variable,
    when,
    without_derivative,
)
from .core.hoist import hoist_invariants
from .core.interpreter import interpret, interpret_kernel
from .core.leaves import FALSE, MEMBER, TRUE, argument, buffer, const, is_const, texture
from .core.measure import code_size, run_cost, without_rare
from .core.nodes import (
    BOOL,
    F32,
    F64,
    I8,
    I32,
    I64,
    U32,
    VOID,
    ArrayOf,
    Block,
    Function,
    Kernel,
    Likelihood,
    Memory,
    Node,
    Operand,
    Origin,
    Type,
    Variable,
    active_builder,
    callees,
    reachable,
    walk,
)
from .core.operations import OPERATIONS, PURE
from .core.ops import (
    ACCESSES,
    DECLARATIONS,
    EQUALITIES,
    EXTREMES,
    LEAVES,
    LOOPS,
    ORDERINGS,
    READS,
    WRITES,
    Op,
)
from .core.rewrite import Rewriter, inline, without_calls
from .core.text import dump, fingerprint
from .core.verify import InvalidIR, verify
