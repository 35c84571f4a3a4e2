"""What sets two results apart, other than their numbers."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tfbench_core.analysis import machines
from tfbench_core.contract.result import Result
from tfbench_core.contract.scenario import SETTINGS
from tfbench_core.results import extras, identity
from tfbench_core.settings.spelling import describe_changes, differences, spell

_FIXES = {
    "device": "Install the GPU build for the side that lacks it, such as jax[cuda12] or "
    "onnxruntime-gpu, or give both --set device=cpu.",
    "tf32": "Give both --set tf32=false.",
    "intra_op_threads": "Give both the same number of threads.",
    "feed": "Give both --set feed=dataset.",
}
"""The conditions that must be equal, unless the user has asked for a difference in them."""
_NO_REQUEST = {extras.SIDE, "variables.KERAS_BACKEND"}


def between(base: Result, new: Result) -> dict[str, list[Any]]:
    """`{key: [base, new]}` for the settings in effect, variables, code, data and machine."""
    return identity.between(identity.of(base), identity.of(new))


def without_effect(base: Result, new: Result) -> dict[str, Any]:
    """Settings that were asked to differ and did not, each with the value that both ran with."""
    old, now = (identity.flat(identity.of(each).used) for each in (base, new))
    asked = differences(identity.flat(base.requested), identity.flat(new.requested))
    if "xla" in asked:  # which turns this one off by itself
        asked.pop("persistent_batch_norm", None)
    shared = [key for key in asked if key in old and key in now]
    return {key: old[key] for key in shared if old[key] == now[key]}


def scale_conflict(base: Result, new: Result, excused: Collection[str] = ()) -> str | None:
    """Why two results were not cut to the same size, or None. `excused` keys may differ."""
    if bool(base.scaled) != bool(new.scaled):
        side, scaled = ("base", base.scaled) if base.scaled else ("new", new.scaled)
        return (
            f"The {side} side was scaled down ({describe_changes(scaled)}) and the other ran in "
            "full. Run both in the same way."
        )
    unequal = {}
    for key in {**base.scaled, **new.scaled}:
        used = [r.scaled[key][1] if key in r.scaled else r.requested.get(key) for r in (base, new)]
        # One side may have asked for the very value to which the other was scaled.
        explained = base.requested.get(key) != new.requested.get(key)
        same = used[0] == used[1] and (explained or (key in base.scaled and key in new.scaled))
        if not same and key not in excused:
            unequal[key] = used
    if not unequal:
        return None
    listed = ", ".join(f"{key} {spell(a)} against {spell(b)}" for key, (a, b) in unequal.items())
    return f"The sides were scaled down differently ({listed}). Give both the same with --set."


def condition_conflict(base: Result, new: Result, *, side_by_side: bool) -> str | None:
    """Say why two results get no verdict, if their conditions differ and nobody asked for that.

    A different variable or family's option could have caused any difference, so it counts as
    asking. So does different code, if both ran on one machine.
    """
    if not (base.measured and new.measured):
        return None
    found = differences(_conditions(base, new), _conditions(new, base))
    found = {key: pair for key, pair in found.items() if None not in pair}
    if "device" in found:
        found = {"device": found["device"]}
    if not found:
        return None
    one, other = identity.of(base), identity.of(new)
    asked = differences(one.asked | one.given, other.asked | other.given).keys() - _NO_REQUEST
    code = {each.environment.get("code_digest") for each in (base, new)}
    on_one_machine = side_by_side or machines.hardware(base) == machines.hardware(new)
    is_other_code = len(code) > 1 and on_one_machine and not asked & {"backend", "runtime"}
    if asked - SETTINGS.keys() or is_other_code:
        return None
    if (key := next((key for key in found if key not in asked), None)) is None:
        return None
    return (
        f"The sides differ in {describe_changes({key: found[key]})}, which was not asked for. "
        f"{_FIXES[key]}"
    )


def _conditions(result: Result, other: Result) -> dict[str, Any]:
    """Return those in effect. None stands for one that is not known, or that does not matter."""
    found = {key: result.settings.get(key) for key in _FIXES}
    if result.settings.get("backend") != other.settings.get("backend"):  # Each has its own default.
        seen = result.environment
        found["intra_op_threads"] = seen.get("intra_op_threads") or seen.get("cpu_threads")
    elif not result.requested.get("intra_op_threads"):
        found["intra_op_threads"] = None
    if found["device"] != "cpu":
        found["intra_op_threads"] = None
    if found["device"] not in ("cpu", "gpu", "tpu"):
        found["device"] = None
    if result.settings.get("runtime"):  # The check of the outputs covers a runtime's rounding.
        found["tf32"] = None
    return found
