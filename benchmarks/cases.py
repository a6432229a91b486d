"""The problems: each one's model, inputs, settings, size and right answer."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from . import large_models, models, references, stiff_models
from .references import MEASUREMENTS, NETWORK_PROBES, PROBES, REACTION_ROWS, VILAR_PATHS
from .sbml import published_models
from .stiff_models import ATMOSPHERE, HYDROGEN, METHANE


def probe_indices(n):
    return np.linspace(0, n - 1, min(n, PROBES)).round().astype(int)


def at_probes(values):
    return values[probe_indices(len(values))]


@dataclass(frozen=True)
class Case:
    """One problem, at any size.

    Attributes:
        args: The model's arguments by name, in order.
        sweep: From the size to the swept inputs, by ensemblegpu's names.
        options: As for `solve_ensemble`. Peers read the dtype, step and tolerances here.
        sizes: The headline size on a CPU and on a GPU.
        observe: From a contender's answer to what is compared with the reference. With `at_probes`,
            a few evenly spaced members get the same inputs at every size, so that errors at
            different sizes can be compared.
        distinct: From this size on the reference is the same.
        scale: The error is the largest |answer - reference| / (scale + |reference|).
        noise: For a size, the error that sampling or rounding alone may cause.
        wrong_above: At the case's own settings, an error this far above the noise is a fault.
        build: For an array model, its builder in `large_models`.
        load: For a stiff model, from `model_size` to the fields that depend on it. Only the process
            that measures the case calls it, since it may need a library that is missing.
        model_size: The argument of `build` or `load`.
        tiny_size: The `model_size` of a tiny run.
        shares: Another case, whose reference is this one's too.
    """

    name: str
    description: str
    model: Callable | None = None
    args: dict = field(default_factory=dict)
    sweep: Callable | None = None
    y0: tuple | np.ndarray = ()
    t_span: tuple = (0.0, 1.0)
    diffusion: Callable | None = None
    options: dict = field(default_factory=dict)
    sizes: tuple = (2**15, 2**23)
    reference: Callable | None = references.final_states
    observe: Callable = at_probes
    distinct: int = PROBES
    scale: float = 1.0
    noise: Callable = lambda n: 0.0
    wrong_above: float = 1e-4
    build: Callable | None = None
    load: Callable | None = None
    model_size: int | None = None
    tiny_size: int = 6
    shares: str = ""

    @property
    def dtype(self):
        return np.dtype(self.options.get("dtype", "float64"))

    @property
    def steps(self):
        return round((self.t_span[1] - self.t_span[0]) / self.options["dt"])

    def inputs(self, n):
        inputs = {name: np.array(x, self.dtype) for name, x in self.sweep(n).items()}
        if self.observe is at_probes:
            for name, x in self.sweep(min(n, PROBES)).items():
                inputs[name][probe_indices(n)] = x
        return inputs

    def members(self, n):
        """Each member's span, initial state and arguments, in float64."""
        inputs = self.inputs(n)
        for i in range(n):
            own = {name: x[i].astype(float) for name, x in inputs.items()}
            t_span = self.t_span[0], own.get("t_span[1]", self.t_span[1])
            args = tuple(own.get(name, default) for name, default in self.args.items())
            yield t_span, np.array(own.get("y0", self.y0)) * 1.0, args

    def adjusted(self, model_size=None, **options):
        """With other options or another `model_size`. A new `rtol` takes `atol` along.

        The result is loaded.
        """
        if self.load is not None:
            size = model_size or self.model_size
            return replace(self, **self.load(size), load=None, model_size=size).adjusted(**options)
        if model_size is not None:
            model, _, y0 = self.build(model_size)
            return replace(self, model=model, y0=y0, model_size=model_size).adjusted(**options)
        if "rtol" in options:
            options["atol"] = options["rtol"] * self.options["atol"] / self.options["rtol"]
        return replace(self, options=self.options | options)

    def error(self, answer, n):
        truth = references.cached(self, n)
        return float(np.max(abs(self.observe(answer) - truth) / (self.scale + abs(truth))))


def _random():
    return np.random.default_rng(0)


def _rho(n):
    return {"rho": np.linspace(0, 21, n)}


def _uneven(n):
    return _rho(n) | {"t_span[1]": 10 ** _random().uniform(-1, 1, n)}


def _all_three(n):
    return {"sigma": np.full(n, 10.0), **_rho(n), "beta": np.full(n, 8 / 3)}


