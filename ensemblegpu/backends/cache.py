"""Compiled kernels on disk. Whatever goes wrong here costs a compilation, and nothing else."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from ..support.warning import warn
from .private_folder import NotPrivate, is_private, private_folder

# Room for thousands of usual kernels, and little beside a home folder's quota.
_MOST_BYTES = 512 << 20
# At 160 bits, no two kernels share a name by chance.
_DIGEST_SIZE = 20
# The folder may be one that holds other things too: only files named like this are ever removed.
_OWN_FILE = re.compile(r"[0-9a-f]{40}\.kernel(\.[0-9]+-[0-9]+)?")

_warned_of: set[Path] = set()


def folder() -> Path:
    if chosen := os.environ.get("ENSEMBLEGPU_CACHE_DIR"):
        return Path(chosen)
    try:
        from platformdirs import user_cache_path
    except ImportError:  # A bare checkout.
        return Path(os.path.expanduser("~"), ".cache", "ensemblegpu")
    return user_cache_path("ensemblegpu", appauthor=False)


def cached(key_parts: Sequence[str], produce: Callable[[], bytes]) -> bytes:
    """What `produce` returns. The key names all that it depends on: source, compiler, target."""
    if (home := _usable(folder())) is None:
        return produce()
    key = blake2b(digest_size=_DIGEST_SIZE)
    for part in key_parts:
        key.update(f"{len(part)}:{part}".encode(errors="backslashreplace"))
    path = home / f"{key.hexdigest()}.kernel"
    content = _read(path)
    if content is None:
        content = produce()
        with suppress(OSError):
            _write(path, content)
            _evict()
    return content


def clear() -> int:
    """Remove every cached kernel, and return how many bytes that freed."""
    return sum(size for _, size, path in _entries() if _remove(path))


def _usable(named: Path) -> Path | None:
    try:
        return private_folder(named)
    except NotPrivate as reason:
        if named not in _warned_of:
            _warned_of.add(named)
            warn(
                f"the kernel cache {named} is not used, since it holds code to run and {reason}. "
                "To keep kernels between runs, set ENSEMBLEGPU_CACHE_DIR to a folder that only "
                "you can change"
            )
    except OSError:
        pass
    return None


def _checksum(path: Path, content: bytes) -> bytes:
    # With the name in it, a sound file under another kernel's name is not taken for that kernel.
    return blake2b(content, digest_size=_DIGEST_SIZE, key=path.name.encode()).digest()


def _read(path: Path) -> bytes | None:
    try:
        if not is_private(path.lstat()):  # It may be from a time when the folder was open.
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_SIZE:]
    if stored[:_DIGEST_SIZE] != _checksum(path, content):
        return None
    with suppress(OSError):
        os.utime(path)  # Eviction goes by last use.
    return content


def _write(path: Path, content: bytes) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_ident()}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(_checksum(path, content) + content)
        partial.replace(path)
    finally:
        _remove(partial)


def _entries() -> list[tuple[float, int, str]]:
    """Each file's time of last use, size and path."""
    found = []
    with suppress(OSError), os.scandir(folder()) as files:
        for file in files:
            if _OWN_FILE.fullmatch(file.name):
                with suppress(OSError):
                    status = file.stat()
                    found.append((status.st_mtime, status.st_size, file.path))
    return found


def _evict() -> None:
    kept = 0
    for _, size, path in sorted(_entries(), reverse=True):
        kept += size
        if kept > _MOST_BYTES:
            _remove(path)


def _remove(path: str | Path) -> bool:
    try:
        os.remove(path)
    except OSError:
        return False
    return True
