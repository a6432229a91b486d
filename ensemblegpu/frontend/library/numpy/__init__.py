"""NumPy, for computed values."""
