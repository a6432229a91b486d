"""Two circuits and two reactors, against their published solutions.

The problems and their solutions are from the Test Set for IVP Solvers (F. Mazzia and C. Magherini,
University of Bari).
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import ensemblegpu as eg

from .problems import Standard, numbers, relative_error

# Which way each of the four diodes lies between the voltages y[2:7].
DIODES = np.array([[1, 0, -1, 0, -1], [0, -1, 0, 1, -1], [0, 1, 1, 0, 1], [-1, 0, 0, -1, 1]])


def ring_modulator(t, y):
    """Seven voltages, then eight currents."""
    signal, carrier = 0.5 * np.sin(2e3 * np.pi * t), 2 * np.sin(2e4 * np.pi * t)
    outer, ring, coils, windings, ends = y[:2], y[2:7], y[7:9], y[9:13], y[13:]
    across = DIODES @ ring + carrier * DIODES[:, -1]
    leaving = DIODES.T @ (40.67286402e-9 * np.expm1(17.7493332 * across))
    sense = np.array([1, -1, 1, -1])
    fed = sense * windings
    return np.concatenate(
        [
            (coils - (fed[::2] + fed[1::2]) / 2 + ends - outer / 25e3) / 1.6e-8,
            (fed - leaving[:4]) / 2e-12,
            [-(ring[4] / 50 + leaving[4]) / 1e-8],
            -outer / 4.45,
            (sense * (np.repeat(outer, 2) / 2 - ring[:4]) - 17.3 * windings) / 5e-4,
            (np.array([signal, 0]) - outer - (36.3 + np.array([50, 600])) * ends) / 2e-3,
        ]
    )


def transistor_amplifier(t, y):
    """The currents that leave each node, except through capacitors."""

    def stage(base, emitter, collector):
        current = 1e-6 * np.expm1((base - emitter) / 0.026)
        return [
            (2 * base - 6) / 9000 + 0.01 * current,
            emitter / 9000 - current,
            (collector - 6) / 9000 + 0.99 * current,
        ]

    source = 0.1 * np.sin(200 * np.pi * t)
    return [(y[0] - source) / 1000, *stage(*y[1:4]), *stage(*y[4:7]), y[7] / 9000]


def chemical_akzo_nobel(t, y):
    flb, co2, flbt, zhu, zla, bound = y
    r1, r5 = 18.7 * flb**4 * np.sqrt(co2), 0.42 * bound**2 * np.sqrt(co2)
    net, r4 = 0.58 * (flbt * zhu - flb * zla / 34.4), 0.09 * flb * zhu**2
    return [
        net - 2 * r1 - r4,
        3.3 * (0.9 / 737 - co2) - r4 - (r1 + r5) / 2,
        r1 - net,
        -net - 2 * r4,
        net + r5,
        115.83 * flb * zhu - bound,
    ]


def medical_akzo_nobel(t, y):
    """Antibodies u, supplied until t=5, enter a tissue v. The two alternate along 200 points."""
    u, v = y[::2], y[1::2]
    depth = np.arange(1, 201) / 200 - 1
    padded = np.concatenate([[2.0 if t <= 5 else 0.0], u, u[-1:]])
    slope, curvature = (padded[2:] - padded[:-2]) * 100, np.diff(padded, 2) * 200**2
    reaction = 100 * u * v
    spreading = depth**3 / 8 * slope + depth**4 / 16 * curvature
    return np.stack([spreading - reaction, -reaction], axis=1).ravel()


RING = Standard(
    ring_modulator,
    (0, 1e-3),
    np.zeros(15),
    numbers("""
        -0.2339057358486745e-1 -0.7367485485540825e-2 0.2582956709291169 -0.4064465721283450
        -0.4039455665149794 0.2607966765422943 0.1106761861269975 0.2939904342435596e-6
        -0.2840029933642329e-7 0.7267198267264553e-3 0.7929487196960840e-3 -0.7255283495698965e-3
        -0.7941401968526521e-3 0.7088495416976114e-4 0.2390059075236570e-4
    """),
    1e-4,
)
AMPLIFIER = Standard(
    transistor_amplifier,
    (0, 0.2),
    [0, 3, 3, 6, 3, 3, 6, 0],
    numbers("""
        -0.5562145012262709e-2 3.006522471903042 2.849958788608128 2.926422536206241
        2.704617865010554 2.761837778393145 4.770927631616772 1.236995868091548
    """),
    1e-2,
)
_BETWEEN = np.array([[1, -1], [-1, 1]])
CAPACITORS = -1e-6 * block_diag(_BETWEEN, 2, 3 * _BETWEEN, 4, 5 * _BETWEEN)
CHEMICAL = Standard(
    chemical_akzo_nobel,
    (0, 180),
    [0.444, 0.00123, 0, 0.007, 0, 115.83 * 0.444 * 0.007],
    numbers("""
        0.1150794920661702 0.1203831471567715e-2 0.1611562887407974 0.3656156421249283e-3
        0.1708010885264404e-1 0.4873531310307455e-2
    """),
    1e-4,
)
# Eight of the 400 published states, numbered from 1. Those given as 0 are below 1e-46.
MEDICAL = {
    79: 0.2339942217046434e-3,
    80: 0,
    133: 0.3576835958481664e-3,
    134: 0,
    171: 0.3085949832350532e-3,
    172: 0,
    199: 0.1173741304462833e-3,
    200: 0.6190822732534586e-5,
}


def error(standard, method, rtol, backend, mass_matrix=None):
    problem = eg.ODEProblem(standard.fun, standard.t_span, standard.y0, mass_matrix=mass_matrix)
    options = {"rtol": rtol, "atol": rtol * standard.floor, "max_steps": 10**6}
    solution = eg.solve_ensemble(problem, method, backend=backend, on_failure="raise", **options)
    return relative_error(standard, solution.y_final).item()


def test_ring_modulator():
    assert error(RING, "Rodas5P", 1e-9, "cpu") < 1e-6


def test_transistor_amplifier(backend):
    assert error(AMPLIFIER, "Rodas5P", 1e-8, backend, CAPACITORS) < 1e-7


@pytest.mark.parametrize("method", ["Rodas5P", "Rodas4", "Kvaerno5"])
def test_chemical_akzo_nobel(method):
    assert error(CHEMICAL, method, 1e-8, "cpu", np.diag([1, 1, 1, 1, 1, 0])) < 1e-7


def test_medical_akzo_nobel():
    problem = eg.ODEProblem(medical_akzo_nobel, (0, 20), np.tile([0, 1], 200))
    solution = eg.solve_ensemble(problem, "Rodas5P", rtol=1e-9, atol=1e-13, backend="cpu")
    states = solution.y_final.ravel()[np.array(list(MEDICAL)) - 1]
    assert_allclose(states, list(MEDICAL.values()), rtol=1e-6, atol=1e-13)
