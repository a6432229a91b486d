"""Turns LLVM text into machine code. As a script, it does so in a process that can be killed.

It imports nothing of the package's, so that the script starts in a tenth of a second.
"""

from __future__ import annotations

import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any


def load_llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def emit(llvm: Any, text: str, triple: str, cpu: str, features: str, as_assembly: bool) -> Any:
    # Position-independent code reaches its constants without tying up a register for each.
    how = {"opt": 2, "reloc": "pic", "codemodel": "small"}
    with (
        llvm.Target.from_triple(triple).create_target_machine(cpu, features, **how) as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(text, context) as module,
    ):
        module.data_layout = str(machine.target_data)
        module.verify()
        # The IR arrives folded, shared and hoisted. The usual pipeline would add compile time,
        # and narrow the masks that `codegen.simd.writer` keeps wide.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_aggressive_dce_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions()))
        with _in_given_order(llvm) if triple.startswith("x86_64") else nullcontext():
            return machine.emit_assembly(module) if as_assembly else machine.emit_object(module)


@contextmanager
def _in_given_order(llvm: Any) -> Iterator[None]:
    """To save registers, LLVM's scheduler would pull apart chains that are meant to overlap.

    The option is global, and Numba shares it.
    """
    llvm.set_option("", "-enable-misched=false")
    try:
        yield
    finally:
        llvm.set_option("", "-enable-misched=true")


def start() -> subprocess.Popen[bytes]:
    """A process that waits for a `request`, and answers with object code."""
    if not Path(sys.executable or "").name.lower().startswith("python"):
        raise OSError("Python is embedded in another program")
    return subprocess.Popen(
        [sys.executable, "-S", "-P", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def request(text: str, triple: str, cpu: str, features: str) -> bytes:
    return pickle.dumps(([str(folder) for folder in sys.path], text, triple, cpu, features))


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # What Ctrl-C means is for the parent to say.
    sys.path[:], text, triple, cpu, features = pickle.load(sys.stdin.buffer)
    llvm = load_llvm()
    # Each takes a time that grows with the square of a block's stores, and gains nothing there.
    for option in "-post-RA-scheduler=false", "-combiner-store-merging=false":
        llvm.set_option("", option)
    sys.stdout.buffer.write(pickle.dumps(emit(llvm, text, triple, cpu, features, False)))


if __name__ == "__main__":
    _serve()
