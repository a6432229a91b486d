"""Score `read_sbml` on your own copy of the SBML Test Suite."""

import argparse
import csv
import json
import re
import sys
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

import ensemblegpu as eg

OUTCOMES = ("right", "refused", "wrong", "crashed")
# The suite's guide asks for at least 1,000 paths, and recommends this many.
PATHS = 10_000
# A right simulator misses a range now and then, and at neighbouring times together. A case that
# does is tried once more, with other random numbers.
SEEDS = (1, 2)


def fields(path: Path) -> dict[str, list[str]]:
    """The lines `name: a, b` of a case's settings or description."""
    lines = re.findall(r"^(\w+):(.*)$", path.read_text(errors="replace"), re.MULTILINE)
    return {name: re.findall(r"[^\s,()]+", value) for name, value in reversed(lines)}


def tags(case: Path) -> set[str]:
    found = fields(case / f"{case.name}-model.m")
    return {
        tag for name in ("componentTags", "testTags", "testType") for tag in found.get(name, ())
    }


def expected(case: Path) -> dict[str, np.ndarray]:
    with (case / f"{case.name}-results.csv").open(newline="") as file:
        names, *rows = filter(None, csv.reader(file))
    return dict(zip(map(str.strip, names[1:]), np.array(rows, float).T[1:], strict=True))


def simulated(case: Path, file: Path, backend: str, paths: int = 0, seed: int = 1) -> dict:
    settings, model = fields(case / f"{case.name}-settings.txt"), eg.read_sbml(file)
    start, duration, steps = (float(settings[name][0]) for name in ("start", "duration", "steps"))
    in_size = set(settings.get("concentration", ())) & set(model.species)
    labels = {name: f"[{name}]" if name in in_size else name for name in settings["variables"]}
    solution = eg.solve_ensemble(
        model.problem((0, start + duration), stochastic=bool(paths), paths=paths or 1),
        t_eval=np.linspace(start, start + duration, int(steps) + 1),
        outputs=model.outputs(labels.values()),
        save_states=False,
        seed=seed,
        backend=backend,
        on_failure="raise",
        progress=False,
        **({} if paths else {"rtol": 1e-9}),
    )
    return {name: solution.outputs[label] for name, label in labels.items()}


def time_course_fault(case: Path, file: Path, backend: str) -> str:
    settings, found = fields(case / f"{case.name}-settings.txt"), simulated(case, file, backend)
    absolute, relative = (float(settings[name][0]) for name in ("absolute", "relative"))
    for name, truth in expected(case).items():
        ours = found[name][0]
        for k in np.flatnonzero(~np.isclose(ours, truth, relative, absolute, equal_nan=True)):
            return f"{name} is {ours[k]:.9g} and not {truth[k]:.9g} in row {k}"
    return ""


def stochastic_fault(case: Path, file: Path, backend: str, seed: int) -> str:
    """The statistics Z and Y of Evans, Gillespie and Wilkinson (2008)."""
    settings, truth = fields(case / f"{case.name}-settings.txt"), expected(case)
    for name, paths in simulated(case, file, backend, PATHS, seed).items():
        mean, sd = truth[f"{name}-mean"], truth[f"{name}-sd"]
        if not np.allclose(paths[:, sd == 0], mean[sd == 0]):
            return f"{name} is not {mean[sd == 0]} where it has no spread"
        errors = (paths - mean)[:, sd > 0] / sd[sd > 0]
        # Y takes the values to be normal. With heavy tails, its own spread is that much wider.
        spread = np.maximum((errors**2).std(axis=0), 2**0.5)
        z, y = errors.mean(axis=0), ((errors**2).mean(axis=0) - 1) / spread
        for statistic, values in ("mean", z), ("sd", y):
            low, high = map(float, settings[f"{statistic}Range"])
            if misses := np.count_nonzero(
                ~((low < values * PATHS**0.5) & (values * PATHS**0.5 < high))
            ):
                return f"the {statistic} of {name} is out of range at {misses} times"
    return ""


def outcome(case: Path, file: Path, backend: str) -> tuple[str, str]:
    try:
        if "TimeCourse" in tags(case):
            fault = time_course_fault(case, file, backend)
        else:
            for seed in SEEDS:
                if not (fault := stochastic_fault(case, file, backend, seed)):
                    break
    except eg.ModelError as error:
        return "refused", str(error).replace(str(case), case.name)
    except Exception as error:
        return "crashed", "".join(traceback.format_exception_only(error)).strip()
    return "wrong" if fault else "right", fault


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sbml.suite", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="holds semantic/ and stochastic/, or is one of those")
    add("--backend", default="auto", choices=["auto", "cpu", "cuda", "rocm", "opencl"])
    add("--cases", nargs="+", metavar="NUMBER", help="only these")
    add("--tags", nargs="+", default=(), metavar="TAG", help="only the cases with one of these")
    add("--oldest", action="store_true", help="read each case's oldest level, not its newest")
    add("--output", type=Path, metavar="FILE", help="JSON to add to; its right cases are skipped")
    options = parser.parse_args(arguments)
    cases = sorted(path.parent for path in options.folder.rglob("[0-9]*-settings.txt"))
    cases = [case for case in cases if tags(case) & {"TimeCourse", "StochasticTimeCourse"}]
    if not cases:
        parser.error(f"{options.folder} holds no time-course cases of the suite")
    has_results = options.output and options.output.exists()
    results = json.loads(options.output.read_text()) if has_results else {}
    for case in cases:
        name = f"{case.parent.name}/{case.name}"
        is_chosen = not options.cases or case.name in (x.zfill(5) for x in options.cases)
        is_chosen &= not options.tags or not tags(case).isdisjoint(options.tags)
        if is_chosen and results.get(name, [""])[0] != "right":
            files = sorted(case.glob(f"{case.name}-sbml-l?v?.xml"))
            results[name] = outcome(case, files[0 if options.oldest else -1], options.backend)
            if results[name][0] != "right":
                print(name, *results[name], flush=True)
            if options.output:
                options.output.write_text(json.dumps(results, indent=0, sort_keys=True))
    counts = Counter((name.partition("/")[0], kind) for name, (kind, _) in results.items())
    for part in sorted({part for part, _ in counts}):
        print(f"{part}: {', '.join(f'{counts[part, kind]} {kind}' for kind in OUTCOMES)}")
    return int(any(kind in ("wrong", "crashed") for _, kind in counts))


if __name__ == "__main__":
    sys.exit(main())
