"""Python's builtins and standard library, for computed values."""
