"""A private view as the parent sees it: how paths appear in it, and what was written there."""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from tfbench_core.isolation import links, macos, overlay, scratch
from tfbench_core.isolation.layout import (
    KERNEL_FOLDERS,
    Layout,
    is_installed,
    is_within,
    is_within_any,
)
from tfbench_core.isolation.mirror import Mirror
from tfbench_core.isolation.processes import Process, Starter, start_fresh
from tfbench_core.isolation.supervisor import Supervisor

_SECONDS_BETWEEN_SUMS = 30.0
_ENTER_SECONDS = 600
_INSTALLED = ("/bin", "/etc", "/lib", "/nix", "/run", "/sbin", "/usr/bin", "/usr/lib", "/usr/local")
_NAMES_AN_INSTALLATION = re.compile(
    r"PYTHON\w*|PYENV\w*|VIRTUAL_ENV|_?CONDA\w*|LD_\w+|CUDA_(HOME|PATH|MPS\w+)|\w*SOCK\w*|_"
)
_NAMES_A_PLACE = re.compile(r"dir|path|folder|file|out|log|save|model|ckpt|checkpoint|cache", re.I)
_READ_ONLY = re.compile(r"Read-only file system|Value too large for defined data type")


@dataclass(frozen=True)
class Checkout:
    """Another revision, checked out at `root`, which a view shows at the repository's own path.

    `changed` are the files that differ there, and `hidden` what it lacks, both below `origin`.
    """

    origin: str
    root: str
    changed: tuple[str, ...]
    hidden: tuple[str, ...]

    def to_origin(self, path: str) -> str:
        return self.origin + path[len(self.root) :] if is_within(path, self.root) else path

    def to_root(self, path: str) -> str:
        return self.root + path[len(self.origin) :] if is_within(path, self.origin) else path


class View:
    """The real files, unprotected. Close a view once its process and their descendants are gone."""

    way: ClassVar[str] = "none"

    def __init__(self, layout: Layout, checkout: Checkout | None = None, limit: int = 0) -> None:
        self.layout, self._checkout, self.limit = layout, checkout, limit
        self.starter: Starter = start_fresh
        self._stack = ExitStack()

    def __enter__(self) -> View:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def path(self, real: str) -> str:
        """How the process must name a real path, or one of the checkout."""
        return self._checkout.to_origin(real) if self._checkout else real

    def own_path(self, real: str) -> str:
        """The same for a path in one of tfbench's own folders."""
        return real

    def argument(self, word: str, before: str = "") -> str:
        """Redirect any path in a command-line argument. `before` is the argument before it."""
        return word

    def real(self, text: str) -> str:
        """Return the process's output with the view's paths turned into the real ones."""
        return text

    def is_private(self, path: str) -> bool:
        """Whether a path, as the process named it, leads into the view."""
        return False

    def source(self, path: str) -> str:
        """The file that the process got for a path, which under a checkout is that one's own."""
        real = self.real(path)
        old = self._checkout.to_root(real) if self._checkout and self.is_private(path) else real
        return old if os.path.lexists(old) else real

    def start(
        self, command: Sequence[str], env: Mapping[str, str], fds: Sequence[int], **options: Any
    ) -> Process:
        """Start a process in the view, in a new session, with `fds`. Raises OSError."""
        options.setdefault("cwd", self.path(self.layout.cwd))
        return self.starter(command, env, fds, **options)

    def refused(self, said: str) -> list[str]:
        """The real paths that the process tried to change, and could not. `said` is its failure."""
        return []

    def private_files(self) -> Iterator[tuple[str, str, os.stat_result]]:
        """Each file that the view holds itself: its real path, where it is kept, and its status."""
        return iter(())

    def is_over_limit(self) -> bool:
        return False


