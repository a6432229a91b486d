"""Published SBML models, from your own copy of the collection Benchmark-Models-PEtab."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..contenders import Unavailable

# Tells the processes that measure where the folder is.
FOLDER = "ENSEMBLEGPU_BENCHMARK_SBML"


class Published(NamedTuple):
    """A file, its species, and the rate constants that are varied, with their values."""

    path: str
    species: list[str]
    rates: dict[str, float]


def _ids(node: object) -> set[str]:
    below = (_ids(node.getChild(k)) for k in range(node.getNumChildren()))
    return {node.getName()}.union(*below)


def published(name: str) -> Published:
    """No rate that an initial value rests on is varied, since roadrunner would compile again."""
    import libsbml

    folder = os.environ.get(FOLDER)
    found = sorted(Path(folder).rglob(f"*{name}.xml")) if folder else []
    if not found:
        raise Unavailable(f"--sbml must name a folder that holds {name}.xml")
    document = libsbml.readSBMLFromFile(str(found[0]))
    model = document.getModel()
    laws = [_ids(each.getKineticLaw().getMath()) for each in model.getListOfReactions()]
    others = [*model.getListOfInitialAssignments(), *model.getListOfRules()]
    taken = [_ids(each.getMath()) | {each.getId()} for each in others]
    free = set().union(*laws).difference(*taken)
    values = {each.getId(): each.getValue() for each in model.getListOfParameters()}
    rates = {name: value for name, value in values.items() if name in free and value}
    return Published(str(found[0]), [each.getId() for each in model.getListOfSpecies()], rates)


def load(name: str, _: int | None) -> dict:
    """The fields of a case. The first members have the same rates at every size."""
    model = published(name)

    def sweep(n: int) -> dict:
        factors = 2 ** np.random.default_rng(0).uniform(-0.5, 0.5, (n, len(model.rates)))
        return dict(zip(model.rates, (factors * list(model.rates.values())).T, strict=True))

    return {"model": model, "y0": np.zeros(len(model.species)), "sweep": sweep}
