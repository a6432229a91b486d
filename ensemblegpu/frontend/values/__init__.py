"""Computed numbers, and the state of the reading that they belong to."""
