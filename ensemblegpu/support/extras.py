"""The libraries that the package's extras install."""

from importlib import import_module
from typing import Any


def install_command(extra: str) -> str:
    """It names a path, because the project's name on PyPI would be a stranger's package."""
    return f'pip install ".[{extra}]" in your clone of ensemblegpu'


def optional(module: str, extra: str) -> Any:
    """Import a module that one of the package's extras installs."""
    package = module.partition(".")[0]
    try:
        import_module(package)
    except ImportError as error:
        raise ImportError(
            f"this needs {package}. To install it: {install_command(extra)}", name=package
        ) from error
    return import_module(module)
