"""Numerical routines that a model may call: tables, linear algebra and special functions."""
