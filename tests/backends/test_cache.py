"""The disk cache: whatever state it is in, the answer is what was produced."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ensemblegpu import backends
from ensemblegpu.backends import cache

from .jobs import counting_job


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ENSEMBLEGPU_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_produced_once_for_each_key():
    assert cache.cached(["a", "bc"], lambda: b"first") == b"first"
    assert cache.cached(["a", "bc"], lambda: b"second") == b"first"
    assert cache.cached(["ab", "c"], lambda: b"third") == b"third"


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: x + b"\0"]
)
def test_a_damaged_entry_is_replaced(folder, damage):
    cache.cached(["key"], lambda: b"old")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached(["key"], lambda: b"new") == b"new"
    assert cache.cached(["key"], lambda: b"newer") == b"new"


def test_an_entry_under_the_wrong_name_is_not_used(folder):
    for key in "ab":
        cache.cached([key], key.encode)
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert [cache.cached([key], key.encode) for key in "ab"] == [b"a", b"b"]


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file is in the way")
    assert cache.cached(["key"], lambda: b"content") == b"content"
    assert cache.clear() == 0


def test_writers_and_clearing_may_race():
    def use(i):
        if i % 10 == 0:
            cache.clear()
        content = bytes([i % 3]) * 100_000
        return cache.cached([str(i % 3)], lambda: content) == content

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(200)))


def test_the_entries_used_longest_ago_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 2500)
    for key in "ab":
        cache.cached([key], lambda: bytes(1000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    cache.cached(["a"], bytes)
    cache.cached(["c"], lambda: bytes(1000))
    assert [len(cache.cached([key], bytes)) for key in "acb"] == [1000, 1000, 0]


def test_clearing_leaves_other_files_alone(folder):
    cache.cached(["key"], lambda: bytes(1000))
    (folder / "thesis.kernel").write_text("precious")
    assert cache.clear() >= 1000
    assert [path.name for path in folder.iterdir()] == ["thesis.kernel"]


def test_the_default_folder_needs_no_platformdirs(monkeypatch):
    monkeypatch.delenv("ENSEMBLEGPU_CACHE_DIR")
    assert "ensemblegpu" in cache.folder().parts
    monkeypatch.setitem(sys.modules, "platformdirs", None)
    assert cache.folder().name == "ensemblegpu"


@pytest.mark.parametrize("backend", ["opencl", "cuda", "rocm"], indirect=True)
def test_a_backend_compiles_only_what_is_not_on_disk(backend, folder):
    (runtime,) = backends.select(backend, None, "float32")
    kernel = counting_job(np.zeros(1)).build()
    runtime.compile(kernel)
    (path,) = folder.iterdir()
    written = path.stat().st_ino
    runtime.compile(kernel)
    assert [each.stat().st_ino for each in folder.iterdir()] == [written]
