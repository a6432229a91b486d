"""Files as tools save them, broken files, hierarchies, and the limits."""

import gzip
import subprocess
import sys

import numpy as np
import pytest

import ensemblegpu as eg
from benchmarks.sbml import suite
from ensemblegpu.sbml import files

from .writing import (
    COMP,
    compartment,
    document,
    initial,
    libsbml,
    line_of,
    math,
    parameter,
    reaction,
    rule,
    species,
    tag,
)

TEXT = document(
    compartment("cell", 2),
    species("S", amount=3),
    parameter("k", 0.5, name="µ, für Zellen"),
    reaction("J", ["S"], [], "cell * k * S"),
)


def declared(encoding):
    return TEXT.replace("UTF-8", encoding).encode(encoding)


def at_level(level, version):
    converted = libsbml.readSBMLFromString(TEXT)
    assert converted.setLevelAndVersion(level, version, False)
    return libsbml.writeSBMLToString(converted)


def test_the_way_that_a_file_is_saved_changes_nothing(read):
    notes = "<notes>no XHTML</notes><annotation><a/><a/></annotation><listOfCompartments>"
    source = read(TEXT).source
    for saved in [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n"),
        TEXT.partition("\n")[2],
        *map(declared, ["utf-16", "iso-8859-1", "cp1252"]),
        gzip.compress(TEXT.encode()),
        TEXT.replace("<listOfCompartments>", notes),
        TEXT.replace('id="k"', 'id="k" units="furlong"'),
        at_level(2, 1),
        at_level(3, 1),
    ]:
        model = read(saved)
        assert (model.source, model.species, model.parameters) == (source, {"S": 3}, {"k": 0.5})


@pytest.mark.parametrize(
    ("text", "culprit", "words"),
    [
        (TEXT.replace("</species>", "</specie>"), "<species ", "mismatch"),
        (TEXT.replace('value="0.5"', 'value="half"'), "<parameter ", "no valid SBML"),
        (TEXT.replace('id="k"', 'id="k; import os"'), "<parameter ", "syntax"),
        (document(parameter("k", 1), parameter("k", 2)), 'value="2"', "unique"),
        (
            at_level(3, 1).replace('fast="false"', 'fast="true"'),
            "<reaction ",
            "'J' is marked as fast",
        ),
        (TEXT.replace("<sbml ", '<!DOCTYPE sbml [<!ENTITY a "b">]>\n<sbml '), "<!DOC", "DOCTYPE"),
        (TEXT.replace("</model>", f"<notes>{'<p>' * 9999}</notes></model>"), "<notes", "the limit"),
        (document(parameter("a"), initial("a", "sin(" * 70 + "1" + ")" * 70)), "<initialA", "deep"),
    ],
    ids=lambda x: x[:12],
)
def test_a_broken_file_is_refused_with_its_line(read, text, culprit, words):
    with pytest.raises(eg.ModelError, match=f"line {line_of(text, culprit)}: .*{words}"):
        read(text.replace("\n", "\r\n").encode("utf-8-sig"))


def test_what_expands_past_the_limits_is_refused(read, monkeypatch):
    bodies = ["x", *(f"f{k}(x) + f{k}(x)" for k in range(30))]
    functions = [
        tag("functionDefinition", math(f"lambda(x, {x})"), id=f"f{k}") for k, x in enumerate(bodies)
    ]
    with pytest.raises(eg.ModelError, match="too large a formula"):
        read(document(*functions, parameter("a"), initial("a", "f30(1)")))
    levels = [
        f'<comp:modelDefinition id="m{k}">{parts(f"m{k + 1}", "abc")}</comp:modelDefinition>'
        for k in range(15)
    ]
    models = tag("comp:listOfModelDefinitions", *levels, '<comp:modelDefinition id="m15"/>')
    with pytest.raises(eg.ModelError, match="elements, which is the limit"):
        read(document(inside=parts("m0"), after=models, packages=COMP))
    monkeypatch.setattr(files, "MOST_BYTES", 2**20)
    with pytest.raises(eg.ModelError, match="more than 1 MiB"):
        read(gzip.compress((TEXT + " " * 2**21).encode()))


def parts(model, names="a"):
    submodels = (f'<comp:submodel comp:id="{x}" comp:modelRef="{model}"/>' for x in names)
    return tag("comp:listOfSubmodels", *submodels)


def including(source):
    external = f'<comp:externalModelDefinition comp:id="part" comp:source="{source}"/>'
    after = tag("comp:listOfExternalModelDefinitions", external)
    return document(inside=parts("part", "ab"), after=after, packages=COMP)


def test_submodels_come_only_from_the_models_own_folder(tmp_path):
    (folder := tmp_path / "own").mkdir()
    (folder / "a part.xml").write_bytes(gzip.compress(declared("utf-16")))
    (tmp_path / "outside.xml").write_text(TEXT, encoding="utf-8")
    (folder / "link.xml").symlink_to(tmp_path / "outside.xml")

    def read(source):
        (folder / "top.xml").write_text(including(source))
        return eg.read_sbml(folder / "top.xml")

    assert read("a%20part.xml").species == {"a__S": 3, "b__S": 3}
    outside = tmp_path / "outside.xml"
    for source in "../outside.xml", "link.xml", outside, outside.as_uri(), "urn:example:model":
        with pytest.raises(eg.ModelError, match=r"'part' refers to .* own folder"):
            read(source)
    with pytest.raises(eg.ModelError, match="does not exist"):
        read("missing.xml")
    with pytest.raises(eg.ModelError, match="contains itself"):
        read("top.xml")


def test_a_submodel_with_a_time_of_its_own(read):
    def converted(inner):
        own = parts("part").replace("comp:modelRef", 'comp:timeConversionFactor="c" comp:modelRef')
        definition = tag("comp:modelDefinition", inner, id="part")
        after = tag("comp:listOfModelDefinitions", definition)
        return read(document(parameter("c", 60), inside=own, after=after, packages=COMP))

    idle = tag("reaction", tag("kineticLaw"), id="J", reversible=False)
    assert converted(tag("listOfReactions", idle)).reactions == ("a__J",)
    values = tag("listOfParameters", parameter("x", 1), parameter("r", constant=False))
    with pytest.raises(eg.ModelError, match="'a' uses rateOf and has a timeConversionFactor"):
        converted(values + tag("listOfRules", rule("assignment", "r", "rateOf(x)")))


def test_libsbml_is_imported_only_when_it_is_needed():
    code = "import sys, ensemblegpu; sys.exit('libsbml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_runner_of_the_suite_tells_right_from_wrong(tmp_path, capsys):
    for name, rate in ("00001", 0.5), ("00002", 0.51):
        (case := tmp_path / "semantic" / name).mkdir(parents=True)
        rows = "".join(f"{t},{1.5 * np.exp(-rate * t)}\n" for t in range(3))
        settings = "start: 0\nduration: 2\nsteps: 2\nvariables: S\nconcentration: S\n"
        for suffix, text in {
            "sbml-l3v2.xml": TEXT,
            "model.m": "testType: TimeCourse\n",
            "settings.txt": f"{settings}absolute: 1e-7\nrelative: 1e-4\n",
            "results.csv": f"time,S\n{rows}",
        }.items():
            (case / f"{name}-{suffix}").write_text(text, encoding="utf-8")
    assert suite.main([str(tmp_path), "--backend", "cpu"]) == 1
    assert "semantic: 1 right, 0 refused, 1 wrong, 0 crashed" in capsys.readouterr().out
