"""The command line."""

import sys

import pytest

from ensemblegpu import backends
from ensemblegpu.backends import cache
from ensemblegpu.commands import known_answers, main, selftest


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    backends.forget()
    yield
    backends.forget()


def test_devices_says_how_to_get_what_is_missing(no_cupy, capsys):
    assert main(["devices"]) == 0
    output = capsys.readouterr().out
    assert f"cpu\n  0: {backends.devices()[-1].name}" in output
    assert "cuda\n  not available: " in output and '[cuda13]"' in output


def test_clear_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ENSEMBLEGPU_CACHE_DIR", str(tmp_path))
    cache.cached(["kernel"], lambda: bytes(2048))
    (tmp_path / "notes.txt").touch()
    assert main(["clear-cache"]) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    assert f"2.0 KiB of kernels from {tmp_path}" in capsys.readouterr().out


def test_the_selftest_passes(capsys):
    status = main(["selftest", "--backend", "cpu"])
    output = capsys.readouterr().out
    assert status == 0, output
    assert output.count("\n  ok ") == 17 and "numpy " in output and "FAILED" not in output


@pytest.mark.parametrize("spoil", [1.001, float("nan")])
def test_the_selftest_sees_one_wrong_member(spoil, monkeypatch, capsys):
    solve = known_answers.solve_ensemble

    def faulty(*arguments, **options):
        solution = solve(*arguments, **options)
        solution.y_final[-1] *= spoil
        return solution

    monkeypatch.setattr(known_answers, "solve_ensemble", faulty)
    monkeypatch.setattr(selftest, "CHECKS", [known_answers.stiff_steps])
    assert main(["selftest", "--backend", "cpu"]) == 1
    assert "FAILED  stiff solve" in capsys.readouterr().out


def test_the_selftest_goes_on_after_an_exception(monkeypatch, capsys):
    def broken(**options):
        raise RuntimeError("the driver gave up")

    monkeypatch.setattr(selftest, "CHECKS", [broken, known_answers.stiff_steps])
    assert main(["selftest", "--backend", "cpu"]) == 1
    output = capsys.readouterr().out
    assert "RuntimeError: the driver gave up" in output and "ok      stiff solve" in output


def test_a_named_backend_must_have_a_device(no_cupy, capsys):
    assert main(["selftest", "--backend", "cuda"]) == 1
    assert "FAILED on cuda (no device)" in capsys.readouterr().out
