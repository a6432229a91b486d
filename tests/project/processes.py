"""Running Python in a process of its own, as a user would."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd, **environment):
    """The command's output. A failure shows all that it printed."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=540,
    )
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def python(*arguments, cwd, path=ROOT, **environment):
    """Run Python with `path` ahead of what is installed, and with no screen."""
    search = os.pathsep.join(filter(None, [str(path), os.environ.get("PYTHONPATH")]))
    return run(
        sys.executable, *arguments, cwd=cwd, PYTHONPATH=search, MPLBACKEND="Agg", **environment
    )


def skip_without(package):
    """Unlike `importorskip`, this does not spend seconds on importing it here."""
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}")
