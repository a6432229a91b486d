"""Forward and reverse derivatives of IR functions."""
