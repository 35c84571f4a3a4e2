"""A timed pair of commits, what several pairs show, and the log that `--resume` replays."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import msgspec

from tfbench_core.analysis import evidence, job_parts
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


def expected_variance(pairs: Sequence[Pair]) -> float | None:
    known = [pair.variance for pair in pairs if pair.variance]
    return fmean(known) if len(known) == len(pairs) else None


def too_few_steps(pairs: Sequence[Pair]) -> str | None:
    """Return a warning if every one of the pairs timed too few steps to rule out a loss."""
    steps = [pair.too_few_steps for pair in pairs]
    if not steps or None in steps:
        return None
    return evidence.on_too_few_steps(max(filter(None, steps)), "Give")


def what_changed(pairs: Sequence[Pair], metric: str) -> Iterator[str]:
    """From the pairs of a slower commit and its parent, say which parts and which work changed."""
    parts = job_parts.mean_of_pairs([pair.parts for pair in pairs if pair.parts])
    if largest := job_parts.largest_changes(parts, metric, "slower"):
        yield largest
    if work := next(filter(None, (pair.other_work for pair in pairs)), None):
        yield f"It changes the work that is done: {work}."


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
