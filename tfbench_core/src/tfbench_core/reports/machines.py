"""The table of scenarios by machines, described as blocks."""

from __future__ import annotations

from collections.abc import Iterator

from tfbench_core.analysis.machine_ranking import Cell, MachineRanking, Speed
from tfbench_core.reports.blocks import Block, Fact, Row, Table, Text, Verdict
from tfbench_core.results import display, extras
from tfbench_core.results.text import count


def describe(found: MachineRanking) -> Iterator[Block]:
    first, keys = next(iter(found.hardware)), {name: f"on {name}" for name in found.hardware}
    if found.means:
        best = max(found.means, key=lambda name: found.means[name].ratio)
        yield Verdict(f"The fastest machine is {best}, over {count(found.averaged, 'scenario')}.")
    else:
        yield Verdict("No scenario ran alike on every machine.", "doubt")
    rows: list[Row] = [
        {"scenario": row.label, "scaled down": row.scaling}
        | {key: _cell(row.cells.get(name)) for name, key in keys.items()}
        for row in found.rows
    ]
    if found.means:
        means = {key: _ratio(found.means[name]) for name, key in keys.items()}
        rows.append({"scenario": "geometric mean", "scaled down": "", **means})
    yield Table(rows, left=["scenario", "scaled down"], titles={k: n for n, k in keys.items()})
    yield Text(f"A ratio is the speed relative to {first}, with its 95% interval between trials.")
    yield from (Fact(name, each) for name, each in found.hardware.items() if each not in name)
    for row in found.rows:
        if row.has_other_code:
            yield Fact("The machines ran different code", row.label, "doubt")
        for name in (name for name, cell in row.cells.items() if extras.was_busy(cell.result)):
            yield Fact(f"{name} was busy", row.label, "doubt")


def _cell(cell: Cell | None) -> str:
    if cell is None or cell.score is None:
        return cell.result.status if cell else ""
    figure = display.quantity(cell.score.value, cell.score.unit)
    return f"{figure}, {_ratio(cell.speed)}" if cell.speed else figure


def _ratio(speed: Speed) -> str:
    interval = f" ({speed.low:.2f} to {speed.high:.2f})" if speed.low and speed.high else ""
    return f"{speed.ratio:.2f}{interval}"
