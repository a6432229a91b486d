"""The right picture is chosen, and its marks are at the right numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg

from .solutions import (
    LEVELS,
    PROBLEM,
    RATES,
    TIMES,
    failing,
    noisy,
    plain,
    relaxed,
    rotating,
    statistics,
)

matplotlib = pytest.importorskip("matplotlib")


@pytest.fixture
def ax():
    from matplotlib.figure import Figure

    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def shade_at(shade, x):
    points = shade.get_paths()[0].vertices
    heights = points[points[:, 0] == x, 1]
    return [heights.min(), heights.max()]


def test_a_few_members_are_lines_on_a_new_figure():
    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    ax = plain().plot()
    ax.figure.canvas.draw()
    plt.close(ax.figure)
    assert len(ax.lines) == 24 and legend(ax) == ["a", "b"]
    assert [line.get_color() for line in ax.lines[11:13]] == [
        line.get_color() for line in ax.get_legend().get_lines()
    ]


def test_lines_are_named_by_what_differs(ax):
    assert plain()[1::3].plot("b", ax=ax, linewidth=3) is ax
    assert legend(ax) == [f"rate = {rate}" for rate in (1, 2, 3, 4)] and ax.get_ylabel() == "b"
    assert_allclose(ax.lines[2].get_ydata(), relaxed(3, 0.25, 2, TIMES), rtol=1e-5)
    assert ax.lines[2].get_linewidth() == 3


def test_many_members_are_bands_without_the_failed(ax):
    rates = np.linspace(1, 3, 101)
    plain(eg.grid(rate=[*rates, np.nan], level=[0])).plot(0, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), np.exp(-2 * TIMES), rtol=1e-5)
    assert_allclose(shade_at(ax.collections[0], 1), np.exp([-2.9, -1.1]), rtol=1e-5)
    assert_allclose(shade_at(ax.collections[1], 1), np.exp([-2.5, -1.5]), rtol=1e-5)
    assert "1 failed member left out" in ax.get_title()


def test_one_input_gives_a_sorted_curve(ax):
    rates = np.geomspace(0.01, 10, 7)
    plain(eg.grid(rate=rates[::-1], level=[0.5])).plot(["a", "low"], ax=ax)
    assert_allclose(ax.lines[1].get_xydata().T, [rates, relaxed(rates, 0.5)], rtol=1e-5)
    assert (ax.get_xlabel(), ax.get_xscale(), legend(ax)) == ("rate", "log", ["final a", "low"])


def test_two_axes_give_a_heat_map_with_gaps(ax):
    solution = plain()[np.arange(12) != 4]
    solution.status[0] = eg.Status.MAX_STEPS
    solution.plot("b", final=True, ax=ax)
    image, exact = ax.collections[0].get_array(), relaxed(RATES, LEVELS[:, None], 2)
    exact[1, 1] = exact[0, 0] = np.nan
    assert_allclose(image.filled(np.nan), exact, rtol=1e-5)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_xlim()) == ("rate", "level", (0.5, 4.5))
    assert ax.figure.axes[1].get_ylabel() == "final b"


def test_an_input_that_is_nan_has_no_place_on_a_map(ax):
    failing().plot("status", ax=ax)
    assert_array_equal(ax.collections[0].get_array(), np.zeros((3, 3)))


def test_scattered_inputs_give_dots(ax):
    rates, levels = np.random.default_rng(0).random((2, 16))
    plain({"rate": rates, "level": levels}).plot("low", ax=ax)
    dots = ax.collections[0]
    assert_allclose(dots.get_array(), relaxed(*dots.get_offsets().T), rtol=1e-5)


def test_paths_give_a_band_over_the_input(ax):
    noisy({"speed": RATES}, paths=2000).plot(ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), RATES, atol=0.02)
    assert_allclose(shade_at(ax.collections[0], 2), [2 - 0.1645, 2 + 0.1645], atol=0.02)


@pytest.mark.parametrize("what", [None, "t_final"])
def test_paths_alone_give_a_histogram(ax, what):
    noisy(None, paths=100).plot(what, ax=ax, histtype="bar")
    assert sum(bar.get_height() for bar in ax.patches) == 100


def test_complex_states_show_both_parts(ax):
    rotating()[1].plot(ax=ax)
    assert legend(ax) == ["Re y[0]", "Im y[0]"]
    assert_allclose(ax.lines[1].get_ydata(), np.sin(2 * TIMES), atol=1e-5)


@pytest.mark.parametrize("quantiles", [(), (0.9, 0.5, 0.1)])
def test_statistics(ax, quantiles):
    final = relaxed(RATES[:, None], LEVELS, 2)
    assert statistics(quantiles).plot("b", ax=ax) is ax
    assert_allclose(ax.lines[0].get_ydata()[-1], final.mean(), rtol=1e-5)
    deviations = [final.mean() - final.std(), final.mean() + final.std()]
    edges = np.quantile(final, [0.1, 0.9]) if quantiles else deviations
    assert_allclose(shade_at(ax.collections[0], 1), edges, rtol=1e-5)
    assert len(ax.lines) == 1 + bool(quantiles)


@pytest.mark.parametrize(
    ("what", "message"),
    [("c", "'a', 'b', 'low'"), (2, "index below 2"), ([], "nothing"), (["low", 0], "one quantity")],
)
def test_what_cannot_be_drawn_is_refused(ax, what, message):
    with pytest.raises(ValueError, match=message):
        plain().plot(what, ax=ax)


@pytest.mark.parametrize("members", [slice(None), slice(None, None, 3), [3]])
def test_statuses_are_named_on_maps_curves_and_histograms(ax, members):
    solution = plain(eg.grid(rate=[1, 2, 3, 4], level=LEVELS))
    solution.status[3:6] = eg.Status.ZENO
    solution[members].plot("status", ax=ax)
    ticks = {
        label.get_text(): place
        for axes in ax.figure.axes
        for axis in (axes.xaxis, axes.yaxis)
        for label, place in zip(axis.get_ticklabels(), axis.get_ticklocs(), strict=True)
    }
    assert ticks["ZENO"] == eg.Status.ZENO


def test_bands_say_when_they_show_only_the_survivors(ax):
    problem = PROBLEM.replace(sweep={"rate": np.ones(30), "level": np.zeros(30)})
    ends = problem.replace(sweep={**problem.sweep, "t_span[1]": [0.6] * 23 + [1] * 7})
    for solve in (eg.solve_ensemble, eg.ensemble_statistics):
        assert "down to" not in solve(problem, backend="cpu", t_eval=TIMES).plot(ax=ax).get_title()
        assert "down to 7 " in solve(ends, backend="cpu", t_eval=TIMES).plot(ax=ax).get_title()


def test_a_grids_axis_of_arrays_is_one_axis_of_a_map(ax):
    starts = np.array([[5.0, 1], [3, 2], [4, 3]])
    solution = plain(eg.grid(rate=RATES, y0=starts, level=[0]))
    assert solution.plot(["a", "low"], ax=ax.figure.add_subplot()).get_ylabel() == "members"
    solution.plot(final=True, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("rate", "index of y0")
    assert_allclose(ax.collections[0].get_array(), relaxed(RATES, 0, starts[:, :1]), rtol=1e-5)


def test_decades_that_start_at_zero_are_spread_out(ax):
    decades = [0, 0.001, 0.01, 0.1, 1]
    solution = plain(eg.grid(rate=decades, level=LEVELS), t_eval=decades)
    solution.plot(final=True, ax=ax)
    edges = ax.collections[0].get_coordinates()[0, :, 0]
    assert (ax.get_xscale(), ax.get_yscale()) == ("symlog", "linear")
    assert_array_equal(np.digitize(decades, edges), [1, 2, 3, 4, 5])
    assert solution.plot(ax=ax.figure.add_subplot()).get_xscale() == "symlog"


def test_a_map_of_statuses_never_averages_them(ax):
    solution = plain(eg.grid(rate=[1, 1, 2], level=[0, 1]))
    solution.status[0] = eg.Status.ZENO
    solution.plot("status", ax=ax)
    assert_array_equal(ax.collections[0].get_array(), [[eg.Status.ZENO, 0], [0, 0]])
    assert ax.figure.axes[1].get_ylabel() == "lowest status"


def test_members_that_all_failed_are_still_drawn(ax):
    solution = plain(eg.grid(rate=np.arange(30), level=[0]))
    solution.status[:] = eg.Status.MAX_STEPS
    solution.plot("a", ax=ax)
    assert len(ax.lines) == 20 and "30 of 30 members failed" in ax.get_title()
    assert_array_equal(ax.lines[19].get_ydata(), solution.y[19, :, 0])


def test_statistics_at_one_time_are_a_dot_and_a_bar(ax):
    at_end = eg.ensemble_statistics(PROBLEM, backend="cpu", t_eval=[1], quantiles=(0.1, 0.9))
    at_end.plot("a", ax=ax)
    assert ax.lines[0].get_marker() == "o"
    assert_allclose(ax.collections[-1].get_segments()[0][:, 1], at_end.quantiles[:, 0, 0])
