"""Under `copy` on Linux, get the mirror ready for each write just before the kernel makes it.

Landlock is what keeps the real files safe. This adds what Landlock lacks: a private copy of what is
still a link, the name of a path that was refused, and a guard on modes, owners and times.
"""

from __future__ import annotations

import errno
import os
import threading
from contextlib import suppress

from tfbench_core.isolation import edges, landlock, seccomp
from tfbench_core.isolation.layout import (
    KERNEL_FOLDERS,
    SHARED_MEMORY,
    Layout,
    is_within,
    is_within_any,
    remove,
)
from tfbench_core.isolation.mirror import Mirror


class Supervisor:
    """A thread of the parent. `refused` has the real paths that the process tried to change."""

    def __init__(self, listener: int, mirror: Mirror, layout: Layout) -> None:
        self.refused: dict[str, None] = {}
        self._mirror, self._layout = mirror, layout
        self._allowed = (mirror.root, *layout.writable, *layout.own)
        self._edges = edges.Edges(layout.writable)
        self._in_memory: set[str] = set()
        self._renames_between_folders = landlock.version() >= 2
        stopped, self._stop = os.pipe()
        self._thread = threading.Thread(target=self._serve, args=(listener, stopped), daemon=True)
        self._thread.start()

    def close(self) -> None:
        os.close(self._stop)
        self._thread.join()
        for path in self._in_memory:
            with suppress(OSError):
                remove(path)

    def _serve(self, listener: int, stopped: int) -> None:
        try:
            seccomp.serve(listener, self._answer, stopped)
        finally:  # From now on, every filtered call fails.
            os.close(listener)
            os.close(stopped)

    def _answer(self, call: seccomp.Call) -> int | None:
        mirror = self._mirror
        if call.kind == "chdir" or (call.kind == "open" and not call.flags & seccomp.WRITING):
            # What is done from within a real folder could only be refused.
            folder = mirror.resolve(call.paths[0], pid=call.pid)
            if call.kind == "open" and is_within(folder, mirror.root):
                mirror.open_subfolders(folder)
            return None
        if self._changes_nothing(call):
            return None
        follow = call.follows or call.kind == "rmdir"
        empty = call.kind == "open" and bool(call.flags & os.O_TRUNC)
        paths = [mirror.resolve(p, follow=follow, empty=empty, pid=call.pid) for p in call.paths]
        if call.kind == "mkdir" and os.path.lexists(paths[0]):
            return self._edges.answer(call, paths)
        if call.kind == "link" and not self._may_change(call, paths[0]):
            return errno.EXDEV  # Programs know to copy the file instead.
        for path in paths:
            if not self._may_change(call, path):
                self.refused[path] = None
                return errno.EACCES
        if call.kind == "rename":
            return self._rename(call, *paths)
        return self._edges.answer(call, paths)

    def _changes_nothing(self, call: seccomp.Call) -> bool:
        """Such a call needs no copy, and must get the kernel's own error."""
        path = call.paths[0]
        if call.kind == "mkdir":
            return os.path.lexists(path) and os.path.realpath(path) not in self._layout.writable
        if call.kind == "open" and call.flags & os.O_EXCL and call.flags & os.O_CREAT:
            return os.path.lexists(path)
        needs_it = call.kind in ("unlink", "rmdir", "rename", "metadata")
        return needs_it and not is_within(path, "/proc") and not os.path.lexists(path)

    def _may_change(self, call: seccomp.Call, path: str) -> bool:
        if is_within_any(path, self._allowed):
            return True
        if is_within(path, SHARED_MEMORY) and path != SHARED_MEMORY:
            if not os.path.lexists(path):
                self._in_memory.add(path)
            return self._layout.shares_memory or is_within_any(path, self._in_memory)
        return call.kind in ("open", "truncate") and is_within_any(path, KERNEL_FOLDERS)

    def _rename(self, call: seccomp.Call, source: str, target: str) -> int | None:
        root = self._mirror.root
        if is_within(source, root) and not is_within(target, root):
            self._replace_links(source)
        elif os.path.isdir(target) and os.path.isdir(source):  # A link could not be replaced.
            self._mirror.resolve(target)
        if (answer := self._edges.answer(call, (source, target))) is not None:
            return answer
        stays_inside = is_within(source, root) and is_within(target, root)
        if call.flags or (stays_inside and self._renames_between_folders):
            return None
        edges.rename(source, target)
        return 0

    def _replace_links(self, private: str) -> None:
        """What leaves the mirror must hold no link to the user's files."""
        if self._mirror.resolve(private) == private and os.path.isdir(private):
            for name in os.listdir(private):
                self._replace_links(f"{private}/{name}")
