"""Tell machines apart by their hardware. A host's name says little: a hosted runner's changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from tfbench_core.contract.result import Result
from tfbench_core.results.text import one_line
from tfbench_core.settings.spelling import spell


def accelerators(result: Result) -> list[str]:
    devices = result.environment.get("devices")
    names = dict.fromkeys(map(spell, devices)) if isinstance(devices, list) else {}
    return [name for name in names if not name.startswith("CPU:")]


def processor(result: Result) -> str:
    found = result.environment
    threads = found.get("cpu_quota") or found.get("cpu_threads")
    parts = [found.get("cpu"), threads and f"{spell(threads)} CPUs"]
    return ", ".join(map(spell, filter(None, parts)))


def hardware(result: Result) -> str:
    return one_line(", ".join(filter(None, [*accelerators(result), processor(result)])))


def label(result: Result) -> str:
    return one_line(spell(result.environment.get("machine") or ""))


def title(result: Result) -> str:
    """Return what --machine called it, with its hardware. Equal titles stand for equal machines."""
    return f"{label(result)} ({hardware(result)})" if label(result) else hardware(result)


def names(results: Iterable[Result]) -> dict[str, str]:
    """Return the shortest name for each title: its label, unless other hardware has that too."""
    labels = {title(result): label(result) for result in results}
    uses = Counter(labels.values())
    return {full: own if own and uses[own] == 1 else full for full, own in labels.items()}
