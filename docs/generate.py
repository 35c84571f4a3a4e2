"""Generate reference.md, and the list of modules in architecture.md."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

import tfbench_core
from tfbench_core.cli.main import program
from tfbench_core.contract.scenario import SETTINGS
from tfbench_core.results.metrics import METRICS
from tfbench_core.settings.spelling import spell
from tfbench_core.settings.table import KINDS, PRUNING
from tfbench_core.settings.variables import VARIABLES
from tfbench_core.settings.workloads import WORKLOADS

RUNNING = ("run", "ab", "sweep", "tune", "diagnose")
DOCS = Path(__file__).parent
MODULES = "## Every module\n\n<!-- `make docs` writes the rest of this page. -->\n\n"


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in lines)


def flags(command: click.Command) -> list[tuple[str, str]]:
    context = click.Context(command)
    records = (each.get_help_record(context) for each in command.params)
    return [(f"`{name}`", " ".join(text.split())) for name, text in filter(None, records)]


def commands(group: click.Group, path: str, shared: Sequence[tuple[str, str]]) -> Iterator[str]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        assert command is not None
        usage = " ".join([path, name, *command.collect_usage_pieces(click.Context(command))])
        yield f"### {path} {name}\n\n`{usage}`"
        yield inspect.cleandoc(command.help or "").partition("\n\n")[0]
        if own := [flag for flag in flags(command) if name not in RUNNING or flag not in shared]:
            yield table(("Flag", "Effect"), own)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}", ())


def page() -> str:
    each = [flags(program.get_command(click.Context(program), name)) for name in RUNNING]
    shared = [flag for flag in each[0] if all(flag in other for other in each)]
    settings = [
        (f"`{key}`", f"`{spell(row.default)}`", str(KINDS[key]), row.meaning)
        for key, row in (SETTINGS | PRUNING).items()
    ]
    metrics = [(f"`{k}`", m.unit or "", m.better or "", m.meaning) for k, m in METRICS.items()]
    parts = [
        "# Reference\n\n<!-- Written by `make docs`. Edit the code's tables, not this page. -->",
        "## Settings\n\nA scenario may have other defaults. [Settings](running.md#settings) says "
        "how to change them.",
        table(("Setting", "Default", "Takes", "Meaning"), settings),
        "## Workloads",
        table(("Workload", "Runs"), [(f"`{k}`", w.meaning) for k, w in WORKLOADS.items()]),
        "## Metrics\n\nSome [families](scenarios.md) add their own.",
        table(("Metric", "Unit", "Better", "Meaning"), metrics),
        "## Environment variables",
        table(("Variable", "Meaning"), [(f"`{name}`", text) for name, text in VARIABLES.items()]),
        f"## Commands\n\nThese flags are shared by {', '.join(f'`{name}`' for name in RUNNING)}. "
        "A time may be written `90`, `5m` or `2h`.",
        table(("Flag", "Effect"), shared),
        *commands(program, "tfbench", shared),
    ]
    return "\n\n".join(parts) + "\n"


def architecture() -> str:
    """Return the page with a table for each package, from its modules' docstrings."""
    source, parts = Path(tfbench_core.__file__).parent, []
    for package in sorted(file.parent for file in source.glob("*/__init__.py")):
        modules = sorted(each for each in package.rglob("[!_]*.py") if "template" not in each.parts)
        rows = [(f"`{each.relative_to(package)}`", summary(each)) for each in modules]
        parts += [f"### `{package.name}/`", table(("Module", "Purpose"), rows)]
    by_hand = (DOCS / "architecture.md").read_text().partition(MODULES)[0]
    return by_hand + MODULES + "\n\n".join(parts) + "\n"


def summary(module: Path) -> str:
    return (ast.get_docstring(ast.parse(module.read_text())) or "").partition("\n")[0]


GENERATED = {"reference.md": page, "architecture.md": architecture}

if __name__ == "__main__":
    for name, write in GENERATED.items():
        (DOCS / name).write_text(write())
