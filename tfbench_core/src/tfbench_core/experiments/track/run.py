"""`track`: find the commit and its series, and hand them to the tracker."""

from __future__ import annotations

import hashlib
import os
from dataclasses import replace
from pathlib import Path

from tfbench_core.analysis.answers import Tracking
from tfbench_core.analysis.verdicts import Method
from tfbench_core.catalog.sources import table
from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments.revisions import git
from tfbench_core.experiments.setup import Setup
from tfbench_core.experiments.track import storage, tracker
from tfbench_core.experiments.track.lab import Lab, describe
from tfbench_core.experiments.track.night import Night
from tfbench_core.results import redaction, store
from tfbench_core.results.history import Record
from tfbench_core.results.names import SERIES_ENDING
from tfbench_core.running.budget import Budget
from tfbench_core.running.result_assembly import now
from tfbench_core.settings.overrides import spelled_key
from tfbench_core.settings.spelling import spell

BUDGET = 3600.0


def track(
    setup: Setup,
    *,
    history: str,
    at: str | None,
    accept: bool,
    old_python: str | None,
    budget: float,
    pairs: int,
    metric: str,
    threshold: float,
    method: Method | None,
) -> Tracking:
    origin, selector = _locate(setup.selector)
    commit = describe(origin, git.commit(origin, at or "HEAD", "--at" if at else "The revision"))
    title, folder = _series(setup, origin, commit.hash, selector, metric)
    kept = storage.at(history, origin)
    records = storage.load(kept, setup.observer.warning, folder).get(folder, [])
    redact = redaction.Redactor(setup.options.env, {"args": " ".join(setup.options.args)})

    def save(record: Record) -> None:
        name, content = replace(record, notes=list(map(redact.text, record.notes))).file()
        kept.add(f"{folder}/{name}", content)

    template = Record(
        kind="failure", series=title, metric=metric, time=now(), commit=commit, is_past=bool(at)
    )
    try:
        entry = setup.entry()
    except UsageError as error:
        if not (records and _is_the_commits_fault(setup.selector, origin, commit.hash)):
            raise
        kept.require_writable()
        save(replace(template, notes=["Its benchmark file is missing, or cannot be read."]))
        return Tracking(
            id=title, commit=commit.hash, metric=metric, outcome="failed", notes=[str(error)]
        )
    lab = Lab(setup, entry, Budget(budget), metric, method, old_python)
    kept.require_writable()
    setup.observer.planned(lab.plan)
    if not at and git.is_edited(origin):
        setup.observer.warning(
            "Your uncommitted changes are in no commit, so they are not measured."
        )
    template = replace(template, scaled=sorted(lab.plan.scaled))
    night = Night(lab, template, records, save, pairs=pairs, threshold=threshold)
    return tracker.run(night, accept=accept)


def _is_the_commits_fault(selector: str, origin: Path, commit: str) -> bool:
    """The benchmark is read from the working tree, so an edit or a typing error may be to blame."""
    if commit != git.commit(origin, "HEAD", "") or git.is_edited(origin):
        return False
    file = (table.split(selector) or (None,))[0]
    logged = "--literal-pathspecs", "rev-list", "--max-count=1", commit, "--"
    return bool(file and git.run(origin, *logged, str(file.resolve())))


def _locate(selector: str) -> tuple[Path, str]:
    """Return the repository, and the selector as it reads from there. The file may be gone."""
    file, name = table.split(selector) or (None, None)
    folders = file.resolve().parents if file else [Path.cwd()]
    folder = next(each for each in folders if each.is_dir())
    if (origin := git.repository(folder)) is None:
        raise UsageError(
            f"track measures commits, and {file or folder} is not in a git repository."
        )
    if git.is_shallow(origin):
        raise UsageError("track needs the earlier commits. Run `git fetch --unshallow` first.")
    if file:
        return origin, os.path.relpath(file.resolve(), origin) + (f":{name}" if name else "")
    here = os.path.relpath(Path.cwd().resolve(), origin)
    return origin, selector.strip() + ("" if here == "." else f" in {here}")


def _series(setup: Setup, origin: Path, commit: str, selector: str, metric: str) -> tuple[str, str]:
    """Return the series' title and its folder. A new value of a secret starts no new series."""
    options = setup.options
    facts: list[object] = [options.name, metric]
    if not (title := options.name):
        redact = redaction.Redactor(options.env, {**options.set, "args": " ".join(options.args)})
        settings = redact(
            {spelled_key(key): spell(value) for key, value in sorted(options.set.items())}
        )
        variables = {k: v for k, v in redaction.variables(options.env).items() if k in options.env}
        root = git.run(origin, "rev-list", "--max-parents=0", "--first-parent", commit, "--")
        facts += [root, selector, settings, variables, redact(list(options.args)), options.script]
        title = selector + (f" [{spell(settings)}]" if settings else "")
    digest = hashlib.sha256(ascii(facts).encode()).hexdigest()[:8]
    return title, f"{store.slug(title)[:60] or 'series'}-{digest}{SERIES_ENDING}"
