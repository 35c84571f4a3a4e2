"""Find out whether a model's work depends on the values of inputs that tfbench has made up."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tfbench_core.workloads.latency.outputs import Arrays

_FACTOR = 1.5
_TO_CONFIRM = 5
_SHORTEST_CHANGE = 50e-6  # seconds
_A_LENGTH = 64

Answer = Callable[[Arrays], Arrays]
_Shapes = list[tuple[int, ...]]


def what_to_give(is_exported: bool) -> str:
    other = "" if is_exported else ", or define make_dataset(context)"
    return f"Give real ones with --inputs FILE.npz{other}."


def on_failure(request: Arrays, is_exported: bool) -> str:
    """Whole numbers come first, since a length or a rate is the likeliest to be wrong."""
    names = sorted(request, key=lambda name: (request[name].dtype.kind == "f", request[name].size))
    return (
        f"The values of its inputs were made up ({', '.join(names)}). {what_to_give(is_exported)}"
    )


def that_matter(answer: Answer, request: Arrays, alive: Callable[[], None]) -> Iterator[str]:
    """Yield each input with other values of which the time or an output's shape clearly moves."""
    usual = [_run(answer, request) for _ in range(2)]
    # A model that draws random lengths changes its shapes by itself.
    is_steady = usual[0][1] == usual[1][1]
    seconds = min(each for each, _ in usual)

    def matters(changed: Arrays) -> bool:
        alive()
        with suppress(Exception):  # These values may be out of its range.
            took, shapes = _run(answer, changed)
            if is_steady and shapes != usual[0][1]:
                return True
            return _differ(took, seconds) and _always_differ(answer, request, changed)
        return False

    lengths = {size for array in request.values() for size in array.shape[1:] if size > 1}
    for name, array in request.items():
        if any(matters({**request, name: other}) for other in _others(array, lengths)):
            yield name


def _others(array: Any, lengths: set[int]) -> Iterator[Any]:
    if array.dtype.kind == "f":
        yield from (np.asarray(array * factor, array.dtype) for factor in (0, 4))
    elif array.dtype.kind in "iub":
        is_small = array.dtype.kind != "b" and array.size < _A_LENGTH
        for value in (0, 1, *([*sorted(lengths)[-2:], _A_LENGTH] if is_small else [])):
            yield np.full(array.shape, value).astype(array.dtype)


def _run(answer: Answer, request: Arrays) -> tuple[float, _Shapes]:
    began = time.perf_counter()
    outputs = answer(request)
    return time.perf_counter() - began, [np.shape(each) for each in outputs.values()]


def _differ(one: float, other: float) -> bool:
    return max(one, other) > max(_FACTOR * min(one, other), min(one, other) + _SHORTEST_CHANGE)


def _always_differ(answer: Answer, request: Arrays, changed: Arrays) -> bool:
    """Other work on the machine only adds time, so the quickest of several runs is what counts."""
    quickest = [np.inf, np.inf]
    for _ in range(_TO_CONFIRM):
        for side in (0, 1, 1, 0):
            quickest[side] = min(quickest[side], _run(answer, (request, changed)[side])[0])
        if not _differ(*quickest):
            return False
    return True
