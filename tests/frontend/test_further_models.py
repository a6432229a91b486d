"""Models from other fields than those of `tests/models.py`, each in a style of its own."""

import bisect
import collections
import math
import statistics
from dataclasses import asdict, dataclass
from itertools import product
from math import exp, pi

import numpy as np
import pytest
import scipy.constants
import scipy.integrate
import scipy.ndimage
import scipy.sparse
import scipy.spatial.distance
from numpy import array, cos, sin, zeros
from numpy.linalg import norm
from scipy.spatial.transform import Rotation

from .harness import Model, random_points

CASES = []


def case(states, *args, low=0.1, complex_state=False):
    def register(function):
        CASES.append(pytest.param(function, states, args, low, complex_state, id=function.__name__))
        return function

    return register


@case(8, 8.0)
def lorenz96(t, x, forcing):
    n = len(x)
    d = np.zeros(n)
    for i in range(n):
        d[i] = (x[(i + 1) % n] - x[i - 2]) * x[i - 1] - x[i] + forcing
    return d


@case(18, 0.04, 0.06, 3)
def gray_scott(t, y, feed, kill, n):
    def laplacian(z):
        return sum(np.roll(z, shift, axis) for shift, axis in product((1, -1), (0, 1))) - 4 * z

    u, v = y.reshape(2, n, n)
    reaction = u * v**2
    du = 0.16 * laplacian(u) - reaction + feed * (1 - u)
    return np.array([du, 0.08 * laplacian(v) + reaction - (feed + kill) * v]).ravel()


@case(8, 0.1, low=-2)
def burgers_with_limiter(t, u, dx):
    padded = np.r_[u[-2:], u, u[:2]]
    left, right = np.diff(padded)[:-1], np.diff(padded)[1:]
    slope = 0.5 * (np.sign(left) + np.sign(right)) * np.minimum(abs(left), abs(right))
    face = padded[1:-1] + 0.5 * slope
    flux = np.where(face[:-1] > 0, face[:-1] ** 2, face[1:] ** 2) / 2
    return -np.ediff1d(flux) / dx


@case(12, [1.0, 2.0, 3.0])
def three_bodies(t, y, masses):
    r, v = np.split(y, 2)
    r = r.reshape(-1, 2)
    offsets = r[np.newaxis, :, :] - r[:, np.newaxis, :]
    distances = norm(offsets, axis=2)
    np.fill_diagonal(distances, np.inf)
    pull = np.einsum("j,ijk,ij->ik", masses, offsets, distances**-3)
    return np.append(v, pull)


@case(6, 1.5)
def lennard_jones(t, y, cutoff):
    position, force = y.reshape(3, 2), np.zeros((3, 2))
    for i, j in zip(*np.triu_indices(3, 1), strict=True):
        offset = position[i] - position[j]
        offset -= 4 * np.round(offset / 4)
        if (squared := offset.dot(offset)) >= cutoff**2:
            continue
        pair = 24 * (2 / squared**7 - 1 / squared**4) * offset
        force[i] += pair
        force[j] -= pair
    return force.flatten()


@case(8, 0.8)
def flocking(t, y, radius):
    position = y.reshape(-1, 2)
    distance = scipy.spatial.distance.cdist(position, position)
    assert np.allclose(
        distance, scipy.spatial.distance.squareform(scipy.spatial.distance.pdist(position))
    )
    moves = []
    for i, here in enumerate(position):
        near = (distance[i] < radius) & (distance[i] > 0)
        moves.append(position[near].mean(axis=0) - here if near.any() else np.zeros(2))
    return np.ravel(moves)


LAYERS = [(0, 288.15, -0.0065), (1, 216.65, 0.0), (1.5, 216.65, 0.001)]


@case(3)
def rocket(t, state):
    altitude, speed, mass = state
    base, temperature, lapse = LAYERS[bisect.bisect_right([row[0] for row in LAYERS], altitude) - 1]
    density = exp(-altitude) if lapse == 0 else (1 + lapse * (altitude - base) / temperature) ** 4.2
    thrust = 30.0 * (t < 4 and mass > 0.5)
    drag = math.copysign(0.5 * density * speed**2, speed)
    return speed, (thrust - drag) / mass - scipy.constants.g, -thrust / 3000


