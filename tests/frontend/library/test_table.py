import pickle

import numpy as np
import pytest
from scipy.interpolate import CubicSpline, RegularGridInterpolator, interp1d

from ensemblegpu import ir
from ensemblegpu.ir import Op
from ensemblegpu.table import Table

from .reading import Compiled, assert_agrees

RNG = np.random.default_rng(0)
AXES = {
    "even": np.linspace(-1, 2, 31),
    "uneven": np.sort(RNG.uniform(-1, 2, 23)),
    "short": np.array([-1, 0.2, 2]),
    "two": np.array([-1.0, 2.0]),
}
METHODS = ["linear", "previous", "nearest", "cubic"]


def random_table(*names, **options):
    axes = tuple(AXES[name] for name in names)
    return Table(axes, RNG.normal(size=[len(axis) for axis in axes]), **options)


@pytest.mark.parametrize("name", AXES)
@pytest.mark.parametrize("method", METHODS)
def test_plain_python_matches_scipy(name, method):
    table = random_table(name, method=method)
    (axis,), values = table._axes, table._values
    truth = CubicSpline(axis, values) if method == "cubic" else interp1d(axis, values, method)
    x = np.concatenate([axis, axis[1:] / 2 + axis[:-1] / 2, RNG.uniform(-2, 3, 40)])
    np.testing.assert_allclose(table(x), truth(x.clip(axis[0], axis[-1])), atol=1e-11)


def test_rules_beyond_the_axis():
    def table(outside):
        return Table([1, 2, 4], [0, 1, 5], outside=outside)

    assert table("clamp")([0, 9]).tolist() == [0, 5]
    assert table("extrapolate")([0, 5]).tolist() == [-1, 7]
    assert table("wrap")([0, 4, 7.5]).tolist() == [3, 0, 0.5]
    assert table("error")(4) == 5
    with pytest.raises(ValueError, match=r"4\.5 is outside"):
        table("error")([2, 4.5])


def test_several_axes_match_scipy_and_broadcast():
    linear = random_table("even", "uneven", "short", outside="extrapolate")
    truth = RegularGridInterpolator(
        linear._axes, linear._values, bounds_error=False, fill_value=None
    )
    x, y = RNG.uniform(-1.2, 2.2, (4, 1)), RNG.uniform(-1, 2, 5)
    np.testing.assert_allclose(linear(x, y, 0.3), truth((x, y, 0.3)), atol=1e-12)
    cubic = random_table("even", "uneven", method="cubic", outside="extrapolate")
    rows = CubicSpline(cubic._axes[0], cubic._values)(x[:, 0])
    np.testing.assert_allclose(cubic(x, y), CubicSpline(cubic._axes[1], rows, 1)(y), rtol=1e-8)


@pytest.mark.parametrize("outside", ["clamp", "extrapolate", "wrap", "error"])
@pytest.mark.parametrize("method", METHODS)
def test_a_model_gets_what_plain_python_does(method, outside):
    for name, axis in AXES.items():
        table = random_table(name, method=method, outside=outside)
        edges = axis[1:] / 2 + axis[:-1] / 2
        x = np.concatenate([axis, edges[::3], RNG.uniform(-5, 6, 10), [np.nan]])
        assert_agrees(lambda t, y: table(y[0]), x[:, None], atol=1e-11)  # noqa: B023
    for names in [("even", "uneven"), ("short", "even", "two")]:
        table = random_table(*names, method=method, outside=outside)
        points = RNG.uniform(-1.3, 2.3, (12, len(names)))
        assert_agrees(lambda t, y: table(*y), points, atol=1e-11)  # noqa: B023


def test_textures_are_used_only_where_they_are_allowed():
    table = random_table("even", "uneven", texture=True)
    for allowed in (True, False):
        model = Compiled(lambda t, y: table(*y), 2, use_textures=allowed)
        assert any(node.op is Op.SAMPLE for node in ir.walk(model.function.body)) == allowed
        for point in RNG.uniform(-1.5, 2.5, (20, 2)):
            assert model(0, point) == pytest.approx(table(*point), abs=2e-5)