def _reaction_grid(n):
    """A small ensemble takes a fixed sample of the grid's rows, and a large one repeats them."""
    wide = np.geomspace(0.1, 100, 4)
    axes = {"S": wide, "D": wide, "tau": wide, "v0": np.linspace(0.01, 0.2, 4)}
    axes |= {"n": [2, 3, 4], "eta": np.geomspace(0.001, 0.1, 4)}
    rows = np.resize(_random().permutation(REACTION_ROWS), n)
    columns = [x.ravel()[rows] for x in np.meshgrid(*axes.values(), indexing="ij")]
    sweep = dict(zip(axes, columns, strict=True))
    return sweep | {"y0": np.repeat(sweep["v0"][:, None], 4, axis=1)}


_DROP = 10.0


def _ten_impacts(n):
    e = np.linspace(0.8, 0.95, n)
    falls = 1 + 2 * e * (1 - e**9) / (1 - e) + e**10
    return {"restitution": e, "t_span[1]": np.sqrt(2 * _DROP / models.GRAVITY) * falls}


def _network_weights():
    normal = _random().standard_normal
    return {"W1": normal((32, 2)), "b1": normal(32), "W2": normal((2, 32)) / 4, "b2": normal(2) / 4}


def _network_starts(n):
    return {"y0": np.resize(_random().uniform(-2, 2, (PROBES, 2)), (n, 2))}


def _cell_inputs(n):
    rng = _random()
    c, f, i, g, cotangent = rng.standard_normal((5, n, 2048), np.float32)
    z, zb = rng.integers(0, 2, (2, n, 1))
    return {"c": c, "f": f, "i": i, "g": g, "z": z, "zb": zb, "cotangent": cotangent}


def _tolerances(rtol, atol, method="Tsit5", dtype="float64"):
    return {"method": method, "rtol": rtol, "atol": atol, "dtype": dtype}


def _fixed(dt, method="Tsit5", dtype="float32"):
    return {"method": method, "dt": dt, "dtype": dtype}


LORENZ = Case(
    "lorenz-adaptive",
    "Lorenz with ρ swept over [0, 21], to t=1; Tsit5, rtol=atol=1e-8, float64",
    models.lorenz,
    {"sigma": 10.0, "rho": 21.0, "beta": 8 / 3},
    _rho,
    y0=(1.0, 0.0, 0.0),
    options=_tolerances(1e-8, 1e-8),
    wrong_above=1e-5,
)
_BALL = Case(
    "ball",
    "A ball that bounces ten times, restitution swept over [0.8, 0.95]; Tsit5, rtol=1e-6",
    models.ball,
    {"restitution": 0.9},
    _ten_impacts,
    y0=(_DROP, 0.0),
    options=_tolerances(1e-6, 1e-9),
    sizes=(2**15, 2**21),
    reference=references.ball,
)
_NETWORK = Case(
    "network",
    "A 2-32-2 tanh network as the model: the gradient of sum(y_final) in its 162 weights",
    models.network,
    _network_weights(),
    _network_starts,
    y0=(0.0, 0.0),
    options=_tolerances(1e-8, 1e-8),
    sizes=(2**12, 2**17),
    reference=references.network_gradient,
    observe=np.asarray,
)


def _lorenz(name, description, **changes):
    return replace(LORENZ, name=name, description=description, **changes)


def _array_case(build: Callable, size: int, dt: float, what: str, **changes: object) -> Case:
    model, t_span, y0 = build(size)
    return Case(
        build.__name__.replace("_", "-"),
        f"{what}: {len(y0):,} states, to t={t_span[1]}; RK45, dt={dt}",
        model,
        {"K": 1.0},
        lambda n: {"K": np.linspace(0.5, 1.5, n)},
        y0=y0,
        t_span=t_span,
        options=_fixed(dt, "RK45", "float64") | {"threads": 1},
        sizes=(PROBES, PROBES),
        noise=lambda n: 1e-11,
        wrong_above=1e-5,
        build=build,
        model_size=size,
        **changes,
    )


def _cold(case: Case) -> Case:
    """One step, so that the time is that of reading and compiling the model."""
    description = f"One short step of `{case.name}` in a new process, the cache empty"
    dt = case.options["dt"] / 20  # stable at ten times the states too
    return replace(
        case.adjusted(dt=dt),
        name=f"{case.name}-cold",
        description=description,
        t_span=(0.0, dt),
        wrong_above=1e-9,
    )


