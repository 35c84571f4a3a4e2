"""The answers of `diagnose`, `tune`, `sweep`, `bisect` and `latency`, described as blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfbench_core.analysis import answers, profiles
from tfbench_core.analysis.ranking import RankedCell
from tfbench_core.analysis.runtime_ranking import RuntimeRow
from tfbench_core.analysis.step_parts import MANY_STEPS
from tfbench_core.analysis.verdicts import POOL_CAVEAT, Comparison
from tfbench_core.contract.job import PARTS
from tfbench_core.contract.profile import LayerTime, StageTime
from tfbench_core.reports import tracking
from tfbench_core.reports.blocks import Bar, Block, Code, Fact, Heading, Row, Table, Text, Verdict
from tfbench_core.results.display import duration, optional, quantity
from tfbench_core.results.text import change, change_range, count, one_line, short
from tfbench_core.settings.spelling import describe_changes, spell

_OPS_BESIDE_LAYERS = 5
_SUBJECT_LENGTH = 60
_NOT_A_FAILURE = ("conflict", "duplicate", "skipped")
_TUNE_TONES = {"kept": "good", "start": "plain", "no gain": "plain"}
_BISECT_TONES = {"found": "bad", "no_slower": "good"}


def describe(answer: answers.Answer) -> list[Block]:
    match answer:
        case answers.Diagnosis():
            blocks = list(_diagnosis(answer))
        case answers.Tuning():
            blocks = list(_tuning(answer))
        case answers.Ranking():
            blocks = list(_sweep(answer.cells))
        case answers.Bisection():
            blocks = list(_bisection(answer))
        case answers.Latencies():
            blocks = list(_latencies(answer))
        case answers.Tracking():
            blocks = list(tracking.answer(answer))
    if scaled := getattr(answer, "scaled", None):
        blocks.insert(1, Fact("Scaled down", describe_changes(scaled), "scaled"))
    return [*blocks, *(Text(f"Note: {note}") for note in answer.notes if note != POOL_CAVEAT)]


def _diagnosis(found: answers.Diagnosis) -> Iterator[Block]:
    if found.bottleneck == answers.UNKNOWN:
        yield Verdict("The bottleneck is not known yet.", "doubt")
    elif share := found.job_shares.get(found.bottleneck):
        yield Verdict(f"The bottleneck is {PARTS[found.bottleneck]}, at {share:.0%} of the job.")
    else:
        share = found.shares[found.bottleneck]
        yield Verdict(f"The bottleneck is {found.bottleneck}, at {share:.0%} of each step.")
    yield Text(found.summary)
    if found.advice:
        yield Heading("What to try")
    for number, tip in enumerate(found.advice, 1):
        yield Text(f"{number}. {tip['text']}")
        if tip["flags"]:
            yield Code(tip["flags"])
    yield Heading("Where the time goes")
    untimed = [] if found.evidence.get(MANY_STEPS) else ["overhead"]
    parts: list[Row] = [
        {"part of the step": part, "share": "not timed", "95% interval": "", "": None}
        if part in untimed
        else {
            "part of the step": part,
            "share": f"{found.shares[part]:.0%}",
            "95% interval": f"{low:.0%} to {high:.0%}",
            "": Bar(found.shares[part], low, high),
        }
        for part, (low, high) in found.share_intervals.items()
    ]
    yield Table(parts, left=["part of the step"])
    runs = [
        {
            "run": answers.RUNS.get(name, name),
            "step": optional(run["step_time"], "s"),
            "batches/s": optional(run["batches_per_second"]),
            "examples/s": optional(run["exp_per_second"]),
        }
        for name, run in found.evidence.items()
        if run
    ]
    yield Table(runs, left=["run"])
    yield stage_table(found.stages, is_bottleneck=found.bottleneck == "input")
    yield layer_table(found.layers)
    yield op_table(found.top_ops[: _OPS_BESIDE_LAYERS if found.layers else None])
    if found.flops:
        yield from _flops(found.flops)


def _flops(flops: Mapping[str, Any]) -> Iterator[Fact]:
    forward = quantity(flops["forward_per_example"], "FLOP")
    training = quantity(flops["training_per_example"], "FLOP")
    yield Fact("Per example", f"forward {forward}, training {training}")
    yield Fact(
        "Device utilisation",
        f"{quantity(flops['utilisation'], 'fraction')} "
        f"({quantity(flops['achieved_per_second'], 'FLOP/s')} of a matmul peak of "
        f"{quantity(flops['peak_per_second'], 'FLOP/s')} in {flops['precision']})",
    )


def layer_table(layers: Sequence[LayerTime]) -> Table:
    rows: list[Row] = [
        {
            "layer": "  " * depth + layer.name,
            "type": layer.type,
            "share": f"{layer.share:.1%}",
            "forward": optional(layer.forward, "s"),
            "backward": optional(layer.backward, "s"),
            "per example": optional(layer.flops, "FLOP"),
            "": Bar(layer.share),
        }
        for depth, layer in profiles.tree(layers)
    ]
    return Table(rows, left=["layer", "type"])


def stage_table(stages: Sequence[StageTime], *, is_bottleneck: bool = False) -> Table:
    """In the order of the data. If the input `is_bottleneck`, its slowest stage is marked."""
    slowest = max(stages, key=lambda stage: stage.share, default=None) if is_bottleneck else None
    rows: list[Row] = [
        {
            "input stage": Text(stage.name, "bad") if stage is slowest else stage.name,
            "where": stage.location,
            "parallel": "yes" if stage.parallel else "",
            "share": f"{stage.share:.1%}",
            "per step": optional(stage.seconds, "s"),
            "": Bar(stage.share),
        }
        for stage in sorted(stages, key=lambda stage: stage.position)
    ]
    return Table(rows, left=["input stage", "where", "parallel"])


def op_table(ops: Sequence[Mapping[str, Any]]) -> Table:
    rows: list[Row] = [
        {"top ops": op["op"], "op time": f"{op['share']:.1%}", "calls": str(op["calls"])}
        for op in ops
    ]
    return Table(rows, left=["top ops"])


def _tuning(found: answers.Tuning) -> Iterator[Block]:
    if found.changes and found.confirmation:
        yield from _patch(found, found.confirmation)
    elif found.flags and found.confirmation:
        gain = found.confirmation.sentence(spell(found.best["set"]), "your settings")
        yield Verdict(gain, "good")
        pairs = count(found.confirmation.new_trials, "new pair")
        yield Text(f"This was confirmed in {pairs} of trials.")
        yield from (Heading("Add these flags"), Code(found.flags))
        yield from (Heading("In your own code"), Code("\n".join(found.code)))
    elif all(each["outcome"] == "start" for each in found.tried):
        yield Verdict("No change was tried, so there is nothing to recommend.", "doubt")
    elif any(each["outcome"] in ("kept", "no rate") for each in found.tried):
        yield Verdict("No gain was confirmed, but one is not ruled out.", "doubt")
    else:
        yield Verdict("No change was confirmed to be faster. Keep it as it is.")
    if found.advice:
        yield Heading("To check by hand")
        yield from map(Text, found.advice)
    rows: list[Row] = [
        {
            "tried": each.get("change") or spell(each["set"]) or "your settings",
            "outcome": Text(each["outcome"], _TUNE_TONES.get(each["outcome"], "doubt")),
            "examples/s": optional(each["exp_per_second"]),
            "vs best so far": change(each["ratio"]),
        }
        for each in found.tried
    ]
    yield Table(rows, left=["tried", "outcome"])


def _patch(found: answers.Tuning, confirmation: Comparison) -> Iterator[Block]:
    yield Verdict(confirmation.sentence("the patched script", "yours"), "good")
    if found.job_time:
        before, after = (duration(found.job_time[when]) for when in ("before", "after"))
        yield Fact("The job's time", f"{before} before, {after} after")
    yield Text(
        f"This was confirmed in {count(confirmation.new_trials, 'new pair')} of trials. From the "
        "same seeds, both give the same first batches and losses."
    )
    most = max(math.log(each.ratio) for each in found.changes)
    rows: list[Row] = [
        {
            "change": each.title,
            "where": each.where,
            "gain": change(each.ratio),
            "": Bar(math.log(each.ratio) / most),
        }
        for each in found.changes
    ]
    yield Table(rows, left=["change", "where"])
    if found.patch:
        yield from (Heading("The patch, which --patch FILE saves"), Code(found.patch.rstrip()))


def _sweep(cells: Sequence[RankedCell]) -> Iterator[Block]:
    def rate(cell: RankedCell) -> str:
        return optional(cell.exp_per_second.value) if cell.exp_per_second else ""

    winners = [spell(cell.set) for cell in cells if cell.rank == 1]
    yield _fastest(winners, f"{rate(cells[0])} examples/s")
    scalings = {describe_changes(cell.scaled) for cell in cells if cell.rank}
    if len(scalings) == 1 and any(scalings):
        yield Fact("Scaled down", min(scalings), "scaled")
    rows: list[Row] = [
        {
            "rank": _rank(cell),
            "settings": spell(cell.set),
            "status": _status(cell.status, scaled=bool(cell.scaled and cell.rank)),
            "examples/s": rate(cell),
            "vs best": change(cell.relative) if cell is not cells[0] else "",
            # This is the interval of the change, since the rates move with the machine's speed.
            "95% interval": change_range(cell.relative_low, cell.relative_high),
            "scaling efficiency": f"{cell.scaling_efficiency:.0%}"
            if cell.scaling_efficiency
            else "",
            "compile time": optional(cell.compile_time, "s"),
            "host memory": optional(cell.peak_host_memory, "bytes"),
            "device memory": optional(cell.peak_device_memory, "bytes"),
            "": Bar(cell.relative, cell.relative_low, cell.relative_high) if cell.relative else "",
        }
        for cell in cells
    ]
    yield Table(rows, left=["rank", "settings", "status"])
    for cell in cells:
        if cell.scaled and cell.rank and len(scalings) > 1:
            yield Fact(f"{spell(cell.set)} is scaled down", describe_changes(cell.scaled), "scaled")
        if remarks := " ".join(filter(None, [*cell.notes, cell.message])):
            yield Text(f"{spell(cell.set)}: {remarks}")


def _latencies(found: answers.Latencies) -> Iterator[Block]:
    shapes = {row.request_shapes for row in found.rows} - {None}
    winners = [row.label for row in found.rows if row.rank == 1]
    if len(signatures := {row.signature for row in found.rows}) > 1:
        yield Verdict(f"There are {len(signatures)} signatures, and each is ranked by itself.")
    else:
        yield _fastest(winners, f"a median of {optional(found.rows[0].p50, 's')} a request")
    if found.conditions:
        yield Fact("Measured with", found.conditions)
    rows: list[Row] = [
        {
            "rank": _rank(row),
            "runtime": row.label,
            "request": row.request_shapes if len(shapes) > 1 else None,
            "status": None if row.status == "ok" else _status(row.status),
            "p50": optional(row.p50, "s"),
            "p90": optional(row.p90, "s"),
            "p99": optional(row.p99, "s"),
            "req/s": optional(row.requests_per_second),
            "load": optional(row.load_time, "s"),
            "size": optional(row.size_bytes, "bytes"),
            "memory": optional(row.memory_bytes, "bytes"),
            "max error": "" if row.max_error is None else f"{row.max_error:.2g}",
            "top-1": _agreement(row),
            "accuracy": "" if row.accuracy is None else f"{row.accuracy:.1%}",
            "original's": f"{row.original_accuracy:.1%}"
            if row.quantize and row.original_accuracy is not None
            else "",
            "on": row.how,
        }
        for row in found.rows
    ]
    yield Table(rows, left=["rank", "runtime", "request", "status", "on"])
    yield from (Text(f"{row.label}: {row.message}") for row in found.rows if row.message)
    warnings = dict.fromkeys(warning for row in found.rows for warning in row.warnings)
    yield from (Fact("Warning", warning, "doubt") for warning in warnings)


def _agreement(row: RuntimeRow) -> str:
    """Full agreement with Keras is news only after quantising."""
    share = row.top_1_agreement
    return f"{share:.1%}" if share is not None and (row.quantize or share < 1) else ""


def _fastest(winners: Sequence[str], figure: str) -> Verdict:
    if not winners:
        return Verdict("Nothing could be ranked.", "bad")
    if len(winners) == 1:
        return Verdict(f"The fastest is {winners[0]}, at {figure}.")
    return Verdict(f"{len(winners)} tie for fastest, led by {winners[0]} at {figure}.")


def _rank(row: RankedCell | RuntimeRow) -> str:
    return f"{row.rank} (tie)" if row.tie else str(row.rank or "")


def _status(status: str, *, scaled: bool = False) -> Text:
    tone = "good" if status == "ok" else "doubt" if status in _NOT_A_FAILURE else "bad"
    return Text(f"{status} (scaled)" if scaled else status, tone)


def _bisection(found: answers.Bisection) -> Iterator[Block]:
    verdict, _, details = found.summary.partition("\n")
    yield Verdict(verdict, _BISECT_TONES.get(found.outcome, "doubt"))
    yield from map(Text, details.splitlines())
    if found.outcome == "narrowed":
        yield Fact("Candidates", " ".join(map(short, found.candidates)))
    fastest = max((probe.ratio or 0 for probe in found.probes), default=0)
    rows: list[Row] = [
        {
            "#": "branch" if probe.position is None else str(probe.position),
            "commit": short(probe.commit),
            "subject": one_line(probe.subject, _SUBJECT_LENGTH),
            "vs good": change(probe.ratio) or "does not run",
            "pairs": str(probe.pairs),
            "": Bar(probe.ratio / fastest) if probe.ratio else None,
            "verdict": Text("first slower", "bad") if probe.commit == found.commit else None,
        }
        for probe in found.probes
    ]
    yield Table(rows, left=["commit", "subject", "verdict"])
    yield from (Text(probe.message) for probe in found.probes if probe.message)
