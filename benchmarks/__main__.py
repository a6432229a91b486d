"""Time ensemblegpu beside its peers, and say which speed targets are met."""

import argparse
import importlib.util
import math
import os
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np

import ensemblegpu as eg

from . import plan, results, runner, tables
from .cases import CASES
from .contenders import CONTENDERS, OURS
from .models import relaxation
from .sbml import published_models

_QUICK_SECONDS = 420


def _parser():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add, names = parser.add_argument, list(dict.fromkeys([*plan.WORKLOADS, *CASES]))
    peers = [name for name in CONTENDERS if name not in (OURS, "gpu-code")]
    add("--backend", default="auto", choices=["auto", "cpu", "cuda", "rocm", "opencl"])
    add(
        "--workload",
        nargs="+",
        action="extend",
        choices=names,
        metavar="NAME",
        help=", ".join(names),
    )
    add(
        "--peers",
        nargs="*",
        choices=peers,
        default=peers,
        metavar="PEER",
        help=f"with no name, ours alone; from {', '.join(peers)}",
    )
    add("--peers-only", action="store_true", help="leave ours out")
    extent = parser.add_mutually_exclusive_group().add_argument
    extent(
        "--quick",
        dest="extent",
        action="store_const",
        const="quick",
        help=f"the headline rows first; one size, no minor peers, and at most {_QUICK_SECONDS} s",
    )
    extent(
        "--tiny",
        dest="extent",
        action="store_const",
        const="tiny",
        help=f"{plan.TINY} members: checks the answers, and the times mean nothing",
    )
    add("--sizes", nargs="+", type=int, default=(), metavar="N", help="in place of each case's own")
    add("--model-size", type=int, metavar="N", help="the argument of each array model's builder")
    add("--sbml", type=Path, metavar="FOLDER", help="your copy of the models of the workload sbml")
    add("--no-search", action="store_true", help="skip our ladders of methods and tolerances")
    add("--rounds", type=int, default=1, help="repeat everything, and keep each least time")
    add("--limit", type=float, default=120, metavar="SECONDS", help="for each measurement")
    add(
        "--output",
        type=Path,
        metavar="FILE",
        help="the JSON file to add to, with plots beside it (default: in build/benchmarks/)",
    )
    parser.set_defaults(extent="full")
    return parser


def _device(backend):
    problem = eg.ODEProblem(relaxation, (0, 0), np.zeros(1), (1.0, 1.0))
    # A cache of its own, since finding the user's takes a package that may be missing.
    with tempfile.TemporaryDirectory() as cache:
        os.environ["ENSEMBLEGPU_CACHE_DIR"] = cache
        return eg.solve_ensemble(problem, "Euler", dt=1, backend=backend, progress=False).device


def main(arguments=None):
    parser = _parser()
    options = parser.parse_args(arguments)
    if any(n < 1 for n in (*options.sizes, options.rounds)):
        parser.error("--sizes and --rounds must be positive")
    if options.model_size is not None and options.model_size < 3:
        parser.error("--model-size must be at least 3")
    try:
        run = results.Results(results.this_machine(_device(options.backend)), results.versions())
    except eg.BackendError as error:
        parser.error(str(error))
    backend, suffix = run.machine["backend"], "-tiny" * (options.extent == "tiny")
    path = options.output or runner.ROOT / "build" / "benchmarks" / f"{run.name}{suffix}.json"
    kept = results.Results.load(path) if path.exists() else results.Results(run.machine)
    if kept.name != run.name:
        parser.error(f"{path} holds results from {kept.name}, not from {run.name}")
    kept.merge(run)

    names = options.workload or [x for x in plan.WORKLOADS if x != "sbml" or options.sbml]
    if options.sbml:
        os.environ[published_models.FOLDER] = str(options.sbml.resolve())
    contenders = options.peers + ([] if options.peers_only else [OURS, "gpu-code"])
    search = not options.no_search
    tasks = plan.tasks(
        names, backend, contenders, options.extent, options.sizes, search, options.model_size
    )
    print(f"{len(tasks)} measurements on {run.machine['device']} ({backend})")
    print(f"Each is added to {path} as soon as it is made", flush=True)
    stamp = results.stamp(eg)
    budget = _QUICK_SECONDS if options.extent == "quick" else math.inf
    rounds = (runner.run(tasks, backend, options.limit, budget) for _ in range(options.rounds))
    for record in runner.least_so_far(chain.from_iterable(rounds)):
        run.add(record | stamp)
        kept.add(record | stamp)
        kept.save(path)
        print(tables.progress_line(record), flush=True)

    cases = {task["case"] for task in tasks}
    shown = results.Results(kept.machine, records=[r for r in kept.records if r["case"] in cases])
    print(f"\n{tables.sections(shown, '##')}\n\nResults: {path}")
    if options.peers and importlib.util.find_spec("matplotlib"):
        from . import plots

        for caption, image in plots.save(kept, path.parent).items():
            print(f"{caption}: {image}")
    return int(any(record["status"] in runner.FAULTS for record in run.records))


if __name__ == "__main__":
    sys.exit(main())
