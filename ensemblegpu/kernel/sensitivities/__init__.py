"""How sensitivities change at moments that move with the inputs."""
