"""Where a history is kept: in a folder, or on a git branch that is never checked out."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments.revisions import git
from tfbench_core.experiments.track.branch import Branch
from tfbench_core.results import history
from tfbench_core.results.atomic import write_atomically
from tfbench_core.results.history import Record
from tfbench_core.results.names import SERIES_ENDING

_ON_A_BRANCH = "git:"


class Storage(Protocol):
    """Files are named `SERIES.track/RECORD.json`, and are only ever added."""

    def files(self, series: str | None) -> Iterator[tuple[str, bytes]]:
        """Yield the files of one series, or of all."""

    def add(self, name: str, content: bytes) -> None: ...

    def require_writable(self) -> None: ...


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    def files(self, series: str | None) -> Iterator[tuple[str, bytes]]:
        for folder in [self._path / series] if series else self._all_series():
            for file in folder.glob("[!.]*.json"):
                content = b""  # which is reported as damaged
                with suppress(OSError):
                    content = file.read_bytes()
                yield str(file), content

    def _all_series(self) -> Iterator[Path]:
        if self._path.name.endswith(SERIES_ENDING):
            yield self._path
        for depth in ("", "*/"):
            yield from sorted(self._path.glob(f"{depth}*{SERIES_ENDING}"))

    def add(self, name: str, content: bytes) -> None:
        (self._path / name).parent.mkdir(exist_ok=True)
        write_atomically(self._path / name, content)

    def require_writable(self) -> None:
        if ".git" in self._path.parts:
            raise UsageError(f"--history {self._path} is git's own folder. Try git:speed.")
        try:
            self._path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"--history {self._path} cannot be a folder: {error.strerror}."
            ) from None
        if not os.access(self._path, os.W_OK | os.X_OK):
            raise UsageError(f"--history {self._path} cannot be written to.")


def is_a_branch(where: str) -> bool:
    return where.startswith(_ON_A_BRANCH)


def at(where: str, near: Path) -> Storage:
    """`where` is a folder, or `git:BRANCH` in the repository that holds the folder `near`."""
    if not where.strip():
        raise UsageError("--history is empty. Give a folder, or git:BRANCH.")
    if not is_a_branch(where):
        return Folder(Path(where).expanduser())
    if (origin := git.repository(near)) is None:
        raise UsageError(f"{where} needs a git repository, and {near} is not in one.")
    return Branch(origin, where.removeprefix(_ON_A_BRANCH))


def load(
    storage: Storage, warn: Callable[[str], None], series: str | None = None
) -> dict[str, list[Record]]:
    """Return the records by the folder of their series."""
    found = defaultdict(list)
    for name, content in storage.files(series):
        try:
            record = history.read(name, content)
        except history.Damaged as error:
            warn(str(error))
        else:
            found[os.path.basename(os.path.dirname(name))].append(record)
    return dict(found)
