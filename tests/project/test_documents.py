"""The code in the manual and in the examples runs."""

import re
import shutil
import textwrap

import pytest

import ensemblegpu as eg

from .processes import ROOT, python, skip_without

BLOCK = re.compile(r"^( *)```python\b.*?\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
OPTIONAL = (
    *("torch", "jax", "numba", "dask", "mpi4py"),
    *("h5py", "sympy", "pandas", "xarray", "cantera"),
)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def script_of(text):
    """A page's blocks as one script, with each line of code at its line number in the page."""
    lines = [""] * (text.count("\n") + 1)
    for block in BLOCK.finditer(text):
        first, code = text.count("\n", 0, block.start(2)), textwrap.dedent(block[2]).splitlines()
        lines[first : first + len(code)] = code
    return "\n".join(lines)


def skip_unless_installed(code):
    for name in OPTIONAL:
        if re.search(rf"^\s*(import|from) (ensemblegpu\.)?{name}\b", code, re.MULTILINE):
            skip_without(name)
    for use, name in {
        "to_dataframe(": "pandas",
        "to_xarray(": "xarray",
        "plot": "matplotlib",
        "read_sbml(": "libsbml",
    }.items():
        if use in code:
            skip_without(name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_blocks_run(page, tmp_path):
    code = script_of(page.read_text(encoding="utf-8"))
    skip_unless_installed(code)
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(code, encoding="utf-8")
    shutil.copy(ROOT / "examples" / "signalling.xml", tmp_path)
    python(script, cwd=tmp_path)


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_an_example_runs_and_ends_in_a_figure(example, tmp_path):
    skip_unless_installed(example.read_text(encoding="utf-8"))
    output = python(example, cwd=tmp_path, ENSEMBLEGPU_SMALL="1")
    if example.name == "demo.py":
        assert float(re.search(r"error +(\S+)", output)[1]) < 1e-6
        assert "1,000 of 1,000" in output
    else:
        assert any(path.suffix in (".png", ".svg", ".pdf") for path in tmp_path.iterdir())


def test_the_reference_covers_every_export():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^::: ensemblegpu\.(\w+)$", text, re.MULTILINE)) == set(eg.__all__)
