"""A model's run-time inputs: their names, and the buffers that hold their numbers."""