@case(7, np.diag([1.0, 2.0, 3.0]))
def quadrotor(t, y, inertia):
    q, omega = y[:4] / norm(y[:4]), y[4:]
    w, (x, v, z) = q[0], q[1:]
    skew = np.array([[0, -z, v], [z, 0, -x], [-v, x, 0]])
    rotation = np.identity(3) + 2 * w * skew + 2 * np.linalg.matrix_power(skew, 2)
    mount = Rotation.from_euler("z", 30, degrees=True).as_matrix()
    spin = np.linalg.solve(inertia, -np.cross(omega, inertia.dot(omega)))
    return [*(mount @ rotation[:, 2]), *spin, np.arccos(np.clip(rotation[2, 2], -1, 1))]


class Controller:
    def __init__(self, kp, ki, limits):
        self.kp, self.ki, self.limits = kp, ki, limits

    def __call__(self, error, integral):
        raw = self.kp * error + self.ki * integral
        low, high = self.limits
        output = min(high, max(low, raw))
        return output, (error if output == raw else 0.0)


@case(2, Controller(2.0, 0.5, (0, 1)))
def level_control(t, y, controller):
    inflow, windup = controller(1.2 - y[0], y[1])
    return [inflow - 0.3 * math.sqrt(max(y[0], 0)), windup]


@case(2, 0.3, low=-1)
def stick_slip(t, y, friction):
    x, v = y
    spring = -x + np.sin(t)
    if np.isclose(v, 0, atol=0.3) and abs(spring) <= friction:
        return np.zeros_like(y)
    return np.asarray([v, spring - friction * np.sign(v)], dtype=np.float64)


@case(3, 1.0, 0.5, 1.5, low=-1)
def bouc_wen(t, y, a, beta, n):
    x, v, z = y
    return v, -x - z, a * v - beta * abs(v) * abs(z) ** (n - 1) * z - beta * v * pow(abs(z), n)


@case(2, 0.4)
def buck_converter(t, y, duty):
    on = math.fmod(t * 3, 1.0) < duty
    current = y[0] if on or y[0] > 0.5 else 0
    return [(12 * on - y[1]) / 0.1, current - y[1] / 5]


@case(2)
def diode_circuit(t, y):
    v, i = y
    drop = 0.6
    for _ in range(50):
        residual = 1e-3 * math.expm1(drop / 0.2) - i
        if abs(residual) < 1e-13:
            break
        drop -= max(-0.2, min(0.2, residual / (1e-3 / 0.2 * math.exp(drop / 0.2))))
    return i, np.sin(2 * pi * t) - v - drop


@case(2)
def buffered_ph(t, y):
    low, high = 0.0, 14.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        h = 10**-middle
        if h + y[0] * 1e-3 - 1e-14 / h - y[1] * 1e-2 / (1 + h / 1.8e-5) > 0:
            low = middle
        else:
            high = middle
    return [-np.log10(h), 7 - middle]


REACTIONS = [({"A": 2}, {"B": 1}, 0.5), ({"A": 1, "B": 1}, {"C": 1}, 1.5), ({}, {"A": 1}, 0.1)]
SPECIES = sorted({name for left, right, _ in REACTIONS for name in {*left, *right}})


@case(3)
def reaction_list(t, y):
    level, change = {s: y[SPECIES.index(s)] for s in SPECIES}, dict.fromkeys(SPECIES, 0.0)
    for consumed, made, k in REACTIONS:
        rate = k * np.prod([level[s] ** order for s, order in consumed.items()])
        for side, sign in ((consumed, -1), (made, 1)):
            for name in side.keys() & set(SPECIES):
                change[name] += sign * side[name] * rate
    return list(change.values())


@case(6, 0.3)
def coagulation(t, n, k):
    gain = np.concatenate(([0], np.convolve(n, n)[: len(n) - 1]))
    return k * (0.5 * gain - n * n.sum())


