"""Small SBML files, from formulas in libsbml's own notation."""

import pytest

libsbml = pytest.importorskip("libsbml")

MATHML = 'xmlns="http://www.w3.org/1998/Math/MathML"'
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'
_LISTS = {
    "functionDefinition": "FunctionDefinitions",
    "compartment": "Compartments",
    "species": "Species",
    "parameter": "Parameters",
    "initialAssignment": "InitialAssignments",
    **dict.fromkeys(["assignmentRule", "rateRule", "algebraicRule"], "Rules"),
    "reaction": "Reactions",
    "event": "Events",
}


def tag(name, /, *inner, **attributes):
    pairs = ((k, str(x).lower() if isinstance(x, bool) else x) for k, x in attributes.items())
    given = "".join(f' {key}="{value}"' for key, value in pairs if value is not None)
    return f"<{name}{given}>{''.join(inner)}</{name}>"


def listed(name, items):
    return tag(f"listOf{name}", *(f"\n{item}" for item in items)) if items else ""


def math(formula):
    if formula.startswith("<"):
        return f"<math {MATHML}>{formula}</math>"
    text = libsbml.writeMathMLToString(libsbml.parseL3Formula(formula))
    return " ".join(text.partition("?>")[2].split())


def compartment(name, size=1, constant=True):
    return tag("compartment", id=name, size=size, constant=constant)


def species(name, where="cell", amount=None, concentration=None, counted=False, **more):
    flags = {"hasOnlySubstanceUnits": counted, "boundaryCondition": False, "constant": False} | more
    start = {"initialAmount": amount, "initialConcentration": concentration}
    return tag("species", id=name, compartment=where, **start, **flags)


def parameter(identifier, value=None, constant=True, **more):
    return tag("parameter", id=identifier, value=value, constant=constant, **more)


def variable(name, value=None):
    return parameter(name, value, constant=False)


def initial(name, formula):
    return tag("initialAssignment", math(formula), symbol=name)


def rule(kind, name, formula):
    return tag(f"{kind}Rule", math(formula), variable=name)


def reaction(name, reactants, products, law, local=(), reversible=False):
    """A participant is a species, or a pair of one and its stoichiometry's number or id."""

    def reference(each):
        which, count = (each, 1) if isinstance(each, str) else each
        own = {"id": count} if isinstance(count, str) else {"stoichiometry": count}
        return tag("speciesReference", species=which, constant="id" not in own, **own)

    values = [tag("localParameter", id=k, value=x) for k, x in dict(local).items()]
    return tag(
        "reaction",
        listed("Reactants", list(map(reference, reactants))),
        listed("Products", list(map(reference, products))),
        tag("kineticLaw", math(law), listed("LocalParameters", values)),
        id=name,
        reversible=reversible,
    )


def event(name, trigger, changes, delay=None, priority=None, early=True, **flags):
    assignments = [tag("eventAssignment", math(x), variable=k) for k, x in changes.items()]
    return tag(
        "event",
        tag("trigger", math(trigger), **{"initialValue": True, "persistent": True} | flags),
        tag("priority", math(priority)) if priority else "",
        tag("delay", math(delay)) if delay else "",
        listed("EventAssignments", assignments),
        id=name,
        useValuesFromTriggerTime=early,
    )


def document(*elements, inside="", after="", packages=""):
    kinds = [_LISTS[each[1:].replace(">", " ").split()[0]] for each in elements]
    lists = (
        listed(name, [each for each, kind in zip(elements, kinds, strict=True) if kind == name])
        for name in dict.fromkeys(_LISTS.values())
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"'
        f" {packages}>\n"
        f'<model id="model">{"".join(lists)}{inside}</model>{after}</sbml>\n'
    )


def line_of(text, part):
    return text.count("\n", 0, text.index(part)) + 1
