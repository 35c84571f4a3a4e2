"""Find what an earlier run of the same plan left behind."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from tfbench_core import checkpoints
from tfbench_core.errors import UsageError
from tfbench_core.plan import Plan
from tfbench_core.results import store
from tfbench_core.results.redaction import Redactor
from tfbench_core.results.schema import Result
from tfbench_core.running import folders

# Trials are samples of one thing only while these stay the same.
_CONDITIONS = ("cpu", "cpu_threads", "driver", "variables", "git_commit", "data_path")


def identity(plan: Plan, environment: Mapping[str, Any]) -> dict[str, Any]:
    """What must match for a later run to count as the same one."""
    conditions = {key: environment.get(key) for key in _CONDITIONS}
    conditions |= {"python": plan.options.python, "code": plan.entry.owner.arguments}
    for package in ("tensorflow", "keras"):
        with suppress(PackageNotFoundError):
            conditions[package] = version(package)
    found = {"id": plan.id, "settings": plan.scenario.settings, "conditions": conditions}
    return dict(json.loads(json.dumps(Redactor(plan.options.env)(found))))


def candidates(plan: Plan, wanted: Mapping[str, Any]) -> list[Path]:
    """Folders that `--resume` may continue, best first.

    Raises UsageError if the only interrupted training has checkpoints from other settings.
    """
    runs = list(folders.earlier(plan.options.output, plan.id))
    if same := [folder for folder, found in runs if found == wanted]:
        return same
    if plan.scenario.workload != "accuracy" or plan.scenario.mode == "eval":
        return []
    refusal = None
    for folder, found in runs:
        if any(folder.glob(f"trial-*/{checkpoints.DEFAULT_FOLDER}/step-*")):
            try:
                checkpoints.require_same_settings(folder, found, plan.scenario)
            except UsageError as error:
                refusal = refusal or error
                continue
            # Training may go on elsewhere, or with other gates, but finished trials may not mix.
            if not ((result := stored(folder)) and result.trials):
                return [folder]
    if refusal:
        raise refusal
    return []


def stored(folder: Path) -> Result | None:
    with suppress(UsageError):
        return store.read_file(folder / store.RESULT_FILE)[0]
    return None


def check_checkpoint_dir(plan: Plan) -> None:
    """Refuse a `checkpoint_dir` whose content this run would misuse or overwrite."""
    s = plan.scenario
    if not s.checkpoint_dir or s.mode == "eval":
        return
    folder = Path(s.checkpoint_dir).expanduser()
    if plan.options.trials > 1:
        raise UsageError("Several trials cannot share one checkpoint_dir. Drop it, or --trials.")
    if not (found := checkpoints.listed(folder)):
        return
    if not plan.options.resume:
        raise UsageError(
            f"{folder} already holds checkpoints. Add --resume to continue from them, or choose "
            "another checkpoint_dir."
        )
    try:
        checkpoints.require_same_settings(folder, checkpoints.read_state(found[-1]), s)
    except OSError as error:
        raise UsageError(f"Cannot read {found[-1]}: {error.strerror}. Move it away.") from None
