"""Merge runs into `benchmarks/results/`, and write the manual's performance page from there."""

import argparse
from pathlib import Path

from . import tables
from .cases import CASES
from .plan import CARD_THREADS
from .references import NETWORK_PROBES, PROBES, VILAR_PATHS
from .results import Results
from .runner import ROOT
from .targets import ERROR_ALLOWANCE

RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "performance.md"

_INTRODUCTION = """\
<!-- Written by `python -m benchmarks.publish` from benchmarks/results/. Do not edit. -->
# Performance

These figures come from the harness in `benchmarks/`, which you can run on your own machine:

```sh
make bench                                     # everything, on the GPU if there is one
python -m benchmarks --backend cuda --quick    # from a checkout, with the peers that are installed
python -m benchmarks --workload robertson      # one workload; --help lists them
python -m benchmarks.publish RUN.json          # merge a run into this page
```

`--quick` takes the headline rows first: Lorenz beside hand-written CUDA and diffrax, an SDE, a
gradient, methane ignition (if Cantera is installed) and a stiff network. Every run writes each
result to its file in `build/benchmarks/` at once, so one that is cut short can still be merged.

A *peer* is another solver that is timed on the same problem, and N is the number of members. Each
ratio stands beside the two figures that it is the quotient of, most often in the column "From".
We race a peer at its own error, so our time in a ratio may come from another tolerance or method
than the row "ensemblegpu" shows. "From" then names it. [Method](#method) has the rules, and
[Cases](#cases) has the problems.
"""

_MISSES = """\
## Why targets are missed

The counts for the CPU are round figures, from the code for AVX2.

- **`lorenz-adaptive` over diffrax with a tuple.** One step of eight members is about 700
  instructions, of which 290 are multiply-adds. Those alone keep both of a core's arithmetic units
  busy for more than half of the step's time. Each stage waits for the one before it, and the next
  step waits for the error estimate. More lanes do not help, as their values overflow the registers.
- **`linear-sde` over Numba with `Generator`.** Nearly all the time goes to the noise. Our generator
  (Philox with the Box-Muller transform) costs more than NumPy's, which keeps a state and uses the
  ziggurat method. In return, a path depends only on the seed and the member, on every device.
- **`ball-fixed`.** A plain step of this model is only 94 instructions. To prove that no event lies
  within the step, the kernel builds the interpolant and bounds it, which makes about 390.
- **`network` over diffrax.** Its matrices are small enough to unroll, and its products are only 4
  of the 14 multiplications for each neuron: the rest, and a division, are `tanh`. About half of a
  plain call on two threads goes to reading the model. A `vjp` makes three passes: the solve, a
  second solve that also controls the error of a derivative, and the pass backward. The plain solve
  alone takes as long as the target allows for all three.
- **The `vjp` of `lorenz-gradient`** makes the same three passes, and costs about as much as its
  target allows, so it is on either side of that from run to run.
- **`heat-by-loop`.** Like Numba's, our loops wait for the second-level cache, since each stage
  passes over every vector. Only taking a tile of cells through all the stages would avoid that.
- **Ignition over Cantera.** Over a third of a step goes to the model and its exponentials, which
  Rodas5P evaluates ten times. About 30% goes to the Jacobian, which each step takes anew, and a
  tenth to looking for switches. A call of few members also reads the model.
- **`binding-100`, `binding-300` and the SBML models over roadrunner.** Every step needs new factors
  and ten solves with them, where roadrunner keeps its factors for many steps. For `binding-300`,
  those take two thirds of the time: the factors of a vector of lanes outgrow the first-level cache.
- **`binding-steady`.** We follow the whole path at the given tolerance, so that a member ends in
  its own basin, and then test its stability. roadrunner takes Newton's steps after a rough
  solve.
- **`mackey-glass`** is near its target, and on either side of it from run to run.
- **The step loop of adaptive Tsit5.** Unlike the hand-written kernel, each step also watches the
  states' signs and counts toward the next test for stiffness.

The targets for time on a GPU have not been measured, and nothing has been tuned on one.
"""

