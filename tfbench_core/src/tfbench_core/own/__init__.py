"""Selectors that name the user's own code instead of a registered scenario.

Nothing here imports that code: it is read as text, or surveyed in a process of its own.
"""

from __future__ import annotations

import os
import re
from pathlib import Path

from tfbench_core.catalog import Entry
from tfbench_core.errors import UsageError, did_you_mean
from tfbench_core.own import classes, files, saved
from tfbench_core.own.source import Source

_FILE = re.compile(r"(?P<path>.+?\.(?:py|keras|h5|hdf5|ipynb))(?::(?P<name>.*))?")
_CONVERT = {
    ".h5": "Keras has no safe mode for it. Save the model as .keras, or load it in a bench.py",
    ".ipynb": "Put build_model in a .py file, for example with %%writefile bench.py",
}


def resolve(selector: str, calling: classes.Calling | None = None) -> list[Entry]:
    """The entries for a selector, or [] when it names nothing of the user's."""
    calling = calling or classes.Calling()
    match = _FILE.fullmatch(selector)
    if match is None:
        return classes.from_dotted(selector, calling)
    given, name = Path(os.path.expanduser(match["path"])), match["name"]
    if not given.is_file():
        siblings = [str(each) for each in given.parent.glob(f"*{given.suffix}") if each.is_file()]
        raise UsageError(f"There is no file {given}.{did_you_mean(str(given), siblings)}")
    path = given.resolve()
    if fix := _CONVERT.get(given.suffix.replace("hdf5", "h5")):
        raise UsageError(f"tfbench does not run {given}. {fix}.")
    if given.suffix == ".keras":
        return saved.entries(path, given.stem, name)
    source = Source.read(path, calling.python_path)
    if classes.is_meant(source, name):
        return classes.from_file(source, name, calling)
    return files.entries(source, name)
