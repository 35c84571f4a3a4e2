"""Join the records of `track` into one curve, across moves of the anchor and changes of package.

A level is the logarithm of a speed, relative to the first anchor's.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import fmean, median

from tfbench_core.contract.job import JOB_TIME
from tfbench_core.results.history import EQUAL, Commit, Packages, Ratio, Record

_RECENT = 3


@dataclass(frozen=True)
class Level:
    value: float = 0.0
    variance: float = 0.0

    @staticmethod
    def of(ratio: Ratio) -> Level:
        return Level(math.log(ratio.ratio), ratio.error**2)

    def __add__(self, other: Level) -> Level:
        return Level(self.value + other.value, self.variance + other.variance)


@dataclass(frozen=True)
class Point:
    """`level` is that of the code alone, and `shown` includes the effect of the packages.

    The variance of `level` is that of this measurement, without that of its anchor's level.
    """

    record: Record
    level: Level
    shown: float

    @property
    def commit(self) -> Commit:
        return self.record.commit

    @property
    def band(self) -> tuple[float, float, float]:
        """The ratio to the first anchor, and the ends of this measurement's interval around it."""
        own, ratio = self.record.ratio or EQUAL, math.exp(self.shown)
        return ratio, ratio * own.low / own.ratio, ratio * own.high / own.ratio


@dataclass
class Curve:
    """`points` are in the order of the commits, and `records` in the order of time."""

    records: list[Record]
    anchor: Commit | None = None
    anchor_level: float = 0.0
    points: list[Point] = field(default_factory=list)
    package_levels: dict[frozenset[tuple[str, str]], float] = field(default_factory=dict)

    def of_kind(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]

    def knows(self, packages: Packages) -> bool:
        return frozenset(packages.items()) in self.package_levels

    @property
    def losses(self) -> list[Record]:
        return [record for record in self.records if record.is_loss]

    def is_accepted(self, loss: Record) -> bool:
        return any(
            each.time >= loss.time and each.commit.number >= loss.commit.number
            for each in self.of_kind("accepted")
        )

    def is_regained(self, loss: Record) -> bool:
        """Whether the newest measurements are nearer to the level before a loss than after it."""
        assert loss.ratio
        at = next((n for n, p in enumerate(self.points) if is_after(p, loss)), len(self.points))
        recent = self.points[at + 1 :][-_RECENT:]
        since = loss.base.number if loss.base else 0
        earlier = [each for each in self.points[:at] if each.commit.number <= since]
        if not (earlier and recent):
            return False
        size = math.log(loss.ratio.ratio)
        before = fmean(each.shown for each in earlier[-_RECENT:])
        return median(each.shown for each in recent) > max(before + size / 2, self.points[at].shown)

    def status(self, loss: Record) -> str:
        if self.is_accepted(loss):
            return "accepted"
        return "regained" if self.is_regained(loss) else "open"


def is_after(point: Point, event: Record) -> bool:
    """Whether a point was measured on an event's commit or packages, or later."""
    if point.commit.number != event.commit.number:
        return point.commit.number > event.commit.number
    return event.kind != "packages" or point.record.packages == event.packages


def curves(records: Iterable[Record]) -> list[Curve]:
    """Return a curve for each scale-down of one series."""
    records = list(records)
    sizes = dict.fromkeys(tuple(each.scaled) for each in records if each.scaled is not None)
    return [build(records, list(size)) for size in sizes or [()]]


def build(records: Iterable[Record], scaled: list[str] | None, metric: str | None = None) -> Curve:
    """With JOB_TIME as the `metric`, the levels are those of a script's whole job."""
    own = (each for each in records if each.scaled in (None, scaled))
    curve = Curve(sorted(own, key=attrgetter("time")))
    ratio_of = attrgetter("job_ratio" if metric == JOB_TIME else "ratio")
    measured = [each for each in curve.of_kind("measurement") if each.base and each.ratio]
    if not (measured and (first := measured[0].base)):
        return curve
    curve.anchor, anchors = first, {first.hash: 0.0}
    for move in curve.of_kind("anchor"):
        if move.base and move.base.hash in anchors:
            link = ratio_of(move) or _last_ratio(measured, move, ratio_of)
            anchors[move.commit.hash] = anchors[move.base.hash] + math.log(link.ratio)
            curve.anchor, curve.anchor_level = move.commit, anchors[move.commit.hash]
    levels = curve.package_levels = {frozenset(measured[0].packages.items()): 0.0}
    for change in curve.of_kind("packages"):
        old = levels.get(frozenset(change.old_packages.items()), 0.0)
        gain = math.log((change.ratio or EQUAL).ratio)
        levels.setdefault(frozenset(change.packages.items()), old + gain)
    newest, offsets = 0, {}
    for record in measured:  # A commit that is filled in later had the packages of its neighbours.
        if record.commit.number >= newest:
            newest = record.commit.number
            offsets[id(record)] = levels.get(frozenset(record.packages.items()))
    offset = 0.0
    for record in sorted(measured, key=attrgetter("commit.number")):
        if (known := offsets.get(id(record))) is not None:
            offset = known
        if record.base and record.base.hash in anchors and (ratio := ratio_of(record)):
            level = Level(anchors[record.base.hash]) + Level.of(ratio)
            curve.points.append(Point(record, level, level.value + offset))
    return curve


def _last_ratio(measured: Sequence[Record], move: Record, ratio_of: attrgetter[Ratio]) -> Ratio:
    """Across a gap, the curve goes on from where it was."""
    earlier = [r for r in measured if r.base == move.base and r.time <= move.time and ratio_of(r)]
    last = max(reversed(earlier), key=attrgetter("commit.number"), default=None)
    return ratio_of(last) if last else EQUAL
