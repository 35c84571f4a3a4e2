"""Everything about a run that is not the scenario, with its defaults from the environment."""

from __future__ import annotations

import math
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfbench_core.catalog.sources.invocation import Invocation
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.setting import FLAG
from tfbench_core.contract.turns import Pace
from tfbench_core.isolation.protection import DEFAULT_LIMIT, WAYS, Protection
from tfbench_core.isolation.reuse import Caches
from tfbench_core.isolation.views import Checkout
from tfbench_core.settings import variables
from tfbench_core.settings.overrides import spelled_key

STALL_TIMEOUT = 1800.0
PEER_TIMEOUT = 300.0
DEFAULT_OUTPUT = Path("tfbench-results")
OLDEST_PYTHON = (3, 11)
_LONGEST_LABEL = 100


def parse_seconds(value: object) -> float:
    """Read `90`, `90s`, `5m` or `2h`."""
    text = str(value).strip().lower().removesuffix("in")
    factor = {"s": 1, "m": 60, "h": 3600}.get(text[-1:])
    try:
        seconds = float(text[:-1] if factor else text) * (factor or 1)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise UsageError(f"{value!r} is not a time above zero, such as 90, 90s, 5m or 2h.")
    return seconds


def interpreter(name: str) -> str:
    """The absolute path of a Python interpreter, or of the one in a virtual environment."""
    path = Path(os.path.expanduser(name))
    found = shutil.which(path / "bin" / "python" if path.is_dir() else path) or shutil.which(name)
    if found is None:
        raise UsageError(f"{name} is not a Python interpreter or a virtual environment.")
    if (version := _version(found)) and version < OLDEST_PYTHON:
        needed, has = (".".join(map(str, each)) for each in (OLDEST_PYTHON, version))
        raise UsageError(f"{name} is Python {has}, and a worker needs {needed} or later.")
    return str(Path(found).absolute())


def _version(python: str) -> tuple[int, ...] | None:
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.run([python, "--version"], input=b"", capture_output=True, timeout=60)
        if found := re.match(rb"Python (\d+)\.(\d+)", said.stdout or said.stderr):
            return int(found[1]), int(found[2])
    return None


def way_to_isolate(name: str) -> str:
    if name not in WAYS:
        raise UsageError(f"isolation is one of {', '.join(WAYS)}, not {name!r}.")
    return name


def _gigabytes(text: str) -> int:
    with suppress(ValueError, OverflowError):
        if (size := int(float(text) * 10**9)) > 0:
            return size
    raise UsageError(f"{text!r} is not a number of gigabytes above zero, such as 50.")


def _flag(text: str) -> bool:
    try:
        return bool(FLAG.parse(text))
    except ValueError:
        raise UsageError(f"it must be {FLAG}.") from None


def _variable(name: str, parse: Callable[[str], Any] = str, default: Any = None) -> Any:
    def read() -> Any:
        text = variables.read(name)
        try:
            return default if text is None else parse(text)
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None

    return field(default_factory=read)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The options of a run. `set` holds the overrides of `--set`, not yet parsed."""

    set: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    script: bool = False
    """Whether a file runs as a script even if it has hooks."""
    args: Sequence[str] = ()
    trials: int = 1
    quick: bool = False
    exact: bool = _variable("TFBENCH_EXACT", _flag, False)
    data_dir: str | None = _variable("TFBENCH_DATA_DIR")
    inputs: Sequence[str] = ()
    """Files of real requests, for the workload `latency`."""
    tpu: str | None = _variable("BENCHMARK_TPU")
    output: Path = DEFAULT_OUTPUT
    name: str | None = None
    """The results' id, in place of the scenario's."""
    machine: str | None = None
    """A label for the machine, which reports show."""
    timeout: float | None = None
    stall_timeout: float = _variable("TFBENCH_STALL_TIMEOUT", parse_seconds, STALL_TIMEOUT)
    peer_timeout: float = PEER_TIMEOUT
    resume: bool = False
    resumable: bool = True
    """Whether the command has --resume."""
    profile: bool = False
    count_flops: str | None = "forward"
    python: str | None = _variable("TFBENCH_PYTHON", interpreter)
    """Another interpreter for the worker. It needs Keras and the back end, but not tfbench."""
    isolation: str = _variable("TFBENCH_ISOLATION", way_to_isolate, "auto")
    fork: bool = _variable("TFBENCH_FORK", _flag, True)
    """Whether an experiment may fork its workers from a process that has imported the framework."""
    allow_write: Sequence[str] = ()
    private_bytes: int = _variable("TFBENCH_PRIVATE_GB", _gigabytes, DEFAULT_LIMIT)
    checkout: Checkout | None = None
    """Another revision, which the code is to see in place of the working tree."""
    caches: Caches = field(default_factory=Caches, compare=False, repr=False)
    """Shared by all options that are derived from these, so that it lasts for the command."""
    pool: bool = False
    """Whether `allocator` defaults to `pool`."""
    keras_loops: bool = False
    """Whether training defaults to Keras's `fit`, which every back end has."""
    host_batches: bool = False
    """Whether a synthetic batch is copied to the device at every step, in tfbench's loops too."""
    threads: int | None = None
    """The default of `intra_op_threads`, for a runtime or a back end that has one of its own."""
    pace: Pace | None = None
    """The automatic length, for a scenario whose length was not set or scaled down."""
    cwd: Path | None = None
    """The worker's working directory, if not ours."""

    plans_only: bool = False
    """Whether this only plans, so that the choice of device cannot be left to a worker."""
    names_files: bool = False
    """Whether workers say which files they imported and read."""
    seeds: bool = False
    """Whether trials keep their first losses, for which scripts are seeded."""
    edited: Mapping[str, str] = field(default_factory=dict)
    """Files of the user's that the code is to see in another version, each with that file."""

    def __post_init__(self) -> None:
        for flag, label in (("--name", self.name), ("--machine", self.machine)):
            is_text = isinstance(label, str) and label.strip() and label.isprintable()
            if label is not None and not (is_text and len(label) <= _LONGEST_LABEL):
                raise UsageError(f"{flag} takes one line of up to {_LONGEST_LABEL} characters.")

    def require_one_series(self, scenarios: Sized) -> None:
        if self.name and len(scenarios) > 1:
            raise UsageError(
                f"--name names one series, but {len(scenarios)} scenarios are selected. Run each "
                "with a name of its own."
            )

    def invocation(self, given: Invocation | None = None) -> Invocation:
        """Return how to list the user's code, which must match how it will be run."""
        return replace(
            given or Invocation(),
            python=self.python,
            env=self.env,
            script=self.script,
            args=self.args,
            signature=next(
                (str(v) for k, v in self.set.items() if spelled_key(k) == "signature"), None
            ),
            protection=self.protection,
        )

    @property
    def protection(self) -> Protection:
        """The isolation as requested, before `auto` is resolved."""
        allowed = tuple(os.path.abspath(os.path.expanduser(path)) for path in self.allow_write)
        return Protection(
            way=self.isolation,
            allow_write=allowed,
            limit=self.private_bytes,
            checkout=self.checkout,
        )

    def varied(
        self, set: Mapping[str, Any], env: Mapping[str, str], python: str | None
    ) -> RunOptions:
        """Return these options with one side's own values in a comparison, which win."""
        shared = {key: value for key, value in self.set.items() if key not in set}
        return replace(
            self,
            set={**shared, **set},
            env={**self.env, **env},
            python=self.python if python is None else interpreter(python),
        )
