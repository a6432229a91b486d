"""Whatever a kernel is built from is in its key, and what is not in the key changes no kernel."""

from dataclasses import fields, replace

import numpy as np
import pytest
from scipy.sparse import csr_array

import ensemblegpu as eg
from ensemblegpu import ir
from ensemblegpu.ir import Op
from ensemblegpu.ir.core.continuity import Continuity, marked
from ensemblegpu.kernel.building import build_kernel
from ensemblegpu.kernel.inputs import Binding
from ensemblegpu.kernel.model.directions import ChosenDirections, Directions
from ensemblegpu.kernel.model.model import Model
from ensemblegpu.kernel.spec import (
    EventSpec,
    ReactionSpec,
    ScheduleSpec,
    Spec,
    SummarySpec,
    SumSpec,
    TriggerSpec,
)
from ensemblegpu.kernel.steppers.methods import find_method, parse_method


def model(level=0.5, continuity=None, lines=(1, 2)):
    def body(t, y):
        builder, total = ir.active_builder.get(), ir.buffer("k", ir.F64)[0]
        for line, x in zip(lines, (y, y + t), strict=True):
            builder.origin = ir.Origin("model.py", line, "rhs")
            with marked(continuity):
                total = total * ir.select((x > level) & (t < 2), 2 * x, 1)
        return [total, ir.FALSE]

    return Model(ir.function("f", [ir.F64] * 2, body))


def spec_of(function):
    return Spec(
        find_method("Tsit5"),
        function,
        adaptive=True,
        events=(EventSpec("root", function, None, function, 0, 0, 1),),
        summaries=(SummarySpec("integral", function, False),),
        directions=Directions((("k", 0),)),
    )


SPEC, OTHER = spec_of(model()), model(0.7)
EVENT, SUMMARY = SPEC.events[0], SPEC.summaries[0]
SCHEDULE = ScheduleSpec()
SUM, REACTIONS = SumSpec(SPEC.rhs, SCHEDULE), ReactionSpec(SPEC.rhs, csr_array([[1.0]]), False)
# For each field, other values. A new field must be added here.
CHANGES = {
    SPEC.__class__: {
        "method": [find_method("RK45"), parse_method(SPEC.method.definition.replace("161", "162"))],
        "rhs": [OTHER, model(continuity=Continuity.KINKED), model(continuity=Continuity.SEAMLESS)],
        "adaptive": [False],
        "diffusion": [OTHER],
        "noise_shape": [(1,), (1, 1)],
        "stratonovich": [True],
        "mass_matrix": [csr_array(np.full((1, 1), mass)) for mass in (0.0, 1.0, 2.0)],
        "reactions": [REACTIONS],
        "history": [OTHER],
        "ring": [2 * SPEC.ring],
        "initial": [OTHER],
        "swept_states": [(0,)],
        "follows_scale": [True],
        "locates_switches": [True],
        "slides": [True],
        "pivots": [True],
        "detects_stiffness": [True],
        "is_endless": [True],
        "settles": [True],
        "start_cells": [(), (("k", 0),)],
        "has_rtol_by_state": [True],
        "t_eval": [SCHEDULE],
        "saves_states": [False],
        "outputs": [(OTHER,), (SPEC.rhs,)],
        "sums": [(SUM,)],
        "has_tstops": [True],
        "events": [(), (EVENT, EVENT)],
        "summaries": [(), (SUMMARY, SUMMARY)],
        "directions": [Directions((("k", 1),)), ChosenDirections((("k", 0),), 1)],
        "bindings": [(("k", Binding("rows", 1)),), (("k", Binding("rows", 2)),)],
    },
    EventSpec: {
        "kind": ["step"],
        "condition": [OTHER],
        "schedule": [SCHEDULE],
        "affect": [OTHER, None],
        "direction": [1],
        "terminal": [2],
        "on_jump": [False],
        "record": [3],
        "trigger": [TriggerSpec(x, None, None, True, False, 4) for x in (None, OTHER)],
        "keeps_last": [True],
        "recalls": [True],
    },
    SummarySpec: {"kind": ["mean"], "model": [OTHER], "windowed": [True], "timed": [True]},
    ScheduleSpec: {
        "times": [OTHER, SPEC.rhs],
        "values": [OTHER, SPEC.rhs],
        "items": [2],
        "by_row": [True],
        "is_padded": [True],
    },
    SumSpec: {"model": [OTHER], "schedule": [ScheduleSpec(times=OTHER)]},
    ReactionSpec: {
        "rates": [OTHER],
        "changes": [csr_array([[-1.0]]), csr_array([[0.0], [1.0]])],
        "has_dt": [True],
    },
}


def test_every_field_of_a_spec_is_in_its_key():
    within = {
        Spec: lambda change: replace(SPEC, **change),
        EventSpec: lambda change: replace(SPEC, events=(replace(EVENT, **change),)),
        SummarySpec: lambda change: replace(SPEC, summaries=(replace(SUMMARY, **change),)),
        ScheduleSpec: lambda change: replace(SPEC, t_eval=replace(SCHEDULE, **change)),
        SumSpec: lambda change: replace(SPEC, sums=(replace(SUM, **change),)),
        ReactionSpec: lambda change: replace(SPEC, reactions=replace(REACTIONS, **change)),
    }
    keys = [SPEC.key()]
    for kind, changes in CHANGES.items():
        assert changes.keys() == {field.name for field in fields(kind)}
        keys += [within[kind]({name: x}).key() for name, values in changes.items() for x in values]
    assert len(set(keys)) == len(keys)


def test_every_field_of_a_node_but_its_origin_is_in_the_fingerprint():
    changes = {
        "op": Op.MAX,
        "type": ir.F32,
        "args": (ir.const(1, ir.F64),) * 2,
        "attr": 1,
        "shape": (2,),
        "blocks": ([ir.Node(Op.ARRAY, ir.F64)],),
        "continuity": Continuity.UNKNOWN,
    }
    assert set(ir.Node.__slots__) == {*changes, "origin", "__weakref__"}
    for name, value in changes.items():
        function = model().function
        setattr(function.body[-1], name, value)
        assert ir.fingerprint(function) != ir.fingerprint(model().function), name


def test_source_lines_change_neither_the_key_nor_the_kernel():
    one_line = spec_of(model(lines=(7, 7)))
    assert one_line.key() == SPEC.key()
    assert ir.dump(build_kernel(one_line)) == ir.dump(build_kernel(SPEC))


def two_lines(t, y):
    a = 1.0 if y[0] < 0 else -1.0
    b = 1.0 if y[1] < 0 else -1.0
    return [a, b, a * b]


def one_line(t, y):
    a, b = (1.0 if y[0] < 0 else -1.0), (1.0 if y[1] < 0 else -1.0)
    return [a, b, a * b]


def test_equal_code_on_other_lines_is_told_its_own_line():
    for rhs, line in ((two_lines, 2), (one_line, 1)):
        with pytest.warns(match=f"line {rhs.__code__.co_firstlineno + line} of test_key.py, and"):
            eg.solve_ensemble(eg.ODEProblem(rhs, (0, 3), [1, 2, 0]), backend="cpu")
