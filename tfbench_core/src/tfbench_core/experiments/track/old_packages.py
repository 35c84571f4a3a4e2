"""The versions that a measurement ran on, and a way to run on earlier ones again."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.planning.options import RunOptions
from tfbench_core.results.history import Packages
from tfbench_core.settings.backends import BACKENDS

_INSTALLABLE = (*BACKENDS, "keras", "numpy")
_VERSION = re.compile(r"\d[\w.+]*")


class PackagesUnavailable(BenchmarkError):
    """Its text is a clause that says why."""


def of(environment: Mapping[str, Any]) -> Packages:
    """Return the versions that may change a job's speed. Python's patch releases are left out."""
    found = {name: str(environment[name]) for name in _INSTALLABLE if environment.get(name)}
    if python := environment.get("python"):
        found["python"] = ".".join(str(python).split(".")[:2])
    return found


@contextmanager
def restored(
    options: RunOptions, old: Packages, new: Packages, python: str | None, timeout: float
) -> Iterator[RunOptions]:
    """Yield options that run on the `old` versions: in `python`, or from a temporary folder."""
    if python:
        yield replace(options, python=python)
        return
    changed = {name: version for name, version in old.items() if new.get(name) != version}
    if "python" in changed or old.keys() != new.keys():
        raise PackagesUnavailable("it takes another interpreter")
    if not all(name in _INSTALLABLE and _VERSION.fullmatch(old[name]) for name in changed):
        raise PackagesUnavailable("its versions are not those of releases")
    # A framework is tied to the versions of its libraries. The rest use those that are installed.
    is_framework = bool(changed.keys() & BACKENDS)
    wanted = {n: old[n] for n in _INSTALLABLE if n in old and _VERSION.fullmatch(old[n])}
    pins = [f"{name}=={version}" for name, version in (wanted if is_framework else changed).items()]
    with Scratch() as folder:
        pip = [sys.executable, "-I", "-m", "pip", f"--python={options.python or sys.executable}"]
        flags = [
            "--only-binary=:all:",
            f"--target={folder / 'packages'}",
            "--no-input",
            "--retries=1",
        ]
        flags += [] if is_framework else ["--no-deps"]
        try:
            subprocess.run(
                [*pip, "install", *flags, *pins],
                capture_output=True,
                check=True,
                timeout=max(1.0, timeout),
            )
        except subprocess.SubprocessError:
            raise PackagesUnavailable(f"pip could not install {' '.join(pins)}") from None
        path = [str(folder / "packages"), {**os.environ, **options.env}.get("PYTHONPATH")]
        yield options.varied({}, {"PYTHONPATH": os.pathsep.join(filter(None, path))}, None)
