"""`tune`: check what is asked, and decide whether the search may edit a script's code."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tfbench_core.analysis.answers import Tuning
from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments import fairness
from tfbench_core.experiments.setup import Setup
from tfbench_core.experiments.tune import patch_file
from tfbench_core.experiments.tune.search import Tuner
from tfbench_core.experiments.tune.versions import can_be_edited
from tfbench_core.experiments.variants import Variants
from tfbench_core.running.budget import Budget

BUDGET = 300.0
_NOT_APPLIED_IN_A_CHECK_RUN = {"eager", "precision", "batch_size", "feed", "device", "call"}


def tune(
    setup: Setup,
    *,
    budget: float,
    patch: Path | None,
    search_batch_size: bool,
    search_precision: bool,
    search_backend: bool,
    search_workload: bool,
) -> Tuning:
    """A script's code is tuned, unless something is to be searched that only a setting changes."""
    searched = {
        "batch_size": search_batch_size,
        "precision": search_precision,
        "backend": search_backend,
        "workload": search_workload,
    }
    asked = {key for key in searched if searched[key]}
    # The user's own loop is the starting point, so it is not replaced by Keras's.
    equalising = {**fairness.equalising(asked), "keras_loops": False}
    setup = replace(setup, options=replace(setup.options, **equalising))
    variants = Variants(setup, "tune", Budget(budget))
    if fixed := asked & variants.given.keys():
        raise UsageError(f"--set {min(fixed)} fixes what was to be searched. Drop one of the two.")
    obstacle = _why_no_patch(variants, asked)
    if patch:
        if obstacle:
            raise UsageError(
                f"There can be no --patch: {obstacle}. Without it, tune gives settings."
            )
        patch_file.require_writable(patch)
    return Tuner(variants, asked).run(edits_code=not obstacle, patch=patch)


def _why_no_patch(variants: Variants, searched: set[str]) -> str | None:
    if not can_be_edited(variants):
        return "tfbench changes only a script in a .py file that trains on TensorFlow"
    if searched:
        return f"{min(searched)} is searched as a setting"
    if given := variants.given.keys() & _NOT_APPLIED_IN_A_CHECK_RUN:
        return f"with --set {min(given)}, the script does not run as it is written"
    return None
