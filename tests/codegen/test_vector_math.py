"""The elementary functions, against higher precision and at special values."""

import itertools
from functools import cache

import mpmath
import numpy as np
import pytest

from ensemblegpu import ir
from ensemblegpu.codegen.simd.vecmath import EXPANSIONS
from ensemblegpu.ir import Op

from .running import compile_kernel

SAMPLES = 40_000
FLOATS = [ir.F32, ir.F64]
FUNCTIONS = [name for name in EXPANSIONS if ir.F64 in ir.OPERATIONS[name].accepts]
_NUMPY_NAMES = {"pow": "power", "atan2": "arctan2"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}


@cache
def _all_functions(type):
    """One kernel for them all: a uniform branch picks the function."""
    with ir.KernelBuilder().active() as builder, builder.finish():
        operands = [ir.buffer(name, type)[ir.MEMBER] for name in "xy"]
        for i, name in enumerate(FUNCTIONS):
            with ir.when(ir.equal(ir.argument("function", ir.I32), i)):
                result = ir.op(name, *operands[: ir.OPERATIONS[name].arity])
                ir.buffer("out", type, writable=True)[ir.MEMBER] = result
    return compile_kernel(builder.kernel("math"))


def evaluate(name, *operands):
    x, y = np.ascontiguousarray(operands[0]), np.ascontiguousarray(operands[-1])
    out = np.empty_like(x)
    arguments = {"function": FUNCTIONS.index(name), "x": x, "y": y, "out": out}
    _all_functions(ir.Type.of(x.dtype)).run(len(x), arguments)
    return out


def _long(number):
    return np.longdouble(mpmath.nstr(number, 25))


def reference(name, *operands):
    if name in (Op.ERF, Op.ERFC):
        with mpmath.workdps(30):
            values = [getattr(mpmath, str(name))(x) for x in np.clip(operands[0], -30, 30).tolist()]
            return np.copysign([_long(v) for v in values], operands[0] if name is Op.ERF else 1)
    function = getattr(np, _NUMPY_NAMES.get(str(name), str(name)))
    with np.errstate(all="ignore"):
        return function(*(x.astype(np.longdouble) for x in operands))


def errors_in_ulp(name, *operands):
    got, exact = evaluate(name, *operands), reference(name, *operands)
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        size = np.minimum(
            np.abs(rounded), np.nextafter(np.finfo(got.dtype).max, 0, dtype=got.dtype)
        )
        errors = np.abs(got - exact) / np.spacing(size)
    errors[(got == rounded) & np.isinf(got) | np.isnan(got) & np.isnan(exact)] = 0
    errors[np.isnan(errors) | (exact == 0) & (np.signbit(got) != np.signbit(exact))] = np.inf
    return errors


