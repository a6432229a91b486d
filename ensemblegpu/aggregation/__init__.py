"""Statistics of columns of numbers that arrive in batches, and that merge in any grouping."""
