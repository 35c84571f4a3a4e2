"""Find what a later install has broken in the frameworks' own requirements."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import distributions

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_FRAMEWORKS = re.compile(r"tensorflow(-cpu|-tpu|-rocm)?|(tf-)?keras|jax(lib)?|torch")
# The builds of each of these install the same files.
_BUILDS = re.compile(r"tensorflow(-cpu|-tpu|-rocm)?"), re.compile(r"onnxruntime(-gpu|-openvino)?")
_OF_CUDNN = re.compile(r"nvidia-cudnn(-cu\d+)?")


def problems(python: str | None) -> Iterator[str]:
    """Yield a sentence for each problem in the packages of this interpreter, or else of ours."""
    found = {
        canonicalize_name(d.name or ""): d for d in reversed([*distributions(path=_path(python))])
    }
    for name, own in found.items():
        for text in own.requires or () if _FRAMEWORKS.fullmatch(name) else ():
            with suppress(InvalidRequirement):
                wanted = Requirement(text)
                other = found.get(canonicalize_name(wanted.name))
                extra = "and-cuda" if _OF_CUDNN.fullmatch(wanted.name) else ""
                applies = not wanted.marker or wanted.marker.evaluate({"extra": extra})
                if other and applies and not wanted.specifier.contains(other.version, True):
                    yield (
                        f"{name} {own.version} needs {wanted.name}{wanted.specifier}, but "
                        f"{other.version} is installed. Install a version that fits, or give each "
                        "back end an environment of its own."
                    )
    for pattern in _BUILDS:
        if len(builds := sorted(filter(pattern.fullmatch, found))) > 1:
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
