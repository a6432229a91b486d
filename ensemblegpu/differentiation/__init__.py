"""Gradients of a solve: cotangents, the choice of mode, and pullbacks."""
