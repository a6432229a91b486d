"""Random models over a grid of any size: slices, masks, products, transforms, writes and loops."""

import linecache
import math
import random

import numpy as np
import scipy.sparse


class _Writer:
    """Its matrices have `r` rows and `c` columns, and its vectors `n`, which is their product."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *options):
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def fill(self, *templates, depth):
        """One of the templates, with an expression of the right kind for each capital."""
        text, makers = self.pick(*templates), {"V": self.vector, "M": self.matrix, "X": self.number}
        parts = text.split("$")
        return parts[0] + "".join(makers[part[0]](depth - 1) + part[1:] for part in parts[1:])

    def number(self, depth):
        if depth <= 0:
            return self.pick("t", "k", "x", "0.37", "v[2]", "m[1, -1]", "y[-1]")
        return self.fill(
            *("$V.mean()", "($V @ $V / n)", "$V[1]", "np.max($V)", "$M.min()", "($X * $X)"),
            *("(np.linalg.norm($V) / n)", "np.prod(1 + np.tanh($V) / n)", "(np.trace($M) / r)"),
            *("(v[v > $X].sum() / n)", "v[int(abs(np.sin($X)) * (n - 1))]"),
            "(sum(a * b for a, b in zip($V, weights)) / n)",
            depth=depth,
        )

    def vector(self, depth):
        if depth <= 0:
            return self.pick("y", "v", "w", "v", "m.ravel()", "(k * weights)", "(p * 1.0)")
        return self.fill(
            *("np.sin($V)", "np.tanh($V)", "abs($V)", "($V + $V)", "($V * $V)", "($V - $X)"),
            *("($V / (1.5 + $V**2))", "np.maximum($V, $X)", "np.where($V > 0.1, $V, $X)"),
            *("np.roll($V, 3)", "$V[::-1]", "$V[picks]", "np.diff($V, append=$X)", "$M.ravel()"),
            *("np.concatenate([$V[2:], [$X], $V[:1]])", "np.pad($V[1:-1], 1)", "$M.T.flatten()"),
            *("(dense @ $V)", "($V @ banded)", "(sparse @ $V)", "(np.cumsum($V) / n)"),
            *("np.fft.irfft(np.fft.rfft($V) * 0.5j, n)", "(np.fft.fft($V + 1j * $V).imag / n)"),
            *(
                "(np.sin($V[:, None] - $V).sum(1) / n)",
                "(banded * np.cos($V - $V[:, None])).sum(0)",
            ),
            *("np.bincount(picks, $V, n)", "np.prod(np.cos($V) ** orders, axis=1)"),
            *("np.interp($V, knots, np.sin(knots))", "($V if $X > 0.05 else $V)"),
            "np.array([a * $X + 0.1 * j / n for j, a in enumerate($V)])",
            depth=depth,
        )

    def matrix(self, depth):
        if depth <= 0:
            return self.pick("m", "y.reshape(r, c)", "v.reshape(c, r).T")
        return self.fill(
            *("np.cos($M)", "($M * $M)", "($M + $M[0])", "($M - $M.mean(1, keepdims=True))"),
            *("np.roll($M, (1, -1), (0, 1))", "$V.reshape(r, c)", "np.outer($V[:r], $V[-c:])"),
            *("($M @ $M.T @ $M / n)", "(np.einsum('ij,kj,k->ij', $M, $M, $V[:r]) / r)"),
            *("np.stack([$M, $M]).max(0)", "(np.fft.ifft2(np.fft.fft2($M) ** 2).real / n)"),
            *("(np.cumsum($M, 1) / c)", "np.triu($M)", "np.vstack([$M[1:], $V[:c]])"),
            depth=depth,
        )

    def statement(self):
        """A bar begins a new line."""
        return self.fill(
            *("x = $X", "v = 1.0 * $V", "w = 1.0 * $V", "m = 1.0 * $M", "v += $V", "w[0] = $X"),
            *("v[1:-1] = $V[2:]", "m[1:-1, 1:] -= $M[:-2, :-1]", "m[:, 0] = $X", "w[::2] *= $X"),
            *("v[v < $X] = 0.2", "w[y > 0] += $V[y > 0]", "np.add.at(w, picks, $V)"),
            "if $X > 0:| v[2:5] = $X|else:| m *= $X",
            "row = m[1]|m[1, 1:] = $X|w[:c] = row",
            "v[int(abs(np.cos($X)) * (n - 1))] = $X",
            "s = $V|for i in range(1, n - 1):| w[i] = s[i - 1] - s[i] * math.sin(s[i + 1])",
            "for i in range(n):| f = y[i] * y[(i + 1) % n]| v[i] -= f| v[picks[i]] += f",
            "for i in range(1, n):| w[i] = 0.5 * w[i - 1] + v[i]",
            "for i in range(n - 1):| w[i] = 0.5 * w[i + 1] + x",
            "for i in range(n):| if i == 0 or y[i] > 0.3:|  continue| v[i] = y[i - 1] + x",
            "s = m.copy()|for i in range(r):| for j in range(1, c):|  m[i, j] = s[i - 1, j - 1]",
            "for i in range(n):| w[i] = np.sum(dense[i] * np.sin(y - v[i]))",
            "x = 0.0|for i, a in enumerate(v):| if a < 0:|  x += a * weights[i] / n",
            "for i in range(r):| s = 0.0| for j in range(c):|  s += m[i, j]| v[i] = s / c",
            "while abs(v).max() > 1:| v = v / 2",
            depth=2,
        )


def random_array_model(seed, rows, columns):
    """A function of `(t, y, k, p)`, with an item of `y` and `p` for each cell, and its source."""
    writer, rng, n = _Writer(seed), np.random.default_rng(seed), rows * columns
    lines = ["x, v, w, m = 0.3 * t, y * k, np.zeros(n), np.cos(y).reshape(r, c)"]
    lines += [writer.statement() for _ in range(4)]
    lines += [f"return v + w + m.ravel() * x + {writer.vector(1)}"]
    source = "def model(t, y, k, p):\n" + "".join(
        f"    {line}\n" for line in "|".join(lines).split("|")
    )
    name = f"<array program {seed}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    near = abs(np.subtract.outer(np.arange(n), np.arange(n))) <= 1
    scope = {"np": np, "math": math, "r": rows, "c": columns, "n": n, "__name__": "program"}
    scope |= {"weights": rng.random(n), "picks": rng.integers(0, n, n), "knots": np.arange(-9.0, 9)}
    scope |= {"dense": rng.normal(size=(n, n)) / n, "banded": near * rng.normal(size=(n, n))}
    scope |= {"sparse": scipy.sparse.csr_array(rng.random((n, n)) * (rng.random((n, n)) < 3 / n))}
    scope |= {"orders": near * rng.integers(0, 3, (n, n))}
    exec(compile(source, name, "exec"), scope)
    return scope["model"], source
