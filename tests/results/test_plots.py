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
