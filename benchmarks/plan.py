"""What is measured: for each workload, who solves which case, how, and at what sizes."""

from dataclasses import dataclass, field, replace

from .cases import CASES
from .contenders import CONTENDERS, GPU_BACKENDS, OURS

TINY = 64
_CALL_SECONDS, _SEARCH_SECONDS = 0.5, 0.08  # how long one measurement's warm calls go on


@dataclass(frozen=True)
class Entry:
    """One contender's way of solving one case.

    Attributes:
        variant: Keywords for the contender's `prepare`, and changes of `method`, `rtol`, `dt` or
            `model_size`.
        scales: Its sizes, as multiples of the headline size. A slow peer stops short of 1.
        gpu_scales: The same on a GPU, where they differ. None at all means CPUs only.
        search: It is one rung of a ladder of tolerances, to find the best time at an error.
        minor: `--quick` leaves it out.
        process: Entries share their contender's process unless this differs.
    """

    case: str
    contender: str
    variant: dict = field(default_factory=dict)
    scales: tuple = (1,)
    gpu_scales: tuple | None = None
    search: bool = False
    minor: bool = False
    process: str = ""


_RANGE = (1 / 256, 1 / 16, 1)
_WIDE = {"scales": _RANGE, "gpu_scales": (2**-15, 2**-10, 2**-5, 1)}
_CPU_ONLY = {"gpu_scales": ()}
_GPU_ONLY = {"scales": (), "gpu_scales": (1,)}
SENSITIVITY_COUNTS = (1, 2, 3, 5, 8, 12, 20)
SUM_TIMES = (50, 1000)


def _search(case, methods, loosest, tightest, variant=None, **placement):
    """Two tolerances a decade, from 10^-loosest to 10^-tightest."""
    steps = range(round(2 * loosest), round(2 * tightest) + 1)
    tolerances = [float(f"{10 ** (-step / 2):.1g}") for step in steps]
    return [
        Entry(case, OURS, {"method": m, "rtol": r} | (variant or {}), search=True, **placement)
        for m in methods
        for r in tolerances
    ]


def _slow(case, contender, share, gpu_share=1, **variant):
    return Entry(case, contender, variant, (share,), (gpu_share,), minor=True)


def _lorenz(case):
    """What every kind of Lorenz solve is compared with."""
    resident, sizes = {"resident": True}, {} if case == "lorenz-float32" else _WIDE
    return [
        Entry(case, OURS, **_WIDE),
        Entry(case, OURS, resident, **_GPU_ONLY),
        Entry(case, "cuda", **_WIDE),
        Entry(case, "cuda", resident),
        Entry(case, "diffrax", {"state": "array"}, minor=case == "lorenz-fixed", **sizes),
        Entry(case, "diffrax", {"state": "tuple"}),
    ]


def _numba_sde(case):
    return [Entry(case, "numba", {"noise": noise}) for noise in ("np.random", "Generator")]


def _modes(case, modes, variant=None, **placement):
    return [Entry(case, OURS, {"mode": mode} | (variant or {}), **placement) for mode in modes]


def _code(case, minor=False, **variant):
    return Entry(case, "gpu-code", variant, (0,), minor=minor)


