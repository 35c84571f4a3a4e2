"""Attribute a step's time to layers. Concurrent ops split it, so the rows add up to wall time."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tfbench_core.backends.tensorflow.profile import fusion, stage_annotations
from tfbench_core.backends.tensorflow.profile.layer_annotations import (
    Part,
    is_backward,
    part_of,
    tags,
)
from tfbench_core.backends.tensorflow.profile.trace import (
    CALL,
    SECOND,
    Calls,
    Event,
    Thread,
    Trace,
    has_launched,
    launch_times,
    own_times,
)
from tfbench_core.contract.profile import FUSED, OTHER, LayerTime

_INPUT = re.compile(r"\w*(Iterator|Optional|Dataset)\w*|_(Host)?(Send|Recv)|SyncDevice")


class _Owner(NamedTuple):
    part: Part | str
    backward: bool = False
    shared: bool = False
    """Whether XLA has fused the work of others into the kernel."""


_NOT_THE_MODEL = _Owner("")


class _Owners:
    def __init__(self, trace: Trace) -> None:
        self._kernels = fusion.Kernels(trace.programs)
        self.named = cache(self._named)

    def _named(self, name: str, kind: str | None, program: int | None) -> _Owner | None:
        if program is not None:
            return self._of_kernel(*self._kernels.made_of(program, name))
        if stage_annotations.number_of(name) is not None or _INPUT.fullmatch(kind or ""):
            return _NOT_THE_MODEL
        name = fusion.product_in(name, kind or "", tags.graphs)
        if part := part_of(name):
            return _Owner(part, is_backward(name))
        return _Owner(OTHER, is_backward(name)) if kind else None

    def _of_kernel(self, ops: list[str], products: list[str]) -> _Owner:
        """Attribute a kernel to the layer of its matmul or convolution, if it has one."""
        parts = {part for name in ops if (part := part_of(name))}
        owners = {part for name in products if (part := part_of(name))} or parts
        backward = any(map(is_backward, products or ops))
        if len(owners) == 1:
            return _Owner(next(iter(owners)), backward, len(parts) > 1)
        return _Owner(FUSED if owners else OTHER, backward, bool(owners))

    def label(self, event: Event, around: _Owner | None) -> _Owner | None:
        if event.program is not None:
            return None
        found = self.named(event.name, event.type, None)
        return around if around and found and found.part == OTHER else found


def _intervals(trace: Trace) -> Iterator[tuple[int, int, _Owner]]:
    owners, devices = _Owners(trace), trace.devices
    launched_by: dict[int | None, _Owner] = {}
    for thread in (each for each in trace.hosts if not each.name.startswith("tf_data")):
        events = thread.events
        if not any(event.name == CALL for event in events):
            # Eager ops have no names, and those outside the step's own thread belong to the input.
            events = [event for event in events if event.name]
        if devices:
            yield from _beside_a_device(thread, events, owners, launched_by)
        else:
            yield from _of_events(events, owners)

    def label(event: Event, around: _Owner | None) -> _Owner | None:
        own = owners.label(event, around)
        return launched_by.get(event.launch, own) if own and own.part == OTHER else own

    for thread in devices:
        yield from _of_events(thread.events, owners, label)


def _of_events(
    events: Sequence[Event],
    owners: _Owners,
    label: Callable[[Event, _Owner | None], _Owner | None] | None = None,
) -> Iterator[tuple[int, int, _Owner]]:
    yield from own_times(events, label or owners.label)
    for event in (event for event in events if event.program is not None):
        if owner := owners.named(event.name, event.type, event.program):
            yield event.start, event.end, owner


def _beside_a_device(
    thread: Thread, events: Sequence[Event], owners: _Owners, launched_by: dict[int | None, _Owner]
) -> Iterator[tuple[int, int, _Owner]]:
    """Yield the ops that ran on the host itself, and note whose kernel each launch started."""
    spans, launches = list(own_times(events, owners.label)), launch_times(thread)
    starts = [start for start, _, _ in spans]
    for event in events:
        index = bisect_right(starts, event.start) - 1
        if index < 0 or event.start >= spans[index][1]:
            continue
        if event.launch is not None:
            launched_by[event.launch] = spans[index][2]
        elif event.type and not has_launched(event, launches):
            yield event.start, event.end, spans[index][2]


def _time_by_owner(trace: Trace, calls: Calls) -> dict[_Owner, float]:
    """Return each owner's time, with each moment split evenly among the ops that ran in it."""
    edges = [
        (calls.until(time), change, owner)
        for start, end, owner in _intervals(trace)
        if owner != _NOT_THE_MODEL
        for time, change in ((start, 1), (end, -1))
    ]
    edges.sort(key=lambda edge: edge[0])
    spent: dict[_Owner, float] = defaultdict(float)
    running, before, each = 0, 0, 0.0  # `each` is the time of an op that ran throughout
    for time, change, owner in edges:
        each += (time - before) / running if running > 0 else 0
        running, before = running + change, time
        spent[owner] -= change * each
    return {owner: time for owner, time in spent.items() if time > 1}


def read(
    trace: Trace, calls: Calls, steps: int, flops: Mapping[str, float]
) -> tuple[list[LayerTime], float]:
    """Return the rows, and the share of time in kernels fused from several. `flops` is by op."""
    spent = _time_by_owner(trace, calls)
    total, times = sum(spent.values()), defaultdict[tuple[Part | str, bool], float](float)
    for owner, time in spent.items():
        times[owner.part, owner.backward] += time
    work: dict[Part | str, float] = defaultdict(float)
    for name, count in flops.items():
        work[part_of(name) or OTHER] += count
    timed = {owner.part for owner in spent}
    shared = sum(time for owner, time in spent.items() if owner.shared)
    if shared:  # a role such as the loss may have no kernel of its own
        timed |= {part for part in tags.parts if part.layer is None}
    names = dict[Part | str, str](_names({p.root for p in timed if isinstance(p, Part)}).items())
    names |= {name: name for name in (FUSED, OTHER) if name in timed}
    rows = []
    for part, name in names.items():
        layer = part.layer if isinstance(part, Part) else None
        weights = layer.weights if layer is not None and not hasattr(layer, "layers") else ()
        outputs = part.outputs if isinstance(part, Part) else ""
        forward, backward = times[part, False], times[part, True]
        rows.append(
            LayerTime(
                name=name,
                type="" if layer is None else type(layer).__name__,
                share=(forward + backward) / total,
                forward=forward / SECOND / steps,
                backward=backward / SECOND / steps,
                flops=work[part] or None,
                shapes=" ".join([outputs, *(str(tuple(w.shape)) for w in weights)]).strip(),
            )
        )
    return rows, shared / total if total else 0.0


def _names(roots: set[Part]) -> dict[Part, str]:
    """Return each part's path, in call order. The model's name is left out if there is only one."""
    models = [root for root in roots if root.layer is not None]
    only = models[0] if len(models) == 1 else None
    names: dict[Part, str] = {}
    taken = Counter[str]()
    for part in sorted(tags.parts, key=lambda part: part.root.layer is None):
        if part.root in roots:
            within = f"{names[part.parent]}/" if part.parent and part.parent is not only else ""
            taken[name := within + part.name] += 1
            names[part] = name if taken[name] == 1 else f"{name} ({taken[name]})"
    return names
