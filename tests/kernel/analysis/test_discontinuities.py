import pytest

from ensemblegpu import ir
from ensemblegpu.ir import Op, op, select
from ensemblegpu.ir.core.continuity import Continuity, marked
from ensemblegpu.kernel.model.model import Model


def analysed(body, type=ir.F64):
    return Model.define("f", type, [1], lambda t, y: ([body(t, y[0])], y[0] > 0.9)).discontinuities


def culprit(body, type=ir.F64):
    jumps = analysed(body, type)
    ir.verify(jumps.culprit)
    start, end = [0.0, 0.05], [1.0, 0.95]
    assert ir.interpret(jumps.signature, start) != ir.interpret(jumps.signature, end)
    (index,) = ir.interpret(jumps.culprit, start + end)
    return None if index < 0 else jumps.origins[index]


def kinked(t, y):
    with marked(Continuity.KINKED):
        return select(y < 0.5, 2 * y, y + 0.5)


def stairs(t, y):
    total = ir.variable(y)
    with ir.loop(0, 3) as i, ir.when(y > 0.5 * ir.cast(i, y.type)):
        total.set(total.get() + 1)
    return total.get()


def newton(t, y):
    root, more = ir.variable(y), ir.variable(ir.TRUE)
    with ir.repeat_while(more):
        step = 0.5 * (root.get() - y / root.get())
        root.set(root.get() - step)
        more.set(abs(step) > 1e-6)
    return root.get()


@pytest.mark.parametrize(
    "body",
    [
        lambda t, y: abs(y) + ir.clamp(y, 0, 1),
        lambda t, y: select((y > 0) | ir.unequal(y, y), y, 0),
        lambda t, y: select(t < 1, y, 2 * y) + op(Op.FLOOR, t),
        kinked,
    ],
)
def test_what_is_sure_to_be_continuous_is_not_watched(body):
    assert analysed(body) is None


@pytest.mark.parametrize("type", [ir.F32, ir.F64])
@pytest.mark.parametrize(
    ("body", "jumps"),
    [
        (lambda t, y: select(y > 0.3, 0.01 + y, y), True),
        (lambda t, y: select(y > 1 - t, y, 0), True),
        (lambda t, y: op(Op.FLOOR, 3 * y), True),
        (lambda t, y: op(Op.FMOD, y, 0.7), True),
        (lambda t, y: op(Op.COPYSIGN, 1, y - 0.3), True),
        (lambda t, y: op(Op.ATAN2, y - 0.3, -1), True),
        (stairs, True),
        (lambda t, y: select(y > 0.3, 1000 * (y - 0.3), 0), False),
        (lambda t, y: select(y > 0.3, op(Op.SQRT, y - 0.3), 0), False),
        (lambda t, y: op(Op.SIN, 6.283185307179586 * op(Op.FMOD, 2 * y, 1)) + 2, False),
        (newton, False),
    ],
)
def test_jumps_are_told_from_corners(body, jumps, type):
    assert (culprit(body, type) is not None) == jumps


def test_the_line_that_jumps_is_named_though_a_corner_comes_first():
    def body(t, y):
        builder = ir.active_builder.get()
        builder.origin = ir.Origin("model.py", 3, "rhs")
        corner = select(y > 0.2, y - 0.2, 0)
        builder.origin = ir.Origin("model.py", 4, "rhs")
        return corner + select(y > 0.6, y, 0)

    assert culprit(body) == ("model.py", 4, "rhs")
