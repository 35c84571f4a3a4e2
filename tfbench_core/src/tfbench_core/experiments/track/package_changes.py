"""Measure what a change of packages did, which an anchor on the same packages cannot show."""

from __future__ import annotations

from tfbench_core.analysis import losses
from tfbench_core.contract.errors import OutOfTime
from tfbench_core.experiments.bisect.journal import Pair
from tfbench_core.experiments.track.lab import DoesNotRun
from tfbench_core.experiments.track.night import (
    Night,
    is_a_precise_link,
    ratios_and_variance,
    sequential_ratio,
)
from tfbench_core.experiments.track.old_packages import PackagesUnavailable
from tfbench_core.results.history import Commit
from tfbench_core.results.text import change
from tfbench_core.settings.spelling import describe_changes, differences


def link(night: Night, base: Commit) -> bool:
    """Measure `base` on the last packages against this commit. Return whether it could."""
    curve, new = night.curve(), night.lab.packages
    earlier = reversed(curve.of_kind("measurement"))
    old = next(each.packages for each in earlier if curve.knows(each.packages))
    changes = describe_changes(differences(old, new))
    night.lab.note(f"The packages have changed ({changes}). Measuring the old ones")

    def verdict(pairs: list[Pair]) -> str | None:
        return losses.judge(*ratios_and_variance(pairs), night.threshold)

    def is_enough(pairs: list[Pair]) -> bool:
        return verdict(pairs) == "confirmed" or bool(verdict(pairs) and is_a_precise_link(pairs))

    try:
        pairs = night.sample(base, night.commit, is_enough, share=0.5, on_packages=old)
    except (PackagesUnavailable, DoesNotRun, OutOfTime) as error:
        why = {DoesNotRun: "the job does not run in it", OutOfTime: "the budget ended"}
        note = (
            f"The packages changed ({changes}). The old environment was not measured, because "
            f"{why.get(type(error), error)}, so the curve has a gap here. Next time, give it "
            "with --old-python."
        )
        night.add("packages", old_packages=old, packages=new, notes=[note])
        night.found.notes.append(note)
        return False
    ratio, is_loss = sequential_ratio(*ratios_and_variance(pairs)), verdict(pairs) == "confirmed"
    said = f"The packages changed ({changes}): {change(ratio.ratio)}."
    if not is_loss and ratio.ratio < 1 - night.threshold:  # With no record, it is measured again.
        night.doubt(f"{said} That is not confirmed, so the next call tries again. Raise --budget.")
        return False
    record = night.add("packages", base=base, old_packages=old, ratio=ratio, is_loss=is_loss)
    if is_loss:
        night.report(record)
    else:
        night.found.notes.append(said)
    return True
