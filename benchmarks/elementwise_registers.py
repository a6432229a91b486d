"""Registers and instructions of a fused value and gradient, in each mode, by number of arguments.

`python -m benchmarks.elementwise_registers` needs NVRTC, and no GPU.
"""

import numpy as np

from ensemblegpu import backends
from ensemblegpu.fusion.broadcast import Grid
from ensemblegpu.fusion.kernels import map_kernel
from ensemblegpu.fusion.partials import in_mode, linearize
from ensemblegpu.fusion.reading import read

from .models import nested_tanh
from .offline_compilers import compile_cuda

MODES = ("forward", "reverse")


def source(function):
    spans = [(True,)] * len(function.params)
    return backends.source("cuda", map_kernel(function, Grid(1, False, False), spans))


def main():
    columns = (f"{mode}: registers | {mode}: instructions" for mode in MODES)
    print("| arguments |", " | ".join(columns), "| taken |")
    print("|" + " --- |" * 6)
    for count in range(1, 19):
        function = read(nested_tanh, np.ones(count), np.dtype(np.float32)).function
        wrt = tuple(range(count))
        sources = {m: source(in_mode(function, wrt, m).function) for m in MODES}
        cells = [count]
        for compiled in map(compile_cuda, sources.values(), ["sm_90"] * 2):
            spills = f" + {compiled.spill_bytes} bytes" if compiled.spill_bytes else ""
            instructions = sum(each.opcode != "NOP" for each in compiled.sass)
            cells += [f"{compiled.registers}{spills}", instructions]
        taken = source(linearize(function, wrt).function)
        cells.append(next(mode for mode, text in sources.items() if text == taken))
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
