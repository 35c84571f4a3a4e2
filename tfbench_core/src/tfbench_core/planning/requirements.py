"""The packages of an interpreter: what they require, and what a later install has broken."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import Distribution, distributions

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

CUDNN = "nvidia-cudnn-cu12"
SHARED_FILES = {
    "tensorflow": "tensorflow/__init__.py",
    "onnxruntime": "onnxruntime/__init__.py",
    "ai-edge-litert": "ai_edge_litert/interpreter.py",
    CUDNN: "nvidia/cudnn/lib/libcudnn.so.9",
}
"""Each of these has builds under other names, which all install this file. Installers take those
for unrelated packages, and put one over another."""

Installed = Mapping[str, Distribution]


def installed(python: str | None) -> Installed:
    """Return the packages of this interpreter, or else of ours, by their canonical names."""
    found: dict[str, Distribution] = {}
    for each in distributions(path=_path(python)):
        with suppress(UnicodeDecodeError):  # No installer can read its metadata either.
            found.setdefault(canonicalize_name(each.name or ""), each)
    return found


def builds(package: str, found: Installed) -> list[str]:
    """Return the installed builds of one of SHARED_FILES, whatever their names."""
    entry = f"\n{SHARED_FILES[package]},"
    return [name for name in sorted(found) if entry in f"\n{found[name].read_text('RECORD')}"]


def frameworks(found: Installed) -> list[str]:
    others = ("keras", "tf-keras", "jax", "jaxlib", "torch")
    return [*builds("tensorflow", found), *(name for name in others if name in found)]


def needs(package: Distribution, found: Installed) -> Iterator[tuple[Requirement, str | None]]:
    """Yield each of a package's requirements, with the installed version if that breaks it."""
    for text in package.requires or ():
        with suppress(InvalidRequirement):
            wanted = Requirement(text)
            name = canonicalize_name(wanted.name)
            extra = "and-cuda" if name.startswith("nvidia-cudnn") else ""
            if not wanted.marker or wanted.marker.evaluate({"extra": extra}):
                version = found[name].version if name in found else None
                fits = version is None or wanted.specifier.contains(version, prereleases=True)
                yield wanted, None if fits else version


def problems(python: str | None) -> Iterator[str]:
    """Yield a sentence for each problem in the packages of this interpreter, or else of ours."""
    found = installed(python)
    for name in frameworks(found):
        for wanted, misfit in needs(found[name], found):
            if misfit:
                yield (
                    f"{name} {found[name].version} needs {wanted.name}{wanted.specifier}, but "
                    f"{misfit} is installed. Install a version that fits, or give each back end "
                    "an environment of its own."
                )
    for package in SHARED_FILES:
        if len(names := builds(package, found)) > 1:
            yield (
                f"{' and '.join(names)} overwrite each other's files. Uninstall both, and install "
                "the one that you use."
            )


def _path(python: str | None) -> list[str]:
    if python:
        with suppress(OSError, subprocess.SubprocessError):
            command = [python, "-P", "-c", "import sys; print(*sys.path, sep='\\n')"]
            return subprocess.run(
                command, capture_output=True, text=True, timeout=60
            ).stdout.splitlines()
    return sys.path
