"""Models from wherever people define them."""

import importlib.util
import inspect
import linecache
import subprocess
import sys

import numpy as np
import pytest

from ensemblegpu.errors import ModelError
from tests import models

from ..harness import Model, assert_same_as_python
from ..test_textbook_models import points_near, read


@pytest.fixture(scope="module")
def sourceless_cases():
    namespace = {"__name__": __name__}
    exec(inspect.getsource(models), namespace)
    return {case["name"]: case for case in namespace["CASES"]}


@pytest.mark.parametrize("name", [case["name"] for case in models.CASES])
def test_textbook_models_without_their_source(sourceless_cases, name):
    case = sourceless_cases[name]
    if name == "sitnikov":
        with pytest.raises(ModelError, match=r"no source.*file"):
            read(case)
    else:
        assert read(case).assert_matches(points_near(case, 4)) == 5


def test_sourceless_code_has_effects_and_errors():
    namespace = {"last": None, "work": [0.0, 0.0]}
    exec(
        "def fill(rates, x):\n"
        "    rates[1] = x if x > 0 else 0\n"
        "def model(t, y, k=2.0):\n"
        "    global last\n"
        "    from math import log\n"
        "    rates = [0, 0]\n"
        "    fill(rates, y[0])\n"
        "    work[0] = last = k * log(t - 1)\n"
        "    if y[1] > 1:\n"
        "        raise ValueError(f'{t:.1f}')\n"
        "    return rates + [work[0] + last]\n",
        namespace,
    )
    Model(namespace["model"], 2)
    assert namespace["last"] is None and namespace["work"] == [0, 0]
    assert_same_as_python(namespace["model"], 2, count=30)


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda t, y: y + 1, lambda t, y: y + 2, (lambda k: lambda t, y: y + k)(3)]
    assert [Model(function, 1)(0, [0])[0] for function in functions] == [1, 2, 3]


@pytest.mark.parametrize(
    "edit", ["2 * y if t > 0 else y", "3 + y if t > 0 else y", "3 * y if t < 0 else y"]
)
def test_an_edited_file_is_not_taken_for_the_loaded_code(tmp_path, edit):
    path = tmp_path / "edited.py"
    path.write_text("def model(t, y):\n    return 3 * y if t > 0 else y\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    path.write_text(f"def model(t, y):\n    return {edit}\n")
    assert Model(module.model, 1)(1.0, [5.0]) == 15


LOOP = (
    "def model(t, y):\n    x = y[0]\n    while x > 1:\n        x = np.sqrt(x) - 0.5\n    return x\n"
)


def test_a_notebook_cell_has_source():
    cell = "import numpy as np\n" + LOOP
    linecache.cache["<cell 1>"] = (len(cell), None, cell.splitlines(True), "<cell 1>")
    namespace = {"np": np}
    # A notebook compiles a statement at a time, which changes the bytecode of method calls.
    exec(compile("\n" + LOOP, "<cell 1>", "exec"), namespace)
    assert Model(namespace["model"], 1)(0, [4.0]) == np.sqrt(1.5) - 0.5


def test_python_dash_c_has_source_and_no_heavy_import():
    script = (
        f"import sys, numpy as np\nfrom tests.frontend.harness import Model\n{LOOP}"
        "print(Model(model, 1)(0, [2.25]), {'scipy', 'numba', 'sympy'} & set(sys.modules))"
    )
    root = models.__file__.rpartition("tests")[0]
    run = subprocess.run(
        [sys.executable, "-c", script, "x"], capture_output=True, text=True, cwd=root
    )
    assert run.stdout.strip() == "1.0 set()", run.stderr


def test_numba_functions():
    numba = pytest.importorskip("numba")
    from numba import cuda

    @cuda.jit(device=True)
    def clipped(x):
        return x if x > 0 else 0.0

    @numba.vectorize
    def halved(x):
        return x / 2

    @numba.njit
    def model(t, y, k):
        rates = np.empty_like(y)
        for i in numba.prange(y.size):
            rates[i] = k * clipped(y[i]) + numba.float64(1)
        return halved(rates)

    read = Model(model, 2, (3.0,), swept={"k": np.array(3.0)})
    assert read(0, [-1, 1]).tolist() == [0.5, 2]


def test_lambdified_functions():
    sympy = pytest.importorskip("sympy")
    t, x, v = sympy.symbols("t x v")
    rates = [
        sympy.Piecewise((x, (t > 1) & (t < 3)), (sympy.Max(x, v, 0), t > 4), (sympy.sign(v), True)),
        sympy.Heaviside(x) * sympy.Abs(v) + sympy.Mod(t, 2) + sympy.erf(x),
        sum(x**k / sympy.factorial(k) for k in range(60)),
    ]
    for modules in (["scipy", "numpy"], "math"):
        assert_same_as_python(sympy.lambdify((t, (x, v)), rates, modules, cse=True), 2)
    assert_same_as_python(sympy.lambdify((t, (x, v)), sympy.Matrix(rates)), 2)