def test_data_stays_out_of_the_code():
    def read(size):
        table = Table(np.linspace(0, 1, size), RNG.normal(size=size))
        return Compiled(lambda t, y: table(t), 1), table

    (small, _), (other, _), (large, table) = read(1000), read(1000), read(1_000_000)
    assert ir.dump(small.function) == ir.dump(other.function)
    assert len(large.function.body) == len(small.function.body)
    assert any(np.shares_memory(table._values, data) for data in large.data.values())


@pytest.mark.parametrize("name", ["even", "uneven"])
@pytest.mark.parametrize("method", METHODS)
def test_steps_land_on_the_knots_of_small_tables(name, method):
    table, axis = random_table(name, method=method), AXES[name]
    expected = {
        "linear": axis,
        "previous": axis[1:],
        "nearest": axis[1:] / 2 + axis[:-1] / 2,
        "cubic": np.delete(axis, [1, -2]),  # These two are not knots.
    }[method]
    found = Compiled(lambda t, y: y[0] * table(t), 1).stops(-3, 4)
    np.testing.assert_allclose(found, expected, atol=1e-14)


@pytest.mark.parametrize("axis", [np.linspace(0, 1, 600), np.linspace(0, 1, 600) ** 2])
def test_steps_land_only_on_the_jumps_of_large_tables(axis):
    def stops(**options):
        table = Table(axis, np.sin(axis), **options)
        return Compiled(lambda t, y: table(t), 1).stops(0.99, 2.5)

    assert stops(method="linear") == stops(method="cubic") == []
    np.testing.assert_allclose(stops(outside="wrap"), [1, 2])
    np.testing.assert_allclose(stops(method="previous"), axis[axis > 0.99])


def test_only_step_tables_are_suspected_of_jumps_in_the_state():
    for method in METHODS:
        table = random_table("even", "uneven", method=method)
        jumps = Compiled(lambda t, y: table(*y), 2).jumps()  # noqa: B023
        assert (not jumps) == (method in ("linear", "cubic"))


def test_a_table_is_a_frozen_copy_that_pickles():
    values = np.array([1.0, 3.0, 2.0, 5.0])
    table = Table((0, 1, 2, 3), values, method="cubic", outside="wrap")
    before = table(4.5)
    values[:] = 0
    assert table(4.5) == before == pickle.loads(pickle.dumps(table))(4.5)
    assert repr(table) == "Table(4 on [0, 3], method='cubic', outside='wrap')"
    with pytest.raises(AttributeError, match="cannot be changed"):
        table.method = "linear"
    with pytest.raises(ValueError, match="read-only"):
        table._values[0] = 1
    with pytest.raises(TypeError, match="each of its 1 axes, not 2"):
        table(1, 2)


@pytest.mark.parametrize(
    ("axes", "values", "options", "error", "message"),
    [
        ([0, 2, 1], [1, 2, 3], {}, ValueError, "2 at index 1 is followed by 1"),
        ([0, 1, 1], [1, 2, 3], {}, ValueError, "strictly increasing"),
        ([0, np.nan], [1, 2], {}, ValueError, "finite"),
        ([0], [1], {}, ValueError, "two points or more"),
        ([0, 1], [1, 2, 3], {}, ValueError, r"lengths \(2,\).*shape \(3,\)"),
        (([0, 1], [0, 1, 2]), np.ones((3, 2)), {}, ValueError, "Transpose"),
        (([0, 1],) * 4, np.ones((2,) * 4), {}, ValueError, "one to three axes"),
        ([0, 1], [1j, 2], {}, TypeError, "real numbers"),
        ([0, 1], [1, np.nan], {"method": "cubic"}, ValueError, "must be finite"),
        ([0, 1], [1, 2], {"method": "spline"}, ValueError, "method must be one of"),
        ([0, 1], [1, 2], {"outside": "zero"}, ValueError, "outside must be one of"),
    ],
)
def test_bad_tables_are_refused(axes, values, options, error, message):
    with pytest.raises(error, match=message):
        Table(axes, values, **options)
