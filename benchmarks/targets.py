"""The speed targets, and how each figure follows from the records."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .cases import CASES
from .contenders import CONTENDERS, OURS
from .plan import ARRAY_MODELS, COUNTED, SBML_MODELS, STIFF_MODELS, SUM_TIMES
from .results import Results

ERROR_ALLOWANCE = 2
# Six evaluations of 8 operations, and 21 multiply-adds for each of the 3 states.
_LORENZ_STEP_FLOPS = 6 * 8 + 21 * 3 * 2
# Six evaluations of two products with a matrix. tanh, sin and cos are not counted.
_NETWORK_STEP_FLOPS = 6 * 2 * (2 * 2 * 32)
_KURAMOTO_STEP_FLOPS = 6 * 2 * (2 * len(CASES["kuramoto"].y0) ** 2)
_FLOAT32_LORENZ = ("lorenz-fixed", {"method": "RK4"}), ("lorenz-fixed", {}), ("lorenz-float32", {})


def rounded(value):
    return f"{float(f'{value:.3g}'):,g}"


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{rounded(seconds / size)} {unit}"
    return f"{rounded(seconds * 1e9)} ns" if seconds else "0 s"


def _megabytes(count):
    return f"{rounded(count / 1e6)} MB"


def _quotient(over, under, *remarks, show=duration):
    """A ratio, and a note that begins with its two terms. Every ratio is made here."""
    return over / under, "; ".join(filter(None, [f"{show(over)} / {show(under)}", *remarks]))


def settings(record):
    """A record's variant in words."""
    words = [
        str(value) if name in ("method", "mode", "solver") else f"{name}={value}"
        for name, value in record["variant"].items()
    ]
    return ", ".join(words)


def per_member(record):
    return record["seconds"] / record["n"]


def _fastest(records):
    return sorted(records, key=per_member)[0]


def comparable(records, n):
    """The fastest at size `n`. If the peer stopped short of it, its best time for a member."""
    return _fastest([r for r in records if r["n"] == n] or records)


def _matching(ours, peer):
    """Our fastest record at the peer's error or less, within the allowance, or None."""
    n = ours[-1]["n"]
    limit = ERROR_ALLOWANCE * max(peer["error"], CASES[peer["case"]].noise(min(n, peer["n"])))
    good = [r for r in ours if r["n"] == n and r.get("error", math.inf) <= limit]
    return min(good, key=per_member, default=None)


def speedup(results, case, peer, best_method=False, **theirs):
    """Our lead over the peer's fastest variant, with the case's own method unless `best_method`."""
    methods = None, CASES[case].options.get("method")
    ours = results.find(case, resident=None, model_size=None)
    ours = [r for r in ours if best_method or r["variant"].get("method") in methods]
    return lead(ours, results.find(case, peer, resident=None, model_size=None, **theirs))


def lead(ours, theirs):
    """How many times faster our records are than a peer's at its error, with a note."""
    other = comparable(theirs, ours[-1]["n"])
    own = _matching(ours, other)
    if own is None:
        return math.nan, f"no run of ours reached its error of {other['error']:.1e}"
    return _over_ours(other, own)


def _errors(own, other):
    return f"our error {own['error']:.1e}, theirs {other['error']:.1e}"


def _over_ours(other, own):
    """A peer's time, scaled to our size, over ours."""
    return _quotient(
        per_member(other) * own["n"],
        own["seconds"],
        f"ours with {settings(own)}" if settings(own) else "",
        f"theirs scaled from N={other['n']:,} to {own['n']:,}" if other["n"] != own["n"] else "",
        _errors(own, other),
    )


def _ahead_of_heyoka(results, error):
    own, other = (
        _fastest([r for r in results.find("lorenz-one-thread", who) if r["error"] <= error])
        for who in (OURS, "heyoka")
    )
    return _over_ours(other, own)


