"""Turn an exception into a status and a message, and end the worker. The log has the traceback."""

from __future__ import annotations

import inspect
import os
import re
import sys
import sysconfig
import traceback
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import NoReturn

from tfbench_core.contract.errors import (
    OOM_FIX,
    BenchmarkError,
    CannotServe,
    CannotTrain,
    Diverged,
    NotInstalled,
)
from tfbench_core.contract.events import Cause, EventWriter, Failed
from tfbench_core.isolation.layout import is_installed
from tfbench_core.results.quoting import in_full, quote
from tfbench_core.worker import backend

_NOT_THE_USERS = (
    "tensorflow",
    "keras",
    "jax",
    "torch",
    "pluggy",
    "tf_keras",
    "numpy",
    "optree",
    "wrapt",
    "tfbench_core",
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_AUTOGRAPH_COPY = "__autograph_generated_file"


class SeeLog(BenchmarkError):
    """An error that the code's last output may explain, so the parent adds the log's last lines."""


_CAUSES: dict[type, Cause] = {
    CannotTrain: "cannot_train",
    SeeLog: "see_log",
    CannotServe: "cannot_serve",
}


def explain(error: BaseException, text: str, *, exhausted: bool = False) -> Failed:
    """Return the event for an error with this `text`. `exhausted` means out of memory."""
    kind = type(error).__name__
    if isinstance(error, Diverged):
        return Failed("diverged", str(error))
    if isinstance(error, NotInstalled):
        return Failed("skipped", str(error))
    if isinstance(error, BenchmarkError):
        return Failed("error", str(error), _CAUSES.get(type(error)))
    if exhausted or isinstance(error, MemoryError):
        return Failed("oom", f"Out of memory. {OOM_FIX}{quote(f' {text}')}")
    if isinstance(error, SystemExit):
        return Failed(
            "crashed", f"The code called {exit_call(error)} before the end.{frames(error)}"
        )
    notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
    said = f": {text.removeprefix(f'{kind}: ')}{frames(error)}{notes}"
    return Failed("error", f"{kind}{_place(error)}{quote(said)}")


def exit_call(stop: SystemExit) -> str:
    is_number = isinstance(stop.code, int | None)
    return f"exit({stop.code if is_number else quote(repr(stop.code))})"


def _place(error: BaseException) -> str:
    """Return the user's innermost line, even if a patch of ours has cut the traceback short."""
    stack = [*traceback.extract_stack(), *traceback.extract_tb(error.__traceback__)]
    users = [frame for frame in stack if is_in_the_project(frame.filename)]
    # Cython names its sources by relative paths.
    last = next((frame for frame in reversed(users) if os.path.isabs(frame.filename)), None)
    return f" at {os.path.basename(last.filename)}, line {last.lineno}" if last else ""


def plain(text: str) -> str:
    """Remove the colour codes that Keras puts in its messages."""
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


@cache
def _folder(package: ModuleType) -> str:
    return os.path.dirname(inspect.getfile(package)) + os.sep


def is_users(filename: str) -> bool:
    standard = filename.startswith(_STANDARD_LIBRARY) and not is_installed(filename)
    # By where the packages are: a user's project may well sit in a folder named tensorflow.
    packages = [sys.modules[name] for name in _NOT_THE_USERS if sys.modules.get(name)]
    folders = tuple(map(_folder, packages))
    return not (standard or _AUTOGRAPH_COPY in filename or filename.startswith(("<", *folders)))


def is_in_the_project(filename: str) -> bool:
    """Whether it is the user's own code, and not that of a library which they installed."""
    return not is_installed(filename) and is_users(filename)


def frames(error: BaseException) -> str:
    return users_frames(traceback.extract_tb(error.__traceback__))


def users_frames(stack: list[traceback.FrameSummary]) -> str:
    frames = [frame for frame in stack if is_users(frame.filename)]
    lines = "".join(traceback.format_list(frames[-8:])).rstrip()
    return quote(f"\n{lines}") if lines else ""


def report(error: BaseException, events: EventWriter) -> None:
    failed = backend.explain(error)
    # For a SeeLog, the parent quotes the end of the log, which must stay the user's own output.
    if failed.cause != "see_log":
        with suppress(OSError):
            print(in_full("".join(traceback.format_exception(error))), file=sys.__stderr__)
    events.emit(failed)


def exit_now(code: int) -> NoReturn:
    """Exit at once, since TensorFlow's teardown takes a second, and hangs on a lost peer."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    os._exit(code)
