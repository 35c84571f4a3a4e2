"""Tell whether two versions of some code compute the same, from their first losses and batches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import takewhile

from tfbench_core.contract.check import Check, Pipeline, Sketch
from tfbench_core.contract.result import LEAST_LOSSES, Result

LOSS_TOLERANCE = 1e-3
_BATCH_TOLERANCE = 1e-5


def _agree(losses: Iterable[float]) -> bool:
    losses = list(losses)
    return math.isclose(min(losses), max(losses), rel_tol=LOSS_TOLERANCE, abs_tol=1e-9)


def of_sides(base: Result, new: Result) -> bool | None:
    """A difference counts only as far as each side repeats its own losses in all its trials."""
    sides = [[dict(trial.first_losses) for trial in side.trials] for side in (base, new)]
    trials = [trial for side in sides for trial in side]
    common = sorted(set.intersection(*map(set, trials))) if trials else []
    repeated = list(
        takewhile(lambda at: all(_agree(trial[at] for trial in side) for side in sides), common)
    )
    if all(_agree(side[0][at] for side in sides) for at in repeated):
        return True if len(repeated) >= LEAST_LOSSES else None
    return False if min(map(len, sides)) > 1 else None


def difference(original: Check, changed: Check) -> str | None:
    """Return how a check run's results differ from the original's, or None if they do not."""
    if len(original.uses) != len(changed.uses) or len(original.losses) != len(changed.losses):
        return "the script then makes other training calls"
    for before, after in dict.fromkeys(zip(original.uses, changed.uses, strict=True)):
        old, new = original.pipelines[before], changed.pipelines[after]
        if new.frozen_caches > old.frozen_caches:
            return "every epoch would get the same random batches"
        if not _same_batches(old, new):
            return "the batches or their order change"
    for old_losses, new_losses in zip(original.losses, changed.losses, strict=True):
        one, other = dict(old_losses), dict(new_losses)
        if not (common := one.keys() & other.keys()):
            return "its losses cannot be compared"
        if not all(_agree((one[at], other[at])) for at in common):
            return f"the first losses or metrics differ by over {LOSS_TOLERANCE:.1%}"
    return None


def _same_batches(old: Pipeline, new: Pipeline) -> bool:
    """A validation may have other batches, as long as it has the same examples."""
    is_validation = old.role == "validation"
    lengths = {old.length, new.length} - {None}
    return (is_validation or len(lengths) < 2) and all(
        same_examples(one, other)
        and (is_validation or [each.rows for each in one] == [each.rows for each in other])
        for one, other in zip(old.epochs, new.epochs, strict=True)
    )


def same_examples(one: Sequence[Sketch], other: Sequence[Sketch]) -> bool:
    """Compare as many examples as both have."""
    return [each.form for each in one] == [each.form for each in other] and all(
        abs(a - b) <= _BATCH_TOLERANCE * norm
        for old, new in zip(one, other, strict=True)
        for a, b, norm in zip(old.projections, new.projections, old.norms, strict=False)
    )
