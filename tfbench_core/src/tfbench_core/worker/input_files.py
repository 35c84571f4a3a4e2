"""Notice the user's files that a run reads while it is set up, such as a config.json.

They are as much a part of a model as its own file. An audit hook would see more of them, but could
never be removed, and would slow every eager step down.
"""

from __future__ import annotations

import builtins
import io
import linecache
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from tfbench_core.contract.events import Event, Used
from tfbench_core.contract.protocol import Request
from tfbench_core.isolation import links
from tfbench_core.isolation.layout import CLOCK_LAG, is_installed
from tfbench_core.results import fingerprint
from tfbench_core.worker import patching
from tfbench_core.worker.file_lookups import Lookups
from tfbench_core.worker.native_reads import NativeReads

_MOST_FILES = 100
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/")
_LIBRARIES = (f"{sys.base_prefix}/lib", f"{sys.prefix}/lib", f"{Path(__file__).parents[1]}/")


class InputFiles:
    def __init__(self, request: Request, emit: Callable[[Event], None]) -> None:
        self._request, self._emit = request, emit
        self._code = request.code.path or os.devnull
        self._ignored = (*_SYSTEM, *_LIBRARIES, f"{os.path.dirname(request.folder)}/")
        self._here, self._began = os.getcwd(), time.time() - CLOCK_LAG
        self._loaded = set(sys.modules)
        self._read: dict[str, None] = {}
        self._read_natively: list[str] = []
        self._written: set[str] = set()
        self._watching, self._sees_tensorflow = True, False
        self._noting: set[int] = set()
        """The threads that are inside a note, whose own calls must not be noted."""
        self._away: set[str] | None = None
        self.known: dict[str, str | None] | None = None
        """The digests, where another process has set the model up."""
        self._patches = ExitStack()
        self._lookups = Lookups(request, self._began) if request.project else None
        self._native = NativeReads(request.project, alone=request.turns is None)
        for module in (builtins, io):
            self._watch(module, "open", "file", self._opened)
        if lookups := self._lookups:
            self._watch(os, "stat", "path", lookups.looked_for)
            for name in ("listdir", "scandir"):
                self._watch(os, name, "path", lookups.listed)
            self._watch_tensorflow()

    def pause(self) -> None:
        """Stop watching while a framework is imported."""
        self._away = set(sys.modules)

    def resume(self) -> None:
        if self._away is not None:
            self._loaded |= sys.modules.keys() - self._away
        self._away = None
        self._watch_tensorflow()

    def training_begins(self) -> None:
        """What is written from now on may be half-trained, and so is no cache."""
        if self._lookups and (event := self._lookups.set_up()):
            self._emit(event)

    def stop(self) -> None:
        if self._watching:
            self._watching = False
            self._patches.close()
            opened = filter(self._is_input, self._native.stop())
            self._read_natively = [path for path in opened if self._is_new(path)]
            self._read |= dict.fromkeys(self._read_natively)

    def digests(self) -> dict[str, str | None]:
        """Return a digest for each path, or None for a file that was looked for and missing."""
        if self.known is not None:
            return self.known
        found = {}
        for paths in ([p for p in self._read if not p.endswith(".py")], self._modules()):
            for path in islice(filter(self._is_input, paths), _MOST_FILES):
                name = os.path.relpath(links.real(path), links.real(self._here))
                found[name] = fingerprint.of_file(Path(path))
        return found

    def report(self) -> None:
        """Tell the parent what a comparison must know of the files."""
        if self._request.flags.names_files:
            self._emit(Used(self._used()))
        if self._lookups:
            cells = [name for name in linecache.cache if name.startswith(self._code)]
            code = [self._code, *cells, *self._modules()]
            self._emit(self._lookups.guarded(self._read_natively, code))

    def _watch(
        self, owner: Any, name: str, argument: str, note: Callable[..., None], position: int = 0
    ) -> None:
        """Patch a function, so that `note` gets each of the user's paths that it is called with."""

        def wrapper(original: Any, *args: Any, **kwargs: Any) -> Any:
            given = args[position] if len(args) > position else kwargs.get(argument)
            if (path := self._in_sight(given)) and kwargs.get("dir_fd") is None:
                mode = (*args[position + 1 :], kwargs.get("mode", "r"))
                self._noting.add(threading.get_ident())
                try:
                    note(path, *mode[:1] if note == self._opened else ())
                finally:
                    self._noting.discard(threading.get_ident())
            return original(*args, **kwargs)

        self._patches.enter_context(patching.wrapped(owner, name, wrapper))

    def _watch_tensorflow(self) -> None:
        tf, lookups = sys.modules.get("tensorflow"), self._lookups
        if not (tf and lookups and self._watching) or self._sees_tensorflow:
            return
        self._sees_tensorflow, gfile = True, tf.io.gfile
        self._watch(gfile.GFile, "__init__", "name", self._opened, position=1)
        self._watch(gfile, "exists", "path", lookups.looked_for)
        self._watch(gfile, "listdir", "path", lookups.listed)
        self._watch(gfile, "glob", "pattern", lambda path: lookups.listed(os.path.dirname(path)))
        self._watch(tf.data.Dataset, "cache", "filename", lookups.cached_dataset, position=1)

    def _in_sight(self, given: Any) -> str | None:
        if not self._watching or self._away is not None or threading.get_ident() in self._noting:
            return None
        if not (isinstance(given, str | os.PathLike) and (name := os.fsdecode(given))):
            return None
        path = os.path.abspath(name)
        is_users = path.startswith(f"{self._code}/") or self._is_users(path)
        return path if is_users and not (path.endswith(".pyc") or "://" in name) else None

    def _opened(self, path: str, mode: str) -> None:
        if set(mode) & set("wax+"):
            self._written.add(path)
        elif threading.current_thread() is threading.main_thread():
            self._read[path] = None  # Other threads read data, in an order that is down to luck.
        if self._lookups:
            self._lookups.opened(path, mode)

    def _is_users(self, path: str) -> bool:
        return not is_installed(path) and not links.real(path).startswith(self._ignored)

    def _is_new(self, path: str) -> bool:
        return path != self._code and self._read.keys().isdisjoint((path, links.real(path)))

    def _used(self) -> dict[str, str]:
        found = {os.path.realpath(path): "" for path in self._read if path not in self._written}
        for name, module in list(sys.modules.items()):
            facts = getattr(module, "__dict__", {})
            if isinstance(file := facts.get("__file__"), str) and name not in self._loaded:
                found[os.path.realpath(file)] = str(getattr(facts.get("__spec__"), "name", name))
        return found

    def _modules(self) -> list[str]:
        """Return the user's imported files, including those found through a change to sys.path."""
        new = [module for name, module in list(sys.modules.items()) if name not in self._loaded]
        files = (getattr(module, "__dict__", {}).get("__file__") for module in new)
        paths = (os.path.abspath(file) for file in files if isinstance(file, str))
        own = (path for path in paths if not f"{path}/".startswith(f"{self._code}/"))
        return [path for path in own if self._is_users(path) and os.path.isfile(path)]

    def _is_input(self, path: str) -> bool:
        """A file that the run itself wrote is no input, and nor is Keras's own configuration."""
        if path.endswith("/.keras/keras.json"):
            return False
        with suppress(OSError):
            return path not in self._written and os.stat(path).st_ctime < self._began
        return path not in self._written and path.startswith(self._here)
