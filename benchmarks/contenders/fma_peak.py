"""The CPU's peak in float32: independent chains of fused multiply-adds on every core."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm

from ..results import cores
from . import Trial

_CHAINS = 12  # enough to hide the latency, and few enough for sixteen registers


def _source(lanes):
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"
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
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_source(lanes)), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    threads = cores()
    passes, pool = n * case.steps, ThreadPoolExecutor(threads)

    def spin(_):
        data = (ctypes.c_float * lanes)(*[0.5] * lanes)
        signature(engine.get_function_address("spin"))(data, passes)

    flops = 2 * lanes * _CHAINS * passes * threads
    return Trial(lambda: list(pool.map(spin, range(threads))), None, lambda _: {"flops": flops})
