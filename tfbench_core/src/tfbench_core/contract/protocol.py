"""What the parent asks of a worker, and the measurement that it gets back."""

from __future__ import annotations

import json
import tempfile
from dataclasses import asdict, dataclass, field
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import IO, Any

from tfbench_core.contract.result import Trial
from tfbench_core.contract.scenario import Scenario
from tfbench_core.contract.turns import Pace


@dataclass(frozen=True)
class PluginRef:
    """Where a plugin lives. With `arguments`, `target` is a factory that returns the plugin."""

    name: str
    target: str
    arguments: dict[str, Any] | None = None

    @property
    def package(self) -> str:
        return self.target.partition(":")[0].partition(".")[0]

    def load(self) -> Any:
        found = EntryPoint(self.name, self.target, "tfbench").load()
        return found if self.arguments is None else found(**self.arguments)


@dataclass(frozen=True, kw_only=True)
class CodeRefs:
    """Whose code the trial runs, as the catalog found it."""

    owner: PluginRef
    is_script: bool = False
    """Whether the owner is a script that runs the trial, and not a plugin."""
    path: str | None = None
    named: list[PluginRef] = field(default_factory=list)
    """The further plugins that the scenario names."""
    data_owner: PluginRef | None = None
    runtime_owner: PluginRef | None = None
    model_file: str | None = None
    """An exported model of the user's, to be timed as it is."""
    checks_switches: bool = False
    """Whether the family has a `check`, which refuses settings that its workloads ignore."""


@dataclass(frozen=True, kw_only=True)
class Decisions:
    """What planning decided beyond the scenario's settings."""

    data_path: str | None = None
    data_dir: str | None = None
    inputs: list[str] = field(default_factory=list)
    """The files of real requests."""
    replaced_data: bool = False
    """Whether `--set` or scaling put other data in place of the scenario's own."""
    takes_any_gpu: bool = False
    """Whether to use a GPU in place of the scenario's CPU, if the framework has one."""
    stands_in: bool = False
    """Whether the run is scaled down to another device than the scenario's."""
    open_ended: bool = False
    """Whether the length is only the default, so that the timer may extend it."""
    any_image_size: bool = False
    """Whether `image_size` was set for a family that has none, so the worker must verify it."""
    fixes_backend: bool = False
    """Whether the scenario's back end overrides one that the user's code names."""


@dataclass(frozen=True, kw_only=True)
class Flags:
    """What the command asked for, through the user's flags or for its own purposes."""

    tpu: str | None = None
    profile: bool = False
    count_flops: str | None = None
    """`forward`, or `all` for training and the device's peak too."""
    resume: bool = False
    keras_loops: bool = False
    """Whether `auto` means `fit` for a ModelSpec too, to match the other back ends compared."""
    host_batches: bool = False
    """Whether to copy a synthetic batch at every step, to match a side that runs Keras's loop."""
    names_files: bool = False
    """Whether to send `events.Used`."""
    seeds: bool = False
    """Whether to keep the first losses, and to seed a script's random numbers for that."""
    checks: bool = False
    """Whether this is a script's check run, which is not timed. See `contract.check`."""
    given_variables: list[str] = field(default_factory=list)
    """The names from `--env`, whose values may be secret."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """One trial's work. It reaches the worker in an anonymous file, since it may hold secrets."""

    scenario: Scenario
    overridden: list[str] = field(default_factory=list)
    code: CodeRefs
    plan: Decisions = field(default_factory=Decisions)
    flags: Flags = field(default_factory=Flags)

    # `running` sets the rest for each trial.
    folder: str
    started: float = 0.0
    pace: Pace | None = None
    turns: int | None = None
    """The descriptor of the socket on which to ask for turns."""
    code_digest: str | None = None
    exported: bool = False
    """Whether this run has exported its model already."""
    handover: str | None = None
    """A private folder in which the first trial leaves data about its export for later trials."""
    project: list[str] = field(default_factory=list)
    """The folders of the user's code, or none if the trial runs none of it."""
    missing: list[str] = field(default_factory=list)
    """Paths that no view can hide, so the worker must report them as missing to the code."""

    def to_file(self, folder: str) -> IO[bytes]:
        """Return the request in an anonymous file, which a child process reads as /dev/fd/N."""
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        file.write(json.dumps(asdict(self)).encode())
        file.seek(0)
        return file

    @classmethod
    def read(cls, path: Path) -> Request:
        with path.open("rb") as file:
            file.seek(0)  # On macOS, /dev/fd/N keeps the last reader's offset.
            data = json.load(file)
        code = data["code"]
        code["named"] = [PluginRef(**each) for each in code["named"]]
        for key in ("owner", "data_owner", "runtime_owner"):
            code[key] = code[key] and PluginRef(**code[key])
        data |= {
            "scenario": Scenario(**data["scenario"]),
            "code": CodeRefs(**code),
            "plan": Decisions(**data["plan"]),
            "flags": Flags(**data["flags"]),
            "pace": data["pace"] and Pace(**data["pace"]),
        }
        return cls(**data)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """A finished trial. `units` maps each metric to its unit and its better direction."""

    trial: Trial
    units: dict[str, list[str | None]] = field(default_factory=dict)
    bounds: dict[str, list[float | None]] = field(default_factory=dict)
    model: dict[str, int | float | None] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)
    timed: list[tuple[float, float]] = field(default_factory=list)
    """When each unbroken stretch of timed windows began and ended, in Unix time."""
