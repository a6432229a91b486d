"""Delay equations: models that read the states that the member has had."""
