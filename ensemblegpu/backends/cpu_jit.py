"""Turns LLVM text into machine code in this process, with llvmlite."""

from __future__ import annotations

import ctypes
import itertools
import os
import pickle
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from ..codegen.simd import Target
from ..codegen.simd.support import PYTHON_SYMBOLS
from ..errors import BackendError
from ..support.forking import fork_safe_lock
from . import cpu_compiler
from .cache import cached
from .waiting import interruptibly

# LLVM's state is not thread-safe, and a child must not be forked in the middle of a change to it.
# Every call into llvmlite takes a lock of its own, so each is made under this one.
_lock = fork_safe_lock()
# A child that was forked while a compiler's process starts would keep that one's pipes open.
_spawning = fork_safe_lock()
_library_numbers = itertools.count()
# LLVM takes about two seconds for this much text. It cannot be stopped, and after Ctrl-C it would
# keep the lock from every later compilation and fork, so a longer text gets a process of its own.
_LONGEST_COMPILED_HERE = 1_500_000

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
        return cpu_compiler.load_llvm()
    except (ImportError, OSError) as error:
        raise BackendError(
            f"the cpu backend needs llvmlite, which failed to load ({error}). "
            "Install it with `pip install llvmlite`."
        ) from error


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


@_locked()
def _emit(text: str, target: Target, *, as_assembly: bool) -> Any:
    return cpu_compiler.emit(_llvm(), text, target.triple, target.cpu, target.features, as_assembly)


def object_code(text: str, target: Target) -> bytes:
    if len(text) > _LONGEST_COMPILED_HERE:
        # Whatever has gone wrong there is either avoided here, or reported properly.
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return _compiled_apart(text, target)
    return interruptibly(partial(_emit, text, target, as_assembly=False))


def _compiled_apart(text: str, target: Target) -> bytes:
    with _spawning:
        child = cpu_compiler.start()
    try:
        request = cpu_compiler.request(text, target.triple, target.cpu, target.features)
        answer, _ = interruptibly(partial(child.communicate, request))
    finally:
        child.kill()
    return pickle.loads(answer)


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
