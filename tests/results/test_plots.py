"""The right picture is chosen, and its marks are at the right numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ensemblegpu as eg

from .solutions import (
    LEVELS,
    OUTPUTS,
    PADDED,
    PROBLEM,
    RATES,
    TIMES,
    failing,
    noisy,
    plain,
    relaxed,
    rich,
    roots,
    rotating,
    statistics,
    study,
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


@pytest.fixture
def new_figures():
    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    yield
    plt.close("all")


def test_sizes_that_differ_get_their_own_axes_on_a_new_figure(new_figures, ax):
    problem = PROBLEM.replace(y0=[1e-3, 2, 3], state_names=["a", "b", "c"], args=(1.0, 0.0))
    problem = problem.replace(sweep={"rate": np.linspace(1, 2, 30)})
    solution = eg.solve_ensemble(problem, t_eval=TIMES, backend="cpu")
    for result in solution, eg.ensemble_statistics(problem, t_eval=TIMES, backend="cpu"):
        first = result.plot()
        top, bottom = first.figure.axes
        assert first is top and top.get_ylim()[1] < 2e-3 and top.get_title()
        assert (top.get_ylabel(), legend(bottom)) == ("a", ["b", "c"])
        assert (top.get_xlabel(), bottom.get_xlabel()) == ("", "t")
    assert len(solution.plot(final=True).figure.axes) == 2
    assert legend(solution.plot(ax=ax)) == ["a", "b", "c"]
    given = ax.figure.subplots(3)
    solution.plot(ax=given)
    assert [each.get_ylabel() for each in given] == ["a", "b", "c"]
    with pytest.raises(ValueError, match="2 axes"):
        solution.plot(ax=given[:2])


def test_outputs_are_drawn_at_each_members_own_times(new_figures, ax):
    assert study().plot("total", ax=ax).get_ylabel() == "total"
    exact = [PADDED[2], 3 * np.exp(-3 * PADDED[2])]
    assert_allclose(ax.lines[2].get_xydata().T, exact, rtol=1e-5)
    large, small = study().plot().figure.axes
    assert (legend(large), small.get_ylabel()) == (["total", "rate[0]"], "rate[1]")
    last = study().plot("total", final=True)
    assert_allclose(last.lines[0].get_ydata(), 3 * np.exp([-1, -0.5, -2.7, np.nan]), rtol=1e-5)
    (dots,) = study()[[0, 1] * 15].plot("rate[1]").lines
    assert_allclose(dots.get_xydata(), np.outer([0.5, 1, 0.25] * 15, [1, 1e-3]))


def test_statistics_of_outputs(new_figures):
    options = {"t_eval": TIMES, "outputs": OUTPUTS, "save_states": False, "backend": "cpu"}
    found = eg.ensemble_statistics(PROBLEM, quantiles=[0.1, 0.9], **options)
    assert [len(each.lines) for each in found.plot().figure.axes] == [2, 1]
    assert_allclose(found.plot("rate[1]").lines[0].get_ydata(), 1e-3 * TIMES)
    alone = found.outputs["total"].plot()
    assert alone.get_ylabel() == "total"
    assert_allclose(shade_at(alone.collections[0], 1), found.outputs["total"].quantiles[:, -1])


def test_firings_are_counted_and_drawn_as_a_raster(new_figures):
    assert_array_equal(study().plot("n_events[0]").lines[0].get_xydata().T, [RATES, [1] * 4])
    raster, exact = study().plot("t_events[0]"), np.array([np.log(2) / RATES, RATES])
    assert (raster.get_xlabel(), raster.get_ylabel()) == ("t_events[0]", "rate")
    assert_allclose(raster.lines[0].get_xydata().T, exact, rtol=1e-5)
    turned = study().plot("t_events[0]", x="rate")
    assert_allclose(turned.lines[0].get_xydata().T, exact[::-1], rtol=1e-5)
    with pytest.raises(ValueError, match="record=100"):
        rich().plot("t_events[1]")
    with pytest.raises(ValueError, match="raster"):
        study().plot(["t_events[0]", "a"])


def test_x_chooses_the_axis(new_figures):
    family = plain().plot("b", x="level")
    assert (family.get_xlabel(), legend(family)[1]) == ("level", "rate = 2")
    assert_allclose(family.lines[1].get_xydata().T, [LEVELS, relaxed(2, LEVELS, 2)], rtol=1e-5)
    orbit = plain()[0].plot(x="a")
    assert (orbit.get_xlabel(), orbit.get_ylabel()) == ("a", "b")
    assert_allclose(orbit.lines[0].get_xydata(), np.outer(np.exp(-TIMES), [1, 2]), rtol=1e-5)
    (dots,) = plain().plot("a", x="low").lines
    assert dots.get_linestyle() == "None"
    assert_allclose(*dots.get_data())
    for x, message in ("speed", "'rate', 'level'"), ("t", "several times"):
        with pytest.raises(ValueError, match=message):
            plain().plot("low", x=x)


def test_a_swept_start_and_a_root_go_by_the_states_name(new_figures):
    solution = plain(eg.grid({"y0[1]": RATES, "rate": [1], "level": [0]}))
    for x in None, "y0[1]", "y0[b]":
        assert solution.plot("low", x=x).get_xlabel() == "y0[b]"
    assert roots().plot().get_ylabel() == "side"
