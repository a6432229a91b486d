"""How to install an extra, for error messages."""


def install_command(extra: str) -> str:
    """It names a path, because the project's name on PyPI would be a stranger's package."""
    return f'pip install ".[{extra}]" in your clone of ensemblegpu'
