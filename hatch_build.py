"""Build the suite as one wheel that holds the core and the plugins, each with its own metadata.

A wheel that only depended on them would have to name their folders, which may be gone by the time
that it is installed, as when pip has cached it from a temporary clone.
"""

from __future__ import annotations

import tempfile
import tomllib
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.builders.wheel import WheelBuilder
from hatchling.metadata.plugin.interface import MetadataHookInterface


class CoreRequirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        with Path(self.root, "tfbench_core", "pyproject.toml").open("rb") as file:
            core = tomllib.load(file)["project"]
        metadata |= {key: core[key] for key in ("dependencies", "optional-dependencies")}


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
