"""Branches on the state: frozen during a step, located as roots, and slid along."""
