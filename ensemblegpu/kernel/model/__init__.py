"""The equations as a kernel evaluates them: the model, its integrals and its sensitivities."""
