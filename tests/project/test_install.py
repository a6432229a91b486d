"""The package works outside the checkout, and costs little to import."""

import json
import re
import shutil
import tarfile
import tomllib

import numpy as np
import pytest

from .processes import ROOT, python, run

SOLVE = """
import json, ensemblegpu as eg
def decay(t, y, k):
    return -k * y
problem = eg.ODEProblem(decay, (0, 1), [1], args=(1.0,), sweep={"k": [1, 2]})
print(json.dumps([eg.__file__, eg.solve_ensemble(problem, backend="cpu").y_final[:, 0].tolist()]))
"""


@pytest.fixture
def source(tmp_path):
    """A copy of what a build reads, so that building leaves the checkout as it is."""
    pytest.importorskip("pip")
    pytest.importorskip("hatchling")
    copy = tmp_path / "source"
    for name in ("ensemblegpu", "solvers"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def check_install(requirement, folder):
    site = folder / "site"
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--no-cache-dir"
    python("-m", "pip", "install", *offline, "--target", site, requirement, cwd=folder, path=site)
    (folder / "solve.py").write_text(SOLVE)
    location, final = json.loads(python("solve.py", cwd=folder, path=site))
    assert location == str(site / "ensemblegpu" / "__init__.py")
    np.testing.assert_allclose(final, np.exp([-1, -2]), rtol=1e-5)
    assert (site / "ensemblegpu" / "py.typed").exists()
    shipped = {path.name for path in (site / "ensemblegpu" / "_methods").iterdir()}
    assert shipped == {path.name for path in (ROOT / "solvers").iterdir()}
    assert "cpu" in python(site / "bin" / "ensemblegpu", "devices", cwd=folder, path=site)


def test_a_wheel_built_from_the_source_archive(source, tmp_path):
    def build(target, folder):
        python("-m", "hatchling", "build", "-t", target, "-d", tmp_path, cwd=folder, path=folder)

    build("sdist", source)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        archive.extractall(tmp_path / "unpacked", filter="data")
    build("wheel", next((tmp_path / "unpacked").iterdir()))
    check_install(next(tmp_path.glob("*.whl")), tmp_path)


def test_a_git_url(source, tmp_path):
    if shutil.which("git") is None:
        pytest.skip("needs git")
    author = "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "Snapshot"]):
        run("git", *command, cwd=source)
    check_install(f"git+{source.as_uri()}", tmp_path)


def test_importing_loads_nothing_but_numpy(tmp_path):
    script = (
        "import sys, numpy; before = set(sys.modules); import ensemblegpu;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before}"
        " - set(sys.stdlib_module_names) - {'numpy'})"
    )
    assert python("-c", script, cwd=tmp_path).split() == ["ensemblegpu"]


def test_no_install_command_names_the_project():
    """It is not on PyPI, where its name would find nothing, or a stranger's package."""
    by_name = re.compile(r"""ensemblegpu\[|pip3? install( +-\S+)* +\\?["']?ensemblegpu""")
    files = [ROOT / "Makefile", *ROOT.glob("*.md")]
    for folder in ("ensemblegpu", "docs", "examples", "benchmarks"):
        files += [p for p in (ROOT / folder).rglob("*") if p.suffix in (".py", ".md", ".slurm")]
    assert not [path for path in files if by_name.search(path.read_text(encoding="utf-8"))]


def test_every_requirement_has_an_oldest_version_to_test():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    pins = python(ROOT / ".ci" / "oldest.py", *extras, cwd=ROOT).split()
    assert len(pins) > len(extras)
    assert not [pin for pin in pins if not re.fullmatch(r"[\w\[\]-]+==[\d.]+", pin)]
