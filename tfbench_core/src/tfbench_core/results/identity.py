"""What makes two runs the same: their settings, code, data and machine.

Pooling, resuming, grouping and comparing runs all use the comparisons below. A setting that a run
did not store had its default. Any other missing fact is unknown, and is never a difference.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.job import RATE_IN_STEPS
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.contract.scenario import DEFAULT_STEPS, SETTINGS, Scenario
from tfbench_core.contract.setting import Trait
from tfbench_core.results import extras
from tfbench_core.results.redaction import HIDDEN
from tfbench_core.settings.spelling import describe_changes, differences, spell
from tfbench_core.settings.table import DEFAULTS, having
from tfbench_core.settings.workloads import traits

Facts = dict[str, Any]
Changes = dict[str, list[Any]]
Choices = frozenset[tuple[str, str]]

# Keys of a result's `environment`. Any other describes the machine and its software.
_CODE = (
    *("git_commit", "git_dirty", "git_diff", "cwd_git", "code_digest", "code"),
    *("plugins", "plugin_digests", "inputs", "model"),
)
_DATA = ("data_path", "data_digest")
_HIDDEN = "hidden_digests"
_LABELS = ("project", "machine")
PROJECT = "project_digest"
# Keys that say where a run took place. Equal runs on equal machines may differ in them.
_LOCATIONS = (*having(Trait.PLACE), "variables.CUDA_VISIBLE_DEVICES", "hostname", "data_path")
_WATCHING = having(Trait.WATCHING)
_MAY_BE_UNKNOWN = (*having(Trait.LOOP, Trait.UNSEEN), "strategy")


@dataclass(frozen=True, kw_only=True)
class Identity:
    """The facts by which runs are compared.

    `asked` has the requested settings, and `used` those known to be in effect. `given` has the
    environment variables and the side of a comparison, and `hidden` a digest of each secret value.
    """

    id: str
    asked: Facts
    used: Facts
    scaled: Facts
    given: Facts
    hidden: Facts
    code: Facts
    data: Facts
    machine: Facts
    knows_inputs: bool
    project: Any


def of(result: Result) -> Identity:
    environment = {**result.environment}
    if result.model.get("parameters") is not None:
        environment["model"] = {"parameters": result.model["parameters"]}
    found = planned(result.id, result.requested or result.settings, environment)
    used = {**result.settings}
    if result.requested.get("warmup_steps", 0) is None and "warmup_steps" not in result.scaled:
        used["warmup_steps"] = None  # an automatic warm-up varies between equal runs
    steps = used.get("steps")
    if found.asked["steps"] == DEFAULT_STEPS and isinstance(steps, int) and steps > DEFAULT_STEPS:
        used["steps"] = DEFAULT_STEPS  # so does a default length that the timer extended
    if not traits(str(used.get("workload", "auto"))).built_in:
        used = {k: v for k, v in used.items() if v is not None or k not in _MAY_BE_UNKNOWN}
    return replace(
        found,
        used=used,
        scaled={key: value for key, (_, value) in result.scaled.items()},
        given=found.given
        | {extras.SIDE: result.extras.get(extras.SIDE)}
        | ({"rate": "steps only"} if has_steps_only(result) else {}),
        # The worker reports some settings among the machine's facts too.
        machine={
            f"environment.{key}" if key in SETTINGS or key in used else key: value
            for key, value in found.machine.items()
            if key not in used or used[key] != value
        },
    )


def has_steps_only(result: Result) -> bool:
    """Whether it is a script's result from before its rate became that of the whole job."""
    is_script = "call" in result.requested and "args" in result.requested
    trains = result.settings.get("workload") in ("fit", "custom")
    is_fed = result.settings.get("feed") != "cached"
    rated = [trial.metrics for trial in result.trials if trial.metrics.get(HEADLINE)]
    return bool(is_script and trains and is_fed and rated and RATE_IN_STEPS not in rated[0])


def planned(id: str, settings: Mapping[str, Any], environment: Mapping[str, Any]) -> Identity:
    """Return the identity that is known before a run, which `run.json` and checkpoints store."""
    facts = {**environment}
    hidden, variables = facts.pop(_HIDDEN, None), facts.pop("variables", None)
    project = facts.pop(PROJECT, None)
    facts = {key: value for key, value in facts.items() if key not in _LABELS}
    code, data = ({key: facts.pop(key) for key in keys if key in facts} for keys in (_CODE, _DATA))
    if isinstance(facts.get("memory"), int):  # equal machines report a few pages more or less
        facts["memory"] = f"{facts['memory'] / 2**30:.0f} GiB"
    return Identity(
        id=id,
        asked={**DEFAULTS, **settings},
        used={},
        scaled={},
        given=flat({"variables": variables or {}}),
        hidden=hidden if isinstance(hidden, dict) else {},
        code=flat(code),
        data=data,
        machine=flat(facts),
        knows_inputs="inputs" in code,
        project=project,
    )


# Each comparison returns `{key: [one, other]}` for the differences that matter to its purpose.


def alternatives(one: Identity, other: Identity) -> Changes:
    """Return the settings that differ. Such runs answer different questions and are not pooled."""
    scaled = differences({"scaled": one.scaled}, {"scaled": other.scaled})
    projects = [one.project, other.project]
    of_two = {"project": projects} if all(projects) and len(set(map(str, projects))) > 1 else {}
    return _without_locations(_setting_changes(one, other)) | scaled | of_two