_METHOD = f"""\
## Method

- **Time** is that of the user's whole call, once compiled, with inputs and results in host memory.
  It is the least of the calls that fit in half a second; a call that takes seconds is timed once.
  Rows marked `resident`, and `hm-lstm` and `elementwise` on a GPU, keep their data on the device.
- **Peers** run on the same cores or GPU, each in a process of its own, jitted and in the same
  precision. Their code is in `benchmarks/contenders/`. A slow peer runs a smaller ensemble, and its
  best time for a member is multiplied by our N.
- **Error** is the largest |answer − reference| / (1 + |reference|) over {PROBES} members,
  against SciPy at a tight tolerance or a closed form. For an SDE it is the relative error of the
  ensemble's mean and standard deviation, sampling noise included.
- **A speed-up is claimed only at the peer's error or less**, within a factor of
  {ERROR_ALLOWANCE}, since equal tolerances are not equal work. We run at a series of
  tolerances, and take the fastest run that is accurate enough. For "our best", the run may use
  another method too. Fixed steps are the same on both sides. Against heyoka, each side takes its
  fastest run whose error is below the one that the row names.
- **Noise.** On shared virtual cores, a call can take twice as long for seconds on end. So each time
  here is the least over three rounds of the whole run (`--rounds 3`). A ratio can still move by a
  third between runs, and one near its target is no verdict.
- **A first call** starts with every cache of kernels empty, and is reported apart. Python has
  its bytecode, as after an installation.
- **Array models** (`--workload arrays arrays-cold`) are in `benchmarks/large_models.py`. Each has
  {PROBES} members with K swept over [0.5, 1.5], in float64. Both sides run on one thread, BLAS
  and XLA included. A `-cold` case times building the problem and its first solve, not the import.
- **Stiff models** (`--workload stiff stiff-cold`) are in `benchmarks/stiff_models.py`. Both sides
  run on one thread, in float64. The peers run at rtol=1e-6 and load their model once; for methane,
  the faster of Cantera's dense and sparse solvers counts. The error of an ignition delay is
  relative, against Cantera at rtol=1e-12. That of a network's states is over {NETWORK_PROBES}
  members at all outputs, with 0.001 in place of the 1 above.
- **SBML models** (`--workload sbml --sbml FOLDER`) need your own copy of Benchmark-Models-PEtab.
  Each side runs on one thread and reads the file once, which only a `-cold` case times. bngsim
  counts with the faster of its compiled and interpreted models. The error is over {NETWORK_PROBES}
  members at all outputs, against roadrunner at rtol=1e-11.
- **Studies** (`--workload studies`). The solve with `t_eval` only stores the states, and the
  likelihood that would follow from them is not timed. optimistix takes Newton's steps, and is told
  that its Jacobian is diagonal. For steady states, both sides run on one thread. roadrunner makes a
  rough solve to t=1000 before its `steadyState`, which otherwise fails or finds negative amounts.
  Errors below 1e-9 count as equal there, since the reference is little better.
- **Jumps and delays** (`--workload jumps-and-delays`) run on one thread. The error for `vilar` is
  that of each species' mean over the paths and the times, sampling noise included. Its reference is
  {VILAR_PATHS} other paths of the Numba code. That of `mackey-glass` is SciPy's, by the method of
  steps. JiTCDDE compiles its model once, with the gain as a control parameter.
- **The FMA peak** is measured in the case's precision and on its threads.
- **The CPU targets** were set for AVX2, and those of the array models for AVX-512. A GPU has only
  those that its table shows.
- **GPU code** is compiled for sm_90 by NVRTC and for gfx90a by hipRTC, which needs no GPU.
  "Step loop" counts the NVIDIA machine instructions (SASS) of one step in the loop that takes the
  steps, without the side branches that a usual step jumps over. With fixed steps in float32, about
  22 more are run once in eight steps. VGPRs are AMD's vector registers. Spilled, stack and scratch
  bytes lie in slower memory.
- **Counts** under "GPU code" are not times, and no GPU made them. The tests' stand-in for CuPy runs
  one whole call on a simulated card of {CARD_THREADS} threads, with each warp's 32 lanes in
  lockstep and the warps taking a step in turn. For each store of a warp to global memory, it counts
  the 32-byte *sectors* that the store touches, and the least that would hold as many bytes. Loads
  are not counted, and no cache merges stores. *Busy lanes* is the share of a warp's lanes that take
  part in a pass of the step loop. A *blocking wait* is a call that holds a host thread until the
  device has caught up, or a copy to or from memory that is not pinned.
"""


def _machine_section(results, images):
    machine, dates = results.machine, sorted({record["date"] for record in results.records})
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    lines = [
        f"## {machine['device']}",
        f"Backend `{machine['backend']}`, on {machine['system']} with {machine['cores']} cores of "
        f"{machine['processor']}. Last measured on {dates[-1]}, with {versions}.",
        *(f"![{caption}]({path.relative_to(PAGE.parent)})" for caption, path in images.items()),
        tables.sections(results, "###"),
    ]
    return "\n\n".join(lines) + "\n"


def page(draw):
    """The page's text. `draw(results, folder)` makes a machine's plots, as `plots.save` does."""
    machines = [Results.load(path) for path in sorted(RESULTS.glob("*.json"))]
    cases = tables.table(("Case", "Problem"), [(c.name, c.description) for c in CASES.values()])
    parts = [
        _machine_section(results, draw(results, PAGE.parent / "images")) for results in machines
    ]
    return "\n".join([_INTRODUCTION, *parts, _MISSES, _METHOD, f"## Cases\n\n{cases}\n"])


def main():
    from . import plots

    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, help="JSON files, the oldest first")
    for path in parser.parse_args().runs:
        run = Results.load(path)
        kept = RESULTS / f"{run.name}.json"
        results = Results.load(kept) if kept.exists() else Results(run.machine)
        results.merge(run)
        results.save(kept)
    PAGE.write_text(page(plots.save), encoding="utf-8")


if __name__ == "__main__":
    main()
