"""The IR of a model does not grow with its arrays, nor with its loops over their elements."""

import itertools
import math

import numpy as np
import pytest
import scipy.sparse

import ensemblegpu as eg
from ensemblegpu.errors import ModelError
from ensemblegpu.ir.autodiff.sparsity import sparsity
from ensemblegpu.kernel.analysis.decisions import find_decisions

from ..harness import Model, random_points


def network(t, y, weights, gain):
    return -y + np.tanh(gain * weights @ y) + (weights.T - np.eye(len(y))) @ y


def kuramoto(t, phase, weights, gain):
    return gain * np.sum(weights * np.sin(phase[None, :] - phase[:, None]), axis=1)


def kuramoto_in_loops(t, phase, weights, gain):
    rates = np.zeros(len(phase))
    for i in range(len(phase)):
        for j in range(len(phase)):
            if i != j:
                rates[i] += gain * weights[i][j] * math.sin(phase[j] - phase[i])
    return rates


def kuramoto_in_sums(t, phase, weights, gain):
    cells = range(len(phase))
    return [sum(weights[i, j] * np.sin(phase[j] - phase[i]) for j in cells) for i in cells]


def kuramoto_by_rows(t, phase, weights, gain):
    rates = np.zeros(len(phase))
    for i, own in enumerate(phase):
        rates[i] = gain * np.sum(weights[i] * np.sin(phase - own))
    return rates


def gravity(t, y, weights, gain):
    position = y.reshape(-1, 2)
    offset = position[:, None] - position[None, :]
    distance = np.sqrt((offset**2).sum(axis=-1) + gain)
    return (offset / distance[..., None] ** 3).sum(axis=1).ravel()


def forces_in_pairs(t, y, weights, gain):
    position, n = y.reshape(-1, 2), len(y) // 2
    force = np.zeros((n, 2))
    for i in range(n):
        for j in range(n):
            if j > i:
                offset = position[j] - position[i]
                force[i] += offset / (gain + offset @ offset)
                force[j] -= offset / (gain + offset @ offset)
    return force.ravel()


def coagulation(t, y, weights, gain):
    n, rates = len(y), np.zeros_like(y)
    for i in range(n):
        for j in range(i):
            rates[i] += 0.5 * y[j] * y[i - j - 1] / (i - j)
        rates[i] -= y[i] * sum(weights[i, j] * y[j] for j in range(n - 1, i, -2))
    return rates


def triangle(t, y, weights, gain):
    rates = np.zeros_like(y)
    for i in range(len(y)):
        for j in range(i + 1, len(y)):
            pull = np.sin(y[j] - y[i])
            rates[i] += pull
            rates[j] -= pull
    return rates


def heat_in_a_list(t, u, weights, gain):
    rates = [0.0] * len(u)
    for i in range(1, len(u) - 1):
        rates[i] = u[i - 1] - 2 * u[i] + u[i + 1] + (1 if u[i] > 0 else 0)
    return rates


def heat_by_appending(t, u, weights, gain):
    rates, n = [], len(u)
    for i in range(n):
        rates.append(gain * (u[i - 1] - 2 * u[i] + u[(i + 1) % n]))
    return rates


