"""The CPU's peak in a case's precision and on its threads: independent chains of multiply-adds."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np

from ..results import cores
from . import Trial

_CHAINS = 12  # enough to hide the latency, and few enough for sixteen registers
_PASSES = 2**25


def _source(lanes, bits):
    vector, chains = f"<{lanes} x {'float' if bits == 32 else 'double'}>", range(_CHAINS)
    fma = f"{vector} @llvm.fmuladd.v{lanes}f{bits}"
    lines = [
        f"declare {fma}({vector}, {vector}, {vector})",
        "define void @spin(ptr %data, i64 %passes) {",
        "entry:",
        *(f"%in{i} = load volatile {vector}, ptr %data, align 4" for i in range(_CHAINS + 1)),
        "br label %loop",
        "loop:",
        "%left = phi i64 [%passes, %entry], [%next, %loop]",
        *(f"%x{i} = phi {vector} [%in{i}, %entry], [%y{i}, %loop]" for i in chains),
        *(
            f"%y{i} = call {fma}({vector} %x{i}, {vector} %in{_CHAINS}, {vector} %in{_CHAINS})"
            for i in chains
        ),
        "%next = sub i64 %left, 1",
        "%done = icmp eq i64 %next, 0",
        "br i1 %done, label %exit, label %loop",
        "exit:",
        *(f"store volatile {vector} %y{i}, ptr %data, align 4" for i in chains),
        "ret void",
        "}",
    ]
    return "\n".join(lines)


def prepare(case, n, backend, lanes):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), jit=True
    )
    source = _source(lanes, 8 * case.dtype.itemsize)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    threads = case.options.get("threads") or cores()
    pool = ThreadPoolExecutor(threads)

    def spin(_):
        data = np.full(lanes, 0.5, case.dtype)
        signature(engine.get_function_address("spin"))(data.ctypes.data, _PASSES)

    flops = 2 * lanes * _CHAINS * _PASSES * threads
    return Trial(lambda: list(pool.map(spin, range(threads))), None, lambda _: {"flops": flops})