def _ratio(results, case, over, under):
    """Between two of our own variants."""
    return _quotient(*(results.largest(case, **variant)["seconds"] for variant in (over, under)))


def _per_step(results, case, plain_case, **plain):
    records = results.largest(case), results.largest(plain_case, **plain)
    return _quotient(*(record["seconds"] / record["attempts"] for record in records))


def _reverse_growth(results, index, dt):
    vjp, plain = (results.find("network-fixed", mode=m, dt=dt)[index] for m in ("vjp", "plain"))
    return _quotient(vjp["seconds"], plain["seconds"], f"N={vjp['n']:,}")


def _share_of_peak(results, case, step_flops, **variant):
    own = results.largest(case, **variant)
    peak = sorted(r["flops"] / r["seconds"] for r in results.find(case, "fma"))[-1]
    rate = step_flops * own["attempts"] / own["seconds"]
    return 100 * rate / peak, f"{rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s"


def _behind_cuda(results, case, **variant):
    own, other = (results.largest(case, who, **variant) for who in (OURS, "cuda"))
    return _quotient(own["seconds"], per_member(other) * own["n"], _errors(own, other))


def _instructions(results, case, **variant):
    own, other = (
        results.largest(case, "gpu-code", author=author, **variant)["loop_instructions"]
        for author in (OURS, "hand")
    )
    return _quotient(own, other, show="{} instructions".format)


def _float32_faults(results):
    records = [results.largest(c, "gpu-code", author=OURS, **v) for c, v in _FLOAT32_LORENZ]
    return sum(r[k] for r in records for k in ("spill", "stack", "float64_instructions")), ""


def busy_percent(record: dict) -> float:
    return 100 * record["steps"] / (32 * record["warp_steps"])


def members_to_a_thread(record: dict) -> str:
    return rounded(record["variant"]["counted"] / record["threads"])


def _sectors(results: Results, case: str) -> tuple[float, str]:
    record = results.largest(case, "gpu-code", **COUNTED[case])
    return _quotient(record["sectors"], record["least_sectors"], show="{:,} sectors".format)


def _busy_lanes(results: Results, case: str) -> tuple[float, str]:
    record = results.largest(case, "gpu-code", **COUNTED[case])
    return busy_percent(record), f"members to a thread: {members_to_a_thread(record)}"


def _first_solve(results, cache):
    records = results.largest("first-solve", cache=cache), results.largest("first-solve", "diffrax")
    own, other = (record["import_seconds"] + record["first_seconds"] for record in records)
    return _quotient(other, own)


def _first_call(results: Results, case: str, **variant: int) -> tuple[float, str]:
    record = results.largest(case, **variant)
    return record["first_seconds"], f"{record['states']:,} states, N={record['n']:,}"


def _over_case(results: Results, case: str, other: str) -> tuple[float, str]:
    over, under = results.largest(case), results.largest(other)
    return _quotient(over["seconds"], per_member(under) * over["n"])


def _time(results: Results, case: str) -> tuple[float, str]:
    record = results.largest(case)
    note = f"first call {duration(record['first_seconds'])}; error {record['error']:.1e}"
    return record["seconds"], note


def _peak_memory(results: Results, case: str) -> tuple[float, str]:
    record = results.largest(case)
    return record["peak_bytes"] / 1e6, f"{_megabytes(record['bytes_before'])} before the first call"


def _overhead(results, compiled):
    own = results.largest("call-overhead", compiled=compiled)["seconds"]
    other = results.largest("call-overhead", "scipy")["seconds"]
    return _quotient(other, own)


def _ends(results, case):
    records = results.find(case)
    return records[:-1][0], records[-1]


def _time_growth(results):
    small, large = _ends(results, "growth")
    return _quotient(per_member(large), per_member(small), f"N={large['n']:,} and {small['n']:,}")


def _memory_growth(results):
    _, large = _ends(results, "growth")
    used = large["peak_bytes"] - large["bytes_before"]
    return _quotient(used, large["data_bytes"], f"N={large['n']:,}", show=_megabytes)