class _Private(View):
    def __init__(self, layout: Layout, checkout: Checkout | None, limit: int) -> None:
        super().__init__(layout, checkout)
        self._scratch = str(self._stack.enter_context(scratch.Scratch()))
        self._free = shutil.disk_usage(self._scratch).free
        self.limit, self._size = min(limit, self._free // 2), 0
        self._added_up_at = time.monotonic()

    def is_over_limit(self) -> bool:
        """The files are added up when the disk has lost enough room, and otherwise seldom.

        Another process may have freed as much meanwhile.
        """
        free = shutil.disk_usage(self._scratch).free
        self._free = max(self._free, free)
        is_due = time.monotonic() - self._added_up_at > _SECONDS_BETWEEN_SUMS
        if self._size <= self.limit and (is_due or self.limit < self._size + self._free - free):
            self._added_up_at = time.monotonic()
            sizes = (512 * status.st_blocks for _, status in scratch.files(self._scratch))
            self._size, self._free = sum(sizes), free
        return self._size > self.limit

    def _launch(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        fds: Sequence[int],
        asked: Mapping[str, Any],
        **options: Any,
    ) -> tuple[Process, list[int]]:
        """Returns once the process is in the view, with the descriptors that it has sent."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process = View.start(self, command, env, fds, gate=theirs.fileno(), **options)
            try:
                ours.settimeout(_ENTER_SECONDS)
                described = {"way": self.way, "layout": asdict(self.layout), **asked}
                ours.sendall(json.dumps(described).encode() + b"\n")
                said, sent, _, _ = socket.recv_fds(ours, 4096, 1)
                if problem := (said + ours.recv(4096)).strip():
                    raise OSError(os.fsdecode(problem))
            except BaseException:
                process.kill()
                process.wait()
                raise
        return process, sent


class OverlayView(_Private):
    """A view of copy-on-write layers, in which each of the user's files has its real path."""

    way = "overlay"

    def own_path(self, real: str) -> str:
        return overlay.OWN + os.path.realpath(real)

    def real(self, text: str) -> str:
        return text.replace(f"{overlay.OWN}/", "/")

    def is_private(self, path: str) -> bool:
        return True

    def start(
        self, command: Sequence[str], env: Mapping[str, str], fds: Sequence[int], **options: Any
    ) -> Process:
        return self._launch(command, env, fds, {"scratch": self._scratch}, cwd="/", **options)[0]

    def refused(self, said: str) -> list[str]:
        return _paths_in(said, _READ_ONLY)

    def private_files(self) -> Iterator[tuple[str, str, os.stat_result]]:
        for layer in Path(self._scratch, overlay.LAYERS).glob("*"):
            upper, place = str(layer / overlay.UPPER), os.readlink(layer / overlay.PLACE)
            for path, status in scratch.files(upper):
                yield place.rstrip("/") + path[len(upper) :], path, status


class MirrorView(_Private):
    """A mirror that does not confine the process, to show other code under `--isolation none`."""

    def __init__(self, layout: Layout, checkout: Checkout | None, limit: int) -> None:
        super().__init__(layout, checkout, limit)
        self._root = f"{self._scratch}/r"  # It is short because a socket's path must be.
        self._mirror = Mirror(self._root, layout, self._has_room)
        self._mirror.build()
        self._temporary = f"{self._scratch}/t"
        real_temporary = os.path.realpath(tempfile.gettempdir())
        os.symlink(self._mirror.resolve(self._root + real_temporary), self._temporary)

    def path(self, real: str) -> str:
        real = super().path(real)
        return self._root + real if real.startswith("/") else real

    def argument(self, word: str, before: str = "") -> str:
        found = re.fullmatch(r"(?P<lead>-[A-Za-z]|[^=/]*=|[^=/]*=?file://)?(?P<path>/[^/].*)", word)
        if not found or is_within_any(found["path"], (*KERNEL_FOLDERS, *_INSTALLED)):
            return word
        lead, top = found["lead"] or "", "/" + found["path"].split("/")[1]
        # /gpu:0 and /api/v1 only look like paths, while root may well mean to create /output.
        if not (os.path.isdir(top) or (_NAMES_A_PLACE.search(lead or before) and ":" not in top)):
            return word
        return lead + ",".join(map(self.path, found["path"].split(",")))

    def real(self, text: str) -> str:
        return text.replace(f"{self._root}/", "/").replace(self._temporary, tempfile.gettempdir())

    def is_private(self, path: str) -> bool:
        return is_within(path, self._scratch)

    def start(
        self, command: Sequence[str], env: Mapping[str, str], fds: Sequence[int], **options: Any
    ) -> Process:
        return super().start(command, self._variables(env), fds, **options)

    def private_files(self) -> Iterator[tuple[str, str, os.stat_result]]:
        for path, status in scratch.files(self._root):
            if not (os.path.islink(path) and os.readlink(path) == path[len(self._root) :]):
                yield path[len(self._root) :], path, status

    def _variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the environment with its paths redirected into the mirror."""
        found = dict(env)
        for name, value in env.items():
            if not (os.pathsep in value or _NAMES_AN_INSTALLATION.fullmatch(name)):
                found[name] = self.argument(value, name)
        cwd, home = self.path(self.layout.cwd), env.get("HOME") or os.path.expanduser("~")
        found |= {"HOME": self.path(home), "PWD": cwd, "TMPDIR": self._temporary}
        return found | {links.VARIABLE: json.dumps([self._root, self.layout.project])}

    def _has_room(self, size: int) -> bool:
        if self._size + size > self.limit:
            self._size += size
        return self._size <= self.limit


class CopyView(MirrorView):
    """The process runs in a mirror, and can write nowhere else."""

    way = "copy"
    _supervisor: Supervisor | None = None

    def start(
        self, command: Sequence[str], env: Mapping[str, str], fds: Sequence[int], **options: Any
    ) -> Process:
        layout, checkout = self.layout, self._checkout
        writable = [self._root, *layout.writable, *layout.own]
        # An absolute path would give the revision today's version of such a file.
        unreadable = list(filter(os.path.isfile, checkout.changed)) if checkout else []
        if sys.platform == "darwin":
            sandbox = macos.confined(writable, unreadable, offline=layout.offline)
            return super().start([*sandbox, *command], env, fds, **options)
        asked = {"writable": writable, "unreadable": unreadable}
        process, listeners = self._launch(command, self._variables(env), fds, asked, **options)
        for listener in listeners:
            self._supervisor = Supervisor(listener, self._mirror, layout)
            self._stack.callback(self._supervisor.close)
        return process

    def refused(self, said: str) -> list[str]:
        if self._supervisor is None:
            return _paths_in(said, re.compile("Operation not permitted"))
        # Python and some libraries try to keep compiled code beside their own, and do without.
        tried = list(self._supervisor.refused)
        return [path for path in tried if "__pycache__" not in path and not is_installed(path)]


def _paths_in(text: str, cause: re.Pattern[str]) -> list[str]:
    """Return the first path on a line that names this cause, if there is one."""
    lines = (line for line in text.splitlines() if cause.search(line))
    return [path for line in lines for path in re.findall(r"(?<![\w.])/[^\s'\";:]+", line)][:1]
