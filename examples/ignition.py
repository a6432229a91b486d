"""A map of hydrogen's ignition delay over temperature and pressure, from a Cantera mechanism."""

import os

import cantera
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LogNorm

import ensemblegpu as eg

POINTS = 12 if os.environ.get("ENSEMBLEGPU_SMALL") else 100
MECHANISM, FUEL = "h2o2.yaml", "H2"  # for methane, "gri30.yaml" and "CH4"
GAS_CONSTANT, ATMOSPHERE = cantera.gas_constant, cantera.one_atm


class Mechanism:
    """A reactor at constant pressure, with elementary, three-body and Troe or Lindemann reactions.

    The state is the temperature, then the mass fractions. Cantera is used only to read the data.
    """

    def __init__(self, gas):
        self.W = gas.molecular_weights
        self.nu_f, self.nu_r = gas.reactant_stoich_coeffs.T, gas.product_stoich_coeffs.T
        self.nu = self.nu_r - self.nu_f
        nasa = np.array([s.thermo.coeffs for s in gas.species()])
        self.T_mid, self.high, self.low = nasa[:, 0], nasa[:, 1:8], nasa[:, 8:]
        reactions, n = gas.reactions(), gas.n_species

        def arrhenius(rates):
            A = [k.pre_exponential_factor for k in rates]
            b = [k.temperature_exponent for k in rates]
            return np.array([A, b, [k.activation_energy / GAS_CONSTANT for k in rates]])

        def efficiencies(which):
            bodies = [reactions[i].third_body for i in which]
            return np.array([[body.efficiency(s) for s in gas.species_names] for body in bodies])

        def slots(nu):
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

    def rhs(self, t, y, T0, P):
        T, Y = y[0], y[1:]
        rho = P / (GAS_CONSTANT * T * np.sum(Y / self.W))
        C, logT = rho * Y / self.W, np.log(T)

        # NASA's polynomials give cp / R, h / RT and s / R.
        a = np.where((self.T_mid > T)[:, None], self.low, self.high).T
        cp = a[0] + T * (a[1] + T * (a[2] + T * (a[3] + T * a[4])))
        h = a[0] + T * (a[1] / 2 + T * (a[2] / 3 + T * (a[3] / 4 + T * a[4] / 5))) + a[5] / T
        s = a[0] * logT + T * (a[1] + T * (a[2] / 2 + T * (a[3] / 3 + T * a[4] / 4))) + a[6]
        kf = self.A * np.exp(self.b * logT - self.E / T)

        # Collisions with a third body, and the falloff between low and high pressure.
        kf[self.three] *= self.eff_three @ C
        Pr = self.A0 * np.exp(self.b0 * logT - self.E0 / T) * (self.eff_fall @ C) / kf[self.fall]
        alpha, T3, T1, T2 = self.troe
        logF = np.log10((1 - alpha) * np.exp(-T / T3) + alpha * np.exp(-T / T1) + np.exp(-T2 / T))
        x = np.log10(np.maximum(Pr, 1e-300)) - 0.4 - 0.67 * logF
        broadening = 10 ** (logF / (1 + (x / (0.75 - 1.27 * logF - 0.14 * x)) ** 2))
        kf[self.fall] *= Pr / (1 + Pr) * broadening

        # The reverse rates follow from equilibrium.
        gibbs = h - s - np.log(ATMOSPHERE / (GAS_CONSTANT * T))
        kr = kf * self.reversible * np.exp(self.nu @ gibbs)
        C1 = np.append(C, 1.0)
        q = kf * C1[self.reactants].prod(axis=1) - kr * C1[self.products].prod(axis=1)
        wdot = self.nu.T @ q
        return np.concatenate([[-T * (h @ wdot) / (cp @ C)], wdot * self.W / rho])


gas = cantera.Solution(MECHANISM)
gas.set_equivalence_ratio(1.0, FUEL, "O2:1, N2:3.76")
fractions = gas.Y
temperatures, pressures = np.linspace(1000, 1600, POINTS), np.geomspace(0.3, 50, POINTS)

# Each member stops when it has heated by 400 K, so its final time is its delay.
problem = eg.ODEProblem(
    Mechanism(gas).rhs,
    (0, 10),
    lambda T0, P: np.concatenate([[T0], fractions]),
    sweep=eg.grid(T0=temperatures, P=pressures * ATMOSPHERE),
    events=[eg.Event(lambda t, y, T0, P: y[0] - T0 - 400, terminal=True)],
)
solution = eg.solve_ensemble(problem, "Rodas5P", rtol=1e-5, atol=1e-12)
print(solution)
delays = 1e3 * solution.t_final.reshape(POINTS, POINTS)
print(f"The delays run from {delays.min():.2g} to {delays.max():.2g} ms")

figure, ax = plt.subplots(figsize=(6.5, 4.5), layout="constrained")
mesh = ax.pcolormesh(temperatures, pressures, delays.T, norm=LogNorm(), shading="gouraud")
lines = ax.contour(temperatures, pressures, delays.T, 10.0 ** np.arange(-3, 4), colors="white")
ax.clabel(lines, fmt="%g ms")
figure.colorbar(mesh, label="ignition delay (ms)")
ax.set(xlabel="initial temperature (K)", ylabel="pressure (atm)", yscale="log")
ax.set_title(f"{FUEL} in air, by {MECHANISM}")
figure.savefig("ignition.png", dpi=150)
