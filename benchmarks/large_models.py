"""Models of hundreds to thousands of states, as a SciPy user writes them.

Each builder takes a size, and returns a model of one parameter K, its span and its initial state.
"""

from collections.abc import Callable

import numpy as np

Array = np.ndarray
Built = tuple[Callable, tuple[float, float], Array]


def gray_scott(n: int) -> Built:
    """Reaction and diffusion on a periodic n by n grid."""

    def laplacian(u: Array) -> Array:
        return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u

    def rhs(t: float, y: Array, K: float) -> Array:
        u, v = y.reshape(2, n, n)
        r, feed = u * v * v, 0.03 * K
        return np.ravel(
            [0.16 * laplacian(u) - r + feed * (1 - u), 0.08 * laplacian(v) + r - (feed + 0.06) * v]
        )

    v = np.zeros((n, n))
    v[n // 3 : n // 2, n // 3 : n // 2] = 0.25
    return rhs, (0, 100), np.ravel([1 - 2 * v, v])


def lindblad(n: int) -> Built:
    """A driven, damped Kerr oscillator with n levels, its operators dense arrays."""
    a = np.diag(np.sqrt(np.arange(1, n)), 1).astype(complex)
    N = a.conj().T @ a

    def rhs(t: float, y: Array, K: float) -> Array:
        rho, H = y.reshape(n, n), 0.02 * N @ N + K * (a + a.conj().T)
        return (
            -1j * (H @ rho - rho @ H) + 0.2 * (a @ rho @ a.conj().T - 0.5 * (N @ rho + rho @ N))
        ).ravel()

    return rhs, (0, 1), np.eye(1, n * n, dtype=complex)[0]


def kuramoto(n: int) -> Built:
    """n oscillators, each coupled to all the others."""
    rng = np.random.default_rng(0)
    A, w = rng.random((n, n)) / n, rng.normal(size=n)

    def rhs(t: float, y: Array, K: float) -> Array:
        s, c = np.sin(y), np.cos(y)
        return w + K * (c * (s @ A) - s * (c @ A))

    return rhs, (0, 5), rng.uniform(0, 6, n)


def burgers(n: int) -> Built:
    """Viscous Burgers by the pseudo-spectral method."""
    x, k = np.linspace(0, 2 * np.pi, n, endpoint=False), np.fft.rfftfreq(n, 1 / n)

    def rhs(t: float, u: Array, K: float) -> Array:
        return np.fft.irfft(-0.5j * k * np.fft.rfft(u * u) - 1e-3 * K * k * k * np.fft.rfft(u), n)

    return rhs, (0, 0.2), np.sin(x)


def consumers(n: int) -> Built:
    """n species on nearly as many resources: a matrix of computed values times a constant one."""
    rng, m = np.random.default_rng(0), 9 * n // 10
    taste, leak = rng.random((n, m)) / m, rng.random((m, m)) / m

    def rhs(t: float, y: Array, K: float) -> Array:
        eaten = taste * y[n:]
        eaten = eaten / (1 + eaten)
        supply = 1 - y[n:] + (eaten @ leak - eaten).T @ y[:n]
        return np.concatenate([y[:n] * (eaten.sum(1) - 0.2 * K), supply])

    return rhs, (0, 1), np.ones(n + m)


def heat_by_loop(n: int) -> Built:
    """A stencil written cell by cell."""

    def rhs(t: float, y: Array, K: float) -> Array:
        d = np.zeros(n)
        for i in range(1, n - 1):
            d[i] = K * (y[i - 1] - 2 * y[i] + y[i + 1]) + y[i] * (1 - y[i])
        return d

    return rhs, (0, 10), np.exp(-(np.linspace(-9, 9, n) ** 2))
