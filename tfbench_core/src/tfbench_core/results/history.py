"""The records of `tfbench track`, history format 1. docs/tracking.md describes every field.

A field may be added only with a default. Any other change needs a new format number, a migration
and a fixture.
"""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec

from tfbench_core.contract.errors import UsageError
from tfbench_core.results import store

FORMAT = 1

Kind = Literal[
    "measurement", "failure", "cleared", "unsettled", "loss", "accepted", "anchor", "packages"
]
Packages = dict[str, str]
_Positive = Annotated[float, msgspec.Meta(gt=1e-9, lt=1e9)]


@dataclass(frozen=True)
class Commit:
    """`number` counts it and its ancestors, which puts the commits of a branch in order."""

    hash: Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}|[0-9a-f]{64})\Z")]
    number: int
    date: str
    subject: str


@dataclass(frozen=True)
class Ratio:
    """Above 1 is better. `error` is the standard error of its logarithm."""

    ratio: _Positive
    low: float
    high: float
    error: Annotated[float, msgspec.Meta(ge=0, lt=1e3)]
    pairs: int


EQUAL = Ratio(1.0, 1.0, 1.0, 0.0, 0)


@dataclass(frozen=True, kw_only=True)
class Record:
    """One event of a series. `ratio` and `job_ratio` are those of `commit` to `base`."""

    format: int = FORMAT
    kind: Kind
    series: str
    metric: str
    time: str
    commit: Commit
    base: Commit | None = None
    ratio: Ratio | None = None
    job_ratio: Ratio | None = None
    """For a script, that of the whole job's speed, set-up included."""
    scaled: list[str] | None = None
    """The settings that were scaled down. None if it did not get far enough to tell."""
    machine: str = ""
    packages: Packages = field(default_factory=dict)
    old_packages: Packages = field(default_factory=dict)
    is_past: bool = False
    """Whether it was measured with --at."""
    is_loss: bool = False
    culprit: Commit | None = None
    oldest: Commit | None = None
    """For an anchor that replaces a broken one, the oldest commit that is known to run."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if (self.is_loss or self.kind == "measurement") and not (self.base and self.ratio):
            raise ValueError("it lacks its base or its ratio")

    def file(self) -> tuple[str, bytes]:
        """Return a name that no other writer will choose, and the content."""
        name = f"{store.slug(self.time[:19])}-{self.kind}-{secrets.token_hex(4)}.json"
        return name, store.to_json(self).encode()


@dataclass(frozen=True)
class _Version:
    format: int


class Damaged(Exception):
    """A file is no record. Its text is a warning."""


def read(name: str, content: bytes) -> Record:
    """Raises Damaged, and UsageError for a record of a later release."""
    try:
        data = json.loads(content)
        if (number := msgspec.convert(data, _Version).format) <= FORMAT:
            return msgspec.convert(data, Record)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Damaged(f"{name} is damaged, and was left out: {error}.") from None
    raise UsageError(
        f"{name} has history format {number}, newer than this tfbench reads ({FORMAT}). Upgrade "
        "tfbench."
    )