def _statistics_memory(results):
    small, large = _ends(results, "statistics")
    note = f"N={large['n']:,} in {large['seconds']:.3g} s; "
    note += f"{_megabytes(small['peak_bytes'])} at N={small['n']:,}"
    return large["peak_bytes"] / 1e6, note


@dataclass(frozen=True)
class Target:
    """A figure, with the bounds that it should keep on a CPU and on a GPU, if any.

    Attributes:
        measure: From the results to the figure and a note. `LookupError` means no records.
        relation: "≥" or "≤".
    """

    subject: str
    figure: str
    measure: Callable
    relation: str
    cpu: float | None
    gpu: float | None = None
    unit: str = "×"


def _versus(case, peer, cpu, detail="", gpu=None, **how):
    figure = f"speed over {CONTENDERS[peer].title}{detail}"
    return Target(case, figure, partial(speedup, case=case, peer=peer, **how), "≥", cpu, gpu)


def _cost(case, figure, bound, over, under):
    return Target(case, figure, partial(_ratio, case=case, over=over, under=under), "≤", bound)


def _peak(case: str, step_flops: int, detail: str = "", **variant: str) -> Target:
    measure = partial(_share_of_peak, case=case, step_flops=step_flops, **variant)
    return Target(case, f"share of the FMA peak{detail}", measure, "≥", None, unit="%")


def _versus_diffrax(case, gpu=None):
    """An array is the usual way to hold the state there, and a tuple the fastest."""
    for state, words in {"array": " with an array", "tuple": " with a tuple"}.items():
        yield _versus(case, "diffrax", 50, f"{words}, same method", gpu, state=state)
        yield _versus(case, "diffrax", 100, f"{words}, our best", best_method=True, state=state)


def _lorenz_targets():
    yield from _versus_diffrax("lorenz-fixed", gpu=100)
    yield _versus("lorenz-fixed", "jax", 2)
    yield _peak("lorenz-fixed", _LORENZ_STEP_FLOPS)
    yield from _versus_diffrax("lorenz-adaptive")
    yield _versus("lorenz-adaptive", "numba", 5, ", same method")
    yield _versus("lorenz-float32", "diffrax", None, ", same method")
    for error in ("1e-6", "1e-9"):
        measure = partial(_ahead_of_heyoka, error=float(error))
        yield Target("lorenz-one-thread", f"speed over heyoka at error {error}", measure, "≥", 1)
    for case, bound in {
        "lorenz-fixed": 1.1,
        "lorenz-adaptive": None,
        "lorenz-float32": None,
    }.items():
        for scope, variant in {"whole call": {}, "data on the device": {"resident": True}}.items():
            measure = partial(_behind_cuda, case=case, **variant)
            yield Target(case, f"time over hand-written CUDA, {scope}", measure, "≤", None, bound)
    measure = partial(_per_step, case="lorenz-uneven", plain_case="lorenz-adaptive")
    yield Target("lorenz-uneven", "time per attempted step over even members", measure, "≤", 1.4)


def _model_targets():
    yield _versus("linear-sde", "diffrax", 10)
    for case, bound in {"linear-sde": 10, "reaction-sde": 3}.items():
        for noise in ("np.random", "Generator"):
            yield _versus(case, "numba", bound, f" with `{noise}`", noise=noise)
    yield _versus("neuron", "numba", 3)
    yield _versus("robertson", "numbalsoda", 6, best_method=True)
    for case in ("ball", "ball-fixed"):
        measure = partial(_per_step, case=case, plain_case=case, events=False)
        yield Target(case, "time per step over the same with no event", measure, "≤", 3)
    textures = {"texture": True}, {"texture": False}
    yield _cost("falling-body", "time with textures over time without", None, *textures)


