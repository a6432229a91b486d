"""Runs a function's syntax tree: its expressions, statements, branches, loops and calls."""
