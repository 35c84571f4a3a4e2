"""Inside a mirror, keep Python from treating a linked folder unlike the real one.

`os.walk` passes over a link to a folder, `shutil.rmtree` refuses one, and `Path.resolve` follows it
out of the mirror. None of this protects a file: the operating system does that.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from contextlib import suppress
from functools import wraps
from typing import Any

from tfbench_core.isolation.layout import KERNEL_FOLDERS, is_installed, is_within, is_within_any

VARIABLE = "TFBENCH_MIRROR"
"""The mirror's root and the project's folders, as JSON."""

_root = ""
scandir = os.scandir
"""Python's own, for a look at a folder that is to copy nothing."""


def private(path: str) -> str:
    """Return the path at which this process has its own version of a file."""
    return _root + path if path.startswith("/") and not is_within(path, _root or "/") else path


def real(path: str) -> str:
    """The opposite of `private`."""
    return path.removeprefix(_root) or "/"


def install() -> None:
    global _root
    _root, project = json.loads(os.environ.get(VARIABLE) or '["", []]')
    if not _root:
        return
    # An editable install names the real project, where its code could not write beside itself.
    sys.path[:] = [
        private(each) if is_within_any(each, project) and not is_installed(each) else each
        for each in sys.path
    ]
    rmtree, realpath = shutil.rmtree, os.path.realpath

    @wraps(realpath)
    def realpath_within(path: Any, **kwargs: Any) -> Any:
        found = realpath(path, **kwargs)
        stays = isinstance(found, str) and not is_within_any(found, KERNEL_FOLDERS)
        return private(found) if stays and is_within(os.path.abspath(path), _root) else found

    @wraps(scandir)
    def scandir_without_links(path: Any = ".") -> Any:
        if isinstance(path, str | os.PathLike) and is_within(str(realpath(path)), _root):
            _make_private(path)
        return scandir(path)

    @wraps(rmtree)
    def rmtree_through_links(path: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("dir_fd") is None:
            _make_private(path)
            if os.path.islink(path) and not is_within(os.fsdecode(realpath(path)), _root):
                path = realpath(path)  # It may really be written.
        rmtree(path, *args, **kwargs)

    os.supports_fd.add(scandir_without_links)
    os.scandir = scandir_without_links
    vars(os.path)["realpath"] = realpath_within
    vars(shutil)["rmtree"] = rmtree_through_links


def _make_private(folder: Any) -> None:
    """Have the supervisor make a folder and its subfolders private, by opening it."""
    with suppress(OSError):
        os.close(os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW))
