"""A log of the pairs that a bisect has timed. `--resume` replays the search from it."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from tfbench_core.analysis.verdicts import Method, Part


@dataclass(frozen=True, kw_only=True)
class Pair:
    """`ratio` is commit `b` over commit `a`. It is None if the commit `broken` did not run."""

    a: str
    b: str
    ratio: float | None = None
    job_ratio: float | None = None
    """For a script, the same of the whole job's speed, set-up included."""
    variance: float | None = None
    """What the logarithm of `ratio` should scatter by, if that is known."""
    parts: list[Part] | None = None
    too_few_steps: int | None = None
    broken: str | None = None
    cause: str = ""
    method: Method | None = None
    other_work: str = ""
    notes: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)


class Journal:
    """`key` stands for all that must be the same for pairs to be used again."""

    def __init__(self, folder: Path, key: str, *, resume: bool) -> None:
        self._stored: dict[tuple[str, str], deque[Pair]] = defaultdict(deque)
        earlier = max(folder.glob(f"*-{key}.jsonl"), default=None) if resume else None
        self._file = earlier or folder / f"{time.time_ns()}-{key}.jsonl"
        for line in earlier.read_bytes().splitlines() if earlier else ():
            with suppress(msgspec.DecodeError, UnicodeDecodeError):  # it was cut short
                pair = msgspec.json.decode(line, type=Pair)
                self._stored[pair.a, pair.b].append(pair)
        self.resumed = sum(map(len, self._stored.values()))

    def take(self, a: str, b: str) -> Pair | None:
        stored = self._stored[a, b]
        return stored.popleft() if stored else None

    def add(self, pair: Pair) -> None:
        with self._file.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode(pair))
