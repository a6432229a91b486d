"""A small IR of numbers and arrays, with structured control flow. `nodes` describes it."""

from .arrays.lowering import lower
from .arrays.sharing import share_arrays
from .core.builder import (
    ArrayVariable,
    Builder,
    KernelBuilder,
    NotANumber,
    add_at,
    array,
    as_node,
    bitcast,
    bits_of,
    call,
    cast,
    clamp,
    equal,
    function,
    holder,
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
from .core.interpreter import interpret, interpret_items, interpret_kernel
from .core.leaves import (
    FALSE,
    MEMBER,
    TRUE,
    argument,
    buffer,
    const,
    is_const,
    table,
    table_of,
    texture,
)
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
    Placeholder,
    Shaped,
    Signature,
    Type,
    Variable,
    active_builder,
    callees,
    has_arrays,
    parameter,
    reachable,
    signature_of,
    walk,
)
from .core.operations import OPERATIONS, PURE
from .core.ops import (
    ACCESSES,
    CONSTANTS,
    DECLARATIONS,
    EQUALITIES,
    EXTREMES,
    LEAVES,
    LOOPS,
    ORDERINGS,
    READS,
    STRUCTURAL,
    WRITES,
    Op,
)
from .core.rewrite import Rewriter, inline, without_calls
from .core.structure import (
    MOST_UNROLLED,
    any_within,
    broadcast_to,
    concatenate,
    contract,
    fourier,
    gather,
    positions,
    reduce,
    reshape,
    scatter_add,
)
from .core.tables import Table
from .core.text import dump, fingerprint
from .core.verify import InvalidIR, verify
