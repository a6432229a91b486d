"""SBML: the conformance suite, and published models. Neither is part of the project."""
