"""A plan becomes a result: its members are spread over workers, solved and gathered."""
