"""`tfbench report`"""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from tfbench_core.analysis.curve import Curve, curves
from tfbench_core.catalog.plugins import Plugins
from tfbench_core.cli import output
from tfbench_core.cli.options import metric_option, threshold_option
from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments.track import storage
from tfbench_core.reports import files
from tfbench_core.results import store, text
from tfbench_core.results.history import Record

_PATH = click.Path(path_type=Path, readable=False)


@click.command("report")
@click.argument("paths", nargs=-1, required=True, metavar="RESULTS...", type=_PATH)
@click.option(
    "--format",
    "name",
    metavar="FORMAT",
    help="html, markdown, csv, junit, perfzero, benchmark-entry, github-action, bencher, or a "
    "plugin's.  [default: by the output's ending, or markdown]",
)
@click.option(
    "--output", "target", type=_PATH, metavar="FILE", help="Where it goes.  [default: stdout]"
)
@click.option(
    "--baseline",
    multiple=True,
    type=_PATH,
    metavar="RESULTS",
    help="Results to compare with, and to hold trends against.",
)
@threshold_option
@metric_option
def command(
    paths: Sequence[Path],
    name: str | None,
    target: Path | None,
    baseline: Sequence[Path],
    threshold: float,
    metric: str,
) -> None:
    """Turn stored results into a report, or into another tool's format.

    RESULTS are result files, folders of them, or histories of `track`, such as git:speed. The
    exit code is 0 whatever they say: `tfbench compare` is the gate.
    """
    from tfbench_core.reports import formats

    plugins = Plugins()
    known = formats.Formats(plugins)
    output.warn(*plugins.warnings)
    target = None if _is_stdout(target) else target
    chosen = known.choose(name, target)
    histories = _histories(paths)
    if histories and "histories" not in formats.wants(chosen):
        output.warn(f"{chosen.name} cannot show a history of `track`. Use html or markdown.")
        histories = []
    paths = [path for path in paths if not (histories and storage.is_a_branch(str(path)))]
    results = _load(
        paths, answers=chosen.name in ("html", "markdown"), may_be_empty=bool(histories)
    )
    pinned = _load(baseline)
    _warn_of_unused_flags(chosen.name, formats.wants(chosen), bool(pinned))
    rendered = known.render(
        chosen, results, pinned, metric=metric, threshold=threshold, histories=histories
    )
    output.warn(*rendered.warnings)
    runs = store.with_damaged(results)
    if failed := [result for result in runs if not result.measured]:
        example = f"{text.one_line(failed[-1].id)} ({failed[-1].status})"
        output.warn(f"No score for {len(failed):,} of {len(runs):,} results, such as {example}.")
    if target is None:
        _print(rendered.contents[""])
    written = files.write(target, rendered.contents) if target else []
    for path in written:
        output.note(f"Wrote {path}")
    if len(rendered.contents) > max(len(written), 1):
        output.warn(f"This is only the first file of {chosen.name}. Give --output FILE for all.")


def _histories(paths: Sequence[Path]) -> list[Curve]:
    series: dict[str, list[Record]] = defaultdict(list)
    for path in map(str, paths):
        found = storage.load(storage.at(path, Path.cwd()), output.warn)
        if storage.is_a_branch(path) and not found:
            raise UsageError(f"{path} holds no history. Fetch that branch, or run `tfbench track`.")
        for folder, records in found.items():
            series[folder] += records
    return [curve for records in series.values() for curve in curves(records)]


def _load(paths: Sequence[Path], **how: bool) -> store.Loaded:
    loaded = store.load(paths, **how)
    output.warn(*loaded.problems)
    return loaded


def _warn_of_unused_flags(name: str, wants: Collection[str], baseline: bool) -> None:
    compares = baseline and "comparisons" in wants
    source = click.get_current_context().get_parameter_source
    for flag in ("baseline", "threshold", "metric"):
        if source(flag) is ParameterSource.COMMANDLINE and not (compares or flag in wants):
            why = "there is no --baseline" if "comparisons" in wants else f"{name} compares nothing"
            output.warn(f"--{flag} has no effect, because {why}.")


def _is_stdout(target: Path | None) -> bool:
    try:
        return target in (None, Path("-")) or os.path.samestat(os.stat(target or ""), os.fstat(1))
    except OSError:
        return False


def _print(content: str | bytes) -> None:
    if isinstance(content, bytes) and sys.stdout.isatty():
        raise UsageError("This format is binary. Give --output FILE.")
    # A report is UTF-8 whatever the locale says.
    sys.stdout.buffer.write(
        content.encode(errors="replace") if isinstance(content, str) else content
    )
