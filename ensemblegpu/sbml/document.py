"""libsbml's reading of a file: checked, and with its submodels flattened into one model."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..support.extras import optional
from .files import text_of
from .places import Place

MOST_FILES, DEEPEST_SUBMODEL, MOST_FLATTENED = 100, 20, 200_000

_MOST_MESSAGES = 3
# What these packages add changes nothing that is simulated, or is refused where math uses it.
_HARMLESS = ("comp", "distrib", "l3v2extendedmath")
# The numbers of SBML's rules for annotations and units, and for ontologies and notes.
_REMARKS = range(10401, 10600), range(10701, 10900)
_FORMALITIES = (
    *("DuplicateMetaId", "InvalidMetaidSyntax", "InvalidSBOTermSyntax", "DanglingUnitReference"),
    *("EmptyListElement", "EmptyListInReaction", "EmptyListInKineticLaw", "NoReactantsOrProducts"),
    *("UndeclaredSpeciesRef", "UndeclaredSpeciesInStoichMath", "InvalidRuleOrdering"),
    "InvalidCiInLambda",  # Raised for rateOf and Avogadro's number too. Other ids are refused.
)
_RATE_OF = "sbml/symbols/rateOf"
_SCHEME = re.compile(r"[A-Za-z][\w+.-]*:")


def read_document(path: Path) -> Any:
    """A valid document of Level 2 or 3 that has one model, with no submodels."""
    libsbml, place = optional("libsbml", "sbml"), Place(str(path))
    document = _parsed(path, libsbml)
    if document.getPlugin("comp") is not None:
        with tempfile.TemporaryDirectory() as scratch:
            _Hierarchy(libsbml, path, document, Path(scratch)).flatten()
    if document.getLevel() == 1:
        if not document.setLevelAndVersion(2, 4, False):
            _raise_errors(document, place, libsbml)
        model = document.getModel()
        for each in (*model.getListOfParameters(), *model.getListOfSpecies()):
            each.setConstant(False)  # Level 1 does not say, and any may be a rule's unknown.
    # Units, ontologies and advice on style do not change what is simulated.
    for category in ("UNITS_CONSISTENCY", "SBO_CONSISTENCY", "MODELING_PRACTICE"):
        document.setConsistencyChecks(getattr(libsbml, f"LIBSBML_CAT_{category}"), False)
    return document


def check_document(document: Any, path: Path) -> None:
    """libsbml's validation, which comes after the reading.

    It expands function definitions, so their size must be known first, and it spoils the rules.
    """
    # Its search for cycles takes minutes in a long chain of rules. The equations show them too.
    libsbml, model = optional("libsbml", "sbml"), document.getModel()
    rules = (each for each in model.getListOfRules() if each.isAssignment())
    for each in (*rules, *model.getListOfInitialAssignments()):
        each.setMath(libsbml.parseL3Formula("0"))
    document.getErrorLog().clearLog()
    document.checkConsistency()
    _raise_errors(document, Place(str(path)), libsbml)


def _parsed(path: Path, libsbml: Any) -> Any:
    place, document = Place(str(path)), libsbml.readSBMLFromString(text_of(path, libsbml))
    _raise_errors(document, place, libsbml)
    if (model := document.getModel()) is None:
        raise place.error("holds no model")
    for plugin in map(document.getPlugin, range(document.getNumPlugins())):
        name = plugin.getPackageName()
        if name not in _HARMLESS and document.getLevel() > 2 and document.getPackageRequired(name):
            raise place.of(model).error(f"needs the package {name}, which is not simulated")
    if (fbc := model.getPlugin("fbc")) and (fbc.getNumObjectives() or fbc.getNumFluxBounds()):
        raise place.of(model).error(
            "is for flux balance analysis (the package fbc), and has no time course to simulate"
        )
    return document


def _raise_errors(document: Any, place: Place, libsbml: Any) -> None:
    errors = map(document.getError, range(document.getNumErrors()))
    found = [x for x in errors if (x.isError() or x.isFatal()) and not _is_idle(x, libsbml)]
    if found:
        first, *others = ((x.getLine(), " ".join(x.getMessage().split())) for x in found)
        more = "".join(f"\nline {line}: {text}" for line, text in others[: _MOST_MESSAGES - 1])
        raise place._replace(line=first[0]).error(f"is no valid SBML: {first[1]}{more}")


def _is_idle(error: Any, libsbml: Any) -> bool:
    """Whether the model means the same in spite of it."""
    number = error.getErrorId()
    return (
        any(number in numbers for numbers in _REMARKS)
        or any(number == getattr(libsbml, name) for name in _FORMALITIES)
        or re.search(r"\b[uU]nit(s|Definition)?\b|UnitSId|Units'", error.getShortMessage())
        is not None
        or error.getPackage() in ("layout", "render", "groups")
    )


class _Measure(NamedTuple):
    """Of a model with its submodels: its elements, its levels, and whether it uses `rateOf`."""

    size: int
    height: int
    has_rates: bool


class _Hierarchy:
    """Gives libsbml checked copies of the files that a model names, so that it looks for none."""

    def __init__(self, libsbml: Any, path: Path, document: Any, scratch: Path) -> None:
        self._libsbml, self._path, self._scratch = libsbml, path, scratch
        self._folder = path.absolute().parent.resolve()
        self._top = self._folder / path.name
        self._documents = {self._top: document}
        self._sources: dict[tuple[Path, str], Path] = {}
        self._sizes: dict[tuple[Path, str], _Measure] = {}

    def flatten(self) -> None:
        libsbml, document, place = self._libsbml, self._documents[self._top], Place(str(self._path))
        self._load_sources(self._top)
        self._measure(self._top, "", 0, place)
        for path, each in self._documents.items():
            if path in self._sources.values():
                self._copy(path).write_text(libsbml.writeSBMLToString(each), encoding="utf-8")
        options = libsbml.ConversionProperties()
        options.addOption("flatten comp", True)
        options.addOption("performValidation", False)
        options.addOption("abortIfUnflattenable", "none")
        document.getErrorLog().clearLog()
        outcome = document.convert(options)
        _raise_errors(document, place, libsbml)
        if outcome != libsbml.LIBSBML_OPERATION_SUCCESS:
            cause = libsbml.OperationReturnValue_toString(outcome)
            raise place.error(f"has submodels that libsbml cannot flatten: {cause}")

    def _copy(self, path: Path) -> Path:
        return self._scratch / f"{list(self._documents).index(path)}.xml"

    def _load_sources(self, path: Path) -> None:
        plugin = self._documents[path].getPlugin("comp")
        for external in plugin.getListOfExternalModelDefinitions() if plugin else ():
            place = Place(str(path)).of(external)
            source = self._sources[path, external.getId()] = self._located(path, external, place)
            if source not in self._documents:
                if len(self._documents) >= MOST_FILES:
                    raise place.error(f"makes more than {MOST_FILES} files, which is the limit")
                self._documents[source] = _parsed(source, self._libsbml)
                self._load_sources(source)
            external.setSource(self._copy(source).as_posix())
            external.unsetMd5()

    def _located(self, path: Path, external: Any, place: Place) -> Path:
        given = external.getSource()
        name = unquote(given.removeprefix("file:")).replace("\0", "")
        source = None if _SCHEME.match(name) or name[:2] in ("//", "\\\\") else path.parent / name
        if source is None or not source.resolve().is_relative_to(self._folder):
            raise place.error(
                f"refers to {given!r}, but only files within the model's own folder are read. Put "
                "a copy there, and make its name the source"
            )
        if not source.is_file():
            raise place.error(f"refers to the file {given!r}, which does not exist")
        return source.resolve()

    def _measure(self, path: Path, name: str, depth: int, place: Place) -> _Measure:
        """Check a model and make it fit for flattening. The name "" is the file's own."""
        known = self._sizes.get((path, name))
        if depth + (known.height if known else 0) > DEEPEST_SUBMODEL:
            raise place.error(
                f"contains itself, or nests more submodels than the limit of {DEEPEST_SUBMODEL}"
            )
        if known:
            return known
        model, plugin = self._documents[path].getModel(), self._documents[path].getPlugin("comp")
        if (source := self._sources.get((path, name))) is not None:
            inner = plugin.getExternalModelDefinition(name).getModelRef()
            return self._measure(source, inner, depth + 1, place)
        is_own = name in ("", model.getId())
        if not is_own and (model := plugin and plugin.getModelDefinition(name)) is None:
            raise place.error(f"refers to the model {name!r}, which is not defined")
        for law in (each.getKineticLaw() for each in model.getListOfReactions()):
            if law is not None and not law.isSetMath():  # libsbml would crash as it converts it.
                law.setMath(self._libsbml.parseL3Formula("0"))
        has_rates = _RATE_OF in model.toSBML()
        size, height, parts = 1 + model.getListOfAllElements().getSize(), 0, model.getPlugin("comp")
        for submodel in parts.getListOfSubmodels() if parts else ():
            place = Place(str(path)).of(submodel)
            part = self._measure(path, submodel.getModelRef(), depth + 1, place)
            size, height = size + part.size, max(height, part.height + 1)
            has_rates |= part.has_rates
            if part.has_rates and submodel.isSetTimeConversionFactor():
                raise place.error(
                    "uses rateOf and has a timeConversionFactor, and libsbml does not convert such "
                    "rates. Write the submodel in the time of the model that holds it"
                )
            if size > MOST_FLATTENED:
                raise place.error(
                    f"makes more than {MOST_FLATTENED:,} elements, which is the limit"
                )
        self._sizes[path, name] = found = _Measure(size, height, has_rates)
        return found