def history(one: Identity, other: Identity) -> Changes:
    """Return differences in code, data or machine. The later run then replaces the earlier one."""
    read = [_input_files(each) for each in (one, other)]
    other_files = differences(*read) if all(each.knows_inputs for each in (one, other)) else {}
    return between_trials(one, other) | other_files


def between_trials(one: Identity, other: Identity) -> Changes:
    """Like `history`, without the files read: a later trial may read an earlier one's cache."""
    changes = _code_changes(one, other) | _known_changes(one.machine, other.machine)
    return _without_locations(changes) | _data_changes(one, other)


def against_resuming(one: Identity, other: Identity) -> Changes:
    """Return every difference that forbids resuming, including paths and the host name."""
    return between(one, other) | _known_changes(one.data, other.data)


def between(one: Identity, other: Identity) -> Changes:
    """Return the differences to show beside a comparison of two runs."""
    machine = _known_changes(one.machine, other.machine)
    found = _setting_changes(one, other) | _code_changes(one, other) | machine
    found.pop(extras.SIDE, None)
    if "code_digest" in found:  # the digest already covers the Python files
        found = {key: pair for key, pair in found.items() if not key.endswith(".py")}
    return found | _data_changes(one, other)


def besides_the_code(one: Identity, other: Identity) -> Changes:
    """Return the differences in machine, settings or data, which may also explain a trend."""
    changes = _known_changes(one.machine, other.machine) | differences(one.asked, other.asked)
    return _without_locations(changes) | _data_changes(one, other)


def revisions(one: Identity, other: Identity) -> Changes:
    """Return the differences in settings or code, ignoring the machine."""
    return alternatives(one, other) | _code_changes(one, other)


def series(one: Identity, *, with_hidden: bool = False) -> Choices:
    """Return the settings and variables that identify a run's series on a dashboard.

    They are the requested ones, since a run that fails early never reports those in effect.
    """
    chosen = one.asked | one.given
    if with_hidden:
        chosen |= {key: _with_digest(chosen.get(key), digest) for key, digest in one.hidden.items()}
    return frozenset(
        (key.removeprefix("variables."), spell(value))
        for key, value in chosen.items()
        if value is not None and key not in _LOCATIONS
    )


def require_same_training(where: Path, stored: Mapping[str, Any], scenario: Scenario) -> None:
    """Refuse to continue training that was begun with other settings."""
    before = {"id": stored["id"], **DEFAULTS, **stored["settings"]}
    changed = differences(before, {"id": scenario.id, **scenario.settings})
    if changed := {key: pair for key, pair in changed.items() if key not in _WATCHING}:
        raise UsageError(
            f"The checkpoint in {where} was made with different settings: "
            f"{describe_changes(changed)}. Use those settings, or start afresh in another folder "
            "without --resume."
        )


def _setting_changes(one: Identity, other: Identity) -> Changes:
    """Compare the settings in effect where both runs know them, and else the requested ones."""
    both = one.used.keys() & other.used.keys()
    before, after = (
        flat(each.asked | {key: each.used[key] for key in both}) | each.given
        for each in (one, other)
    )
    for key, digests in _known_changes(one.hidden, other.hidden).items():
        before[key], after[key] = map(_with_digest, (before.get(key), after.get(key)), digests)
    return differences(before, after)


def _with_digest(shown: Any, digest: Any) -> str:
    return spell(shown).replace(HIDDEN, f"[hidden {digest}]")


def _code_changes(one: Identity, other: Identity) -> Changes:
    first, second = one.code, other.code
    if _lacks_its_digest(first) != _lacks_its_digest(second):
        first, second = _as_without_digest(first), _as_without_digest(second)
    return _known_changes(first, second)


def _input_files(one: Identity) -> Facts:
    return {key: value for key, value in one.code.items() if key.startswith("inputs.")}


def _lacks_its_digest(code: Facts) -> bool:
    """Whether this is a plugin's run that was stored with only the current folder's commit."""
    of_a_plugin = any(key.startswith("plugins.") for key in code)
    return of_a_plugin and not (code.get("code_digest") or code.get("code.digest"))


def _as_without_digest(code: Facts) -> Facts:
    of_the_folder = {k.removeprefix("cwd_git."): v for k, v in code.items() if "cwd_git." in k}
    return {key: value for key, value in code.items() if key != "code_digest"} | of_the_folder


def _data_changes(one: Identity, other: Identity) -> Changes:
    """Compare data by its digest, since it may have moved. Without a digest, compare the path."""
    digests = [each.data.get("data_digest") for each in (one, other)]
    if not all("data_digest" in each.data for each in (one, other)):
        return {}
    is_same = all(digests) and digests[0] == digests[1]
    return {} if is_same else _known_changes(one.data, other.data)


def _known_changes(one: Mapping[str, Any], other: Mapping[str, Any]) -> Changes:
    return {
        key: [value, other[key]] for key, value in one.items() if other.get(key, value) != value
    }


def _without_locations(changes: Changes) -> Changes:
    return {key: pair for key, pair in changes.items() if key not in _LOCATIONS}


def flat(values: Mapping[str, Any], prefix: str = "") -> Facts:
    found: Facts = {}
    for key, value in values.items():
        if isinstance(value, dict):
            found |= flat(value, f"{prefix}{key}.")
        else:
            found[prefix + key] = value
    return found