_ARRAYS = [
    _array_case(large_models.gray_scott, 48, 1, "Reaction and diffusion on a grid, by `np.roll`"),
    _array_case(large_models.lindblad, 24, 0.01, "A complex density matrix and dense operators"),
    _array_case(large_models.kuramoto, 400, 0.05, "Oscillators coupled by a dense matrix"),
    _array_case(large_models.burgers, 512, 0.002, "Viscous Burgers by FFTs"),
    _array_case(large_models.consumers, 100, 0.05, "Species and resources, by a matrix product"),
    _array_case(
        large_models.heat_by_loop,
        3000,
        0.1,
        "A stencil in a Python loop",
        reference=references.heat,
    ),
]


def _ignition_grid(n: int) -> dict:
    pressures = 2 ** int(np.log2(n) / 2)
    axes = np.linspace(1000, 1600, -(-n // pressures)), np.geomspace(1, 20, pressures) * ATMOSPHERE
    T0, P = (x.ravel()[:n] for x in np.meshgrid(*axes, indexing="ij"))
    return {"T0": T0, "P": P, "y0[0]": T0}


def _load_mechanism(species: int, textbook: bool = False) -> dict:
    gas = stiff_models.mixture(species)
    return {"model": stiff_models.Mechanism(gas, textbook).rhs, "y0": np.r_[1200.0, gas.Y]}


def _ignition(fuel: str, mechanism: str, species: int, sizes: tuple) -> Case:
    return Case(
        f"ignition-{fuel}",
        f"The delay until {fuel} in air has heated by 400 K, over 1000 to 1600 K and 1 to 20 atm; "
        f"`{mechanism}`, {species + 1} states, rtol=1e-6, atol=1e-12",
        args={"T0": 1200.0, "P": ATMOSPHERE},
        sweep=_ignition_grid,
        t_span=(0.0, 10.0),
        options=_tolerances(1e-6, 1e-12, "Rodas5P") | {"threads": 1},
        sizes=sizes,
        reference=references.ignition_delays,
        scale=0.0,
        wrong_above=1e-3,
        load=_load_mechanism,
        model_size=species,
        tiny_size=HYDROGEN,
    )


def _load_network(species: int) -> dict:
    """The first members have the same rates at every size."""
    model, y0, k = stiff_models.binding_network(species)

    def sweep(n: int) -> dict:
        return {"k": k * 2 ** _random().uniform(-1, 1, (n, *k.shape))}

    return {"model": model, "y0": y0, "args": {"k": k}, "sweep": sweep}


def _binding(species: int, sizes: tuple, rtol: str = "1e-6", **changes: object) -> Case:
    options = _tolerances(float(rtol), float(rtol) * 1e-4, "Rodas5P")
    case = Case(
        f"binding-{species}",
        f"{species:,} species that bind in pairs, each rate varied within a factor of two; "
        f"21 outputs to t=1000, rtol={rtol}, atol=rtol/10,000",
        t_span=(0.0, 1000.0),
        options=options | {"threads": 1, "t_eval": np.linspace(0, 1000, 21)},
        sizes=sizes,
        reference=references.binding_states,
        observe=lambda answer: answer[:NETWORK_PROBES],
        distinct=NETWORK_PROBES,
        scale=1e-3,
        wrong_above=1e-3,
        load=_load_network,
        model_size=species,
        tiny_size=12,
    )
    return replace(case, **changes)


def _stiff_cold(case: Case) -> Case:
    return replace(
        case,
        name=f"{case.name}-cold",
        description=f"{PROBES} members of `{case.name}` in a new process, the cache empty",
        sizes=(PROBES, PROBES),
        shares=case.shares or case.name,
    )


def _drug_rates(n: int) -> dict:
    absorption, elimination = _random().uniform([0.5, 0.1], [2, 0.4], (n, 2)).T
    return {"absorption": absorption, "elimination": elimination}


def _subjects(n: int) -> dict:
    return _drug_rates(n) | {"times": np.sort(_random().uniform(0, 23, (n, 5)))}


def _orbits(n: int) -> dict:
    mean, eccentricity = _random().uniform(0, [2 * np.pi, 0.9], (n, 2)).T
    return {"mean": mean, "eccentricity": eccentricity}


_LIKELIHOOD = Case(
    "likelihood",
    f"An oral dose's log-likelihood at {MEASUREMENTS} times, two rates swept; Tsit5, rtol=1e-6",
    models.oral,
    {"absorption": 1.0, "elimination": 0.2},
    _drug_rates,
    y0=(1.0, 0.0),
    t_span=(0.0, 24.0),
    options=_tolerances(1e-6, 1e-9),
    sizes=(2**17, 2**21),
    reference=references.likelihoods,
)
_STUDIES = [
    _LIKELIHOOD,
    replace(
        _LIKELIHOOD,
        name="own-samples",
        description="The same model, in a compiled solver; each subject has five sampling times of "
        "its own, and the first has `longest`",
        sweep=_subjects,
        sizes=(2000, 2000),
        reference=references.samples,
    ),
    Case(
        "kepler",
        "Kepler's equation for eccentricities up to 0.9, from the mean anomaly; rtol=atol=1e-8",
        models.kepler,
        {"mean": 1.0, "eccentricity": 0.5},
        _orbits,
        y0=(0.0,),
        options=_tolerances(1e-8, 1e-8, "Newton"),
        sizes=(10**6, 10**7),
        reference=references.anomalies,
        noise=lambda n: 1e-14,
        wrong_above=1e-8,
    ),
    _binding(
        40,
        (512, 2**14),
        name="binding-steady",
        description="The steady states of `binding-100` with 40 species; rtol=1e-6, atol=1e-10",
        options=_tolerances(1e-6, 1e-10, "Rodas5P") | {"threads": 1},
        reference=references.binding_steady_states,
        noise=lambda n: 5e-10,
    ),
]
_JUMPS_AND_DELAYS = [
    Case(
        "vilar",
        "Vilar's oscillator, 9 species and 16 reactions, 201 outputs to t=200; Gillespie's method",
        models.vilar,
        sweep=lambda n: {},
        y0=(1.0, 1.0, *[0.0] * 7),
        t_span=(0.0, 200.0),
        options={"method": "Gillespie", "t_eval": np.linspace(0, 200, 201), "threads": 1},
        sizes=(VILAR_PATHS, 2**15),
        reference=references.vilar_counts,
        observe=references.mean_counts,
        distinct=VILAR_PATHS,
        scale=0.0,
        noise=lambda n: 0.5 / min(n, VILAR_PATHS) ** 0.5,
        wrong_above=0.01,
    ),
    Case(
        "mackey-glass",
        "Mackey and Glass's equation, τ=17, the gain swept over [0.15, 0.25], to t=300; rtol=3e-9",
        models.mackey_glass,
        {"gain": 0.2},
        lambda n: {"gain": np.linspace(0.15, 0.25, n)},
        y0=(1.2,),
        t_span=(0.0, 300.0),
        options=_tolerances(3e-9, 3e-9) | {"threads": 1},
        sizes=(2**12, 2**18),
        reference=references.mackey_glass,
    ),
]


def _published(name: str, file: str, species: int, end: int, scale: float, sizes: tuple) -> Case:
    """`scale` is a small concentration, in the model's own units."""
    options = _tolerances(1e-6, 1e-6 * scale, "Rodas5P")
    return Case(
        f"sbml-{name}",
        f"`{file}.xml`, {species} species, each rate constant varied over a factor of two; all "
        f"concentrations at 51 times to t={end}, rtol=1e-6, atol={options['atol']:g}",
        t_span=(0.0, float(end)),
        options=options | {"threads": 1, "t_eval": np.linspace(0, end, 51)},
        sizes=sizes,
        reference=references.published_states,
        observe=lambda answer: answer[:NETWORK_PROBES],
        distinct=NETWORK_PROBES,
        scale=scale,
        wrong_above=1e-2,
        load=partial(published_models.load, file),
    )


_PUBLISHED = [
    _published("bachmann", "Bachmann_MSB2011", 25, 360, 1e-3, (2048, 2**16)),
    _published("salazar", "SalazarCavazos_MBoC2020", 75, 300, 1.0, (512, 2**14)),
    _published("chen", "Chen_MSB2009", 500, 7200, 1.0, (128, 2**12)),
]
_METHANE = _ignition("methane", "gri30.yaml", METHANE, (128, 2**14))
_STIFF = [
    _ignition("hydrogen", "h2o2.yaml", HYDROGEN, (1024, 2**17)),
    _METHANE,
    replace(
        _METHANE,
        name="ignition-textbook",
        description="`ignition-methane` with mass action written as `np.prod(C**nu, axis=1)`",
        load=partial(_load_mechanism, textbook=True),
        shares=_METHANE.name,
    ),
    _binding(100, (128, 2**13)),
    _binding(300, (128, 2**12)),
]
_ALL = [
    _lorenz(
        "lorenz-fixed",
        "Lorenz with ρ swept over [0, 21], to t=1; Tsit5, dt=0.001, float32",
        options=_fixed(0.001),
        wrong_above=1e-3,
    ),
    LORENZ,
    _lorenz(
        "lorenz-float32",
        "`lorenz-adaptive` with rtol=atol=1e-6 in float32",
        options=_tolerances(1e-6, 1e-6, dtype="float32"),
        wrong_above=1e-3,
    ),
    _lorenz("lorenz-one-thread", "`lorenz-adaptive` on one thread", sizes=(2**13, 2**13)),
    _lorenz(
        "lorenz-uneven",
        "`lorenz-adaptive` with end times log-uniform in [0.1, 10], unsorted",
        sweep=_uneven,
        sizes=(2**15, 2**22),
    ),
    Case(
        "linear-sde",
        "Three of dX = 1.5 X dt + 0.01 X dW, to t=1; Euler-Maruyama, dt=2^-8, float32",
        models.growth,
        {"rate": 1.5, "volatility": 0.01},
        lambda n: {},
        y0=(0.1, 0.1, 0.1),
        diffusion=models.growth_noise,
        options=_fixed(2**-8, "EulerMaruyama"),
        sizes=(2**15, 2**22),
        reference=references.growth_moments,
        observe=references.moments,
        scale=0.0,
        noise=lambda n: 3 / n**0.5,
        wrong_above=0.03,
    ),
    Case(
        "reaction-sde",
        "Four species and eight noisy reactions over a six-axis grid, to t=1000; "
        "Euler-Maruyama, dt=0.1, float32",
        models.reaction,
        {"S": 1.0, "D": 1.0, "tau": 1.0, "v0": 0.1, "n": 2.0, "eta": 0.01},
        _reaction_grid,
        y0=(0.1,) * 4,
        t_span=(0.0, 1000.0),
        diffusion=models.reaction_noise,
        options=_fixed(0.1, "EulerMaruyama"),
        sizes=(REACTION_ROWS, 128 * REACTION_ROWS),
        reference=references.reaction_moments,
        observe=references.moments,
        distinct=REACTION_ROWS,
        scale=0.0,
        noise=lambda n: 1.5 / min(n, REACTION_ROWS) ** 0.5,
        wrong_above=0.05,
    ),
    Case(
        "robertson",
        "Robertson's stiff kinetics, a rate swept over [10, 1e4], to t=1e5; rtol=1e-6, atol=1e-10",
        models.robertson,
        {"k": 1e4},
        lambda n: {"k": np.linspace(10, 1e4, n)},
        y0=(1.0, 0.0, 0.0),
        t_span=(0.0, 1e5),
        options=_tolerances(1e-6, 1e-10, "Rodas5P"),
        sizes=(2**13, 2**20),
        reference=references.stiff_final_states,
    ),
    Case(
        "neuron",
        "Hodgkin-Huxley under a current step swept over [0, 20], to t=28; Tsit5, rtol=1e-6",
        models.hodgkin_huxley,
        {"amplitude": 10.0},
        lambda n: {"amplitude": np.linspace(0, 20, n)},
        y0=(-65.0, 0.053, 0.596, 0.318),
        t_span=(0.0, 28.0),
        options=_tolerances(1e-6, 1e-9),
        sizes=(2**13, 2**20),
        reference=references.neuron,
        wrong_above=1e-2,
    ),
    _BALL,
    replace(
        _BALL,
        name="ball-fixed",
        description="`ball` with dt=0.05: about 300 steps",
        options=_fixed(0.05, dtype="float64"),
    ),
    _lorenz(
        "lorenz-gradient",
        "`lorenz-adaptive`: each member's gradient of sum(y_final) in σ, ρ and β",
        sweep=_all_three,
        sizes=(2**15, 2**20),
        reference=references.lorenz_gradient,
        wrong_above=1e-4,
    ),
    _NETWORK,
    replace(
        _NETWORK,
        name="network-fixed",
        description="`network` with fixed steps, at ten times the members and the steps",
        options=_fixed(0.05, dtype="float64"),
        sizes=(2**11, 2**15),
    ),
    Case(
        "hm-lstm",
        "A branching LSTM cell on N rows of 2,048 float32 values: value and gradients",
        models.hm_lstm,
        {},
        _cell_inputs,
        options={"dtype": "float32"},
        sizes=(2**11, 2**11),
        reference=references.hm_lstm,
        noise=lambda n: 1e-6,
    ),
    Case(
        "elementwise",
        "Nested tanh of 1 to 18 float32 arrays: value and all gradients",
        models.nested_tanh,
        {},
        lambda n: {"x": _random().uniform(-1, 1, n)},
        options={"dtype": "float32"},
        sizes=(2**20, 2**24),
        reference=None,
    ),
    Case(
        "sensitivities",
        "Four competing species, to t=10, with sensitivities to up to 20 inputs; rtol=atol=1e-8",
        models.competition,
        {"p": _random().uniform(0.5, 1.5, 20)},
        lambda n: {"y0": _random().uniform(0.05, 0.5, (n, 4))},
        y0=(0.1,) * 4,
        t_span=(0.0, 10.0),
        options=_tolerances(1e-8, 1e-8),
        sizes=(2**13, 2**18),
    ),
    Case(
        "falling-body",
        "A body that falls through a wind tabulated on 64³ points; Tsit5, dt=0.05, float32",
        models.falling_body,
        {"drag": 0.01},
        lambda n: {"drag": np.geomspace(0.003, 0.03, n)},
        y0=(100.0, 500.0, 990.0, 0.0, 10.0, 0.0),
        t_span=(0.0, 15.0),
        options=_fixed(0.05),
        sizes=(2**13, 2**21),
        reference=references.falling_body,
        wrong_above=1e-2,
    ),
    *_ARRAYS,
    *map(_cold, _ARRAYS),
    *_STIFF,
    _binding(3000, (1, 1), "1e-4", wrong_above=0.03),
    _binding(
        40,
        (32, 2**12),
        name="binding-gradient",
        description="`binding-100` with 40 species: each member's gradient of sum(y_final) in its "
        "160 rates",
        options=_tolerances(1e-6, 1e-10, "Rodas5P") | {"threads": 1},
        reference=references.binding_gradient,
        scale=1.0,
    ),
    *map(_stiff_cold, _STIFF),
    *_STUDIES,
    *_JUMPS_AND_DELAYS,
    *_PUBLISHED,
    *map(_stiff_cold, _PUBLISHED),
    _lorenz(
        "first-solve", "`lorenz-adaptive` in a new process, import included", sizes=(2**10,) * 2
    ),
    Case(
        "compile-time",
        "The first solve of a 200-state ring (Lorenz-96) and of Lorenz, the cache empty",
        models.ring,
        {"forcing": 8.0},
        lambda n: {"forcing": np.linspace(4, 8, n)},
        y0=tuple(np.sin(np.arange(200.0))),
        t_span=(0.0, 0.1),
        options=LORENZ.options,
        sizes=(PROBES, PROBES),
    ),
    _lorenz(
        "call-overhead",
        "One Lorenz member at ρ=21, rtol=1e-6",
        sweep=lambda n: {"rho": np.full(n, 21.0)},
        options=_tolerances(1e-6, 1e-9),
        sizes=(1, 1),
        wrong_above=1e-3,
    ),
    _lorenz("growth", "`lorenz-adaptive` at N and 10 N", sizes=(200_000, 1_000_000)),
    Case(
        "statistics",
        "`ensemble_statistics` of y' = b - k y over a lazy grid; two RK4 steps, float32",
        models.relaxation,
        {"rate": 1.0, "source": 1.0},
        lambda n: {},
        y0=(0.0,),
        t_span=(0.0, 0.25),
        options=_fixed(0.125, "RK4"),
        sizes=(2**30, 2**30),
        reference=references.relaxation_mean,
        observe=np.asarray,
    ),
    Case(
        "quantiles",
        "`statistics` in float64 at 10,000 times, with and without three quantiles",
        models.relaxation,
        {"rate": 1.0, "source": 1.0},
        lambda n: {},
        y0=(0.0,),
        t_span=(0.0, 0.25),
        options={"t_eval": np.linspace(0, 0.25, 10**4)},
        sizes=(2**14, 2**16),
        reference=references.relaxation_mean,
        observe=np.asarray,
    ),
    _lorenz("mpi", "`lorenz-adaptive` over MPI ranks of one thread each", sizes=(2**18, 2**18)),
]
CASES = {case.name: case for case in _ALL}
