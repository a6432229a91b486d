"""Quantities are for arithmetic on constants. No unit is dropped."""

import copy
import types

import numpy as np
import pytest

import ensemblegpu as eg

from ..harness import Model, assert_same_as_python


@pytest.fixture(scope="module", params=["astropy.units", "pint"])
def given(request):
    library = pytest.importorskip(request.param)
    is_pint = request.param == "pint"
    units = library.UnitRegistry() if is_pint else library
    return types.SimpleNamespace(
        units=units,
        angle=30 * units.deg,
        lengths=np.arange(1.0, 21.0) * units.km,
        speed=2 * units.m / units.s,
        ratio=(3 * units.km) / (1 * units.m),
        bare=(lambda x, unit: x.m_as(unit)) if is_pint else (lambda x, unit: x.to_value(unit)),
    )


def stored(t, y, p):
    slope = np.zeros(1)
    slope[0] = p.ratio
    return slope


@pytest.mark.parametrize(
    "model",
    [
        lambda t, y, p: np.sin(p.angle * t),
        lambda t, y, p: y / p.speed,
        lambda t, y, p: p.ratio * y,
        lambda t, y, p: y * p.units.m,
        lambda t, y, p: [p.speed],
        lambda t, y, p: p.lengths[:1],
        lambda t, y, p: np.array([y[0], p.ratio]),
        lambda t, y, p: np.dot(p.lengths[:1], y),
        lambda t, y, p: np.interp(t, np.arange(20), p.lengths),
        lambda t, y, p: np.where(t > 1, p.speed, 0),
        lambda t, y, p: p.speed if t > 1 else 2 * p.speed,
        lambda t, y, p: np.ones_like(p.lengths) * t,
        lambda t, y, p: copy.copy(p.lengths) * t,
        stored,
    ],
)
def test_a_unit_is_not_dropped(given, model):
    for function, args in ((model, (given,)), (lambda t, y: model(t, y, given), ())):
        with pytest.raises(eg.ModelError, match=r"line \d+.*unit.*(to_value|m_as)"):
            Model(function, 1, args)


@pytest.mark.parametrize("length", [3, 20])
def test_a_quantity_is_not_read_at_a_computed_index(given, length):
    with pytest.raises(eg.ModelError, match=r"unit|index into a `Quantity`"):
        Model(lambda t, y: given.lengths[:length][int(t)], 1)


def test_arithmetic_on_constants_may_end_in_a_number(given):
    def model(t, y, k):
        times = given.bare(given.lengths / given.speed, "s")
        scaled = given.bare(k * given.lengths[2] + copy.copy(given.lengths).sum(), "m")
        slope = np.zeros(2)
        slope[0] = times[int(t)] * y[0] + scaled + float(np.sin(given.angle))
        slope[1] = given.bare(max(given.lengths[0], given.lengths[1]) / (k * given.speed), "s")
        return slope

    assert_same_as_python(model, 1, (1.5,))


@pytest.mark.parametrize("name", ["angle", "angle[0]"])
def test_plain_numbers_cannot_be_swept_in_the_place_of_a_quantity(given, name):
    angle = np.array([30.0]) * given.units.deg
    problem = eg.ODEProblem(lambda t, y, angle: np.sin(angle), (0, 1), [0], (angle,))
    with pytest.raises(TypeError, match="has the unit deg"):
        eg.solve_ensemble(problem.replace(sweep={name: [30.0, 90.0]}), backend="cpu")


def test_a_list_times_a_unit_is_a_constant(given):
    km = given.units.km
    assert_same_as_python(lambda t, y: y * float(([1.0, 2.0] * km)[1] / km), 1)
