"""Keep what a trial preprocessed before it trained, for later trials of the very same code."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from tfbench_core.contract.events import SetUp
from tfbench_core.isolation.layout import CLOCK_LAG, ancestors, is_within, is_within_any
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.isolation.views import View

# Below both of these, a file that nothing read back is more likely a marker than a cache.
_LEAST_BYTES, _LEAST_SECONDS = 2**16, 0.1


class Written:
    """What a trial wrote, by real path. A file is `finished` if it was closed before training."""

    def __init__(self, view: View, set_up: SetUp, started: float) -> None:
        self.finished: dict[str, str] = {}
        """The finished files, each with the place where it is kept."""
        self.status: dict[str, os.stat_result] = {}
        self.supplied: dict[str, os.stat_result] = {}
        """The files that it got from an earlier trial, and still has."""
        still_open = {tuple(each) for each in set_up.open_files}
        for path, kept, status in view.private_files():
            if path in view.layout.linked:
                self.supplied[path] = status
            elif status.st_ctime >= started and "/__pycache__/" not in path:
                self.status[path] = status
                is_open = (status.st_size, status.st_mtime_ns) in still_open
                is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
                if is_file and status.st_ctime < set_up.time and not is_open:
                    self.finished[path] = kept

    @property
    def unfinished(self) -> set[str]:
        return self.status.keys() - self.finished.keys()


@dataclass
class _Kept:
    scratch: Scratch = field(default_factory=Scratch)
    files: dict[str, str] = field(default_factory=dict)
    versions: dict[str, tuple[int, int]] = field(default_factory=dict)
    guarded: list[str] = field(default_factory=list)
    """The paths whose presence makes the user's own code take another branch."""


class Caches:
    """One command's memory of the caches that the user's code builds.

    `hidden` are real ones that other code may have built, so that no trial may read them. `doubted`
    has the reason for each that could not be ruled out, and `examined` all that were looked into.
    """

    def __init__(self) -> None:
        self.hidden: set[str] = set()
        self.doubted: dict[str, str] = {}
        self.examined: set[str] = set()
        self._kept: dict[Hashable, _Kept | None] = {}

    def supply(self, code: Hashable) -> dict[str, str]:
        """Return the files for a trial, each with the place where it is kept."""
        kept = self._kept.get(code)
        for file in kept.files.values() if kept else ():
            # A time of access that is zero shows later that the file was not read.
            os.utime(file, ns=(0, os.lstat(file).st_mtime_ns), follow_symlinks=False)
        return {**kept.files} if kept else {}

    def give_up(self, code: Hashable) -> None:
        """Stop handing caches on, so that each later trial of this code builds its own."""
        self._kept[code] = None

    def confirm(self, code: Hashable, written: Written) -> bool:
        """Whether a trial used what it was given as a cache, and so ran as a first trial would."""
        kept = self._kept.get(code)
        if kept is None:
            return False
        intact = {p for p, s in written.supplied.items() if _version(s) == kept.versions.get(p)}
        changed = kept.files.keys() - intact
        read = {path for path, file in kept.files.items() if os.lstat(file).st_atime}
        cannot_tell = os.statvfs(kept.scratch.path).f_flag & getattr(os, "ST_NOATIME", 0)
        is_state = any(path in read or is_within_any(path, kept.guarded) for path in changed)
        is_a_marker = kept.guarded and not (read or cannot_tell)
        if is_state or is_a_marker:
            self.give_up(code)
            return False
        kept.files = {path: kept.files[path] for path in intact & kept.files.keys()}
        return True

    def keep(
        self,
        code: Hashable,
        written: Written,
        set_up: SetUp,
        view: View,
        real: Callable[[str], str],
    ) -> None:
        """Keep the caches of the first trial of this code that has built some."""
        if code in self._kept:
            return
        appended = set(map(real, set_up.appended))
        new = {
            path: kept
            for path, kept in written.finished.items()
            if path not in appended and _was_missing(path, view) and os.path.lexists(kept)
        }
        built = _built(written, new, set_up, real)
        if not built:
            return
        began = min(built.values()) - CLOCK_LAG
        ended = max(written.status[p].st_ctime for p in new if is_within_any(p, built))
        others = (s for p, s in written.status.items() if p not in new and p not in appended)
        if any(began <= status.st_ctime <= ended for status in others):
            return  # Building it also changed files that cannot be handed on.
        kept = self._kept[code] = _Kept(
            guarded=[p for p in map(real, set_up.guarded) if p in built]
        )
        try:
            for number, path in enumerate(p for p in new if written.status[p].st_ctime >= began):
                kept.files[path] = shutil.move(new[path], f"{kept.scratch.path}/{number}")
                kept.versions[path] = _version(os.lstat(kept.files[path]))
        except OSError:  # The disk is full.
            self.give_up(code)


def _built(
    written: Written, new: Mapping[str, str], set_up: SetUp, real: Callable[[str], str]
) -> dict[str, float]:
    """The paths that were missing and were then completed, each with the time of the miss."""
    read_back, unfinished = set(map(real, set_up.read_back)), written.unfinished
    missed = {real(path): time for path, time in set_up.missed.items()}
    contents: dict[str, list[str]] = {}
    for file in new:
        for path in (file, *ancestors(file)):
            if path in missed:
                contents.setdefault(path, []).append(file)
    found = {}
    for path, files in contents.items():
        size = sum(written.status[file].st_size for file in files)
        took_long = path in new and written.status[path].st_ctime - missed[path] > _LEAST_SECONDS
        is_worth_it = took_long or size >= _LEAST_BYTES or not read_back.isdisjoint(files)
        if is_worth_it and not any(is_within(each, path) for each in unfinished):
            found[path] = missed[path]
    return found


def _was_missing(path: str, view: View) -> bool:
    return not os.path.lexists(path) or is_within_any(path, view.layout.hidden)


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
