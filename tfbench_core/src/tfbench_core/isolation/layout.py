"""What a private view shows, and where its process may really write."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field

KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
SHARED_MEMORY = "/dev/shm"
CLOCK_LAG = 0.02
"""Seconds by which a file's times may be early, since their clock ticks only now and then."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Every path is absolute and real, so no folder on the way is a symbolic link."""

    cwd: str
    project: list[str] = field(default_factory=list)
    """The folders of the user's code."""
    named: list[str] = field(default_factory=list)
    """Other places that it is likely to write to, such as those in its arguments."""
    writable: list[str] = field(default_factory=list)
    """The user's files and folders that it may really change. They exist."""
    own: list[str] = field(default_factory=list)
    """tfbench's folders that the worker writes to. The user's code does not come across them."""
    hidden: list[str] = field(default_factory=list)
    copied: dict[str, str] = field(default_factory=dict)
    """Files that the view has in another version, each with the file to copy it from."""
    linked: dict[str, str] = field(default_factory=dict)
    """The same for files of tfbench's that are too large or too many to copy."""
    offline: bool = False
    shares_memory: bool = False
    """Whether it talks to other workers through files in /dev/shm."""

    def supply(self, path: str, target: str) -> None:
        """Create `target` as the view's version of a path that is copied or linked."""
        if path in self.linked:
            try:
                os.link(self.linked[path], target, follow_symlinks=False)
                return
            except OSError:  # The two are on different disks, or the disk has no hard links.
                pass
        shutil.copy2(self.copied.get(path) or self.linked[path], target, follow_symlinks=False)


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies in it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_within_any(path: str, folders: Iterable[str]) -> bool:
    if isinstance(folders, set | dict):  # These may hold a whole dataset's files.
        return any(each in folders for each in ("/", *ancestors(path), path))
    return any(is_within(path, folder) for folder in folders)


def outermost(paths: Iterable[str]) -> list[str]:
    """Return the paths that are not inside another of them."""
    found: list[str] = []
    for path in sorted(set(paths), key=lambda path: path.split("/")):
        if not (found and is_within(path, found[-1])):
            found.append(path)
    return found


def ancestors(path: str) -> list[str]:
    """The folders that hold `path`, from the top down, without the root."""
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in range(2, len(parts))]


def is_folder(path: str) -> bool:
    """Whether it is a folder itself, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path: str) -> None:
    """Delete a file, a link, or a folder with all that is in it."""
    (shutil.rmtree if is_folder(path) else os.unlink)(path)


def is_installed(path: str) -> bool:
    """Whether it is, or lies in, a folder of installed packages, and so is not the user's code."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split("/"))


def is_environment(folder: str) -> bool:
    """Whether it is a virtual environment, of Python's or of conda's."""
    return any(os.path.exists(f"{folder}/{name}") for name in ("pyvenv.cfg", "conda-meta"))
