"""The LLVM instructions for each pure operation, on scalars and on vectors alike."""

from __future__ import annotations

from ... import ir
from ...ir import BOOL, U32, Node, Op
from .writer import SCALAR_TYPES, Value, Writer, element_of, literal, mangled

_FLOAT_INTRINSICS: dict[Op, str] = {
    Op.ABS: "fabs",
    **{op: str(op) for op in (Op.FMA, Op.SQRT, Op.COPYSIGN, Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT)},
}
_FLOAT_PREDICATES = {Op.LT: "olt", Op.LE: "ole", Op.EQ: "oeq", Op.NE: "une"}


def operation(w: Writer, node: Node) -> Value:
    varies = node in w.varying
    if node.op is Op.SELECT:
        condition = w.flags(w.operand(node.args[0]))
        return w.select(condition, *(w.operand(arg, varies) for arg in node.args[1:]))
    operands = [w.operand(arg, varies) for arg in node.args]
    type = node.args[0].type
    if node.op is Op.FMA and node.attr is not None:  # See `contraction`.
        operands[node.attr] = _float_operation(w, Op.NEG, [operands[node.attr]])
    if node.op is Op.CAST:
        return _cast(w, operands[0], type, node.type)
    if node.op is Op.BITCAST:
        return w.convert("bitcast", operands[0], w.node_type(node))
    if node.op in _FLOAT_PREDICATES:
        return w.mask(_comparison(w, node.op, type, *operands))
    if type.is_float:
        return _float_operation(w, node.op, operands)
    return _integer_operation(w, node.op, type, operands)


def sign_letter(type: ir.Type) -> str:
    return "u" if type in (U32, BOOL) else "s"


def _comparison(w: Writer, op: Op, type: ir.Type, a: Value, b: Value) -> Value:
    if type.is_float:
        return w.compare(f"fcmp {_FLOAT_PREDICATES[op]}", a, b)
    return w.compare(f"icmp {'' if op in ir.EQUALITIES else sign_letter(type)}{op}", a, b)


def _float_operation(w: Writer, op: Op, operands: list[Value]) -> Value:
    if op in _FLOAT_INTRINSICS:
        return w.intrinsic(_FLOAT_INTRINSICS[op], *operands)
    if op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
        return w.binary(f"f{op}", *operands)
    if op is Op.NEG:
        return w.compute(operands[0].type, f"fneg {operands[0]}")
    if op in ir.EXTREMES:
        return w.select(w.compare("fcmp olt" if op is Op.MIN else "fcmp ogt", *operands), *operands)
    return _library_call(w, str(op), operands)


def _library_call(w: Writer, name: str, operands: list[Value]) -> Value:
    """The C library's function for doubles, one lane at a time."""
    type = operands[0].type
    if not operands[0].is_vector:
        doubles = (w.convert("fpext", operand, "double") for operand in operands)
        return w.convert("fptrunc", w.call("double", name, *doubles), type)
    helper = f"lanewise.{name}.{mangled(type)}"
    if helper not in w.globals:
        inner = Writer(w.lanes, set(), {}, w.globals)
        params = [Value(type, inner.fresh()) for _ in operands]
        results = inner.allocate(type)
        with inner.each_lane(literal("i64", (1 << w.lanes.count) - 1)) as lane:
            item = element_of(type)
            items = [inner.compute(item, f"extractelement {param}, {lane}") for param in params]
            inner.store(_library_call(inner, name, items), inner.offset(item, results, lane))
        inner.do(f"ret {inner.load(type, results)}")
        header = f"define internal fastcc {type} @{helper}({', '.join(map(str, params))}) #0"
        w.globals[helper] = f"{header} {{\n{inner.body()}\n}}"
    return w.compute(type, f"call fastcc {type} @{helper}({', '.join(map(str, operands))})")


def _integer_operation(w: Writer, op: Op, type: ir.Type, operands: list[Value]) -> Value:
    a, b, sign = operands[0], operands[-1], sign_letter(type)
    match op:
        case Op.NEG:
            return w.binary("sub", literal(a.type, 0), a)
        case Op.NOT:
            return w.binary("xor", a, -1)
        case Op.ABS:
            return w.intrinsic("abs", a, Value("i1", "false"))
        case Op.MIN | Op.MAX:
            return w.intrinsic(f"{sign}{op}", a, b)
        case Op.QUOTIENT | Op.REMAINDER:
            # An idle lane may hold any divisor, and zero would trap.
            divisor = _unless_constant(w, b, f"{sign}max", 1)
            return w.binary(sign + ("div" if op is Op.QUOTIENT else "rem"), a, divisor)
        case Op.SHL | Op.SHR:
            count = _unless_constant(w, b, "umin", type.bits - 1)
            return w.binary("shl" if op is Op.SHL else "lshr" if type is U32 else "ashr", a, count)
        case Op.MULHI:
            wide = (w.convert("zext", x, w.shaped_like(x, "i64")) for x in operands)
            return w.convert("trunc", w.binary("lshr", w.binary("mul", *wide), 32), a.type)
    return w.binary(str(op), a, b)


def _unless_constant(w: Writer, x: Value, bound: str, limit: int) -> Value:
    return w.intrinsic(bound, x, literal(x.type, limit)) if x.name[0] == "%" else x


def _cast(w: Writer, x: Value, source: ir.Type, target: ir.Type) -> Value:
    if target is BOOL:
        return w.mask(_comparison(w, Op.NE, source, x, Value(x.type, "zeroinitializer")))
    type = w.shaped_like(x, SCALAR_TYPES[target])
    if source is BOOL:
        one = literal(type, "1.0" if target.is_float else 1)
        return w.select(w.flags(x), one, Value(type, "zeroinitializer"))
    widens = target.bits > source.bits
    if source.is_float and target.is_float:
        return w.convert("fpext" if widens else "fptrunc", x, type)
    if source.is_float:
        # Out of range the result is poison, which must not spread to a mask.
        return w.compute(type, f"freeze {w.convert(f'fpto{sign_letter(target)}i', x, type)}")
    if target.is_float:
        return w.convert(f"{sign_letter(source)}itofp", x, type)
    return w.convert(("zext" if source is U32 else "sext") if widens else "trunc", x, type)
