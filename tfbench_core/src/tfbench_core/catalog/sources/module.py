"""A module, which runs as under `python -m`. Its selector is `-m pkg.train`."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from tfbench_core.catalog.entries import Entry
from tfbench_core.catalog.sources import script
from tfbench_core.catalog.sources.invocation import Invocation
from tfbench_core.catalog.sources.syntax import ParsedFile
from tfbench_core.contract.errors import UsageError
from tfbench_core.isolation.layout import is_installed

FLAG = "-m"


def name_in(selector: str) -> str | None:
    found = re.fullmatch(rf"{FLAG}\s*(.*)", selector.strip(), re.S)
    return found[1] if found else None


def entries(name: str, invocation: Invocation) -> list[Entry]:
    """Find the module's file without importing its packages, which would run the user's code."""
    if name.endswith(".py") or not all(map(str.isidentifier, name.split("."))):
        raise UsageError(f"{FLAG} takes a module's name, such as pkg.train, and not {name!r}.")
    variable = {**os.environ, **invocation.env}.get("PYTHONPATH", "")
    own = [os.getcwd(), *invocation.python_path, *filter(None, variable.split(os.pathsep))]
    for folder in (Path(each).resolve() for each in (*own, *sys.path)):
        for module in (f"{name}.__main__", name):
            path = folder.joinpath(*module.split(".")).with_suffix(".py")
            if path.is_file():
                beside = [] if is_installed(folder.name) else [str(folder)]
                folders = [os.getcwd(), *beside, *invocation.python_path]
                source = ParsedFile.of_module(path.resolve(), module, folders)
                return script.entries(source, None, invocation, as_module=True)
    raise UsageError(
        f"There is no module {name}, and no package of that name with a __main__.py. Run tfbench "
        f"in the folder where `python -m {name}` works."
    )
