"""The disk cache holds code to run, so it is used only where no other user can change it."""

import os
import stat
from types import SimpleNamespace

import numpy as np
import pytest

import ensemblegpu as eg
from ensemblegpu.backends import cache

grp, pwd = pytest.importorskip("grp"), pytest.importorskip("pwd")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "home" / "caches" / "kernels"
    monkeypatch.setenv("ENSEMBLEGPU_CACHE_DIR", str(folder))
    previous = os.umask(0)
    yield folder
    os.umask(previous)


def fetch(fresh):
    return cache.cached(["key"], lambda: fresh)


def in_group(monkeypatch, name, *members):
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_name="ada"))
    monkeypatch.setattr(grp, "getgrgid", lambda _: SimpleNamespace(gr_name=name, gr_mem=members))


def assert_unused(folder, reason):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.warns(eg.SolverWarning, match=f"{reason}.*set ENSEMBLEGPU_CACHE_DIR"):
        assert fetch(b"fresh") == b"fresh"
    assert fetch(b"again, with no second warning").startswith(b"again")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_all_that_it_makes_is_private_whatever_the_umask(tmp_path):
    fetch(b"kept")
    assert sorted(stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")) == [
        *(0o600, 0o700, 0o700, 0o700)
    ]
    assert fetch(b"fresh") == b"kept"


@pytest.mark.parametrize(
    ("up", "mode"), [(0, 0o777), (0, 0o1777), (0, 0o770), (0, 0o702), (1, 0o777), (2, 0o757)]
)
def test_a_folder_that_others_can_write_to_or_swap_is_not_used(folder, up, mode):
    fetch(b"planted")
    opened = [folder, *folder.parents][up]
    opened.chmod(mode)
    assert_unused(folder, f"chmod go-w .*{opened.name}`")
    opened.chmod(mode & ~0o022)
    assert fetch(b"fresh") == b"planted"


@pytest.mark.parametrize("up", [0, 1])
def test_another_users_folder_is_not_used(folder, monkeypatch, up):
    fetch(b"planted")
    if os.geteuid() == 0:
        os.chown([folder, *folder.parents][up], 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert_unused(folder, "belongs to another user")


def test_a_link_is_judged_by_where_it_leads(folder, tmp_path, monkeypatch):
    fetch(b"planted")
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.setenv("ENSEMBLEGPU_CACHE_DIR", str(tmp_path / "link"))
    assert fetch(b"fresh") == b"planted"
    folder.parent.chmod(0o777)
    assert_unused(folder, "other users can write to .*caches")


@pytest.mark.parametrize(("own", "above"), [(0o700, 0o755), (0o700, 0o775), (0o755, 0o1777)])
def test_folders_made_under_the_usual_umasks_are_used(folder, monkeypatch, own, above):
    in_group(monkeypatch, "ada")
    fetch(b"kept")
    folder.chmod(own)
    folder.parent.chmod(above)
    assert fetch(b"fresh") == b"kept"


@pytest.mark.parametrize("group", [["staff"], ["ada", "ada", "bob"]])
def test_a_group_with_other_members_could_swap_it(folder, monkeypatch, group):
    in_group(monkeypatch, *group)
    fetch(b"planted")
    folder.parent.chmod(0o775)
    assert_unused(folder, "other users can write to .*caches")


def test_an_entry_that_others_could_have_written_is_replaced(folder):
    fetch(b"planted")
    next(folder.iterdir()).chmod(0o664)
    assert (fetch(b"fresh"), fetch(b"newer")) == (b"fresh", b"fresh")


def test_a_solve_goes_on_without_it(folder):
    folder.mkdir(parents=True)
    problem = eg.ODEProblem(lambda t, y: -1.2345 * y + 0 * t**3, (0, 1), [1.0])
    with pytest.warns(eg.SolverWarning, match="kernel cache") as caught:
        solution = eg.solve_ensemble(problem, backend="cpu")
    assert [each.filename for each in caught] == [__file__] and not any(folder.iterdir())
    np.testing.assert_allclose(solution.y_final, np.exp(-1.2345), rtol=1e-5)
