"""The generator, the normal draws, and the Brownian bridges inside a cell."""

import numpy as np
import pytest
from scipy import special, stats

from ensemblegpu import ir
from ensemblegpu.kernel.steppers.noise import box_muller, normals, philox
from ensemblegpu.kernel.steppers.noise_path import SplitCells, whole_cell
from ensemblegpu.kernel.steppers.stepper import Cell

from .noisy import assert_covariance, compiled

CELL = ir.argument("cell", ir.I32)
over_reals = pytest.mark.parametrize("real", [ir.F32, ir.F64], ids=lambda real: real.value)


@pytest.mark.parametrize(
    ("counter_and_key", "expected"),
    [
        ([0] * 6, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 6, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox_gives_the_known_answers_of_random123(counter_and_key, expected):
    function = ir.function("philox", [ir.U32] * 6, lambda *words: philox(words[:4], words[4:]))
    assert ir.interpret(function, counter_and_key) == expected


@over_reals
def test_box_muller_is_accurate_and_finite_for_every_kind_of_word(real):
    rng = np.random.default_rng(0)
    edges = [s * 2**k + d for s in (1, -1) for k in range(32) for d in (-1, 0, 1)]
    spread = rng.integers(-(2**31), 2**31, 100_000) >> rng.integers(0, 31, 100_000)
    first = np.concatenate([edges, spread]).astype(np.int32)
    second = rng.integers(-(2**31), 2**31, len(first)).astype(np.int32)
    second[-len(edges) :] = first[: len(edges)]
    words = [ir.buffer(name, ir.U32) for name in ("first", "second")]
    run = compiled(lambda: box_muller(*(each[ir.MEMBER] for each in words), real))
    x, y = run(len(first), first=first.view(np.uint32), second=second.view(np.uint32)).T

    uniform = (first + 0.5) / 2**31
    radius = np.copysign(np.sqrt(-2 * np.log(abs(uniform))), uniform)
    # In float32 the uniform is itself rounded, which moves a small radius by 2^-24 over its size.
    tolerance = 4e-7 * abs(radius) + 1e-7 / abs(radius) if real is ir.F32 else 1e-10 * abs(radius)
    assert np.all(abs(x + 1j * y - radius * np.exp(1j * np.pi * second / 2**32)) <= tolerance)
    assert 6.6 < np.hypot(x, y).max() < 6.7


@pytest.fixture(scope="module")
def draw():
    return compiled(lambda: normals(ir.F32, 8, CELL))


def test_draws_are_normal_out_into_the_tails(draw):
    x = draw(500_000, cell=0).astype(float)
    assert all(stats.kstest(column, "norm").pvalue > 1e-4 for column in x[:50_000].T)
    edges = np.array([-np.inf, *np.linspace(-4.5, 4.5, 73), np.inf])
    expected = np.diff(stats.norm.cdf(edges)) * x.size
    assert stats.chisquare(np.histogram(x, edges)[0], expected).pvalue > 1e-3


def test_processes_cells_members_and_seeds_are_independent(draw):
    changes = [{}, {"cell": 1}, {"cell": 2**31 - 1}, {"seed": 2}, {"seed": 1 + 2**32}]
    changes += [{"first_member": first} for first in (1, 2**32, 2**62)]
    x = np.hstack([draw(50_000, **{"cell": 0, **change}) for change in changes]).astype(float)
    assert_covariance(x, np.eye(x.shape[1]))
    # The two draws of a pair share a radius, so their sizes are where dependence would show.
    sizes = special.ndtri(special.erf(np.maximum(abs(x), 1e-9) / np.sqrt(2)))
    assert_covariance(sizes, np.eye(x.shape[1]))


def test_a_member_keeps_its_noise_wherever_the_launch_begins(draw):
    first = 2**32 - 20
    whole = draw(40, cell=3, first_member=first)
    assert np.array_equal(whole[25:], draw(15, cell=3, first_member=first + 25))
    assert not np.isin(whole[20:], draw(20, cell=3)).any()


def test_a_process_keeps_its_noise_in_any_dtype_and_among_any_number(draw):
    many = compiled(lambda: normals(ir.F64, 30, CELL))(1000, cell=5)
    np.testing.assert_allclose(many[:, :8], draw(1000, cell=5), atol=2e-5)
    assert len(np.unique(many)) == many.size


def cross(cells, real, count, part, theta=1):
    """Take a step over a part of the cell as far as theta: the noise, and its increments."""
    noise = cells.increment(Cell(CELL, ir.const(1, real), [ir.const(x, real) for x in part]))
    increments = [x * (theta * np.sqrt(part[1] - part[0])) for x in noise.normals]
    noise.commit(ir.const(theta, real))
    return noise, increments[:count]


@pytest.mark.parametrize("count", [2, 26])
def test_splits_and_outputs_together_have_the_law_of_a_wiener_process(count):
    parts, thetas = [(0, 0.2), (0.2, 0.2), (0.2, 0.7), (0.7, 1)], [0.25, 0.25, 0.6, 1]

    def path():
        cells, here, points = SplitCells(ir.F64, count), [0, 0], []
        for begin, end in parts:
            noise, increments = cross(cells, ir.F64, 2, (begin, end))
            bridge = noise.bridge(ir.const(1, ir.F64))
            for theta in thetas:
                offsets = bridge(ir.const(theta, ir.F64)) * np.sqrt(end - begin)
                points += [here[j] + theta * increments[j] + offsets[j] for j in range(2)]
            here = [x + increment for x, increment in zip(here, increments, strict=True)]
        return [*points, *whole_cell(ir.F64, 2, CELL).normals]

    w = compiled(path)(100_000, cell=7)
    times = [begin + theta * (end - begin) for begin, end in parts for theta in thetas] + [1]
    assert_covariance(w, np.kron(np.minimum.outer(times, times), np.eye(2)))
    np.testing.assert_allclose(w[:, -4:-2], w[:, -2:], atol=1e-14)


@over_reals
def test_steps_that_events_cut_short_still_add_up_to_the_cell(real):
    steps = [((0, 1), 0), ((0, 1), 0.25), ((0.25, 0.75), 0.5), ((0.5, 1), 1 - 2**-20)]
    steps += [((1 - 2**-21, 1), 1), ((1, 1), 1)]

    def total():
        cells = SplitCells(real, 1)
        increments = [cross(cells, real, 1, part, theta)[1][0] for part, theta in steps]
        return [sum(increments), *whole_cell(real, 1, CELL).normals]

    split, whole = compiled(total)(1000, cell=0).T
    np.testing.assert_allclose(split, whole, atol=20 * np.finfo(real.dtype).eps)
