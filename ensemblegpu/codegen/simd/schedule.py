"""Wraps a kernel in the loop that one thread runs: it hands members to lanes until none is left.

The result still describes a single lane, and is masked like any other code. It may use these ops:

| `op`        | `args`    | Means                                                           |
| ----------- | --------- | --------------------------------------------------------------- |
| `lane`      |           | the lane's position in its vector                               |
| `any`       | a boolean | whether it holds in any lane                                    |
| `count`     | a boolean | in how many lanes it holds                                      |
| `first`     | a number  | its value in lane 0                                             |
| `claim`     |           | takes a chunk of members from the queue, and gives the first    |
| `chunk_end` |           | the end of that chunk, which is empty if the queue was          |
| `assign`    | a boolean | a new member for each lane where it holds, while they last; -1  |
| `report`    | a count   | adds to the number of members that are done                     |
| `abandon`   | variables | lanes that do not get here set them again before they use them  |
"""

from __future__ import annotations

from ... import ir
from ...ir import BOOL, I32, I64, VOID, Likelihood, Node, Op
from .lowering import Lowering
from .target import BUFFER_ACCESS_COST

# Of handing out members, in multiply-adds. A rough figure will do: it only moves a refill.
_ASSIGNMENT_COST = 60


def schedule(kernel: ir.Kernel, lanes: int) -> ir.Function:
    """A thread's whole work, with the elementary functions expanded."""
    run = _run_in_blocks if kernel.running is None else _run_with_refills
    with ir.Builder().active() as builder:
        run(kernel, lanes)
    return ir.Function(kernel.name, (), builder.block, ())


def _emit(op: Op, type: ir.Type, *args: Node) -> Node:
    return ir.active_builder.get().append(Node(op, type, args))


def _run_in_blocks(kernel: ir.Kernel, lanes: int) -> None:
    """With no loop, all lanes end together, so they always hold consecutive members."""
    lowering = Lowering(kernel)
    more = ir.variable(ir.TRUE)
    with ir.repeat_while(more):
        first = _emit(Op.CLAIM, I64)
        size = _emit(Op.CHUNK_END, I64) - first
        with ir.loop(0, ir.op(Op.QUOTIENT, size + (lanes - 1), lanes)) as block:
            left = ir.cast(ir.minimum(size - block * lanes, lanes), I32)
            lowering.member = (first + block * lanes) + _emit(Op.LANE, I64)
            with ir.when(_emit(Op.LANE, I32) < left, Likelihood.FIRST_LANE):
                lowering.block([*kernel.setup, *kernel.start, *kernel.finish])
        _emit(Op.REPORT, VOID, size)
        more.set(size > 0)


def _run_with_refills(kernel: ir.Kernel, lanes: int) -> None:
    """Lanes that have finished wait, masked, until a refill is worth its cost."""
    assert kernel.running is not None
    lowering = Lowering(kernel)
    # What only `start` uses stays local to it, and so needs no blends.
    used_later = {arg for node in ir.walk(kernel.step, kernel.finish) for arg in node.args}
    carried = [each for each in kernel.state if each in used_later or each is kernel.running]
    for old in carried:
        is_array = isinstance(old, ir.Memory)
        lowering.new[old] = lowering.node(old, [] if is_array else [ir.const(0, old.type)])
    running = lowering.new[kernel.running]
    kept = {kernel.running, *(arg for node in ir.walk(kernel.finish) for arg in node.args)}
    only_for_steps = [old for old in carried if isinstance(old, ir.Variable) and old not in kept]
    # A lane that never gets a member poses as member 0, so `setup` needs no mask.
    member = ir.variable(0, I64)
    more = ir.variable(ir.TRUE)
    with ir.repeat_while(more):
        assigned = _emit(Op.ASSIGN, I64, ~running.get())
        fresh = assigned >= 0
        occupied = fresh | running.get()
        member.set(ir.select(fresh, assigned, member.get()))
        queue_has_more = ir.equal(_emit(Op.COUNT, I64, occupied), lanes)
        with ir.when(_emit(Op.ANY, BOOL, occupied)):
            lowering.member = member.get()
            lowering.block(kernel.setup)
            with ir.when(fresh):
                _start_in_declared_state(lowering, kernel.start)
            with ir.when(~occupied, Likelihood.RARE):
                _imitate_first_lane([lowering.new[old] for old in carried])

            tolerated = ir.const(_tolerated_idle_passes(kernel, lanes), I64)
            patience = ir.variable(ir.select(queue_has_more, tolerated, 2**62))
            stepping = ir.variable(_emit(Op.ANY, BOOL, running.get()))
            with ir.repeat_while(stepping):
                with ir.when(running.get(), Likelihood.SOME_LANE):
                    _emit(Op.ABANDON, VOID, *(lowering.new[old] for old in only_for_steps))
                    lowering.block(kernel.step)
                busy = _emit(Op.COUNT, I64, running.get())
                patience.set(patience.get() + busy - lanes)
                stepping.set((busy > 0) & (patience.get() > 0))

            finished = occupied & ~running.get()
            with ir.when(finished):
                lowering.block(kernel.finish)
            _emit(Op.REPORT, VOID, _emit(Op.COUNT, I64, finished))
        more.set(queue_has_more)


def _start_in_declared_state(lowering: Lowering, start: ir.Block) -> None:
    for old in start:
        if old not in lowering.new:
            lowering.block([old])
        elif old.op is Op.VARIABLE:
            lowering.new[old].set(lowering.value(old.args[0]))


def _imitate_first_lane(state: list[Node]) -> None:
    """Give empty lanes plausible numbers. A step from zeros may be full of slow subnormals."""
    for variable in state:
        if isinstance(variable, ir.Variable) and variable.type.is_float:
            variable.set(_emit(Op.FIRST, variable.type, variable.get()))


def _tolerated_idle_passes(kernel: ir.Kernel, lanes: int) -> int:
    """Waiting until idle lanes have wasted what a refill costs is within twice the best choice."""
    refill = [*kernel.setup, *kernel.start, *kernel.finish]
    accesses = sum(
        node.op in (Op.READ, Op.LOAD, Op.STORE)
        and node.args[0].op is Op.BUFFER
        and not ir.is_const(node.args[1])
        for node in ir.walk(refill)
    )
    cost = _ASSIGNMENT_COST + ir.run_cost(refill) + BUFFER_ACCESS_COST * accesses
    return max(1, lanes * cost // max(1, ir.run_cost(ir.without_rare(kernel.step))))
