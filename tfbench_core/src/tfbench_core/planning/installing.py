"""Add tfbench's extras to an environment without changing the frameworks in it.

Left alone, pip takes a new package's latest release and upgrades NumPy or protobuf to suit it,
whatever the installed TensorFlow allows. Constraints make it take an older release instead.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import metadata, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from tfbench_core.contract.errors import BenchmarkError, UsageError, did_you_mean
from tfbench_core.planning import requirements
from tfbench_core.planning.requirements import BUILDS, FRAMEWORKS, Installed

_CORE = "tfbench-core"
_MOST_SECONDS = 3600


def extras() -> list[str]:
    return sorted(metadata(_CORE).get_all("Provides-Extra", ()))


def install(names: Sequence[str], python: str | None) -> list[str]:
    """Install the extras for this interpreter, or else for ours. Return what the user must know."""
    before = requirements.installed(python)
    others = _other_builds(before)
    packages = [each for name in names for each in _packages(name)]
    wanted = list(dict.fromkeys(str(each) for each in packages if each.name not in others))
    if wanted:
        constraints = [*_held(before), *(f"{name}<0" for name in others)]
        _run_installer(python or sys.executable, wanted, constraints, has_pip="pip" in before)
    after = requirements.installed(python)
    changed = [
        f"{name} {each.version}"
        for name, each in sorted(after.items())
        if name not in before or before[name].version != each.version
    ]
    left_out = [
        f"{name} was left out, because it would overwrite your {others[name]}."
        for name in dict.fromkeys(each.name for each in packages if each.name in others)
    ]
    return [f"Installed {', '.join(changed)}." if changed else "Nothing was installed.", *left_out]


def _packages(extra: str) -> Iterator[Requirement]:
    if extra not in extras():
        raise UsageError(
            f"tfbench has no extra {extra!r}.{did_you_mean(extra, extras())} "
            f"The extras are {', '.join(extras())}."
        )
    for wanted in map(Requirement, requires(_CORE) or ()):
        if wanted.marker and wanted.marker.evaluate({"extra": extra}):
            wanted.marker = None
            yield wanted


def _other_builds(found: Installed) -> dict[str, str]:
    """Map each package that would overwrite an installed one to that one."""
    return {
        name: own
        for group in BUILDS
        for own in found.keys() & group
        for name in group
        if name not in found
    }


def _held(found: Installed) -> Iterator[str]:
    """Yield constraints. Beside a framework nothing may change, since the job's speed might.

    With no framework, the first one may move what is there, as far as the other packages allow.
    """
    for name, package in found.items():
        if FRAMEWORKS.isdisjoint(found):
            for wanted, other in requirements.needs(package, found):
                if wanted.specifier.contains(other.version, prereleases=True):
                    yield f"{wanted.name}{wanted.specifier}"
        else:
            with suppress(InvalidVersion):
                yield f"{name}=={Version(package.version)}"


def _run_installer(
    python: str, wanted: Sequence[str], constraints: Sequence[str], *, has_pip: bool
) -> None:
    if has_pip:
        installer = [python, "-P", "-m", "pip", "install"]
    elif uv := shutil.which("uv"):
        installer = [uv, "pip", "install", f"--python={python}"]
    else:
        raise BenchmarkError(
            f"{python} has no pip, and uv is not on the path. Run `{python} -m ensurepip` first."
        )
    with tempfile.TemporaryDirectory() as folder:
        held = Path(folder, "constraints.txt")
        held.write_text("\n".join(constraints))
        command = [*installer, "--only-binary=:all:", "--constraint", str(held), *wanted]
        try:
            subprocess.run(command, stdout=sys.stderr, check=True, timeout=_MOST_SECONDS)
        except subprocess.SubprocessError:
            raise BenchmarkError(
                f"Could not add {', '.join(wanted)} while keeping the packages of {python} as they "
                "are. The installer's reason is above. If it is a conflict, upgrade the package "
                "that it names, or give --python an environment of its own."
            ) from None
