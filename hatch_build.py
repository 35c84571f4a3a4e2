"""Build the suite as one wheel that holds the core and the plugins, each with its own metadata.

A wheel that only depended on them would have to name their folders, which may be gone by the time
that it is installed, as when pip has cached it from a temporary clone.
"""

from __future__ import annotations

import os
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.version import Version

OLDEST_NUMPY = "1.26.4"  # What SciPy needs.


def refuse_to_upgrade_numpy() -> None:
    """pip builds with the interpreter that it installs for, so that one's packages can be seen.

    It would upgrade an older NumPy to the newest, which a TensorFlow of that age cannot load.
    A pin in PIP_CONSTRAINT, as the GitHub action has, prevents that.
    """
    constraints = map(Path, os.environ.get("PIP_CONSTRAINT", "").split())
    if any("numpy==" in file.read_text() for file in constraints if file.is_file()):
        return
    packages = Path(sysconfig.get_path("platlib"))
    for numpy in distributions(name="numpy", path=[str(packages)]):
        if (packages / "tensorflow").is_dir() and Version(numpy.version) < Version(OLDEST_NUMPY):
            sys.exit(
                f"tfbench needs NumPy {OLDEST_NUMPY} or later. pip would replace your "
                f"{numpy.version} with the newest, and break your TensorFlow. First install "
                f"numpy=={OLDEST_NUMPY}. Or install tfbench with pipx or uv tool, and give it this "
                "environment with --python."
            )


class FromTheCore(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        refuse_to_upgrade_numpy()
        with Path(self.root, "tfbench_core", "pyproject.toml").open("rb") as file:
            core = tomllib.load(file)["project"]
        metadata |= {key: core[key] for key in ("dependencies", "optional-dependencies")}
        metadata["version"] = core["version"]
        # pip would take another commit with the same version for one that is installed already.
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "-C", self.root, "rev-parse", "--short=12", "HEAD"]
            commit = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
            metadata["version"] += f".g{commit.stdout.strip()}"


class AllDistributions(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        root, files = Path(self.root), Path(self._scratch.name, "files")
        for project in (root / "tfbench_core", *root.glob("plugins/tfbench_*")):
            builder = WheelBuilder(str(project))
            (wheel,) = builder.build(directory=self._scratch.name, versions=["standard"])
            with ZipFile(wheel) as archive:
                archive.extractall(files)
        # A wheel may have only its own metadata at the top, and installs this folder beside that.
        beside = f"tfbench_suite-{self.metadata.version}.data/purelib/"
        for each in files.iterdir():
            place = beside if each.suffix == ".dist-info" else ""
            build_data["force_include"][str(each)] = place + each.name

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
