"""What the experiments answer. Results store these, so a field may be added only with a default."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from tfbench_core.analysis import ranking, runtime_ranking
from tfbench_core.analysis.verdicts import EXITS, Comparison, Method
from tfbench_core.contract.profile import LayerTime, Retracing, StageTime
from tfbench_core.contract.result import Result
from tfbench_core.results import exits, extras, text
from tfbench_core.results.history import EQUAL, Record
from tfbench_core.settings.spelling import differences

RUNS = {
    "real": "the real run",
    "cached": "one cached batch",
    "input": "the input alone",
    "many_steps_per_call": "one cached batch, many steps per call",
}
"""The keys of a diagnosis's `evidence`, in words."""
UNKNOWN = "unknown"
"""The bottleneck of a diagnosis that ended before it had timed the parts of the step."""


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """What `diagnose --json` prints. docs/diagnose.md describes the fields."""

    id: str
    bottleneck: str
    summary: str
    available: float
    ceiling: dict[str, float]
    shares: dict[str, float]
    share_intervals: dict[str, list[float]]
    job_shares: dict[str, float] = field(default_factory=dict)
    method: Method
    evidence: dict[str, dict[str, float] | None]
    advice: list[dict[str, Any]]
    layers: list[LayerTime]
    stages: list[StageTime]
    retracing: Retracing | None
    memory_growth_per_step: float | None
    flops: dict[str, Any] | None
    top_ops: list[dict[str, Any]]
    profile: str | None
    scaled: dict[str, list[Any]]
    notes: list[str]


@dataclass(frozen=True)
class CodeChange:
    """One of a patch's changes. `ratio` is its gain over those before it, from the search."""

    title: str
    where: str
    ratio: float


@dataclass(kw_only=True)
class Tuning:
    """What `tune --json` prints. With no confirmed gain, `best` is empty and the ratio is 1."""

    id: str
    best: dict[str, dict[str, Any]] = field(default_factory=lambda: {"set": {}, "env": {}})
    ratio: float = 1.0
    low: float = 1.0
    high: float = 1.0
    flags: str = ""
    code: list[str] = field(default_factory=list)
    patch: str | None = None
    """No stored answer has this, since it quotes the user's code."""
    changes: list[CodeChange] = field(default_factory=list)
    job_time: dict[str, float] | None = None
    same_results: bool | None = None
    advice: list[str] = field(default_factory=list)
    confirmation: Comparison | None = None
    largest_batch_size: int | None = None
    tried: list[dict[str, Any]] = field(default_factory=list)
    scaled: dict[str, list[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Ranking:
    """What `sweep --json` prints: the cells best first, then those with no rank."""

    id: str
    cells: list[ranking.RankedCell]
    notes: list[str]
    method: Method


@dataclass(frozen=True, kw_only=True)
class Probe:
    """A commit that `bisect` ran. `ratio` is to the good end, and None if it did not run.

    A commit of a merged branch has no `position`, and its ratio is to the start of that branch.
    """

    commit: str
    subject: str
    position: int | None
    ratio: float | None
    pairs: int
    message: str | None = None


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """What `bisect --json` prints. The ratio is of `commit` to its parent, or else of the ends."""

    id: str
    outcome: Literal["found", "no_slower", "inconclusive", "narrowed", "spread"]
    summary: str
    commit: str | None = None
    candidates: list[str] = field(default_factory=list)
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    metric: str
    ends: Comparison
    probes: list[Probe] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        known = {"found": exits.REGRESSION, "no_slower": exits.FINE}
        return known.get(self.outcome, exits.INCONCLUSIVE)


@dataclass(frozen=True, kw_only=True)
class Latencies:
    """What `latency --json` prints: the rows quickest first, then those with no rank."""

    id: str
    rows: list[runtime_ranking.RuntimeRow]
    batch_size: int | None
    data: str | None
    request_rate: float | None
    method: Method
    scaled: dict[str, list[Any]]
    notes: list[str]

    @property
    def conditions(self) -> str:
        if not self.batch_size:
            return ""
        rate = f", {self.request_rate:g} requests a second" if self.request_rate else ""
        trials = text.count(max(row.trials for row in self.rows), "trial")
        return f"batch {self.batch_size}, {self.data} data{rate}, {trials}"


@dataclass(frozen=True, kw_only=True)
class Loss:
    """A loss that `track` has confirmed. It came after the commit `since`, and by `until`."""

    commit: str | None
    """The first slower commit. None for a loss that is spread, or that came with `packages`."""
    ratio: float
    low: float
    high: float
    subject: str | None
    since: str
    until: str
    metric: str
    packages: dict[str, list[Any]]
    notes: list[str]

    @staticmethod
    def of(record: Record) -> Loss:
        ratio, culprit, old = record.ratio or EQUAL, record.culprit, record.old_packages
        return Loss(
            commit=culprit.hash if culprit else None,
            ratio=ratio.ratio,
            low=ratio.low,
            high=ratio.high,
            subject=culprit.subject if culprit else None,
            since=(record.base or record.commit).hash,
            until=record.commit.hash,
            metric=record.metric,
            packages=differences(old, record.packages) if old else {},
            notes=record.notes,
        )


@dataclass(kw_only=True)
class Tracking:
    """What `track --json` prints. The ratio is that of `commit` to `anchor`."""

    id: str
    outcome: Literal["ok", "slower", "inconclusive", "failed"] = "ok"
    commit: str
    anchor: str | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    change: Loss | None = None
    accepted: list[Loss] = field(default_factory=list)
    since_the_start: float | None = None
    metric: str
    pairs: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return exits.FINE if self.outcome == "ok" else EXITS[self.outcome]


Answer = Diagnosis | Tuning | Ranking | Bisection | Latencies | Tracking
KINDS: dict[str, type[Answer]] = {
    "diagnose": Diagnosis,
    "tune": Tuning,
    "sweep": Ranking,
    "bisect": Bisection,
    "latency": Latencies,
}


@dataclass(frozen=True)
class Stored:
    """`runs` are the ids of the results behind the answer, which is stored in `result`."""

    command: str
    answer: Answer
    runs: list[str]
    result: Result


def packed(answer: Answer, runs: list[str]) -> dict[str, Any]:
    command = next(name for name, kind in KINDS.items() if isinstance(answer, kind))
    return {"command": command, "runs": runs, "answer": msgspec.to_builtins(answer)}


def split(results: Sequence[Result]) -> tuple[list[Stored], list[Result]]:
    """The stored answers, newest first, and the results that are behind none of them."""
    found = {each.result.run_id: each for each in map(_stored, results) if each}
    newest = sorted(found.values(), key=lambda each: each.result.started, reverse=True)
    behind = {run for each in newest for run in each.runs}
    return newest, [result for result in results if result.run_id not in behind]


def _stored(result: Result) -> Stored | None:
    """None also for the answer of a command that this release lacks."""
    try:
        found = result.extras[extras.ANSWER]
        answer = msgspec.convert(found["answer"], KINDS[found["command"]])
        return Stored(found["command"], answer, msgspec.convert(found["runs"], list[str]), result)
    except (KeyError, TypeError, msgspec.ValidationError):
        return None