def _array_targets() -> Iterator[Target]:
    bounds = {
        "gray-scott": 2,
        "lindblad": 3,
        "kuramoto": 1.2,
        "burgers": 1,
        "consumers": 1,
        "heat-by-loop": 1.5,
    }
    for case, (peer, _) in ARRAY_MODELS.items():
        yield _versus(case, peer, bounds[case])
    yield _peak("kuramoto", _KURAMOTO_STEP_FLOPS, ", the products")
    for case, (_, size) in ARRAY_MODELS.items():
        measure = partial(_first_call, case=f"{case}-cold")
        yield Target(f"{case}-cold", "first call", measure, "≤", 3, unit=" s")
        measure = partial(measure, model_size=size)
        yield Target(f"{case}-cold", "first call, ten times the states", measure, "≤", 6, unit=" s")


def _stiff_targets() -> Iterator[Target]:
    bounds = {  # on the speed over the peer, and on the seconds of a first call
        "ignition-hydrogen": (15, 3),
        "ignition-methane": (4, 6),
        "binding-100": (10, 3),
        "binding-300": (10, 6),
    }
    for case, (peer, _) in STIFF_MODELS.items():
        yield _versus(case, peer, bounds[case][0])
    measure = partial(_over_case, case="ignition-textbook", other="ignition-methane")
    yield Target("ignition-textbook", "time over `ignition-methane`", measure, "≤", 2)
    for figure, measure, unit in [("time", _time, " s"), ("peak memory", _peak_memory, " MB")]:
        measure = partial(measure, case="binding-3000")
        yield Target("binding-3000", figure, measure, "≤", None, unit=unit)
    yield _cost(
        "binding-gradient", "`vjp` over a plain solve", 8, {"mode": "vjp"}, {"mode": "plain"}
    )
    for case, (_, seconds) in (bounds | {"ignition-textbook": (None, None)}).items():
        measure = partial(_first_call, case=f"{case}-cold")
        yield Target(f"{case}-cold", "first call", measure, "≤", seconds, unit=" s")


def _sum_memory(results: Results) -> tuple[float, str]:
    records = (results.largest("likelihood", mode="Sum", times=x) for x in reversed(SUM_TIMES))
    return _quotient(*(record["peak_bytes"] for record in records), show=_megabytes)


def _study_targets() -> Iterator[Target]:
    yield _cost(
        "likelihood", "time of a `Sum` over `t_eval`", 1, {"mode": "Sum"}, {"mode": "t_eval"}
    )
    yield Target(
        "likelihood",
        "peak memory at {1:,} times over {0}".format(*SUM_TIMES),
        _sum_memory,
        "≤",
        1.1,
    )
    figure = "time with one subject of 100 samples over none"
    yield _cost("own-samples", figure, 1.5, {"longest": 100}, {"longest": 5})
    yield _versus("kepler", "optimistix", 10)
    yield _versus("binding-steady", "roadrunner", 10)


def _jump_and_delay_targets() -> Iterator[Target]:
    yield _versus("vilar", "rebop", 10)
    yield _versus("vilar", "numba", 3)
    yield _versus("mackey-glass", "jitcdde", 50, best_method=True)


def _sbml_targets() -> Iterator[Target]:
    bounds = zip(SBML_MODELS, (10, 15, 20), (None, None, 10), strict=True)
    for case, speed, seconds in bounds:
        yield from (_versus(case, peer, speed) for peer in ("roadrunner", "bngsim"))
        measure = partial(_first_call, case=f"{case}-cold")
        yield Target(f"{case}-cold", "first call, from the file", measure, "≤", seconds, unit=" s")


