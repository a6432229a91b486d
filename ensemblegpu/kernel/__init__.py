"""The solver, written once against the IR builder. `driver` puts the parts together."""
