"""Arrays of computed numbers: making, indexing and laying them out."""
