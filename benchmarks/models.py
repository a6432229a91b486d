"""The models, as a SciPy user writes them. Peers share them wherever their library allows."""

import importlib.util

import numpy as np


def with_namespace(namespace, spec=__spec__):
    """A private copy of this module, or of another, in which `np` is another array library."""
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.np = namespace
    return module


def lorenz(t, y, sigma, rho, beta):
    x, v, z = y
    return sigma * (v - x), x * (rho - z) - v, x * v - beta * z


def robertson(t, y, k):
    first = -0.04 * y[0] + k * y[1] * y[2]
    third = 3e7 * y[1] ** 2
    return first, -first - third, third


def growth(t, y, rate, volatility):
    return rate * y


def growth_noise(t, y, rate, volatility):
    return volatility * y


def reaction_rates(y, S, D, tau, v0, n):
    """The rates of birth and of death of the four species of a bacterial stress response."""
    s, A1, A2, A3 = y
    active = (S * np.maximum(s, 0)) ** n
    hill = active / (active + (D * np.maximum(A3, 0)) ** n + 1)
    return (v0 + hill, s / tau, A1 / tau, A2 / tau), (s, A1 / tau, A2 / tau, A3 / tau)


def reaction(t, y, S, D, tau, v0, n, eta):
    births, deaths = reaction_rates(y, S, D, tau, v0, n)
    return np.array(births) - np.array(deaths)


def reaction_noise(t, y, S, D, tau, v0, n, eta):
    births, deaths = reaction_rates(y, S, D, tau, v0, n)
    up, down = (eta * np.sqrt(np.maximum(np.array(rates), 0)) for rates in (births, deaths))
    return np.hstack([np.diag(up), np.diag(-down)])


g_Na, g_K, g_leak = 120.0, 36.0, 0.3
E_Na, E_K, E_leak = 50.0, -77.0, -54.4
PULSE = (2.0, 22.0)


def m_rates(V):
    return 0.1 * (V + 40) / (1 - np.exp(-(V + 40) / 10)), 4 * np.exp(-(V + 65) / 18)


def h_rates(V):
    return 0.07 * np.exp(-(V + 65) / 20), 1 / (1 + np.exp(-(V + 35) / 10))


def n_rates(V):
    return 0.01 * (V + 55) / (1 - np.exp(-(V + 55) / 10)), 0.125 * np.exp(-(V + 65) / 80)


def gate(x, rates):
    opening, closing = rates
    return opening * (1 - x) - closing * x


def membrane(t, y, applied):
    V, m, h, n = y
    ionic = g_Na * m**3 * h * (V - E_Na) + g_K * n**4 * (V - E_K) + g_leak * (V - E_leak)
    return applied - ionic, gate(m, m_rates(V)), gate(h, h_rates(V)), gate(n, n_rates(V))


def hodgkin_huxley(t, y, amplitude):
    return membrane(t, y, amplitude if PULSE[0] <= t <= PULSE[1] else 0.0)


GRAVITY = 9.8


def ball(t, y, restitution):
    return y[1], -GRAVITY


def height(t, y, restitution):
    return y[0]


def bounce(t, y, restitution):
    return y[0], -restitution * y[1]


def network(t, y, W1, b1, W2, b2):
    return W2 @ np.tanh(W1 @ y + b1) + b2


def competition(t, y, p):
    """Four competing species: four growth rates, then sixteen interactions."""
    return y * (p[:4] - p[4:].reshape(4, 4) @ y)


def falling_body(t, y, drag, wind):
    relative = y[3:] - np.array([wind(y[0], y[1], y[2]), 0.0, 0.0])
    acceleration = np.array([0.0, 0.0, -GRAVITY]) - drag * np.linalg.norm(relative) * relative
    return np.concatenate([y[3:], acceleration])


def ring(t, y, forcing):
    """Lorenz's 1996 model, for any number of states."""
    return (np.roll(y, -1) - np.roll(y, 2)) * np.roll(y, 1) - y + forcing


def relaxation(t, y, rate, source):
    return source - rate * y


def oral(t, y, absorption, elimination):
    gut, body = y
    return -absorption * gut, absorption * gut - elimination * body


def oral_exact(t, absorption, elimination):
    """What is in the body after a dose of 1."""
    decays = np.exp(-elimination * t) - np.exp(-absorption * t)
    return absorption / (absorption - elimination) * decays


def measurements(count):
    """Times, and what was measured at them."""
    times = np.linspace(0, 24, count + 1)[1:]
    return times, oral_exact(times, 1.0, 0.2) + np.random.default_rng(0).normal(0, 0.05, count)


def log_likelihood(t, y, absorption, elimination, measured):
    return -0.5 * ((y[1] - measured) / 0.05) ** 2


def kepler(anomaly, mean, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly) - mean


# The circadian oscillator of Vilar, Kueh, Barkai and Leibler (PNAS 99, 2002): the genes of an
# activator A and a repressor R, free or bound by A; their messengers; and the complex C.
VILAR_SPECIES = "Da", "Dr", "Ba", "Br", "Ma", "Mr", "A", "R", "C"
VILAR_REACTIONS = [
    (rate, reactants.split(), products.split())
    for rate, reactants, products in [
        (1.0, "Da A", "Ba"),
        (1.0, "Dr A", "Br"),
        (50.0, "Ba", "Da A"),
        (100.0, "Br", "Dr A"),
        (50.0, "Da", "Da Ma"),
        (0.01, "Dr", "Dr Mr"),
        (500.0, "Ba", "Ba Ma"),
        (50.0, "Br", "Br Mr"),
        (50.0, "Ma", "Ma A"),
        (5.0, "Mr", "Mr R"),
        (2.0, "A R", "C"),
        (1.0, "C", "R"),
        (10.0, "Ma", ""),
        (0.5, "Mr", ""),
        (1.0, "A", ""),
        (0.2, "R", ""),
    ]
]
VILAR_CHANGES = [
    [products.count(name) - reactants.count(name) for name in VILAR_SPECIES]
    for _, reactants, products in VILAR_REACTIONS
]


def vilar(t, y):
    """The rates of `VILAR_REACTIONS`."""
    Da, Dr, Ba, Br, Ma, Mr, A, R, C = y
    return (
        *(Da * A, Dr * A, 50 * Ba, 100 * Br),
        *(50 * Da, 0.01 * Dr, 500 * Ba, 50 * Br),
        *(50 * Ma, 5 * Mr, 2 * A * R, C),
        *(10 * Ma, 0.5 * Mr, A, 0.2 * R),
    )


DELAY = 17.0


def blood_cells(now, before, gain):
    return gain * before / (1 + before**10) - 0.1 * now


def mackey_glass(t, y, past, gain):
    return blood_cells(y, past(t - DELAY), gain)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def hm_lstm(c, f, i, g, z, zb):
    """The cell update of a hierarchical multiscale LSTM."""
    if z == 1:
        return sigmoid(i) * np.tanh(g)
    if zb == 0:
        return c
    return sigmoid(f) * c + sigmoid(i) * np.tanh(g)


def hm_lstm_masked(library, sigmoid, c, f, i, g, z, zb):
    """`hm_lstm` for whole arrays, where every arm is computed."""
    update = sigmoid(i) * library.tanh(g)
    return library.where(z == 1, update, library.where(zb == 0, c, sigmoid(f) * c + update))


def nested_tanh(*xs):
    """Every partial derivative is dense and differs from the others."""
    value = 1.0
    for x in xs:
        value = np.tanh(value * x + 0.5)
    return value