def _peak(case: str, **placement: object) -> list[Entry]:
    widths = (16, 32, 64)  # in bytes
    lanes = [width // CASES[case].dtype.itemsize for width in widths]
    return [Entry(case, "fma", {"lanes": k}, **placement) for k in lanes]


# For each array model: its peer, and the size that gives it ten times the states.
ARRAY_MODELS = {
    "gray-scott": ("jax", 152),
    "lindblad": ("jax", 76),
    "kuramoto": ("arrays", 4000),
    "burgers": ("jax", 5120),
    "consumers": ("jax", 1000),
    "heat-by-loop": ("numba", 30000),
}
_ONE_THREAD = {"process": "one thread", **_CPU_ONLY}
# For each stiff model: its peer, and the share of the members that the peer solves.
STIFF_MODELS = {
    "ignition-hydrogen": ("cantera", 1 / 4),
    "ignition-methane": ("cantera", 1 / 4),
    "binding-100": ("roadrunner", 1 / 4),
    "binding-300": ("roadrunner", 1 / 16),
}
# For each published SBML model, the share of the members that its peers solve.
SBML_MODELS = {"sbml-bachmann": 1 / 8, "sbml-salazar": 1 / 16, "sbml-chen": 1 / 32}
# On so small a simulated card, a few thousand members are many to a thread.
CARD_THREADS = 256
# The calls that it counts. Each of the last one's 16 batches is eight times what the card holds.
COUNTED = {
    "lorenz-fixed": {"counted": 2**12},
    "lorenz-adaptive": {"counted": 2**12, "outputs": 101},
    "lorenz-uneven": {"counted": 2**15},
}
_ALONE = {"process": "one thread"}
_EXPLICIT = ("Tsit5", "Vern7", "Vern9")
WORKLOADS = {
    "lorenz-fixed": [
        *_lorenz("lorenz-fixed"),
        Entry("lorenz-fixed", OURS, {"method": "RK4"}),
        Entry("lorenz-fixed", "jax", **_WIDE),
        Entry("lorenz-fixed", "torch", {}, (1 / 256, 1 / 4), (2**-15, 1 / 8), minor=True),
        Entry("lorenz-fixed", "arrays", {}, (1 / 256, 1 / 4), (2**-15, 1 / 8), minor=True),
        *_peak("lorenz-fixed"),
    ],
    "lorenz-adaptive": [
        *_lorenz("lorenz-adaptive"),
        *_search("lorenz-adaptive", _EXPLICIT, 5.5, 9),
        Entry("lorenz-adaptive", "numba", **_WIDE),
        Entry("lorenz-adaptive", "torchode", **_WIDE, minor=True),
        Entry("lorenz-adaptive", "torchdiffeq", {}, _RANGE, (2**-15, 2**-10, 1 / 8)),
        Entry("lorenz-adaptive", "arrays", {}, _RANGE, (2**-15, 2**-10, 1 / 8), minor=True),
        _slow("lorenz-adaptive", "scipy", 1 / 512, solver="DOP853"),
        *_lorenz("lorenz-float32"),
        *_search("lorenz-float32", ["Tsit5"], 5, 6.5),
        *_search("lorenz-one-thread", _EXPLICIT, 4, 11, variant={"threads": 1}, **_CPU_ONLY),
        *(
            Entry("lorenz-one-thread", "heyoka", {"rtol": rtol, "registers": k}, search=True)
            for rtol in (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10)
            for k in (4, 12)
        ),
    ],
    "lorenz-uneven": [
        Entry("lorenz-adaptive", OURS),
        Entry("lorenz-uneven", OURS, **_WIDE),
        Entry("lorenz-uneven", "numba", **_WIDE),
        _slow("lorenz-uneven", "diffrax", 1 / 16, 1 / 16),
        *_search("lorenz-uneven", ["Tsit5"], 7, 9),
    ],
    "linear-sde": [
        Entry("linear-sde", OURS, **_WIDE),
        Entry("linear-sde", "diffrax"),
        *_numba_sde("linear-sde"),
    ],
    "reaction-sde": [
        Entry("reaction-sde", OURS, {}, (1 / 16, 1), (1 / 128, 1)),
        _slow("reaction-sde", "diffrax", 1 / 16, 1 / 4),
        *_numba_sde("reaction-sde"),
    ],
    "robertson": [
        Entry("robertson", OURS, **_WIDE),
        *_search("robertson", ["Rodas5P", "Rodas4"], 3, 6.5),
        Entry("robertson", "numbalsoda", **_WIDE),
        _slow("robertson", "diffrax", 1 / 16, 1 / 16),
        _slow("robertson", "scipy", 1 / 256, solver="LSODA"),
    ],
    "neuron": [
        Entry("neuron", OURS, **_WIDE),
        *_search("neuron", ["Tsit5"], 5, 7),
        Entry("neuron", "numba", **_WIDE),
        _slow("neuron", "diffrax", 1 / 8, 1 / 4),
    ],
    "ball": [
        entry
        for case in ("ball", "ball-fixed")
        for entry in (Entry(case, OURS, **_WIDE), Entry(case, OURS, {"events": False}))
    ],
    "gradient": [
        *_modes("lorenz-gradient", ["plain", "forward", "vjp"]),
        *(Entry("lorenz-gradient", OURS, {"mode": "forward", "inputs": k}) for k in (1, 2)),
        Entry("lorenz-gradient", "diffrax", {"mode": "forward"}, (1 / 4,), (1,)),
        _slow("lorenz-gradient", "diffrax", 1 / 8, 1 / 4, mode="reverse"),
        *_modes("network", ["plain", "vjp"]),
        *_peak("network"),
        *_search("network", ["Tsit5"], 6, 7.5, variant={"mode": "vjp"}),
        Entry("network", "diffrax", {"mode": "reverse"}, (1 / 4,), (1,)),
        *_modes("network-fixed", ["plain", "vjp"], scales=(1, 10), minor=True),
        *_modes("network-fixed", ["plain", "vjp"], {"dt": 0.005}, minor=True),
    ],
    "hm-lstm": [Entry("hm-lstm", contender) for contender in (OURS, "torch", "jax")],
    "sensitivities": [
        *_modes("sensitivities", ["plain"]),
        *(
            Entry("sensitivities", OURS, {"mode": "forward", "inputs": k}, minor=k not in (1, 20))
            for k in SENSITIVITY_COUNTS
        ),
    ],
    "elementwise": [
        entry
        for k in (1, 2, 4, 6, 9, 12, 18)
        for entry in _modes("elementwise", ["plain", "vjp"], {"arguments": k}, minor=1 < k < 18)
    ],
    "falling-body": [
        Entry("falling-body", OURS, {"texture": texture}) for texture in (False, True)
    ],
    "arrays": [
        *(
            Entry(case, contender, **_ONE_THREAD)
            for case, (peer, _) in ARRAY_MODELS.items()
            for contender in (OURS, peer)
        ),
        *_peak("kuramoto", **_ONE_THREAD),
    ],
    "arrays-cold": [
        Entry(f"{case}-cold", OURS, **_CPU_ONLY, **placement)
        for case, (_, size) in ARRAY_MODELS.items()
        for placement in (
            {"process": "new"},
            {
                "process": "tenfold",
                "variant": {"model_size": size},
                "scales": (1 / 32,),
                "minor": True,
            },
        )
    ],
    "stiff": [
        *(
            entry
            for case, (peer, share) in STIFF_MODELS.items()
            for entry in (
                Entry(case, OURS, **_ALONE),
                *_search(case, ["Rodas5P"], 3, 5.5, **_ONE_THREAD),
                Entry(case, peer, {}, (share,), **_ONE_THREAD),
            )
        ),
        Entry("ignition-methane", "cantera", {"sparse": True}, (1 / 4,), **_ONE_THREAD),
        Entry("ignition-textbook", OURS, **_ALONE),
        Entry("binding-3000", OURS, minor=True, **_ONE_THREAD),
        *_modes("binding-gradient", ["plain", "vjp"], **_ALONE),
    ],
    "stiff-cold": [
        *(Entry(f"{case}-cold", OURS, process="new") for case in STIFF_MODELS),
        Entry("ignition-textbook-cold", OURS, process="new", minor=True),
    ],
    "studies": [
        Entry("likelihood", OURS, {"mode": "Sum"}),
        # Peak memory only grows, so these have a process in which no reference is computed.
        *(
            Entry("likelihood", OURS, {"mode": "Sum", "times": x}, process="sums")
            for x in SUM_TIMES
        ),
        Entry("likelihood", OURS, {"mode": "t_eval"}),
        *(Entry("own-samples", OURS, {"longest": k}) for k in (5, 100)),
        *(Entry("kepler", contender) for contender in (OURS, "optimistix")),
        Entry("binding-steady", OURS, **_ALONE),
        *_search("binding-steady", ["Rodas5P"], 2, 5.5, **_ONE_THREAD),
        Entry("binding-steady", "roadrunner", {}, (1 / 4,), **_ONE_THREAD),
    ],
    "jumps-and-delays": [
        Entry("vilar", OURS, **_ALONE),
        Entry("vilar", "numba", {}, (1 / 4,), **_ONE_THREAD),
        Entry("vilar", "rebop", {}, (1 / 16,), **_ONE_THREAD),
        Entry("mackey-glass", OURS, **_ALONE),
        *_search("mackey-glass", ["Tsit5", "Vern7"], 6, 10, **_ONE_THREAD),
        Entry("mackey-glass", "jitcdde", {}, (1 / 32,), **_ONE_THREAD),
    ],
    "sbml": [
        entry
        for case, share in SBML_MODELS.items()
        for entry in (
            Entry(case, OURS, **_ALONE),
            *_search(case, ["Rodas5P"], 3, 5.5, **_ONE_THREAD),
            Entry(case, "roadrunner", {}, (share,), **_ONE_THREAD),
            Entry(case, "bngsim", {"codegen": False}, (share,), **_ONE_THREAD),
            Entry(case, "bngsim", {"codegen": True}, (share,), **_ONE_THREAD),
            Entry(f"{case}-cold", OURS, process="new"),
        )
    ],
    "first-solve": [
        Entry("first-solve", OURS, {"cache": "empty"}, process="first"),
        Entry("first-solve", OURS, {"cache": "warm"}, process="second"),
        Entry("first-solve", "diffrax", process="first"),
    ],
    "compile-time": [Entry("compile-time", OURS, {"states": k}, process="new") for k in (3, 200)],
    "call-overhead": [
        *(Entry("call-overhead", OURS, {"compiled": compiled}) for compiled in (False, True)),
        Entry("call-overhead", "scipy"),
    ],
    "growth": [
        Entry("growth", OURS, scales=(1, 10), process="new"),
        Entry("statistics", OURS, scales=(1 / 256, 1 / 16), process="statistics"),
        Entry("statistics", OURS, process="statistics", minor=True),
    ],
    "quantiles": [Entry("quantiles", OURS, {"quantiles": wanted}) for wanted in (False, True)],
    "mpi": [Entry("mpi", OURS, {"ranks": k}, process=f"{k} ranks", **_CPU_ONLY) for k in (1, 2)],
    "gpu-code": [
        *(
            _code(case, author=author, **variant)
            for case, variant in [
                ("lorenz-fixed", {"method": "RK4"}),
                ("lorenz-fixed", {}),
                ("lorenz-float32", {}),
                ("lorenz-adaptive", {}),
            ]
            for author in (OURS, "hand")
        ),
        *(
            _code(case, minor=True)
            for case in (
                *("lorenz-uneven", "linear-sde", "reaction-sde", "robertson", "neuron", "ball"),
                *("network", "falling-body"),
            )
        ),
        _code("lorenz-gradient", minor=True, inputs=3),
        *(_code("sensitivities", minor=True, inputs=k) for k in (0, *SENSITIVITY_COUNTS)),
        *(replace(_code(c, True, **variant), process="counts") for c, variant in COUNTED.items()),
    ],
}


# What `--quick` measures first, in turns of one contender each, since a run may be cut short.
# The stiff models take longest to compile. The network stands in for methane, which needs Cantera.
HEADLINE = (
    [
        Entry("lorenz-fixed", OURS),
        Entry("lorenz-fixed", OURS, {"resident": True}),
        Entry("linear-sde", OURS),
        *_modes("lorenz-gradient", ["plain", "vjp"]),
    ],
    [Entry("lorenz-fixed", "cuda"), Entry("lorenz-fixed", "cuda", {"resident": True})],
    [Entry("lorenz-fixed", "diffrax", {"state": "tuple"})],
    [Entry("ignition-methane", OURS)],
    [Entry("binding-100", OURS)],
    [Entry("linear-sde", "diffrax"), Entry("lorenz-gradient", "diffrax", {"mode": "forward"})],
)
HEADLINE_CASES = tuple(dict.fromkeys(entry.case for turn in HEADLINE for entry in turn))


def _turn(entry: Entry) -> int:
    bare = Entry(entry.case, entry.contender, entry.variant)
    return next((k for k, turn in enumerate(HEADLINE) if bare in turn), len(HEADLINE))


def _sizes(entry, on_gpu, extent, chosen):
    scales = entry.gpu_scales if on_gpu and entry.gpu_scales is not None else entry.scales
    headline = CASES[entry.case].sizes[on_gpu]
    if not scales or headline == 1 or scales == (0,):
        return [1] if scales else []
    if extent == "tiny":
        return [TINY * (1024 if entry.case == "statistics" else 1)]
    if chosen:
        return [max(round(n * min(scales[-1], 1)), 1) for n in chosen]
    if extent == "quick" and not entry.process:
        scales = scales[-1:]
    return [round(headline * scale) for scale in scales]


def _wanted(entry, on_gpu, contenders, extent, search):
    contender = CONTENDERS[entry.contender]
    return (
        entry.contender in contenders
        and (contender.on_gpu if on_gpu else contender.on_cpu)
        and not (entry.minor and extent == "quick")
        and not (entry.minor and extent == "tiny" and entry.contender in (OURS, "gpu-code"))
        and (search or not entry.search or entry.contender != OURS)
    )


def _thinned(entries):
    """For the tiny size: a contender's first few entries for a case, or its tightest rung."""
    groups = {}
    for entry in entries:
        groups.setdefault((entry.case, entry.contender), []).append(entry)
    return [
        entry
        for group in groups.values()
        for entry in [e for e in group if not e.search][:3] or group[-1:]
    ]


def _resized(entry: Entry, extent: str, model_size: int | None) -> Entry:
    """A chosen `model_size` is for the array models alone."""
    case = CASES[entry.case]
    size = model_size if case.build else None
    if extent == "tiny" and (case.build or case.load):
        size = size or case.tiny_size
    return replace(entry, variant=entry.variant | {"model_size": size}) if size else entry


def _process(entry: Entry, extent: str) -> str:
    """Nobody reads a tiny run's times, so our models share one process and its kernels."""
    is_shared = extent == "tiny" and entry.contender == OURS and "model_size" in entry.variant
    return "" if is_shared else entry.process


def tasks(names, backend, contenders, extent="full", sizes=(), search=True, model_size=None):
    """The measurements for some workloads or cases. `extent` is "full", "quick" or "tiny"."""
    on_gpu = backend in GPU_BACKENDS
    entries = [
        entry
        for workload, entries in WORKLOADS.items()
        for entry in entries
        if workload in names or (entry.case in names and entry.case not in WORKLOADS)
        if _wanted(entry, on_gpu, contenders, extent, search)
    ]
    entries = [_resized(entry, extent, model_size) for entry in entries]
    unique = {}
    for entry in _thinned(entries) if extent == "tiny" else entries:
        for n in _sizes(entry, on_gpu, extent, sizes):
            seconds = 0 if extent == "tiny" else _SEARCH_SECONDS if entry.search else _CALL_SECONDS
            task = {"case": entry.case, "contender": entry.contender, "variant": entry.variant}
            task |= {"n": n, "seconds": seconds, "process": _process(entry, extent)}
            task["turn"] = _turn(entry) if extent == "quick" else 0
            unique.setdefault((entry.case, entry.contender, repr(entry.variant), n), task)
    return list(unique.values())
