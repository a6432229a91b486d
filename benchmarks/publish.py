"""Merge runs into `benchmarks/results/`, and write the manual's performance page from there."""

import argparse
from pathlib import Path

from . import tables
from .cases import CASES
from .references import PROBES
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
"""

_MISSES = """\
## Why targets are missed

The counts are of AVX2 instructions.

- **`lorenz-adaptive` over diffrax with a tuple.** Eight members' step is about 700 instructions,
  and its 290 multiply-adds alone keep both of a core's units busy for more than half of its time.
  Stages wait on each other and then on the error, and more lanes only spill more.
- **`linear-sde` over Numba with `Generator`.** Nearly all the time goes to the noise. Philox and
  Box-Muller cost more than a stateful generator with a ziggurat, and they are what makes a path
  depend on the seed and the member alone, on every device.
- **`ball-fixed`.** A plain step of this model is only 94 instructions. To prove that it holds no
  root takes the interpolant and a bound on it, which make it about 390.
- **`network` over diffrax.** Both sides are vectorised here, and spend their time on `tanh` and the
  two layers. A `vjp` is three passes: the solve, a second with a tangent under error control, and
  its reverse. The plain solve alone takes longer than the target allows for all three.

The targets for time on a GPU have not been measured. Nor has what bears on them been tuned: the 128
threads of a block, saving in rows that are not coalesced, and a warp's wait for its longest member.
"""

_METHOD = f"""\
## Method

- **Time** is that of the user's whole call, warm, with inputs and results in host memory. It is the
  least of the calls that fit in half a second; a call that takes seconds is timed once. Rows marked
  `resident`, and `hm-lstm` and `elementwise` on a GPU, keep their data on the device.
- **Peers** run on the same cores or GPU, each in a process of its own, jitted and in the same
  precision. Their code is in `benchmarks/contenders/`. A slow peer runs a smaller ensemble, and its
  best time for a member is scaled up.
- **Error** is the largest |answer − reference| / (1 + |reference|) over {PROBES} members,
  against SciPy at a tight tolerance or a closed form. For an SDE it is the relative error of the
  ensemble's mean and standard deviation, sampling noise included.
- **A speed-up is claimed only at the peer's error or less**, within a factor of
  {ERROR_ALLOWANCE}, since equal tolerances are not equal work. Ours is the fastest run that
  qualifies from a ladder of tolerances, and for "our best" and "Our speed" of methods too.
  Fixed steps are the same on both sides.
- **Noise.** On shared virtual cores, a call can take twice as long for seconds on end. So each time
  here is the least over three rounds of the whole run (`--rounds 3`). A ratio can still move by a
  third between runs, and one near its target is no verdict.
- **A first call** starts with every cache empty, and is reported apart.
- **The CPU targets** were set for AVX2, and a GPU has only those that its table shows.
- **GPU code** is compiled for sm_90 by NVRTC and for gfx90a by hipRTC, which needs no GPU.
  "Step loop" counts the SASS instructions of one step in the loop that takes the steps.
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
