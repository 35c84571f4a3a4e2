"""One model in several runtimes, as ranked rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfbench_core.analysis import ranking, step_rate
from tfbench_core.contract.result import Result
from tfbench_core.results import extras, fingerprint, latencies, text
from tfbench_core.results.metrics import ACCURACY, ORIGINAL_ACCURACY
from tfbench_core.results.names import RESULT_FILE

_RANKS = latencies.metric(50)


@dataclass(frozen=True, kw_only=True)
class RuntimeRow:
    """Times are in seconds. `requests` were timed in each trial. docs/latency.md has the rest."""

    runtime: str
    quantize: str | None
    model: str | None = None
    """The file's name, where several are ranked."""
    signature: str | None = None
    status: str
    message: str | None = None
    rank: int | None = None
    tie: bool | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    batch_size: int | None = None
    request_shapes: str | None = None
    requests: int | None = None
    requests_per_second: float | None = None
    load_time: float | None = None
    size_bytes: int | None = None
    memory_bytes: float | None = None
    max_error: float | None = None
    top_1_agreement: float | None = None
    accuracy: float | None = None
    original_accuracy: float | None = None
    threads: int | None = None
    provider: str | None = None
    trials: int = 0
    warnings: list[str] = field(default_factory=list)
    file: str | None = None
    result: str | None = None
    run_id: str = ""

    @property
    def label(self) -> str:
        return " ".join(filter(None, (self.model or self.runtime, self.signature, self.quantize)))

    @property
    def how(self) -> str:
        threads = self.threads and text.count(self.threads, "thread")
        return ", ".join(filter(None, (self.provider, threads or None)))


def describe(result: Result, folder: Path | None, own_file: str | None) -> RuntimeRow:
    """`own_file` is the user's, where that was timed as it is."""
    export: dict[str, Any] = result.extras.get(extras.EXPORT, {})
    file = own_file or (str(folder / export["file"]) if export and folder else None)
    counts = [step_rate.timed_steps(trial) for trial in result.trials if result.measured]
    p50, p90, p99 = (result.value(latencies.metric(n)) for n in (50, 90, 99))
    return RuntimeRow(
        runtime=result.requested["runtime"],
        quantize=result.requested.get("quantize"),
        signature=result.requested.get("signature"),
        status=result.status,
        message=result.message or _objection(result),
        p50=p50,
        p90=p90,
        p99=p99,
        batch_size=result.settings.get("batch_size") if result.measured else None,
        request_shapes=result.extras.get(extras.REQUEST),
        requests=min(counts, default=None),
        requests_per_second=result.value("steps_per_second"),
        load_time=result.value("load_time"),
        size_bytes=_size(Path(own_file)) if own_file else export.get("bytes"),
        memory_bytes=result.value("peak_host_memory"),
        max_error=_worst(result),
        top_1_agreement=result.value("top_1_agreement"),
        accuracy=result.value(ACCURACY),
        original_accuracy=result.value(ORIGINAL_ACCURACY),
        threads=result.settings.get("intra_op_threads") if result.measured else None,
        provider=result.environment.get("provider"),
        trials=len(counts),
        warnings=[each for each in result.warnings if each != _objection(result)],
        file=file,
        result=str(folder / RESULT_FILE) if folder else None,
        run_id=result.run_id,
    )


def _objection(result: Result) -> str | None:
    """Return why a row that has figures may not win."""
    return result.extras.get(extras.FAR_OFF) or extras.doubts(result).get(_RANKS)


def _worst(result: Result) -> float | None:
    errors = (trial.metrics.get("output_error") for trial in result.trials if result.measured)
    found = [each for each in (*errors, result.extras.get(extras.MISMATCH)) if each is not None]
    return max(found, default=None)


def _size(path: Path) -> int:
    return sum(each.stat().st_size for each in fingerprint.model_files(path))


def ranked(
    rows: Sequence[RuntimeRow], results: Sequence[Result], *, in_turns: bool
) -> list[RuntimeRow]:
    """By p50, quickest first. What missed a gate, is far off or is in doubt has no rank.

    Signatures do different work, so each is ranked only against its namesakes in other files.
    """
    places = [ranking.RankedCell(set={"row": n}, status=row.status) for n, row in enumerate(rows)]
    cells = [ranking.Cell(*pair, _RANKS) for pair in zip(places, results, strict=True)]
    fit = [cell for cell in cells if cell.result.status == "ok" and not _objection(cell.result)]
    signatures = list(dict.fromkeys(row.signature for row in rows))
    for name in signatures:
        alike = [cell for cell in fit if cell.result.requested.get("signature") == name]
        if len(sizes := {cell.result.settings.get("batch_size") or 1 for cell in alike}) < 2:
            ranking.rank(alike, in_turns=in_turns)
            continue
        for cell in alike:
            cell.row.notes.append(
                f"It has no rank, since the batch sizes differ. Try --set batch_size={max(sizes)}."
            )
    found = [
        replace(row, rank=at.rank, tie=at.tie, message=row.message or next(iter(at.notes), None))
        for row, at in zip(rows, places, strict=True)
    ]
    return sorted(
        found,
        key=lambda r: (signatures.index(r.signature), r.rank is None, r.p50 is None, r.p50 or 0),
    )
