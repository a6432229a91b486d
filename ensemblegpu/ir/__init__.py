"""A small IR of scalar values with structured control flow. `nodes` describes it."""

from .builder import (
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
from .hoist import hoist_invariants
from .interpreter import interpret, interpret_kernel
from .leaves import FALSE, MEMBER, TRUE, argument, buffer, const, is_const, texture
from .measure import code_size, run_cost
from .nodes import (
    BOOL,
    F32,
    F64,
    I8,
    I32,
    I64,
    LEAVES,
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
from .operations import OPERATIONS, PURE
from .rewrite import Rewriter, inline, without_calls
from .text import dump, fingerprint
from .verify import InvalidIR, verify
