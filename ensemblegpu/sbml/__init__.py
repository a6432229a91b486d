"""Reads SBML into Python, which is then solved like any other model."""

from .model import SBMLModel, read_sbml
