"""Jump processes: states that stand still between reactions."""
