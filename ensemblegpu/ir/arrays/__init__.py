"""Passes and algorithms over arrays, whose operations `core.structure` defines."""
