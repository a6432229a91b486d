"""Scalar values with structured control flow: how they are built, rewritten, run and shown."""
