"""The packages of an interpreter: what they require, and what a later install has broken."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import Distribution, distributions

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_TENSORFLOW = "tensorflow", "tensorflow-cpu", "tensorflow-tpu", "tensorflow-rocm", "tf-nightly"
_CUDNN = "nvidia-cudnn-cu12", "nvidia-cudnn-cu13"
BUILDS = _TENSORFLOW, _CUDNN, ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino")
"""The packages in each group install the same files, though installers take them for unrelated."""
FRAMEWORKS = frozenset((*_TENSORFLOW, "keras", "tf-keras", "jax", "jaxlib", "torch"))

Installed = Mapping[str, Distribution]


def installed(python: str | None) -> Installed:
    """Return the packages of this interpreter, or else of ours, by their canonical names."""
    found = reversed([*distributions(path=_path(python))])  # The first on the path wins.
    return {canonicalize_name(each.name): each for each in found if each.name}


def needs(package: Distribution, found: Installed) -> Iterator[tuple[Requirement, Distribution]]:
    """Yield each of a package's requirements that is installed, with what is installed."""
    for text in package.requires or ():
        with suppress(InvalidRequirement):
            wanted = Requirement(text)
            name = canonicalize_name(wanted.name)
            extra = "and-cuda" if name in _CUDNN else ""
            if name in found and (not wanted.marker or wanted.marker.evaluate({"extra": extra})):
                yield wanted, found[name]


def problems(python: str | None) -> Iterator[str]:
    """Yield a sentence for each problem in the packages of this interpreter, or else of ours."""
    found = installed(python)
    for name in sorted(FRAMEWORKS & found.keys()):
        for wanted, other in needs(found[name], found):
            if not wanted.specifier.contains(other.version, prereleases=True):
                yield (
                    f"{name} {found[name].version} needs {wanted.name}{wanted.specifier}, but "
                    f"{other.version} is installed. Install a version that fits, or give each "
                    "back end an environment of its own."
                )
    for group in BUILDS:
        if len(builds := [name for name in group if name in found]) > 1:
            yield (
                f"{' and '.join(builds)} overwrite each other's files. Uninstall both, and install "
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
