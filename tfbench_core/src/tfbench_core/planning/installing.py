"""Add tfbench's extras to an environment without changing the frameworks in it.

Left alone, pip takes a new package's latest release and upgrades NumPy or protobuf to suit it,
whatever the installed TensorFlow allows. Constraints make it take an older release instead.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import metadata, requires
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from tfbench_core.contract.errors import BenchmarkError, UsageError, did_you_mean
from tfbench_core.planning import requirements
from tfbench_core.planning.requirements import CUDNN, SHARED_FILES, Installed

_CORE = "tfbench-core"
_MOST_SECONDS = 3600
# The user's own settings of these would make pip replace packages that are held.
_PIP_KEEPS_PACKAGES = {"PIP_IGNORE_INSTALLED": "0", "PIP_FORCE_REINSTALL": "0"}


def install(extras: Sequence[str], python: str | None) -> list[str]:
    """Install the extras for this interpreter, or else for ours. Return what the user must know."""
    packages = [each for extra in extras for each in _packages(extra)]
    before, interpreter = requirements.installed(python), python or sys.executable
    versions = {name: each.version for name, each in before.items()}  # An upgrade deletes these.
    others = {
        name: found[0]
        for name in SHARED_FILES
        if name not in before and (found := requirements.builds(name, before))
    }
    if "gpu" in extras:
        _require_room_for_cuda(others)
    if wanted := [each for each in packages if each.name not in others]:
        adds_tensorflow = "tensorflow" in {each.name for each in wanted} - before.keys()
        constraints = [*_held(before, adds_tensorflow), *(f"{name}<0" for name in others)]
        _run_installer(interpreter, wanted, constraints, has_pip="pip" in before)
    after = requirements.installed(python)
    if missing := [each.name for each in wanted if each.name not in after]:
        raise BenchmarkError(
            f"The installer has put {missing[0]} where {interpreter} does not look. Unset pip's "
            "target, prefix or root, such as PIP_TARGET, and run this again."
        )
    changed = [
        f"{name} {each.version}"
        for name, each in sorted(after.items())
        if versions.get(name) != each.version
    ]
    left_out = [
        f"{name} was left out, because it would overwrite your {others[name]}."
        for name in dict.fromkeys(each.name for each in packages if each.name in others)
    ]
    return [f"Installed {', '.join(changed)}." if changed else "Nothing was installed.", *left_out]


def _packages(extra: str) -> Iterator[Requirement]:
    known = sorted(metadata(_CORE).get_all("Provides-Extra", ()))
    if extra not in known:
        raise UsageError(
            f"tfbench has no extra {extra!r}.{did_you_mean(extra, known)} "
            f"The extras are {', '.join(known)}."
        )
    for wanted in map(Requirement, requires(_CORE) or ()):
        if wanted.marker and wanted.marker.evaluate({"extra": extra}):
            wanted.marker = None
            yield wanted


def _require_room_for_cuda(others: dict[str, str]) -> None:
    if own := others.get("tensorflow"):
        raise BenchmarkError(
            f"The CUDA libraries are for the build named tensorflow, which would overwrite your "
            f"{own}. Uninstall {own} first, or give --python another environment."
        )
    if own := others.get(CUDNN):
        raise BenchmarkError(
            f"TensorFlow's cuDNN would overwrite your {own}, which another framework uses. Give "
            "--python an environment for TensorFlow alone."
        )


def _held(found: Installed, adds_tensorflow: bool) -> Iterator[str]:
    """Yield constraints that keep what the packages require of each other, and their versions.

    Beside a framework no version may change, since the job's speed might. Only a first TensorFlow
    may move libraries such as NumPy, because it takes few releases of them.
    """
    frameworks = requirements.frameworks(found)
    for name, package in found.items():
        for wanted, misfit in requirements.needs(package, found):
            if wanted.specifier and not misfit:
                yield f"{wanted.name}{wanted.specifier}"
        if name in frameworks or (frameworks and not adds_tensorflow):
            with suppress(InvalidRequirement):
                yield str(Requirement(f"{name}=={package.version}"))


def _run_installer(
    python: str, wanted: Sequence[Requirement], constraints: Sequence[str], *, has_pip: bool
) -> None:
    if has_pip:
        installer = [python, "-P", "-m", "pip", "install"]
    elif uv := shutil.which("uv"):
        # A flag would take the place of this variable.
        own = [f"--constraint={file}" for file in os.environ.get("UV_CONSTRAINT", "").split()]
        installer = [uv, "pip", "install", f"--python={python}", *own]
    else:
        raise BenchmarkError(
            f"{python} has no pip, and uv is not on the path. If it is a Python interpreter, run "
            f"`{shlex.quote(python)} -m ensurepip` first."
        )
    names = list(dict.fromkeys(map(str, wanted)))
    with tempfile.TemporaryDirectory() as folder:
        held = Path(folder, "constraints.txt")
        held.write_text("\n".join(dict.fromkeys(constraints)))
        try:
            subprocess.run(
                [*installer, "--only-binary=:all:", "--constraint", str(held), *names],
                env=os.environ | _PIP_KEEPS_PACKAGES,
                stdout=sys.stderr,
                check=True,
                timeout=_MOST_SECONDS,
            )
        except subprocess.SubprocessError:
            raise BenchmarkError(
                f"Could not add {', '.join(names)} while keeping the packages of {python} as they "
                "are. See the installer's output above. If it reached its package index, no "
                "release fits: change the installed package that it names yourself, or give "
                "--python another environment."
            ) from None
