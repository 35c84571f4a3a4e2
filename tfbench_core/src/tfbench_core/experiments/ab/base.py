"""Side A as another git revision has it."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import replace

from tfbench_core.analysis.sides import OWN_CODE, WORKING_TREE, Compared
from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.catalog.entries import Entry
from tfbench_core.catalog.installed import Catalog
from tfbench_core.contract.errors import NotFound, UsageError
from tfbench_core.experiments.revisions import git
from tfbench_core.experiments.revisions.old_code import OldCode, Revision
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.planning.plan import make_plan
from tfbench_core.running import runner
from tfbench_core.running.job import Job
from tfbench_core.running.observer import Observer


def enter(
    code: OldCode, base: str, catalog: Catalog, stack: ExitStack, *, allow_new: bool
) -> Revision | None:
    """Check out `base`. With `allow_new`, return None if it cannot run the benchmark."""
    commit = git.commit(code.origin, base, "--base")
    # An untracked benchmark would always count as new, and so would always pass.
    may_be_new = allow_new and code.is_tracked
    try:
        found = stack.enter_context(code.at(commit, base))
    except UsageError as error:
        lacks_it = code.file and not git.has(code.origin, commit, code.file)
        if may_be_new and (lacks_it or isinstance(error, NotFound)):
            return None
        raise
    if may_be_new and found.borrowed:
        return replace(found, entries=[e for e in found.entries if _runs(e, found, catalog)])
    return found


def _runs(entry: Entry, found: Revision, catalog: Catalog) -> bool:
    """Whether today's benchmark can run the revision's code. It cannot if its model is new."""
    with Scratch() as folder:
        options = replace(found.options, output=folder, trials=1, profile=False)
        plans = [make_plan(catalog, entry, options)]
        (job,) = runner.make_jobs(plans, catalog.plugins, Observer())
        job.run_trial()
        job.release()
    used = job.used_files
    # Where it found a module only in today's tree, the revision lacks that too.
    return not (job.failed or found.ran_none_of_it(used) or found.provenance.lacks(used))


def objection(found: Revision, a: Job, b: Job) -> str | None:
    old = found.objection(a.used_files, "Side A")
    return old or found.provenance.check_working_tree(b.used_files, "Side B")


def explain(found: Revision, row: Comparison, a: Job) -> Comparison:
    if cause := found.absolute_path_error(a, "Side A"):
        return replace(row, verdict="refused", message=cause)
    if found.missing_benchmark and row.verdict != "refused":
        row = row.noting(
            f"{found.missing_benchmark}, so side A ran today's with that revision's other code."
        )
    return row.noting(*found.explanation(a, "Side A"))


def rename(compared: Compared, found: Revision) -> Compared:
    """Git knows more than the results do: the revision's name, and every file that differs."""
    edited = [os.path.relpath(path) for path in found.checkout.changed]
    used = [file for file in compared.files if file != OWN_CODE or not edited]
    files = list(dict.fromkeys([*used, *edited]))
    return replace(compared, base=found.name, new=WORKING_TREE, files=files)
