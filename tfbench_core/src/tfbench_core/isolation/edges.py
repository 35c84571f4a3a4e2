"""Make the calls that the kernel refuses only because of a view, so that scripts run unchanged.

A path of `--allow-write` cannot be removed or replaced, since its folder is protected. Nothing can
be renamed from one mount to another, and an overlay cannot rename a folder of its lower layer.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Sequence

from tfbench_core.isolation.layout import is_folder, remove
from tfbench_core.isolation.seccomp import Call


class Edges:
    def __init__(self, writable: Sequence[str]) -> None:
        self._writable = set(writable)
        self._removed: set[str] = set()

    def answer(self, call: Call, paths: Sequence[str]) -> int | None:
        """Carry out a call on a writable path itself. It is emptied, and not removed."""
        path = paths[-1]
        if path not in self._writable:
            return None
        if call.kind == "mkdir" and path in self._removed:
            self._removed.remove(path)
        elif call.kind == "rmdir" and os.listdir(path):
            return errno.ENOTEMPTY
        elif call.kind in ("rmdir", "unlink"):
            _empty(path)
            self._removed.add(path)
        elif call.kind == "rename" and paths[0] != path:
            _move_into(*paths)
        else:
            return None
        return 0


def rename(source: str, target: str) -> None:
    """As `os.rename`, but it copies and deletes where it must."""
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        if os.path.lexists(target):
            (os.rmdir if is_folder(source) else os.unlink)(target)
        shutil.move(source, target)


def _move_into(source: str, target: str) -> None:
    if is_folder(source):
        if os.listdir(target):
            raise OSError(errno.ENOTEMPTY, "The folder is not empty")
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        shutil.rmtree(source)
    else:
        shutil.copyfile(source, target)
        os.unlink(source)


def _empty(path: str) -> None:
    if not is_folder(path):
        os.truncate(path, 0)
        return
    for entry in os.scandir(path):
        remove(entry.path)
