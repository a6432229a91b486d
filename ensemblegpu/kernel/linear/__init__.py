"""The linear algebra of implicit methods and of algebraic constraints."""