def plate(t, y, weights, gain):
    u = y.reshape(10, -1)
    rates = np.zeros_like(u)
    for i in range(10):
        for j in range(u.shape[1]):
            if i in (0, 9) or j == 0 or j == u.shape[1] - 1:
                continue
            rates[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
    return rates.ravel()


def edges(t, y, weights, gain):
    heads, tails = np.nonzero(weights > 2)
    flow, rates = np.tanh(y[heads] - y[tails]), np.zeros_like(y)
    np.add.at(rates, tails, flow)
    np.subtract.at(rates, heads, flow)
    return rates


def masks(t, y, weights, gain):
    u = y.copy()
    u[u < 0] = 0
    u[y > 1] *= y[y > 1]
    return u - u[u > gain].mean()


def spectral(t, y, weights, gain):
    k = np.fft.fftfreq(len(y))
    return np.fft.ifft(1j * k * np.fft.fft(y * y)).real + np.fft.irfft(np.fft.rfft(y) ** 2)


def iteration(t, y, weights, gain):
    x = y
    while abs(x).max() > gain:
        x = 0.5 * np.roll(x, 1)
    return x


def grids_of_indices(t, y, *_):
    u = y.reshape(10, -1)
    rates = np.zeros(u.shape)
    for i, j in np.ndindex(u.shape):
        rates[i, j] = u[i - 1, j] * j
    for i, j in itertools.product(range(1, 10), range(u.shape[1])):
        rates[i, j] += u[i, j - 1]
    for i, j in zip(*np.nonzero(np.tri(*u.shape, 9)), strict=True):
        rates[i, j] *= u[i, j]
    return rates.ravel()


@pytest.mark.parametrize(
    "function",
    [
        *(network, kuramoto, kuramoto_in_loops, kuramoto_in_sums, kuramoto_by_rows, gravity),
        *(forces_in_pairs, heat_in_a_list, heat_by_appending, plate, edges, masks, spectral),
        *(iteration, coagulation, triangle, grids_of_indices),
    ],
)
def test_the_size_does_not_follow_the_states(function):
    sizes = []
    for n in (140, 280):
        model = Model(function, n, (np.random.default_rng(0).normal(size=(n, n)), 0.3))
        sizes.append(model.size)
        assert n > 140 or model.assert_matches(random_points(n, 1)) == 1
    assert sizes[0] == sizes[1] < 150


def test_the_counter_of_an_uneven_inner_loop_keeps_its_last_value():
    def last(t, y):
        rates = np.zeros_like(y)
        for i in range(len(y)):
            j, term = -1, 0.0
            for j in range(i % 7):
                term = y[j]
            rates[i] = j + term
        return rates

    assert Model(last, 70).assert_matches(random_points(70, 1)) == 1


def running_total(t, y):
    total = y.copy()
    for i in range(1, len(y)):
        total[i] += 0.5 * total[i - 1]
    return total


def carries_a_number(t, y):
    rates, last = np.zeros(len(y)), 0.0
    for i in range(len(y)):
        rates[i], last = y[i] - last, y[i] ** 2
    return rates


def reads_its_own_sum(t, y):
    rates, total = np.zeros(len(y)), 0.0
    for i in range(len(y)):
        total += y[i]
        rates[i] = total
    return rates


def reads_it_through_a_closure(t, y):
    rates, total = np.zeros(len(y)), 0.0

    def so_far():
        return total

    for i in range(len(y)):
        total += y[i]
        rates[i] = so_far()
    return rates


def overwrites(t, y):
    rates = np.zeros(len(y))
    for i in range(len(y)):
        rates[i // 2] = y[i]
    return rates


def writes_through_a_view(t, y):
    rates = y.copy()
    later = rates[1:]
    for i in range(len(later)):
        later[i] = rates[i] * 0.5 + 1
    return rates


def sums_what_it_writes(t, y):
    rates = np.zeros(len(y))
    for i in range(len(y)):
        rates[i] = y[i] + 0.01 * rates.sum()
    return rates


def makes_an_array_in_each_pass(t, y):
    rates = np.zeros(len(y))
    for i in range(len(y)):
        unit = np.zeros(len(y))
        unit[i] = 2
        rates[i] = unit @ y
    return rates


def keeps_a_small_array(t, y):
    rates, last = np.zeros(len(y)), np.zeros(2)
    for i in range(len(y)):
        rates[i] = last[0]
        last[0] = y[i]
    return rates


def uses_the_last_pass(t, y):
    for i in range(len(y)):
        row, value = y[i : i + 1] * 2, y[i] * 3
    return y * row + value + i


def raises_in_one_pass(t, y):
    rates = np.zeros(len(y))
    for i in range(len(y)):
        try:
            rates[i] = math.sqrt(y[i])
        except ValueError:
            rates[i] = -1
    return rates


@pytest.mark.parametrize(
    "function",
    [
        *(running_total, carries_a_number, reads_its_own_sum, reads_it_through_a_closure),
        *(overwrites, writes_through_a_view, sums_what_it_writes, makes_an_array_in_each_pass),
        *(keeps_a_small_array, uses_the_last_pass, raises_in_one_pass),
    ],
)
def test_passes_that_depend_on_each_other_keep_their_order(function):
    assert Model(function, 70).assert_matches(random_points(70, 2)) == 2


def reads_its_sum_by_another_name(t, y):
    rates = y.copy()
    head = rates[:3]
    for i in range(len(y)):
        head += 0.01 * rates[i % 5]
    return rates


def reads_its_list_by_another_name(t, y):
    rates = same = []
    for value in y:
        rates.append(value * len(same))
    return rates


def collects_views(t, y):
    u = y.reshape(-1, 1).copy()
    rows = [u[i] for i in range(len(y))]
    u *= 2
    return np.concatenate(rows)


def writes_to_a_collected_view(t, y):
    u = y.reshape(-1, 1).copy()
    rows = [u[i] for i in range(len(y))]
    rows[3][0] = 7
    return u.ravel()


def writes_under_a_row(t, y):
    u, rates = np.outer(y, [1, 2]), np.zeros(len(y))
    for i in range(len(y)):
        row = u[i]
        u[i, 0] = 5
        rates[i] = row[0]
    return rates


def repeats_an_index(t, y):
    rates = np.zeros(len(y))
    for i in range(len(y)):
        rates[[i, i // 2]] += y[i]
    return rates


def sums_narrow_types(t, y):
    has_fired, count, rates = np.False_, np.uint8(0), y.copy()
    levels = np.arange(len(y), dtype=np.uint8)
    for i in range(len(y)):
        has_fired += y[i] > 0
    for i in range(len(y)):
        count += levels[i] * (y[i] > 0)
    for i in range(len(y)):
        rates[i] -= levels[i]
    return rates + has_fired + count


def lists_truth_values(t, y):
    pythons, numpys = [i % 3 > 0 for i in range(len(y))], [0] * len(y)
    for i in range(len(y)):
        numpys[i] = y[i] > 0
    return y * (pythons[1] + pythons[2]) + (np.array(numpys) + np.roll(numpys, 1))


def lists_integers(t, y):
    counts = [0] * len(y)
    for i in range(len(y)):
        counts[i] = i // 2
    truncated = np.array(counts)
    truncated[:] = 3 * y
    return truncated


def advances_iterators(t, y):
    backwards, counter = iter(y[::-1]), itertools.count()
    return np.add([next(backwards) * x for x in y], [next(counter) * x for x in y])


def counts_past_a_float(t, y):
    return [y[i] * (3**i % 5) for i in range(len(y))]


@pytest.mark.parametrize(
    "function",
    [
        *(reads_its_sum_by_another_name, reads_its_list_by_another_name, collects_views),
        *(writes_to_a_collected_view, writes_under_a_row, repeats_an_index, sums_narrow_types),
        *(lists_truth_values, lists_integers, advances_iterators, counts_past_a_float),
    ],
)
def test_a_long_loop_keeps_pythons_aliases_and_types(function):
    assert Model(function, 70).assert_matches(random_points(70, 2)) == 2


N = 300
BAND = np.eye(N, k=1) - 2 * np.eye(N) + np.eye(N, k=-1)


def chain(t, y, *_):
    rates = np.zeros(N)
    for i in range(N):
        rates[i] = (y[i - 1] if i > 0 else 0) - 2 * y[i] + (y[i + 1] if i < N - 1 else 0)
    return rates


@pytest.mark.parametrize(
    "function",
    [
        chain,
        lambda t, y: BAND @ y,
        lambda t, y: np.einsum("ij,i", BAND, np.sin(y)),
        lambda t, y: scipy.sparse.csr_array(BAND) @ y**2,
        lambda t, y: (BAND * np.sin(y - y[:, None])).sum(axis=1),
        lambda t, y: np.prod(y ** abs(BAND), axis=1),
        lambda t, y: np.diff(np.pad(y, 1), 2),
    ],
)
def test_zeros_are_structure(function):
    model = Model(function, N)
    assert model.assert_matches(random_points(N, 1)) == 1
    rows = sparsity(model.traced.function)[:-1]
    assert [list(row) for row in rows] == [list(np.flatnonzero(row) + 1) for row in BAND]


def test_the_zeros_of_an_argument_are_part_of_the_kernel():
    model = Model(lambda t, y, matrix: matrix @ y, 60, (BAND[:60, :60],))
    assert max(map(len, sparsity(model.traced.function))) == 3
    assert model.reader.rebind((3 * BAND[:60, :60],)) is not None
    assert model.reader.rebind((BAND[:60, :60] + np.eye(60, k=5),)) is None


def through_a_grid(offset):
    def model(t, y):
        u, rates = y.reshape(20, -1), np.zeros((20, N // 20))
        rates[u < 0] = offset - u[u < 0]
        return rates.ravel()

    return model


def upwind_in_a_loop(t, y):
    rates = np.zeros(N)
    for i in range(1, N - 1):
        rates[i] = y[i] * (y[i - 1] - y[i] if y[i] > 0 else y[i] - y[i + 1])
    return rates


def minmod(t, y):
    a, b = y - np.roll(y, 1), np.roll(y, -1) - y
    return np.where(a * b > 0, np.sign(a) * np.minimum(abs(a), abs(b)), 0)


@pytest.mark.parametrize(
    "function, jumps",
    [
        (through_a_grid(0), False),
        (through_a_grid(1), True),
        (upwind_in_a_loop, False),
        (minmod, False),
        (lambda t, y: np.r_[0, np.where((y > 0)[1:], (y * np.roll(y, 1))[1:], 0)], False),
        (lambda t, y: np.r_[0, np.where((y > 0)[1:], y[:-1], 0)], True),
        (lambda t, y: y * y[y > 0].sum(), False),
        (lambda t, y: y * (y > 0).sum(), True),
        (lambda t, y: np.where(y > 0, y + (np.arange(N) == 7), 0), True),
    ],
)
def test_a_mask_has_modes_only_if_it_jumps(function, jumps):
    decisions = find_decisions(Model(function, N).traced.function)
    assert sum(each.slots for each in decisions) == N * jumps


def test_a_long_sum_is_not_unrolled():
    def series(t, y):
        total = 0.0
        for k in range(1, 10**6):
            total += y[0] / k**2
        return total

    assert Model(series, 1).size < 40


def test_a_loop_that_never_ends_is_refused():
    def forever(t, y):
        names = []
        while True:
            names.append("x")

    with pytest.raises(ModelError, match="too large"):
        Model(forever, 1)


def test_an_array_past_the_limit_is_refused_before_it_is_made():
    with pytest.raises(ModelError, match="array of 10,000,000,000 elements"):
        Model(lambda t, y: np.sin(y[:, None] - y).sum(axis=1), 100_000)


def test_one_number_is_added_at_computed_places():
    def deposit(t, y):
        counts = np.zeros(len(y))
        np.add.at(counts, (50 * y).astype(int), 0.01)
        return counts

    y0 = np.linspace(0, 1, 100)
    solution = eg.solve_ensemble(eg.ODEProblem(deposit, (0, 1), y0), "Euler", dt=1, backend="cpu")
    np.testing.assert_allclose(solution.y_final[0], y0 + deposit(0, y0))
