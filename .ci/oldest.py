"""Prints the oldest declared version of each dependency, and of each of the extras named."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[1:]]
for group in (project["dependencies"], *extras):
    for requirement in group:
        print(requirement.replace(">=", "=="))
