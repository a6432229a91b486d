"""Large stiff models, as a SciPy user writes them: a Cantera mechanism, and a binding network."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from cantera import Solution
    from scipy.sparse import csr_array

Array = np.ndarray
GAS_CONSTANT, ATMOSPHERE = 8314.46261815324, 101325.0
RISE = 400.0  # in kelvin, at which a mixture has ignited
HYDROGEN, METHANE = 10, 53  # a mechanism's size is its number of species
_MECHANISMS = {HYDROGEN: ("h2o2.yaml", "H2"), METHANE: ("gri30.yaml", "CH4")}


def mixture(species: int) -> "Solution":
    """The mechanism's fuel in air, stoichiometric."""
    import cantera

    file, fuel = _MECHANISMS[species]
    gas = cantera.Solution(file, transport_model=None)
    gas.set_equivalence_ratio(1.0, fuel, "O2:1, N2:3.76")
    return gas


class Mechanism:
    """A reactor at constant pressure. The state is the temperature, then the mass fractions.

    With `textbook`, mass action is a product of powers of all the species, nearly all of them zero.
    """

    def __init__(self, gas: "Solution", textbook: bool = False) -> None:
        self.textbook, self.W = textbook, gas.molecular_weights
        self.nu_f, self.nu_r = gas.reactant_stoich_coeffs.T, gas.product_stoich_coeffs.T
        self.nu = self.nu_r - self.nu_f
        nasa = np.array([s.thermo.coeffs for s in gas.species()])
        self.T_mid, self.high, self.low = nasa[:, 0], nasa[:, 1:8], nasa[:, 8:]
        reactions, n = gas.reactions(), gas.n_species

        def arrhenius(rates: list) -> Array:
            A = [k.pre_exponential_factor for k in rates]
            b = [k.temperature_exponent for k in rates]
            return np.array([A, b, [k.activation_energy / GAS_CONSTANT for k in rates]])

        def efficiencies(which: Array) -> Array:
            bodies = [reactions[i].third_body for i in which]
            return np.array([[body.efficiency(s) for s in gas.species_names] for body in bodies])

        def slots(nu: Array) -> Array:
            """Three species a side. The index past the last is a concentration of 1."""
            return np.array([[*np.repeat(np.arange(n), r.astype(int)), n, n, n][:3] for r in nu])

        falls = np.array([r.reaction_type.startswith("falloff") for r in reactions])
        self.reversible = np.array([r.reversible for r in reactions], float)
        self.A, self.b, self.E = arrhenius(
            [r.rate.high_rate if f else r.rate for r, f in zip(reactions, falls, strict=True)]
        )
        self.fall = np.flatnonzero(falls)
        self.three = np.flatnonzero(~falls & [r.third_body is not None for r in reactions])
        self.eff_fall, self.eff_three = efficiencies(self.fall), efficiencies(self.three)
        self.A0, self.b0, self.E0 = arrhenius([reactions[i].rate.low_rate for i in self.fall])
        troe = [list(reactions[i].rate.falloff_coeffs) or [0] for i in self.fall]
        self.troe = np.array([c + [1e30] * (4 - len(c)) for c in troe]).T
        self.reactants, self.products = slots(self.nu_f), slots(self.nu_r)

    def rhs(self, t: float, y: Array, T0: float, P: float) -> Array:
        T, Y = y[0], y[1:]
        rho = P / (GAS_CONSTANT * T * np.sum(Y / self.W))
        C, logT = rho * Y / self.W, np.log(T)
        a = np.where((self.T_mid > T)[:, None], self.low, self.high).T
        cp = a[0] + T * (a[1] + T * (a[2] + T * (a[3] + T * a[4])))
        h = a[0] + T * (a[1] / 2 + T * (a[2] / 3 + T * (a[3] / 4 + T * a[4] / 5))) + a[5] / T
        s = a[0] * logT + T * (a[1] + T * (a[2] / 2 + T * (a[3] / 3 + T * a[4] / 4))) + a[6]
        kf = self.A * np.exp(self.b * logT - self.E / T)
        kf[self.three] *= self.eff_three @ C
        Pr = self.A0 * np.exp(self.b0 * logT - self.E0 / T) * (self.eff_fall @ C) / kf[self.fall]
        alpha, T3, T1, T2 = self.troe
        logF = np.log10((1 - alpha) * np.exp(-T / T3) + alpha * np.exp(-T / T1) + np.exp(-T2 / T))
        x = np.log10(np.maximum(Pr, 1e-300)) - 0.4 - 0.67 * logF
        broadening = 10 ** (logF / (1 + (x / (0.75 - 1.27 * logF - 0.14 * x)) ** 2))
        kf[self.fall] *= Pr / (1 + Pr) * broadening
        gibbs = h - s - np.log(ATMOSPHERE / (GAS_CONSTANT * T))
        kr = kf * self.reversible * np.exp(self.nu @ gibbs)
        if self.textbook:
            q = kf * np.prod(C**self.nu_f, axis=1) - kr * np.prod(C**self.nu_r, axis=1)
        else:
            C1 = np.append(C, 1.0)
            q = kf * C1[self.reactants].prod(axis=1) - kr * C1[self.products].prod(axis=1)
        wdot = self.nu.T @ q
        return np.concatenate([[-T * (h @ wdot) / (cp @ C)], wdot * self.W / rho])


def ignited(t: float, y: Array, T0: float, P: float) -> float:
    return y[0] - T0 - RISE


def wiring(n: int) -> tuple[Array, Array, Array, Array]:
    """For each of n > 8 species a, the b and c of a + b <-> c; then the rates, and the start.

    Most partners are neighbours, and a tenth are far away. The rates' rows are those of making,
    losing, binding and parting.
    """
    rng, a = np.random.default_rng(1), np.arange(n)
    b = (a + np.where(rng.random(n) > 0.1, rng.integers(1, 4, n), rng.integers(8, n, n))) % n
    c = (a + rng.integers(4, 7, n)) % n
    k = 10 ** rng.uniform([[-3], [-3], [-1], [-1]], [[-2], [-1], [4], [4]], (4, n))
    return b, c, k, rng.uniform(0.1, 1, n)


def stoichiometry(b: Array, c: Array) -> "csr_array":
    """What each binding does to each species."""
    from scipy.sparse import csr_array

    n, a = len(b), np.arange(len(b))
    return csr_array((np.repeat([-1.0, -1.0, 1.0], n), (np.r_[a, b, c], np.tile(a, 3))), (n, n))


def binding_network(n: int) -> tuple[Callable, Array, Array]:
    """Stiff, sparse mass action: the model, its initial state and its rates."""
    b, c, rates, y0 = wiring(n)
    changes = stoichiometry(b, c)

    def rhs(t: float, y: Array, k: Array) -> Array:
        return k[0] - k[1] * y + changes @ (k[2] * y * y[b] - k[3] * y[c])

    return rhs, y0, rates
