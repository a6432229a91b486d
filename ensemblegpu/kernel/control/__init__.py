"""Choosing and judging steps, and the stops that they must land on."""
