"""Each ratio that the manual prints is the quotient of the two figures printed beside it."""

import re

import pytest

from .processes import ROOT

UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9, "MB": 1, "instructions": 1, "sectors": 1}
NUMBER = r"(\d[\d,.]*)"
FIGURE = rf"{NUMBER} ({'|'.join(UNITS)})"
# A target, such as "≥ 50×", is not a measured ratio.
RATIO = re.compile(rf"(?<![≥≤] )(?<![\d,.]){NUMBER}×")
# The two terms follow the ratio as "a / b", or fill the two cells before it.
TERMS = rf"×.*\| {FIGURE} / {FIGURE}", rf"\| {FIGURE} +\| {FIGURE} +\| {NUMBER}×"


def bounds(number, unit="s"):
    """The least and the greatest value that is printed so, to three significant digits."""
    value = float(number.replace(",", ""))
    half = 0.5 * 10.0 ** (int(f"{value:e}".split("e")[1]) - 2)
    return (value - half) * UNITS[unit], (value + half) * UNITS[unit]


def is_supported(line):
    ratios = RATIO.findall(line)
    terms = next(filter(None, (re.search(pattern, line) for pattern in TERMS)), None)
    if len(ratios) != 1 or terms is None:
        return False
    ratio, over, under = bounds(*ratios), bounds(*terms.group(1, 2)), bounds(*terms.group(3, 4))
    return over[0] / under[1] <= ratio[1] and ratio[0] <= over[1] / under[0]


@pytest.mark.parametrize("page", ["README.md", "docs/performance.md"])
def test_each_ratio_follows_from_the_figures_beside_it(page):
    lines = (ROOT / page).read_text(encoding="utf-8").splitlines()
    claims = [line for line in lines if RATIO.search(line)]
    assert claims
    assert [line for line in claims if not is_supported(line)] == []


def test_a_ratio_of_other_times_is_noticed():
    assert is_supported("| ≥ 50× | 109× | met | 4.76 s / 43.6 ms |")
    assert is_supported("| 774 ms | 13.4 ms | 57.8× |")
    assert not is_supported("| ≥ 100× | 171× | met | 4.76 s / 43.6 ms |")
    assert not is_supported("| 774 ms | 13.4 ms | 67.7× |")
    assert not is_supported("| 13 ms | 68× diffrax |")
