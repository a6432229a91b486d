"""The algorithms that several libraries share: lookups, elimination and special functions."""
