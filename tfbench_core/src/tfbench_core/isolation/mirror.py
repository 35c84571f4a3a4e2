"""The private tree of the way `copy`. It shows the whole file system, mostly through links.

`/data/x` appears at `ROOT/data/x`. The project's code and small folders are copied at once. All
else is a symbolic link to the real thing, until a write needs a private version of it.
"""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import stat
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from tfbench_core.isolation import libc
from tfbench_core.isolation.layout import (
    KERNEL_FOLDERS,
    Layout,
    is_environment,
    is_folder,
    is_within,
    is_within_any,
    outermost,
    remove,
)
from tfbench_core.results.names import RUN_FILE

_SMALL_FILE = 2**18
_SMALL_FOLDER = 200  # entries, at any depth
_MOST_COPIES, _MOST_ENTRIES = 500, 3000
_MOST_LINKS = 40
_COPY_SECONDS = 3600
_RENAME_EXCHANGE = 2
_CAN_CLONE = sys.platform == "darwin"


class Mirror:
    """`has_room` is asked before a large file is copied, with its bytes."""

    def __init__(self, root: str, layout: Layout, has_room: Callable[[int], bool]) -> None:
        self.root, self._layout, self._has_room = root, layout, has_room
        self._copies, self._entries = _MOST_COPIES, _MOST_ENTRIES

    def build(self) -> None:
        layout = self._layout
        os.mkdir(self.root)
        self._link_entries("/", self.root)
        for path in outermost(layout.hidden):
            with suppress(FileNotFoundError, NotADirectoryError):
                self._remove(self.resolve(self.root + path, follow=False))
        for path in {**layout.copied, **layout.linked}:
            private = self.resolve(self.root + path, follow=False)
            if is_within(private, self.root):
                os.makedirs(os.path.dirname(private), exist_ok=True)
                self._remove(private)
                layout.supply(path, private)
        folders = [self.resolve(self.root + each) for each in (*layout.project, layout.cwd)]
        self._copy_small_things([each for each in folders if is_within(each, self.root)])
        for path in layout.named:
            # Tools treat a link to a folder unlike a folder. A file is copied if it is written.
            self.resolve(self.root + path, follow=_CAN_CLONE or _survey(path)[0])

    def resolve(self, path: str, *, follow: bool = True, empty: bool = False, pid: int = 0) -> str:
        """Where a write to `path` lands, after all on its way in the mirror has been made private.

        The answer lies outside the mirror for a real path, and for one that may really be written.
        With `empty`, the file is about to lose its content. `pid` is who /proc/self means.
        """
        pending, here, links = deque(path.split("/")), "/", 0
        while pending:
            name = pending.popleft()
            if name in ("", ".", ".."):
                here = os.path.dirname(here) if name == ".." else here
                continue
            step = os.path.join(here, str(pid) if (here, name) == ("/proc", "self") else name)
            target = _read_link(step)
            is_last = not any(pending)
            is_followed = follow or not is_last or target in self._layout.writable
            if target is None or not is_followed:
                here = step
            elif self._is_borrowed(step, target):
                self._make_private(step, target, empty=empty and is_last)
                here = step
            elif (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            else:
                pending.extendleft(reversed(target.split("/")))
                here = "/" if target.startswith("/") else here
        return here

    def open_subfolders(self, folder: str) -> None:
        """Make its subfolders private, since a walk through it would skip links to folders."""
        for entry in list(os.scandir(folder)):
            if entry.is_symlink() and entry.is_dir():
                target = os.readlink(entry.path)
                if self._is_borrowed(entry.path, target):
                    self._make_private(entry.path, target)

    def _is_borrowed(self, link: str, target: str) -> bool:
        """Whether it is a link of the mirror's to a real file or folder that must not change."""
        if not (is_within(link, self.root) and target.startswith("/")):
            return False
        if is_within_any(target, (self.root, *KERNEL_FOLDERS, *self._layout.writable)):
            return False
        return os.path.isfile(target) or os.path.isdir(target)

    def _make_private(self, link: str, real: str, *, empty: bool = False) -> None:
        """Replace a link with a copy atomically, since the input may be reading through it."""
        private = f"{os.path.dirname(self.root)}/{secrets.token_hex(8)}"
        if os.path.isdir(real):
            os.mkdir(private)
            self._link_entries(real, private)
            _copy_times(real, private)
            if sys.platform == "linux":
                at = libc.AT_FDCWD
                with suppress(OSError):  # Not every file system can exchange two names.
                    libc.call("renameat2", at, private, at, link, _RENAME_EXCHANGE)
                    os.unlink(private)
                    return
            os.unlink(link)
        elif empty:
            os.mknod(private, stat.S_IMODE(os.stat(real).st_mode))
        else:
            self._copy(real, private)
        os.rename(private, link)

    def _link_entries(self, real: str, private: str) -> None:
        try:
            entries = list(os.scandir(real))
        except PermissionError:  # It cannot be listed, so link the entries that are known.
            layout = self._layout
            known = (layout.cwd, *layout.project, *layout.named, *layout.writable, sys.prefix)
            below = (os.path.relpath(each, real) for each in known if is_within(each, real))
            for name in {each.partition("/")[0] for each in below} - {"."}:
                os.symlink(os.path.join(real, name), f"{private}/{name}")
            return
        for entry in entries:
            if entry.path == os.path.dirname(self.root):
                continue
            target = (entry.is_symlink() and _read_link(entry.path)) or entry.path
            if entry.is_symlink() and target.startswith("/"):
                target = self.root + target
            if entry.name == "HEAD" and entry.is_file(follow_symlinks=False):
                shutil.copy2(entry.path, private)  # Git refuses a repository whose HEAD is a link.
            else:
                os.symlink(target, f"{private}/{entry.name}")

    def _copy(self, real: str, private: str) -> None:
        status = os.stat(real)
        if status.st_size <= _SMALL_FILE:
            shutil.copy2(real, private)
            return
        if not (_CAN_CLONE or self._has_room(512 * status.st_blocks)):
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        # Unlike Python, cp keeps a sparse file sparse, and clones where the disk can.
        how = "-c" if _CAN_CLONE else "--reflink=auto"
        done = subprocess.run(
            ["cp", how, "--", real, private], capture_output=True, timeout=_COPY_SECONDS
        )
        if done.returncode:
            raise OSError(errno.EIO, os.fsdecode(done.stderr).strip())
        shutil.copystat(real, private)

    def _copy_small_things(self, folders: list[str]) -> None:
        """Code is copied because `Path(__file__).resolve()` must not lead out of the mirror."""
        pending, seen = deque(folders), set()
        while pending and self._entries > 0:
            if (folder := pending.popleft()) in seen or not os.path.isdir(folder):
                continue
            seen.add(folder)
            entries = list(os.scandir(folder))
            self._entries -= len(entries)
            for entry in entries:
                target = _read_link(entry.path) if entry.is_symlink() else None
                if target and self._is_borrowed(entry.path, target) and self._is_wanted(target):
                    with suppress(OSError):  # What cannot be read stays a link.
                        self._make_private(entry.path, target)
                if is_folder(entry.path) and entry.name != ".git":
                    pending.append(entry.path)
            with suppress(OSError):  # The folder is only in the view.
                _copy_times(folder.removeprefix(self.root), folder)

    def _is_wanted(self, real: str) -> bool:
        if os.path.isdir(real):
            if is_environment(real) or os.path.exists(f"{real}/{RUN_FILE}"):
                return False
            is_small, has_code = _survey(real)
            return (self._entries > 0 and is_small) or has_code or real.endswith("/.git")
        if real.endswith(".py") or _CAN_CLONE:
            return True
        self._copies -= 1
        return self._copies >= 0 and os.path.getsize(real) <= _SMALL_FILE

    def _remove(self, private: str) -> None:
        if is_within(private, self.root) and os.path.lexists(private):
            remove(private)


def _survey(folder: str) -> tuple[bool, bool]:
    """Whether it is a folder of few entries, and whether there is Python among the first."""
    pending, left, has_code = deque([folder]), _SMALL_FOLDER, False
    while pending and left > 0:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in islice(entries, left):
                left -= 1
                has_code = has_code or entry.name.endswith(".py")
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
    return left > 0 and os.path.isdir(folder), has_code


def _copy_times(real: str, private: str) -> None:
    status = os.stat(real)
    os.utime(private, ns=(status.st_atime_ns, status.st_mtime_ns))


def _read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None
