"""Private temporary folders. The next run removes those that `kill -9` has left behind."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_PREFIX = "tfbench-"
_LOCK = ".tfbench-lock"


class Scratch:
    """A folder that only this user can read. It lasts until `close`, or until it is collected."""

    def __init__(self) -> None:
        remove_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_base())).resolve()
        # The lock gets its name once it is held, so that no other run takes it for abandoned.
        descriptor, unnamed = tempfile.mkstemp(dir=self.path)
        with suppress(OSError):  # On a file system without locks, nobody will remove it.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.rename(unnamed, self.path / _LOCK)
        self.close = weakref.finalize(self, _release, self.path, descriptor, os.getpid())

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def remove_abandoned() -> None:
    for base in _bases():
        for lock in Path(base).glob(f"{_PREFIX}*/{_LOCK}"):
            with suppress(OSError), lock.open("r+") as file:
                if lock.parent.lstat().st_uid == os.geteuid() and not lock.parent.is_symlink():
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(lock.parent)


def files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each file and link below a folder, with its status. Links are not followed."""
    pending = [folder]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
                else:
                    with suppress(FileNotFoundError):
                        yield entry.path, entry.stat(follow_symlinks=False)


def _bases() -> list[str]:
    chosen = os.environ.get("TMPDIR") or not os.access("/var/tmp", os.W_OK)
    return [tempfile.gettempdir()] if chosen else [tempfile.gettempdir(), "/var/tmp"]


def _base() -> str:
    """/tmp is often in memory, so a place on the project's own disk is preferred."""
    disk = os.stat(".").st_dev
    return min(_bases(), key=lambda base: os.stat(base).st_dev != disk)


def _release(folder: Path, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:  # A fork of the caller's must not remove it on its way out.
        _remove(folder)
    os.close(descriptor)


def _remove(folder: Path) -> None:
    """The lock goes last, so that a removal which is cut short is finished by the next run."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if stat.S_ISDIR(entry.lstat().st_mode):
                shutil.rmtree(entry, ignore_errors=True)
                if entry.exists():
                    _unlock_folders(str(entry))
                    shutil.rmtree(entry)
        shutil.rmtree(folder)


def _unlock_folders(folder: str) -> None:
    os.chmod(folder, stat.S_IRWXU)
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            _unlock_folders(entry.path)
