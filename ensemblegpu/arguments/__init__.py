"""Checks what users hand over, with its labels and units. Each error names the remedy."""
