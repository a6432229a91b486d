"""Standard test problems with their published solutions.

The stiff ones and Pleiades are from the Test Set for IVP Solvers (F. Mazzia and C. Magherini,
University of Bari). Arenstorf's orbit is periodic, so it ends where it starts.
"""

from typing import Any, NamedTuple

import numpy as np


class Standard(NamedTuple):
    fun: Any
    t_span: tuple[float, float]
    y0: Any
    y_final: Any
    # The size below which a state's error counts as absolute.
    floor: float


def numbers(text):
    return np.array(text.split(), float)


def robertson(t, y):
    slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [-slow, slow - fast, fast]


def hires(t, y):
    binding = 280 * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -binding + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        binding - 1.81 * y[6],
        -binding + 1.81 * y[6],
    ]


def van_der_pol(t, y):
    return [y[1], 1000 * (1 - y[0] ** 2) * y[1] - y[0]]


def oregonator(t, y):
    return [
        77.27 * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / 77.27,
        0.161 * (y[0] - y[2]),
    ]


SPECIES = "NO2 NO O3P O3 HO2 OH HCHO CO ALD MEO2 C2O3 CO2 PAN CH3O HNO3 O1D SO2 SO4 NO3 N2O5"
REACTIONS = [
    (rate, *([SPECIES.split().index(name) for name in side.split()] for side in text.split(">")))
    for rate, text in [
        (0.35, "NO2 > NO O3P"),
        (26.6, "NO O3 > NO2"),
        (1.23e4, "HO2 NO > NO2 OH"),
        (8.6e-4, "HCHO > HO2 HO2 CO"),
        (8.2e-4, "HCHO > CO"),
        (1.5e4, "HCHO OH > HO2 CO"),
        (1.3e-4, "ALD > MEO2 HO2 CO"),
        (2.4e4, "ALD OH > C2O3"),
        (1.65e4, "C2O3 NO > NO2 MEO2 CO2"),
        (9e3, "C2O3 NO2 > PAN"),
        (0.022, "PAN > C2O3 NO2"),
        (1.2e4, "MEO2 NO > CH3O NO2"),
        (1.88, "CH3O > HCHO HO2"),
        (1.63e4, "NO2 OH > HNO3"),
        (4.8e6, "O3P > O3"),
        (3.5e-4, "O3 > O1D"),
        (0.0175, "O3 > O3P"),
        (1e8, "O1D > OH OH"),
        (4.44e11, "O1D > O3P"),
        (1240, "SO2 OH > SO4 HO2"),
        (2.1, "NO3 > NO"),
        (5.78, "NO3 > NO2 O3P"),
        (0.0474, "NO2 O3 > NO3"),
        (1780, "NO3 NO2 > N2O5"),
        (3.12, "N2O5 > NO3 NO2"),
    ]
]


def pollution(t, y):
    change = [0.0] * len(y)
    for rate, reactants, products in REACTIONS:
        for i in reactants:
            rate = rate * y[i]
        for i in reactants:
            change[i] -= rate
        for i in products:
            change[i] += rate
    return change


def arenstorf(t, state):
    x, y, u, v = state
    moon = 0.012277471
    earth = 1 - moon
    to_earth = earth / ((x + moon) ** 2 + y**2) ** 1.5
    to_moon = moon / ((x - earth) ** 2 + y**2) ** 1.5
    return [
        u,
        v,
        x + 2 * v - to_earth * (x + moon) - to_moon * (x - earth),
        y - 2 * u - (to_earth + to_moon) * y,
    ]


def pleiades(t, state):
    x, y = state[:7], state[7:14]
    ax, ay = [0.0] * 7, [0.0] * 7
    for i in range(7):
        for j in range(i):
            dx, dy = x[j] - x[i], y[j] - y[i]
            squared = dx * dx + dy * dy
            pull = 1 / (squared * np.sqrt(squared))
            ax[i], ay[i] = ax[i] + (j + 1) * pull * dx, ay[i] + (j + 1) * pull * dy
            ax[j], ay[j] = ax[j] - (i + 1) * pull * dx, ay[j] - (i + 1) * pull * dy
    return [*state[14:], *ax, *ay]


STIFF = {
    "Robertson": Standard(
        robertson,
        (0, 1e11),
        [1, 0, 0],
        numbers("0.2083340149701255e-7 0.8333360770334713e-13 0.9999999791665050"),
        1e-8,
    ),
    "HIRES": Standard(
        hires,
        (0, 321.8122),
        [1, 0, 0, 0, 0, 0, 0, 0.0057],
        numbers("""
            0.7371312573325668e-3 0.1442485726316185e-3 0.5888729740967575e-4 0.1175651343283149e-2
            0.2386356198831331e-2 0.6238968252742796e-2 0.2849998395185769e-2 0.2850001604814231e-2
        """),
        1e-4,
    ),
    "Van der Pol": Standard(
        van_der_pol, (0, 2000), [2, 0], numbers("1.706167732170483 -0.8928097010247975e-3"), 1e-3
    ),
    "Oregonator": Standard(
        oregonator,
        (0, 360),
        [1, 2, 3],
        numbers("1.000814870318523 1228.178521549917 132.0554942846706"),
        1e-2,
    ),
    "Pollution": Standard(
        pollution,
        (0, 60),
        numbers("0 0.2 0 0.04 0 0 0.1 0.3 0.01 0 0 0 0 0 0 0 0.007 0 0 0"),
        numbers("""
            0.5646255480022769e-1 0.1342484130422339 0.4139734331099427e-8 0.5523140207484359e-2
            0.2018977262302196e-6 0.1464541863493966e-6 0.7784249118997964e-1 0.3245075353396018
            0.7494013383880406e-2 0.1622293157301561e-7 0.1135863833257075e-7 0.2230505975721359e-2
            0.2087162882798630e-3 0.1396921016840158e-4 0.8964884856898295e-2 0.4352846369330103e-17
            0.6899219696263405e-2 0.1007803037365946e-3 0.1772146513969984e-5 0.5682943292316392e-4
        """),
        1e-6,
    ),
}

_ORBIT = [0.994, 0, 0, -2.00158510637908252240537862224]
NONSTIFF = {
    "Arenstorf": Standard(arenstorf, (0, 17.0652165601579625588917206249), _ORBIT, _ORBIT, 1),
    "Pleiades": Standard(
        pleiades,
        (0, 3),
        numbers("3 3 -1 -3 2 -2 2  3 -3 2 0 0 -4 4  0 0 0 0 0 1.75 -1.5  0 0 0 -1.25 1 0 0"),
        numbers("""
            0.3706139143970502 3.237284092057233 -3.222559032418324 0.6597091455775310
            0.3425581707156584 1.562172101400631 -0.7003092922212495 -3.943437585517392
            -3.271380973972550 5.225081843456543 -2.590612434977470 1.198213693392275
            -0.2429682344935824 1.091449240428980 3.417003806314313 1.354584501625501
            -2.590065597810775 2.025053734714242 -1.155815100160448 -0.8072988170223021
            0.5952396354208710 -3.741244961234010 0.3773459685750630 0.9386858869551073
            0.3667922227200571 -0.3474046353808490 2.344915448180937 -1.947020434263292
        """),
        1,
    ),
}


def relative_error(standard, y):
    """The largest error of any state at the end, for each member."""
    expected = np.asarray(standard.y_final)
    return (abs(y - expected) / (abs(expected) + standard.floor)).max(axis=-1)
