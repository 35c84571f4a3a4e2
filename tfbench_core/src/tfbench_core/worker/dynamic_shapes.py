"""Give sizes to the axes that a model's input leaves open, for synthetic data."""

from __future__ import annotations

from collections.abc import Sequence

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.scenario import Scenario
from tfbench_core.worker.recorder import Recorder


def filled(
    sides: Sequence[int | None],
    scenario: Scenario,
    recorder: Recorder,
    name: str,
    *,
    takes_data: bool = True,
) -> list[int]:
    """Return one example's shape, with `image_size` or `sequence_length` for its open axes."""
    size = 0
    if None in sides:
        key = "image_size" if len(sides) == 3 and sides.count(None) == 2 else "sequence_length"
        if not (size := getattr(scenario, key)):
            other_fix = ", or define make_dataset(context)" if takes_data else ", or give --inputs"
            raise BenchmarkError(
                f"Cannot infer the input shapes of {name!r}: {tuple(sides)} leaves a size open. "
                f"Give it one with --set {key}=N{other_fix}."
            )
        recorder.in_effect(key, size)
    return [size if side is None else side for side in sides]


def confirm_image(
    size: int, shapes: Sequence[tuple[int | None, ...]], recorder: Recorder, *, must: bool
) -> None:
    """Record `image_size` as in effect if one of an example's input shapes has that side."""
    if any(len(sides) > 1 and size in sides for sides in shapes):
        recorder.in_effect("image_size", size)
    elif must:
        raise BenchmarkError(
            f"image_size={size} would do nothing: the input has the fixed shape "
            f"{', '.join(map(str, shapes))}. Leave its sides open, or take them from "
            "scenario.image_size."
        )
