import numpy as np
import pytest

from ensemblegpu import ir

from ..models import CASES
from .harness import Model


def points_near(case, count=10):
    random, y0 = np.random.default_rng(1), np.array(case["y0"]) * 1.0
    yield case["t_span"][0], y0
    for _ in range(count):
        y = y0 * random.uniform(0.9, 1.1, y0.size) + random.uniform(0, 0.7, y0.size)
        yield random.uniform(*case["t_span"]), y


def read(case, **options):
    is_complex = np.iscomplexobj(case["y0"])
    return Model(case["f"], len(case["y0"]), case["args"], complex_state=is_complex, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_ir_computes_what_python_does(case):
    assert read(case).assert_matches(points_near(case)) == 11


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_float32_holds_no_double_and_passes_the_check(case):
    model = read(case, real=ir.F32)
    assert all(node.type is not ir.F64 for node in ir.walk(model.traced.function.body))
    model.reader.check(model.traced, [(t, y, {}) for t, y in points_near(case, 2)])