@case(7, np.array([0.2, 1.0, 1.1, 1.2, 0.8, 0.4]) * 1e-3, np.geomspace(0.01, 3, 6))
def point_kinetics(t, y, beta, decay):
    power, precursors = y[0], y[1:]
    reactivity = np.piecewise(t, [t < 1, (t >= 1) & (t < 3)], [0, lambda s: 1e-3 * (s - 1), 2e-3])
    first = (reactivity - sum(beta)) / 1e-2 * power + np.inner(decay, precursors)
    return np.insert(beta / 1e-2 * power - decay * precursors, 0, first)


@case(3, 0.1, low=-1)
def landau_lifshitz(t, m, damping):
    m /= np.sqrt(np.sum(np.square(m)))
    field = array([0.1 * cos(t), 0.1 * sin(t), 1]) + 0.5 * m[2] * np.eye(3)[2]
    torque = np.cross(m, field)
    return -(torque + damping * np.cross(m, torque)) / (1 + damping**2)


@case(4, 1.0, complex_state=True)
def nonlinear_schroedinger(t, psi, g):
    k = 2 * np.pi * np.fft.fftfreq(psi.size)
    kinetic = np.fft.ifft(k**2 * np.fft.fft(psi))
    return -1j * (kinetic + g * np.abs(psi) ** 2 * psi) * np.exp(-1j * t)


@case(3, 0.4 + 0.1j)
def laser(t, y, injection):
    field = y[0] + 1j * y[1]
    change = (1 + 3j) * y[2] * field + injection * np.exp(1j * np.angle(field))
    return [change.real, np.imag(change), 1 - y[2] - (field * field.conjugate()).real]


@case(4, np.array([[0.0, 1.0], [-2.0, -0.3]]), np.array([[0.0], [1.0]]))
def riccati(t, flat, a, b):
    p = flat.reshape(a.shape)
    return -(
        a.T @ p + p @ a - p @ b @ np.linalg.inv(np.atleast_2d(2.0)) @ b.T @ p + np.eye(2)
    ).reshape(-1)


WEIGHTS = [(np.cos(np.arange(8.0)).reshape(4, 2), np.ones(4)), (np.eye(2, 4), np.zeros(2))]


@case(2, WEIGHTS, low=-2)
def neural_network(t, x, layers):
    for weights, bias in layers[:-1]:
        x = np.maximum(0, np.matmul(weights, x) + bias)
    weights, bias = layers[-1]
    scores = np.exp(weights @ x + bias - x.max())
    return scores / scores.sum(keepdims=True)