def _gradient_targets():
    plain, forward = {"mode": "plain"}, {"mode": "forward"}
    for case, k, variant in [
        ("lorenz-gradient", 1, {"inputs": 1}),
        ("lorenz-gradient", 2, {"inputs": 2}),
        ("lorenz-gradient", 3, {}),
        ("sensitivities", 20, {"inputs": 20}),
    ]:
        figure = f"forward mode over a plain solve, k={k}"
        yield _cost(case, figure, 1 + 1.5 * k, forward | variant, plain)
    for case in ("lorenz-gradient", "network"):
        yield _cost(case, "`vjp` over a plain solve", 6, {"mode": "vjp"}, plain)
        yield _versus(case, "diffrax", 20)
    yield _peak("network", _NETWORK_STEP_FLOPS, ", a plain solve's products", **plain)
    for what, index, dt in [("20 steps", 0, None), ("10 N", 1, None), ("200 steps", 0, 0.005)]:
        measure = partial(_reverse_growth, index=index, dt=dt)
        yield Target("network-fixed", f"`vjp` over a plain solve, {what}", measure, "≤", 6)
    yield _versus("hm-lstm", "torch", 2)
    yield _versus("hm-lstm", "jax", 1)


def _code_targets():
    for what, (case, variant), bound in zip(
        ("RK4", "fixed Tsit5", "adaptive Tsit5"), _FLOAT32_LORENZ, (1.15, 1.15, 1.3), strict=True
    ):
        measure = partial(_instructions, case=case, **variant)
        yield Target(
            "gpu-code", f"step loop of {what} over hand-written", measure, "≤", bound, bound
        )
    figure = "spills, stack and float64 instructions in float32 Lorenz"
    yield Target("gpu-code", figure, _float32_faults, "≤", 0, 0, unit="")
    for case in ("lorenz-fixed", "lorenz-adaptive"):
        figure = f"count of sectors stored over the least, `{case}`"
        yield Target("gpu-code", figure, partial(_sectors, case=case), "≤", 1.5, 1.5)
    measure = partial(_busy_lanes, case="lorenz-uneven")
    yield Target("gpu-code", "count of busy lanes, `lorenz-uneven`", measure, "≥", 80, 80, "%")


def _overhead_targets():
    for cache, bound in {"empty": 3, "warm": 10}.items():
        figure = f"speed to a first result over diffrax, cache {cache}"
        yield Target("first-solve", figure, partial(_first_solve, cache=cache), "≥", bound)
    yield _cost("compile-time", "200 states over Lorenz", 10, {"states": 200}, {"states": 3})
    for what, compiled, bound in [("`solve_ensemble`", False, 1), ("a compiled solver", True, 20)]:
        measure = partial(_overhead, compiled=compiled)
        yield Target("call-overhead", f"speed of {what} over `solve_ivp`", measure, "≥", bound)
    yield Target("growth", "time for a member at 10 N over N", _time_growth, "≤", 1.2)
    yield Target("growth", "memory over inputs plus outputs", _memory_growth, "≤", 1.5)
    yield Target("statistics", "peak memory", _statistics_memory, "≤", 500, unit=" MB")
    yield _cost("quantiles", "over plain statistics", 5, {"quantiles": True}, {"quantiles": False})
    measure = partial(_ratio, case="mpi", over={"ranks": 1}, under={"ranks": 2})
    yield Target("mpi", "speed of two ranks over one", measure, "≥", 1.7)


TARGETS = [
    *_lorenz_targets(),
    *_model_targets(),
    *_array_targets(),
    *_stiff_targets(),
    *_study_targets(),
    *_jump_and_delay_targets(),
    *_sbml_targets(),
    *_gradient_targets(),
    *_code_targets(),
    *_overhead_targets(),
]


def evaluate(results):
    """For each target with records: its subject, figure, bound, value, verdict and note."""
    for target in TARGETS:
        try:
            value, note = target.measure(results)
        except LookupError:
            continue
        bound, goal, verdict = target.gpu if results.on_gpu else target.cpu, "", ""
        if bound is not None:
            goal = f"{target.relation} {bound:g}{target.unit}"
            met = value >= bound if target.relation == "≥" else value <= bound
            verdict = "met" if met else "MISSED"
        shown = "no claim" if math.isnan(value) else rounded(value) + target.unit
        yield target.subject, target.figure, goal, shown, verdict, note
