"""Tables of positions compose as NumPy's indexing does, and stay affine where they can."""

import numpy as np
import pytest

from ensemblegpu.ir import Table


def random_view(random, array):
    for _ in range(2):
        axis = random.integers(array.ndim)
        array = [
            lambda x: x.T,
            lambda x, axis=axis: np.flip(x, axis),
            lambda x, axis=axis: x[(slice(None),) * axis + (slice(x.shape[axis] // 3, None, 2),)],
            lambda x, axis=axis: np.roll(x, 1, axis),
            lambda x: np.broadcast_to(x[None], (2, *x.shape)),
            lambda x: x.reshape(-1),
        ][random.integers(6)](array)
    return array


@pytest.mark.parametrize("first", [0, 100])
def test_composition(first):
    for seed in range(first, first + 100):
        random = np.random.default_rng(seed)
        outer = random_view(random, np.arange(120).reshape(4, 5, 6))
        inner = random_view(random, np.arange(outer.size).reshape(outer.shape))
        expected = outer.ravel()[inner]
        found = Table.of(outer).take(Table.of(inner))
        np.testing.assert_array_equal(found.values, expected)
        assert found.bounds == (expected.min(), expected.max())
        assert found.is_injective == (len(np.unique(expected)) == expected.size)
        assert (found.strides is None) == (Table.of(expected).strides is None)


def test_slices_of_a_huge_array_take_no_memory():
    rows = Table((10**6, 10**6), None, 0, [10**6, 1])
    diagonal = rows.with_axes([1, 0]).take(Table((10**6,), None, 0, [10**6 + 1]))
    assert (diagonal.offset, diagonal.strides) == (0, (10**6 + 1,))
