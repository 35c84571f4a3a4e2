"""The events that a worker sends to the parent, as JSON lines with `event` and a Unix `time`."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from tfbench_core.contract.result import Status

Cause = Literal["cannot_train", "see_log", "cannot_serve", "cannot_fork"]


@dataclass(frozen=True)
class Event:
    time: float = field(default_factory=time.time, kw_only=True)


@dataclass(frozen=True)
class Phase(Event):
    """A phase begins, such as import, build, trace, warm-up, measure, evaluate or finish."""

    name: str


@dataclass(frozen=True)
class Progress(Event):
    step: int
    steps: int | None


@dataclass(frozen=True)
class Alive(Event):
    """A heartbeat, which shows that the worker has not stalled."""


@dataclass(frozen=True)
class Environment(Event):
    """The framework's versions and devices, and the files that the trial read."""

    values: dict[str, Any]


@dataclass(frozen=True)
class Gpus(Event):
    """The PCI addresses of the NVIDIA GPUs in use, since libraries number GPUs differently."""

    buses: list[str]


@dataclass(frozen=True)
class Setting(Event):
    """A setting's value in effect. With a `reason`, the run counts as scaled."""

    key: str
    value: Any
    reason: str | None = None


@dataclass(frozen=True)
class Extra(Event):
    """One of a result's `extras`, sent at once so that a failed trial has it too."""

    key: str
    value: Any


@dataclass(frozen=True)
class Used(Event):
    """The files that the trial used: each real path with its module's name, or "" for data."""

    files: dict[str, str]


@dataclass(frozen=True)
class SetUp(Event):
    """Training begins. This reports what the set-up did with files, so that caches can be found.

    `missed` has the paths that it looked for and did not find, with the time of each. `guarded` has
    those for which the user's code then took another branch. `open_files` has the size and
    modification time, in nanoseconds, of each file that is still open for writing.
    """

    missed: dict[str, float]
    guarded: list[str]
    read_back: list[str]
    appended: list[str]
    open_files: list[list[int]]
    downloads: list[list[float]]
    """When each of a library's downloads began and ended."""


@dataclass(frozen=True)
class Guarded(Event):
    """Existing `paths` that the code tested for, and so might rebuild if they were missing.

    `datasets` has the index file of each complete tf.data cache that the code named.
    """

    paths: list[str]
    datasets: list[str]


@dataclass(frozen=True)
class Warning(Event):
    """A warning for the result. An `urgent` one is also shown at once."""

    text: str
    urgent: bool = False


@dataclass(frozen=True)
class Done(Event):
    """`measurement` is a `protocol.Measurement` as plain data, which the parent checks."""

    measurement: dict[str, Any]


@dataclass(frozen=True)
class Failed(Event):
    """The trial failed. `message` is for people, and `cause` for code that tells failures apart."""

    status: Status
    message: str
    cause: Cause | None = None


_KINDS = {kind.__name__.lower(): kind for kind in Event.__subclasses__()}


class EventWriter:
    """The worker's end. Each event is one unbuffered write, so a crash loses none."""

    def __init__(self, path: Path, redact: Callable[[Event], Event] = lambda event: event) -> None:
        self._file, self._redact = path.open("ab", buffering=0), redact

    def emit(self, event: Event) -> None:
        event = self._redact(event)
        line = json.dumps({"event": type(event).__name__.lower(), **asdict(event)}, allow_nan=False)
        self._file.write(line.encode() + b"\n")

    def close(self) -> None:
        self._file.close()


class EventReader:
    """The parent's end. Each `read` yields the events that were completed since the last one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0

    def read(self) -> Iterator[Event]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                lines = file.readlines()
        except FileNotFoundError:
            return
        for line in lines:
            if line.endswith(b"\n"):
                self._offset += len(line)
                try:
                    values = json.loads(line)
                except ValueError:  # a write that a full disk cut short
                    continue
                yield _KINDS[values.pop("event")](**values)
