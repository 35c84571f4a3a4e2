"""Resolve selectors to catalog entries, for every command and for the Python API."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from tfbench_core.catalog.entries import Entry
from tfbench_core.catalog.installed import Catalog
from tfbench_core.catalog.sources import benchmark_class, exported_file, table
from tfbench_core.catalog.sources.invocation import Invocation
from tfbench_core.contract.errors import UsageError, did_you_mean


def select(
    catalog: Catalog, selectors: Iterable[str], invocation: Invocation | None = None
) -> list[Entry]:
    """The entries that the selectors name, each once. Every selector must match."""
    invocation = invocation or Invocation()
    chosen: dict[str, Entry] = {}
    for selector in selectors:
        for entry in _match(catalog, selector.strip(), invocation):
            if chosen.setdefault(entry.id, entry).owner != entry.owner:
                fix = (
                    "Rank them with `tfbench latency`"
                    if entry.model_file
                    else "Run them separately"
                )
                raise UsageError(f"Two selections share the id {entry.id}. {fix}.")
    if invocation.constructor_args and not any(map(benchmark_class.is_class, chosen.values())):
        raise UsageError(
            "--perfzero_constructor_args is for benchmark classes, and none is selected. "
            "Change a scenario with --set."
        )
    other = next((entry for entry in chosen.values() if not entry.is_script), None)
    if other and (invocation.script or invocation.args):
        what = "Arguments after `--` are" if invocation.args else "--script is"
        fix = "Add --script to run its file as one" if other.owner.name.endswith(".py") else ""
        raise UsageError(
            f"{what} for scripts, and {other.id} is not run as one. "
            f"{fix or 'Change it with --set'}."
        )
    extra = invocation.python_path
    return [
        replace(entry, python_path=tuple(dict.fromkeys([*entry.python_path, *extra])))
        for entry in chosen.values()
    ]


def select_one(catalog: Catalog, selector: str, invocation: Invocation | None = None) -> Entry:
    entries = select(catalog, [selector], invocation)
    if len(entries) > 1:
        raise UsageError(
            f"{selector!r} matches {len(entries)} scenarios, and this command takes one, "
            f"such as {entries[0].id}."
        )
    return entries[0]


def _match(catalog: Catalog, selector: str, invocation: Invocation) -> list[Entry]:
    """Try a family, an id, the user's own files, and then PerfZero's names and wildcards."""
    entries = catalog.entries
    found = (
        catalog.families.get(selector)
        or [entry for entry in entries if entry.id == selector]
        or exported_file.resolve(
            selector, [runtime for runtime, _ in catalog.runtimes.values()], invocation.signature
        )
        or table.resolve(selector, invocation)
        or _by_perfzero_name(catalog, selector)
        or [entry for entry in entries if _matches(entry, selector)]
    )
    if found:
        return found
    names = [*catalog.families, *(n for e in entries for n in (e.id, *e.scenario.aliases))]
    same_name = [entry.id for entry in entries if entry.scenario.name == selector]
    hint = f" Did you mean {' or '.join(same_name)}?" if same_name else ""
    message = f"No scenario matches {selector!r}.{hint or did_you_mean(selector, names)}"
    message += " `tfbench list` shows the families."
    if re.match(r"\w+\.\w+[.:]\w", selector):
        message += " For a class of your own, give its package's parent folder as --python_path."
    raise UsageError(message)


def _matches(entry: Entry, selector: str) -> bool:
    # A PerfZero name may come with its module path.
    return fnmatchcase(entry.id, selector) or any(
        fnmatchcase(alias, selector) or selector.endswith("." + alias)
        for alias in entry.scenario.aliases
    )


def _by_perfzero_name(catalog: Catalog, selector: str) -> list[Entry]:
    """Match `Class.filter:REGEX` and `Class:method` against the scenarios' PerfZero aliases."""
    match = re.fullmatch(r"(?:\w+\.)*?(\w+)(?:\.filter:(.*)|:(benchmark\w*))", selector)
    if match is None:
        return []
    pattern = benchmark_class.compile_filter(match[2] if match[3] is None else f"{match[3]}$")
    return [
        entry
        for entry in catalog.entries
        for cls, _, method in (alias.rpartition(".") for alias in entry.scenario.aliases)
        if cls == match[1] and pattern.match(method)
    ]
