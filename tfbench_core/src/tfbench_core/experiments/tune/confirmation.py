"""Confirm a search's winner in new trials, since the trials that chose it overstate its gain."""

from __future__ import annotations

from collections.abc import Sequence

from tfbench_core.analysis.verdicts import Comparison
from tfbench_core.contract.result import HEADLINE
from tfbench_core.experiments.ab.pairs import Interleaving
from tfbench_core.experiments.ab.sides import Sides
from tfbench_core.experiments.variants import Variants
from tfbench_core.planning.plan import Plan

MOST_PAIRS = 5
MARGIN = 1.15
"""For the time that pairs will take, since trials of one kind differ in length."""


def run(
    variants: Variants, plans: Sequence[Plan], winner: str, pairs: int, metric: str = HEADLINE
) -> tuple[Comparison, Sides]:
    """`plans` are those of the user's version and of the winner."""
    sides, observer = Sides(variants.setup, plans, metric=metric), variants.setup.observer
    variants.jobs += [sides.a, sides.b]
    observer.note(f"Confirming {winner} in {pairs} new pairs of trials")
    return Interleaving(sides, variants.budget, observer, pairs=pairs).run(), sides


def why_not(row: Comparison, winner: str) -> str:
    why = f"They gave {row.change}." if row.low else row.message or ""
    return (
        f"New trials did not confirm {winner}. {why} A larger --budget or a quieter machine may "
        "settle it."
    )
