"""Solve one differential equation a million times."""
