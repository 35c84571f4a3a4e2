"""Import the framework once, and fork a worker from that state for each trial.

The server is outside every private view, so it runs none of the user's code and writes no file. It
runs no operation either, since TensorFlow hangs in a fork of a process that has.
"""

from __future__ import annotations

import builtins
import ctypes
import fcntl
import gc
import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from tfbench_core.contract.forking import MARK, MOST_DESCRIPTORS, Fork
from tfbench_core.contract.protocol import Request
from tfbench_core.isolation import launcher
from tfbench_core.isolation.layout import is_installed, is_within, is_within_any
from tfbench_core.worker import backend, forked, host, lazy_imports, patching

_FORK_SAFE_THREADS = ("jemalloc_bg_thd",)


class _CannotServe(BaseException):
    """No library's `except Exception` catches it. The message can follow "because"."""


def serve(request: Request, descriptor: int) -> None:
    """Return only in a forked worker, whose arguments, variables and view are then its own."""
    with socket.socket(fileno=descriptor) as parent:
        given = dict(os.environ)
        try:
            origin = _import_framework(request)
        except _CannotServe as why:
            parent.sendall(f"{why}\n".encode())
            os._exit(1)
        parent.sendall(b"\n")
        while descriptors := socket.recv_fds(parent, 1, MOST_DESCRIPTORS)[1]:
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            if not os.fork():
                break
            _close(descriptors)
        else:
            os._exit(0)
    asked = _fork_and_report(*descriptors)
    _take_variables(given, asked)
    os.chdir(asked.cwd)
    if asked.gate is not None:
        launcher.enter_without_exec(asked.gate)
    sys.argv[1:], sys.orig_argv[:] = asked.command[-2:], asked.command
    forked.origin = origin


def _import_framework(request: Request) -> forked.Origin:
    sys.dont_write_bytecode, writes_bytecode = True, not sys.dont_write_bytecode
    backend.choose(request)
    variables, opened, read = dict(os.environ), _open_descriptors(), set[str]()

    def reads(original: Any, environ: Any, name: Any) -> Any:
        read.add(os.fsdecode(name))
        return original(environ, name)

    began = time.perf_counter()
    gc.disable()
    with (
        patching.wrapped(type(os.environ), "__getitem__", reads),
        lazy_imports.slow_imports(),
        _without_users_code(request.project),
        _without_writing(),
    ):
        backend.framework()
    gc.freeze()  # A collection would write to, and so copy, each page that a fork shares.
    gc.enable()
    sys.dont_write_bytecode = not writes_bytecode
    seconds = time.perf_counter() - began
    _require_nothing_running(opened)
    return forked.Origin(
        seconds=seconds,
        mapped_bytes=host.mapped_memory(),
        variables=variables,
        read=read,
        set_by_import=dict(os.environ.items() - variables.items()),
        python_path=forked.python_path(),
        modules={name.partition(".")[0] for name in sys.modules},
    )


@contextmanager
def _without_users_code(project: Sequence[str]) -> Iterator[None]:
    """The framework itself may be what the user works on, installed as editable."""

    class Guard:
        @staticmethod
        def find_spec(name: str, path: Any = None, target: Any = None) -> None:
            others = (each for each in sys.meta_path if each is not Guard and path is None)
            for finder in others:
                if (spec := finder.find_spec(name, None)) and spec.has_location:
                    file = os.path.realpath(spec.origin or "")
                    is_library = is_installed(file) or is_within(file, sys.base_prefix + "/lib")
                    if is_within_any(file, project) and not is_library:
                        raise _CannotServe(f"it imports {name} from your project")
                    return

    sys.meta_path.insert(sys.meta_path.index(PathFinder), Guard)
    try:
        yield
    finally:
        sys.meta_path.remove(Guard)


@contextmanager
def _without_writing() -> Iterator[None]:
    """Keras would create its settings file, and does without if it may not."""
    allowed = [tempfile.gettempdir(), os.devnull]

    def refuse(path: Any) -> None:
        is_named = isinstance(path, str | os.PathLike)
        if allowed and is_named and not is_within_any(os.path.abspath(path), allowed):
            raise PermissionError(f"The fork server may not write {path}.")

    def opens(original: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if set(mode) & set("wax+"):
            refuse(file)
        return original(file, mode, *args, **kwargs)

    def makes_folder(original: Any, path: Any, *args: Any, **kwargs: Any) -> None:
        if not os.path.exists(path):
            refuse(path)
        original(path, *args, **kwargs)

    with ExitStack() as stack:
        stack.callback(allowed.clear)  # A module may have kept one of the patches.
        stack.enter_context(patching.wrapped(builtins, "open", opens))
        stack.enter_context(patching.wrapped(os, "mkdir", makes_folder))
        yield


def _require_nothing_running(opened: set[int]) -> None:
    """A fork would lose a thread, and share an open file, such as that of a GPU's driver."""
    if not (child := os.fork()):  # OpenBLAS ends its threads before a fork.
        os._exit(0)
    os.waitpid(child, 0)
    threads = [each.read_text().strip() for each in Path("/proc/self/task").glob("*/comm")]
    if sum(name not in _FORK_SAFE_THREADS for name in threads) > 1:
        raise _CannotServe("importing it starts a thread")
    if _open_descriptors() - opened:
        raise _CannotServe("importing it opens a file or a device")


def _open_descriptors() -> set[int]:
    return {int(name) for name in os.listdir("/dev/fd") if os.path.exists(f"/dev/fd/{name}")}


def _fork_and_report(own: int, *descriptors: int) -> Fork:
    """Return in the worker. This process stays behind, since only it can learn the exit code."""
    with socket.socket(fileno=own) as parent:
        with parent.makefile("rb") as lines:
            asked = Fork(**json.loads(lines.readline()))
        if worker := os.fork():
            try:
                _close(descriptors)
                parent.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
            finally:
                os._exit(0)
        os.setsid()
        _replace_mark(asked.variables[MARK] or "")
        parent.sendall(b"%d\n" % os.getpid())
    above_all = max(*descriptors, *asked.descriptors) + 1
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, above_all) for each in descriptors]
    _close(descriptors)
    for descriptor, number in zip(moved, asked.descriptors, strict=True):
        os.dup2(descriptor, number)
    _close(moved)
    return asked


def _replace_mark(mark: str) -> None:
    """Other processes see only the memory in which this one first got its variables."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    if len(mark) == len(os.environ[MARK]):
        ctypes.memmove(getenv(MARK.encode()), os.fsencode(mark), len(os.fsencode(mark)))


def _take_variables(given: dict[str, str], asked: Fork) -> None:
    wanted = {name: value for name, value in (given | asked.variables).items() if value is not None}
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted)


def _close(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