def samples(name, dtype, count, seed=0):
    """Any bit pattern, every moderate scale, and the places where each function is hardest."""
    rng, info = np.random.default_rng(seed), np.finfo(dtype)
    largest_log = np.log(float(info.max))

    def spread():
        signs = rng.choice([-1, 1], count)
        parts = [
            np.frombuffer(rng.bytes(count * info.bits // 8), dtype),
            signs * 2 ** rng.uniform(-30, 45, count),
            signs * (1 + rng.uniform(-1, 1, count) * 2 ** rng.uniform(-info.nmant, 0, count)),
            rng.uniform(-1.1, 1.1, count),
            rng.uniform(-6, 6, count),
            rng.uniform(-30, 30, count),
            rng.uniform(-1.6, 1.6, count) * largest_log,
            np.rint(2 ** rng.uniform(0, 40, count)) * (np.pi / 2),
        ]
        return np.concatenate([part.astype(dtype) for part in parts])

    x = spread()
    if ir.OPERATIONS[name].arity == 1:
        return [x]
    with np.errstate(all="ignore"):
        if name is Op.POW:
            related = rng.uniform(-1.1, 1.1, len(x)) * largest_log / np.log(np.abs(x))
            related[x < 0] = np.rint(related[x < 0])
        else:
            related = x * rng.uniform(-3, 3, len(x))
        return [np.tile(x, 2), np.concatenate([rng.permutation(spread()), related.astype(dtype)])]


needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="long double is no wider than double here"
)


@needs_long_double
@pytest.mark.parametrize("type", FLOATS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_across_the_range(name, type):
    operands = samples(name, type.dtype, 300 if name in (Op.ERF, Op.ERFC) else SAMPLES // 8)
    errors = errors_in_ulp(name, *operands)
    worst = errors.argmax()
    assert errors[worst] <= (0 if name is Op.FMOD else 4), [x[worst] for x in operands]


@needs_long_double
@pytest.mark.parametrize("type", FLOATS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, type):
    info = np.finfo(type.dtype)
    edge = np.log(float(info.max))
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, edge, edge + np.log(2)]
    sizes += [2.0**info.nmant + 1, info.max, np.inf]
    values = [*sizes, *(-float(size) for size in sizes), np.nan]
    cases = np.array([*itertools.product(values, repeat=ir.OPERATIONS[name].arity)], type.dtype)
    assert cases[errors_in_ulp(name, *cases.T) > 4].tolist() == []


@pytest.mark.parametrize("type", FLOATS)
def test_whole_results_are_exact(type):
    """Models take the floor of these, or compare them with a whole number."""

    def check(name, *operands, expected):
        got = evaluate(name, *(np.array(x, type.dtype) for x in operands))
        np.testing.assert_array_equal(got, expected)

    limit = 2 ** (np.finfo(type.dtype).nmant + 1)
    cases = [(b, p, b**p) for b in range(-99, 100) for p in range(54) if abs(b**p) < limit]
    bases, powers, results = zip(*cases, strict=True)
    check(Op.POW, bases, powers, expected=results)
    whole = np.arange(1.0, 256)
    check(Op.POW, whole**2, np.full(255, 0.5), expected=whole)
    check(Op.CBRT, whole**3, expected=whole)
    powers = np.arange(-149.0, 128)
    check(Op.EXP2, powers, expected=2**powers)
    check(Op.LOG2, 2**powers, expected=powers)
    check(Op.LOG10, [float(f"1e{p}") for p in range(-37, 39)], expected=np.arange(-37, 39))
    for name in (Op.EXP, Op.COS, Op.COSH, Op.ERFC):
        check(name, [0], expected=[1])


@pytest.mark.parametrize("type", FLOATS)
@pytest.mark.parametrize("name", [Op.SIN, Op.COS, Op.TANH, Op.ERF])
def test_bounded_functions_stay_within_one(name, type):
    assert np.nanmax(np.abs(evaluate(name, *samples(name, type.dtype, SAMPLES)))) == 1


@pytest.mark.parametrize("type", [ir.I32, ir.U32, ir.I64])
def test_integer_division_is_exact(type):
    with ir.KernelBuilder().active() as builder, builder.finish():
        operands = [ir.buffer(name, type)[ir.MEMBER] for name in "ab"]
        for name in (Op.QUOTIENT, Op.REMAINDER):
            ir.buffer(str(name), type, writable=True)[ir.MEMBER] = ir.op(name, *operands)
    rng, info = np.random.default_rng(0), np.iinfo(type.dtype)

    def of_any_size():
        numbers = rng.integers(info.min, info.max, SAMPLES, type.dtype, endpoint=True)
        return numbers >> rng.integers(0, type.bits, SAMPLES, type.dtype)

    a, b = of_any_size(), np.maximum(np.abs(of_any_size()), 1)
    a[::2] -= np.fmod(a, b)[::2] + rng.integers(0, 2, SAMPLES // 2, type.dtype)  # On the edge.
    out = {name: np.empty_like(a) for name in ("quotient", "remainder")}
    compile_kernel(builder.kernel("divide")).run(SAMPLES, {"a": a, "b": b, **out})
    np.testing.assert_array_equal(out["remainder"], np.fmod(a, b))
    np.testing.assert_array_equal(out["quotient"], (a - np.fmod(a, b)) // b)


@pytest.mark.parametrize("type", FLOATS)
def test_division_by_a_constant_is_rounded_as_a_division(type):
    divisors = np.array([3, -10, 18, 0.1, 26.7, -1e-7, 6.02e23, 0, np.inf], type.dtype)
    with ir.KernelBuilder().active() as builder, builder.finish():
        for i, divisor in enumerate(divisors.tolist()):
            quotient = ir.buffer("x", type)[ir.MEMBER] / divisor
            ir.buffer("out", type, writable=True)[ir.MEMBER * len(divisors) + i] = quotient
    special = np.array([0, -0.0, np.inf, -np.inf], type.dtype)
    x = np.concatenate([*samples(Op.EXP, type.dtype, 2000), special])
    out = np.empty((len(x), len(divisors)), type.dtype)
    compile_kernel(builder.kernel("divide")).run(len(x), {"x": x, "out": out})
    with np.errstate(all="ignore"):
        expected = x[:, None] / divisors
        is_tiny = (expected != 0) & (np.abs(expected) < np.finfo(type.dtype).tiny * 2.0**type.bits)
        assert np.all(np.abs(out - expected)[is_tiny] <= np.spacing(np.abs(expected[is_tiny])))
    np.testing.assert_array_equal(out[~is_tiny], expected[~is_tiny])
    np.testing.assert_array_equal(
        np.signbit(out[expected == 0]), np.signbit(expected[expected == 0])
    )