@case(3, [[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
def replicator(t, x, payoff):
    fitness = np.dot(payoff, x)
    best = np.zeros(3)
    best[fitness.argmax()] = 1
    return x * (fitness - np.average(fitness, weights=x)) + 0.1 * (best - statistics.fmean(x))


@case(8, 1.5)
def traffic(t, y, headway):
    x, v = y[::2], y[1::2]
    order = np.argsort(x)
    gap = np.empty_like(x)
    gap[order] = (np.roll(x[order], -1) - x[order]) % 10
    rates = np.empty(8)
    rates[0::2], rates[1::2] = v, 1 - v**4 - ((0.2 + v * headway) / gap) ** 2
    return rates


RAIN = np.array([0.0, 4.0, 1.0, 0.0, 7.0])


@case(2, {"capacity": 1.2, "routing": {"fast": 0.5, "slow": 0.05}})
def catchment(t, stores, p):
    soil, ground = np.clip(stores, 0, None)
    rain = RAIN[min(int(np.floor(t)), len(RAIN) - 1)]
    spill = rain * (soil / p["capacity"]) ** 2 if soil < p["capacity"] else rain
    return rain - spill, spill - sum(p["routing"].values()) * ground


@case(1, [(0.5, 100), (2.0, 50), (4, 50)], 1.2)
def superposed_doses(t, y, doses, ka):
    given = [amount * ka * np.exp(-ka * (t - when)) for when, amount in doses if t >= when]
    return (sum(given) if given else 0.0) - 0.2 * y


@dataclass(slots=True)
class Economy:
    saving: float = 0.2
    share: float = 0.3

    def output(self, capital, labour=1):
        return capital**self.share * labour ** (1 - self.share)


@case(2, Economy())
def solow(t, y, economy):
    rates = asdict(economy)
    return np.array([rates["saving"] * economy.output(*y) - 0.05 * y[0], 0.01 * y[1]]).T


Compartments = collections.namedtuple("Compartments", ["healthy", "infected", "virus"])


@case(3, {"beta": 0.3, "efficacy": lambda t: 0.9 if 1 < t % 3 <= 2 else 0})
def viral_load(t, y, p):
    now = Compartments._make(y)
    infection = (1 - p["efficacy"](t)) * p["beta"] * now.healthy * now.virus
    return Compartments(healthy=1 - infection, infected=infection, virus=now.infected - now[2])


EDGES = [(0, 1, 0.5), (1, 2, 1.5), (2, 3, 1.0), (3, 0, 0.7)]


@case(4, EDGES)
def pipe_network(t, head, edges):
    net = collections.Counter()
    for i, j, conductance in edges:
        flow = conductance * np.sign(head[i] - head[j]) * abs(head[i] - head[j]) ** 0.5
        net[i] -= flow
        net[j] += flow
    return [net[i] for i in sorted(net)]


@case(6, 0.1)
def sparse_diffusion(t, u, d):
    stencil = scipy.sparse.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(6, 6), format="csr")
    return d * (stencil @ u) + scipy.ndimage.laplace(u, mode="wrap")


@case(9, 0.1)
def heat_in_a_plate(t, u, d):
    kernel = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
    return d * scipy.ndimage.convolve(u.reshape(3, 3), kernel, mode="nearest").ravel()


@case(5, 0.5)
def size_structured_population(t, n, growth):
    sizes = np.linspace(0, 1, n.size)
    births = scipy.integrate.trapezoid(sizes * n, sizes) + scipy.integrate.simpson(n, x=sizes)
    shading = scipy.integrate.cumulative_trapezoid(n, sizes, initial=0)
    rates = -np.gradient(growth * n, sizes) - shading
    rates[0] += births
    return rates


@case(2, 0.3, 0.7)
def cosmology(t, y, matter, vacuum):
    age, _ = scipy.integrate.quad(lambda a: (matter / a + vacuum * a * a) ** -0.5, 0, 1)
    return y[0] * np.sqrt(matter / y[0] ** 3 + vacuum), age / y[0]


@case(3, 4)
def erlang_delay(t, y, order):
    stages = zeros(order)
    stages[: y.size] = y
    flux = order / 2.0 * stages
    kernel = t ** (order - 1) * exp(-t) / math.factorial(order - 1)
    return (np.hstack([kernel, flux[:-1]]) - flux)[:3]


class Channel:
    def __init__(self, **settings):
        self.__dict__.update(settings)

    def current(self, v):
        return self.g * getattr(self, f"_{self.kind}")(v) * (v - self.reversal)

    def _leak(self, v):
        return 1

    def _gated(self, v):
        return 1 / (1 + np.exp(-v)) if abs(v) > 1e-6 else 0.5


@case(1, [Channel(kind="leak", g=0.1, reversal=-1), Channel(kind="gated", g=2, reversal=1)], low=-2)
def membrane(t, y, channels):
    (v,) = y
    return -sum(channel.current(v) for channel in channels)


@pytest.mark.parametrize(("function", "states", "args", "low", "complex_state"), CASES)
def test_model(function, states, args, low, complex_state):
    model = Model(function, states, args, complex_state=complex_state)
    points = random_points(states, 8, low=low)
    if complex_state:
        points = [(t, y + 1j * y[::-1] ** 2) for t, y in points]
    assert model.assert_matches(points, rtol=1e-9) == 8
    model.reader.check(model.traced, [(*points[0], {})])
