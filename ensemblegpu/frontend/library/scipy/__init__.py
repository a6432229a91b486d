"""SciPy, for computed values."""
