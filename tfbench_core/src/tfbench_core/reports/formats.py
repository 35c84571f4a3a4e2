"""Find the formats, choose one, and call it so that its failure is explained."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tfbench_core.analysis import series, sides
from tfbench_core.analysis.compare import compare
from tfbench_core.analysis.curve import Curve
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.catalog.plugins import Plugin, Plugins
from tfbench_core.contract.arguments import accepted
from tfbench_core.contract.errors import BenchmarkError, UsageError, did_you_mean
from tfbench_core.contract.hooks import ReportFormat
from tfbench_core.contract.result import Result
from tfbench_core.reports import (
    bencher,
    benchmark_entry,
    csv,
    github_action,
    html,
    junit,
    markdown,
    perfzero,
)
from tfbench_core.results import store
from tfbench_core.results.extras import SIDE

_BUILT_IN = (
    ReportFormat(name="html", suffix=".html", render=html.render),
    ReportFormat(name="markdown", suffix=".md", render=markdown.render),
    ReportFormat(name="csv", suffix=".csv", render=csv.render),
    ReportFormat(name="junit", suffix=".xml", render=junit.render),
    ReportFormat(name="perfzero", render=perfzero.render),
    ReportFormat(name="benchmark-entry", suffix=".pb", render=benchmark_entry.render),
    ReportFormat(name="github-action", render=github_action.render),
    ReportFormat(name="bencher", render=bencher.render),
)


@dataclass(frozen=True)
class Rendered:
    """Contents by tag, and what the format said through `warnings.warn`."""

    contents: Mapping[str, str | bytes]
    warnings: Sequence[str]


class Formats:
    """The built-in formats and those of all working plugins, by name."""

    def __init__(self, plugins: Plugins) -> None:
        self.all = {each.name: each for each in _BUILT_IN}
        self._owners: dict[str, Plugin] = {}
        for plugin, offered in plugins.collect("register_formats", ReportFormat):
            if not isinstance(offered.name, str) or not callable(offered.render):
                problem = "offers a format without a name or a render function"
                plugins.warnings.append(plugin.complain(problem))
            elif offered.name in self.all:
                plugins.warnings.append(plugin.complain(f"repeats the format {offered.name!r}"))
            else:
                self.all[offered.name], self._owners[offered.name] = offered, plugin

    def choose(self, name: str | None, output: Path | None) -> ReportFormat:
        """The format with this name, or else the one that the output's ending stands for."""
        known = f"The formats are {', '.join(self.all)}."
        if name is not None:
            if found := self.all.get(name) or self.all.get(name.lower()):
                return found
            raise UsageError(f"No format is named {name!r}.{did_you_mean(name, self.all)} {known}")
        if output is None:
            return self.all["markdown"]
        for each in self.all.values():
            if each.suffix and output.name.lower().endswith(str(each.suffix).lower()):
                return each
        raise UsageError(f"The ending of {output} does not tell the format. Give --format. {known}")

    def render(
        self,
        chosen: ReportFormat,
        results: Sequence[Result],
        baseline: Sequence[Result],
        *,
        metric: str,
        threshold: float,
        histories: Sequence[Curve] = (),
    ) -> Rendered:
        wanted = wants(chosen)
        offers = {"baseline": baseline, "threshold": threshold, "histories": histories}
        runs = store.with_damaged(results)
        if "comparisons" in wanted:
            offers["comparisons"] = _verdicts(runs) + (
                compare(baseline, results, metric=metric, threshold=threshold) if baseline else []
            )
        runs += results.answered if isinstance(results, store.Loaded) else []
        extras = {name: offers[name] for name in wanted}
        try:
            with redirect_stdout(sys.stderr), warnings.catch_warnings(record=True) as caught:
                contents = _contents(chosen.render(runs, **extras))
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"
            if owner := self._owners.get(chosen.name):
                message = owner.complain(f"failed in the format {chosen.name!r}: {cause}")
            else:
                message = f"The {chosen.name} format cannot show these results: {cause}."
            raise BenchmarkError(message) from None
        return Rendered(contents, [str(each.message) for each in caught])


def _verdicts(runs: Sequence[Result]) -> list[Comparison]:
    """What `ab` said, for each series whose newest run was its side B."""
    if not any(SIDE in run.extras for run in runs):
        return []
    found = (sides.stored_verdict(each.runs[-1], runs) for each in series.group(runs))
    return [row for row in found if row]


def wants(chosen: ReportFormat) -> set[str]:
    """The optional arguments that a format declares."""
    optional = "baseline", "comparisons", "threshold", "histories"
    try:
        return set(accepted(partial(chosen.render, ()), optional, variadic=False))
    except ValueError:  # a function written in C
        return set()


def _contents(answer: Any) -> dict[str, str | bytes]:
    files = dict(answer) if isinstance(answer, Mapping) else {"": answer}
    sound = all(isinstance(k, str) and isinstance(v, str | bytes) for k, v in files.items())
    if not sound or "" not in files:
        raise TypeError('render must return text, bytes, or a dict of them with the key ""')
    return files
