import itertools
import re

import numpy as np
import pytest

from ensemblegpu import ir
from ensemblegpu.frontend.values import complex_math

# Both zeros put points on both sides of every branch cut.
PARTS = [0.0, -0.0, 1e-9, 0.3, -0.7, 2.5, -3.0, 40.0]
POINTS = [complex(x, y) for x, y in itertools.product(PARTS, PARTS) if x or y]


def compiled(function, arity=1):
    def body(*parts):
        return function(*zip(parts[::2], parts[1::2], strict=True))

    routine = ir.function("f", [ir.F64] * 2 * arity, body)
    return lambda *zs: complex(*ir.interpret(routine, [p for z in zs for p in (z.real, z.imag)]))


@pytest.mark.parametrize("name", complex_math.ELEMENTARY)
def test_elementary_functions_match_numpy_on_and_off_the_cuts(name):
    ours = compiled(complex_math.ELEMENTARY[name])
    numpys = getattr(np, re.sub("^a", "arc", str(name)))
    np.testing.assert_allclose([ours(z) for z in POINTS], numpys(POINTS), rtol=2e-14, atol=1e-300)


def test_division_neither_overflows_nor_underflows():
    divide = compiled(complex_math.divide, 2)
    for scale, z in itertools.product([1, 1e200, 1e-200], POINTS):
        assert divide((1 - 2j) * scale, z * scale) == pytest.approx((1 - 2j) / z, rel=1e-14)


def test_power_matches_numpy_at_zero_too():
    power = compiled(complex_math.power, 2)
    for z, p in itertools.product([0j, *POINTS[::5]], [0j, 0.5 + 0j, 1.5 - 0.3j]):
        assert power(z, p) == pytest.approx(np.power(z, p), rel=1e-13)
