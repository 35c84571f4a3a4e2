"""Make a forked worker like a fresh one, or tell the parent that it must start a fresh one."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from typing import Any, NoReturn

from tfbench_core.contract.events import Event, Failed
from tfbench_core.contract.protocol import Request
from tfbench_core.isolation import links
from tfbench_core.settings.start_variables import acts_at_import
from tfbench_core.worker import failures, host, patching

Emit = Callable[[Event], None]

_IMPORTED_AT_START = {"sitecustomize", "usercustomize"}
_OURS = {"__main__", "__mp_main__", "tfbench_core"}


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What the fork server's import took, saw and did."""

    seconds: float
    mapped_bytes: int
    variables: Mapping[str, str]
    read: set[str]
    set_by_import: Mapping[str, str]
    python_path: list[str]
    modules: set[str]


origin: Origin | None = None
"""None in a fresh worker."""


def import_seconds() -> float:
    """Return the seconds that this worker was spared, and that the user's job would pay."""
    return origin.seconds if origin else 0.0


def python_path() -> list[str]:
    given = os.environ.get("PYTHONPATH")
    return list(dict.fromkeys(map(os.path.abspath, given.split(os.pathsep)))) if given else []


def adopt(request: Request, emit: Emit) -> Request:
    """Call it once the back end's variables are set, before any of the user's code runs."""
    if not origin:
        return request
    for name in sorted({*os.environ, *origin.variables} - {"HOME"}):
        if os.environ.get(name) != origin.variables.get(name) and _acts_at_import(name):
            _start_fresh(emit, f"it reads {name} when it is imported")
    for name, value in origin.set_by_import.items():
        if os.environ.get(name) == origin.variables.get(name):
            os.environ[name] = value
    rest = [each for each in sys.path if each not in (*origin.python_path, *python_path())]
    sys.path[:] = [*python_path(), *rest]
    importlib.invalidate_caches()
    require_same_modules(emit, also=_IMPORTED_AT_START)
    tempfile.tempdir, host.mapped_before_fork = None, origin.mapped_bytes
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if "keras" in sys.modules:
        importlib.import_module("tfbench_core.backends.keras.private").find_home_again()
    if request.code.is_script or request.code.runtime_owner:
        _watch_variables(emit)
    return replace(request, started=request.started - origin.seconds)


def require_same_modules(emit: Emit, also: set[str] | None = None) -> None:
    """A fresh worker would have imported a module of the user's that has a library's name."""
    if not origin:
        return
    library = os.path.dirname(os.__file__)
    first = sys.path[: sys.path.index(library)] if library in sys.path else sys.path
    for name in sorted((origin.modules | (also or set())) - _OURS):
        found = PathFinder.find_spec(name, first)
        loaded = getattr(sys.modules.get(name), "__file__", None)
        if found and found.origin and not (loaded and _is_same_file(found.origin, loaded)):
            _start_fresh(emit, f"your own {name} takes the place of a module that it imports")


def _is_same_file(one: str, other: str) -> bool:
    return links.real(os.path.realpath(one)) == links.real(os.path.realpath(other))


def _watch_variables(emit: Emit) -> None:
    """A script may set a variable before its import, which has already happened here."""
    worker = os.getpid()

    def changes(original: Any, raw: Any, *value: Any) -> None:
        name, new = os.fsdecode(raw), os.fsdecode(value[0]) if value else None
        if os.getpid() == worker and os.environ.get(name) != new and _acts_at_import(name):
            _start_fresh(emit, f"the code sets {name}, which is read on import")
        original(raw, *value)

    for function in ("putenv", "unsetenv"):
        patching.wrap(os, function, changes)


def _acts_at_import(name: str) -> bool:
    return origin is not None and acts_at_import(name, was_read=name in origin.read)


def _start_fresh(emit: Emit, why: str) -> NoReturn:
    emit(Failed("interrupted", why, "cannot_fork"))
    failures.exit_now(1)
