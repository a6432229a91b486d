"""Turns LLVM text into machine code in this process, with llvmlite."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from ..codegen.simd import Target
from ..codegen.simd.support import PYTHON_SYMBOLS
from ..errors import BackendError
from ..support.forking import fork_safe_lock
from .cache import cached

# LLVM's state is not thread-safe, and a child must not be forked in the middle of a change to it.
# Every call into llvmlite takes a lock of its own, so each is made under this one.
_lock = fork_safe_lock()
_library_numbers = itertools.count()

# For comparing instruction sets on one machine.
_X86_LEVELS = {
    "sse2": ("x86-64", "+sse2"),
    "avx2": ("skylake", "+avx,+avx2,+fma"),
    "avx512": ("skylake-avx512", "+avx,+avx2,+fma,+avx512f,+avx512dq,+avx512bw,+avx512vl"),
}


@contextmanager
def _locked() -> Iterator[None]:
    """As a decorator, it also covers the freeing of the function's LLVM objects."""
    with _lock:
        yield


@cache
@_locked()
def _llvm() -> Any:
    try:
        from llvmlite import binding
    except (ImportError, OSError) as error:
        raise BackendError(
            f"the cpu backend needs llvmlite, which failed to load ({error}). "
            "Install it with `pip install llvmlite`."
        ) from error
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@cache
@_locked()
def _host() -> Target:
    llvm = _llvm()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # The system does not say. The processor's name then implies them.
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def levels() -> dict[str, Target]:
    """The named instruction sets that this processor has."""
    targets = {name: Target(_host().triple, *spec) for name, spec in _X86_LEVELS.items()}
    return {name: target for name, target in targets.items() if target.runs_on(_host())}


def current_target() -> Target:
    """This processor, or the level that `ENSEMBLEGPU_CPU_LEVEL` names."""
    level = os.environ.get("ENSEMBLEGPU_CPU_LEVEL")
    if level and level not in levels():
        raise BackendError(
            f"ENSEMBLEGPU_CPU_LEVEL is {level!r}, but this processor offers {list(levels())}."
        )
    return levels()[level] if level else _host()


def _machine(target: Target) -> Any:
    # Position-independent code reaches its constants without tying up a register for each.
    return (
        _llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")
    )


@contextmanager
def _in_given_order() -> Iterator[None]:
    """To save registers, LLVM's scheduler would pull apart chains that are meant to overlap.

    The option is global, and Numba shares it.
    """
    _llvm().set_option("", "-enable-misched=false")
    try:
        yield
    finally:
        _llvm().set_option("", "-enable-misched=true")


@_locked()
def _emit(text: str, target: Target, *, as_assembly: bool) -> Any:
    llvm = _llvm()
    with (
        _machine(target) as machine,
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
        with _in_given_order() if target.is_x86 else nullcontext():
            return machine.emit_assembly(module) if as_assembly else machine.emit_object(module)


def object_code(text: str, target: Target) -> bytes:
    return _emit(text, target, as_assembly=False)


def assembly(text: str, target: Target) -> str:
    return _emit(text, target, as_assembly=True)


@cache
def _linker() -> Any:
    # JITLink keeps an object's code and constants together, but has no full support for Windows.
    return _llvm().create_lljit_compiler(use_jit_link=sys.platform != "win32")


def _unload(library: Any) -> None:
    with _lock:
        library.close()


class NativeCode:
    """A module's entry points, which stay loaded for as long as this object lives."""

    def __init__(self, text: str, target: Target) -> None:
        llvm = _llvm()
        key = ["cpu", str(llvm.llvm_version_info), target.cpu, target.features, text]
        library = llvm.JITLibraryBuilder().add_current_process()
        library.add_object_img(cached(key, lambda: object_code(text, target)))
        for name in PYTHON_SYMBOLS:
            address = ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
            library.import_symbol(name, address)
        library.export_symbol("lead").export_symbol("work")
        with _lock:
            loaded = library.link(_linker(), f"kernel{next(_library_numbers)}")
        weakref.finalize(self, _unload, loaded).atexit = False
        pointer = ctypes.c_void_p
        self.lead = ctypes.PYFUNCTYPE(None, pointer, pointer)(loaded["lead"])
        self.work = ctypes.CFUNCTYPE(None, pointer, pointer, pointer)(loaded["work"])
