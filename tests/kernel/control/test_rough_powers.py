"""The controller's powers are near the true ones, and sane at the ends of the range."""

import numpy as np
import pytest

from ensemblegpu import ir
from ensemblegpu.kernel.control.rough_powers import from_log, log_of, log_of_power


def scaled_root(real, exponent):
    def body(x):
        return [from_log(log_of(0.9) - log_of_power(x, exponent), real)]

    function = ir.function("root", [real], body)
    return lambda x: ir.interpret(function, [real.dtype.type(x)])[0]


@pytest.mark.parametrize("real", [ir.F32, ir.F64])
@pytest.mark.parametrize("exponent", [0.0425, 0.085, 0.25])
def test_powers(real, exponent):
    root, info = scaled_root(real, exponent), np.finfo(real.dtype)
    x = np.sort([*np.geomspace(1e-30, 1e30, 301), float(info.tiny), float(info.max)])
    got = np.array([root(each) for each in x])
    np.testing.assert_allclose(got, 0.9 * x**-exponent, rtol=0.08)
    assert (np.diff(got) < 0).all()
    assert got[0] < root(0) < np.inf
    for huge in (np.inf, np.nan, -np.nan):
        assert 0 < root(huge) <= got[-1]
