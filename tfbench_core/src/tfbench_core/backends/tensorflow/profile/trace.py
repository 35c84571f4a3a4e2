"""Read a saved profile as threads of events. Times are in picoseconds."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from tensorflow.tsl.profiler.protobuf import xplane_pb2

CALL = "step"
SECOND = 1e12
XLA_PRODUCTS = ("convolution", "dot")
_IDLE_GAP = 2e-4 * SECOND
_OP = re.compile(r"(?:([^:\s]*):|EagerLocalExecute: )(\w+)")
# These ops only run other ops, whose own events have the time.
_CONTAINERS = re.compile(
    r"(Stateful)?PartitionedCall|(Stateless)?(While|If|Case)|_?Xla(Run|Launch)\w*|__\w+"
    r"|while|call|conditional"
)
_Label = TypeVar("_Label")


@dataclass(slots=True)
class Event:
    """A span of time. An op has a `type`, and an XLA kernel also the `program` that it is in."""

    start: int
    end: int
    name: str
    type: str | None = None
    program: int | None = None
    launch: int | None = None
    """The number that a GPU's kernel shares with the host's call that launched it."""


@dataclass(frozen=True)
class Thread:
    """A thread's events, with outer events before those nested in them."""

    name: str
    on_device: bool
    events: list[Event]


class Trace:
    """A profile's threads, and in `programs` each XLA program as a serialised HloProto."""

    def __init__(self, folder: Path) -> None:
        self.threads: list[Thread] = []
        self.programs: dict[int, bytes] = {}
        for file in sorted(folder.glob("**/*.xplane.pb")):
            for plane in xplane_pb2.XSpace.FromString(file.read_bytes()).planes:
                self._read(plane)

    @property
    def devices(self) -> list[Thread]:
        return [t for t in self.threads if t.on_device and any(e.type for e in t.events)]

    @property
    def hosts(self) -> list[Thread]:
        return [thread for thread in self.threads if not thread.on_device]

    def ops(self) -> Iterator[Event]:
        """Yield the ops that did the work, on a device or on the host."""
        for thread in (*self.devices, *self.hosts):
            launches = launch_times(thread)
            yield from (e for e in thread.events if e.type and not has_launched(e, launches))

    def _read(self, plane: Any) -> None:
        labels = {number: each.name for number, each in plane.stat_metadata.items()}
        if plane.name == "/host:metadata":
            for each in plane.event_metadata.values():
                stats = _stats(each, labels)
                self.programs[stats.get("program_id", each.id)] = stats.get("Hlo Proto", b"")
        elif (on_device := plane.name.startswith("/device:")) or plane.name == "/host:CPU":
            self.threads += _threads(plane, labels, on_device)


def launch_times(thread: Thread) -> list[int]:
    return [] if thread.on_device else [e.start for e in thread.events if e.launch is not None]


def has_launched(op: Event, launches: Sequence[int]) -> bool:
    """Whether an op on the host only started a kernel, whose own event has the time."""
    return bisect_left(launches, op.start) < bisect_right(launches, op.end)


def _stats(holder: Any, labels: dict[int, str]) -> dict[str, Any]:
    found = {}
    for stat in holder.stats:
        if kind := stat.WhichOneof("value"):
            value = getattr(stat, kind)
            found[labels[stat.metadata_id]] = labels.get(value) if kind == "ref_value" else value
    return found


def _threads(plane: Any, labels: dict[int, str], on_device: bool) -> list[Thread]:
    titles = {number: each.name for number, each in plane.event_metadata.items()}
    plain = {number: _as_op(title) for number, title in titles.items()}
    has_details = not {"hlo_op", "correlation_id"}.isdisjoint(labels.values())
    threads, kernels, ends = [], {}, {}
    for line in plane.lines:
        events = []
        for each in line.events:
            start, title = line.timestamp_ns * 1000 + each.offset_ps, titles[each.metadata_id]
            event = Event(start, start + each.duration_ps, *plain[each.metadata_id])
            stats = _stats(each, labels) if (has_details and "::" not in title) or on_device else {}
            if title.startswith("end: "):
                ends[stats.get("_c")] = start
                continue
            if name := stats.get("hlo_op"):
                kind = re.sub(r"\.\d+|\.clone", "", name)
                if not _CONTAINERS.fullmatch(kind):
                    event.name, event.type = name, f"{kind} (XLA)"
                    event.program, kernels[stats.get("_p")] = stats.get("program_id", 0), event
            elif name := stats.get("tf_op"):
                event.name, event.type = _as_op(name)
            event.launch = stats.get("correlation_id")
            events.append(event)
        events.sort(key=lambda event: (event.start, -event.end))
        threads.append(Thread(line.name, on_device, events))
    for key in kernels.keys() & ends.keys() - {None}:  # its event may cover only the dispatch
        kernels[key].end = max(kernels[key].end, ends[key])
    if kernels and not (ends or on_device):
        _guess_ends(threads)
    return threads


def _guess_ends(threads: list[Thread]) -> None:
    """Extend each matmul or convolution over the next idle gap: TensorFlow 2.18 gives no end."""
    events = (
        e for thread in threads for e in thread.events if e.program is not None or e.name == CALL
    )
    product, busy_until = None, 0
    for event in sorted(events, key=lambda event: event.start):
        if event.name == CALL:
            product = None
            continue
        if product and event.start - busy_until > _IDLE_GAP:
            product.end, product = event.start, None
        busy_until = max(busy_until, event.end)
        product = event if event.name.startswith(XLA_PRODUCTS) else product


def _as_op(title: str) -> tuple[str, str | None]:
    found = _OP.fullmatch(title)
    if found and not _CONTAINERS.fullmatch(found[2]):
        return found[1] or "", found[2]
    return title, None


class Calls:
    """A clock that runs only during the profiled calls of the step, after the first `skipped`."""

    def __init__(self, trace: Trace, skipped: int, count: int) -> None:
        found = (e for thread in trace.threads for e in thread.events if e.name == CALL)
        calls = sorted((event.start, event.end) for event in found)[skipped:count]
        self.count = len(calls)
        self._starts, self._ends = [each[0] for each in calls], [each[1] for each in calls]
        self._before = list(accumulate((end - start for start, end in calls), initial=0))
        self.total = self._before[-1]

    def until(self, time: int) -> int:
        index = bisect_right(self._starts, time) - 1
        if index < 0:
            return 0
        return self._before[index] + min(time, self._ends[index]) - self._starts[index]


def own_times(
    events: Sequence[Event], label: Callable[[Event, _Label | None], _Label | None]
) -> Iterator[tuple[int, int, _Label]]:
    """Split one thread's time into intervals, each with the label of its innermost event.

    `label` also gets the label of the enclosing event. Events for which it returns None are
    ignored.
    """
    stack: list[tuple[int, _Label]] = []
    since = 0
    for event in (*events, None):
        while stack and (event is None or stack[-1][0] <= event.start):
            end, closing = stack.pop()
            if end > since:
                yield since, end, closing
                since = end
        if event is None or (found := label(event, stack[-1][1] if stack else None)) is None:
            continue
        if stack and event.start > since:
            yield since, event.start, stack[-1][1]
        stack.append((event.end, found))
        since = event.start
