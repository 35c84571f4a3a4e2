"""The chart of a history: the curve with its band, and what happened along it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tfbench_core.analysis.curve import Curve, is_after
from tfbench_core.reports import charts, tracking
from tfbench_core.reports.charts import AMBER, BLUE, GREY, RED
from tfbench_core.results.history import Record
from tfbench_core.results.text import change, one_line

_MOST_MARKS, _MOST_TITLES, _MOST_IN_A_BAND = 60, 4, 600
_TITLE_LENGTH = 44


def draw(curve: Curve, key: str) -> str | None:
    """Each measurement has one place on the axis, in the order of the commits."""
    if len(points := curve.points) < 2:
        return None
    ratios, lows, highs = zip(*(point.band for point in points), strict=True)

    def place(event: Record) -> int:
        return bisect_left(points, True, key=lambda point: is_after(point, event))

    changes = curve.of_kind("anchor", "packages")
    gaps = sorted({place(each) for each in changes if tracking.is_gap(each, curve)})
    with charts.drawing(key, "") as axes:
        axes.figure.set_size_inches(10.4, 3.5)
        axes.set_position((0.06, 0.15, 0.895, 0.75))
        axes.axhline(1, c=GREY, lw=1)
        for start, end in pairwise([0, *gaps, len(points)]):
            if start < end:
                _stretch(axes, range(start, end), ratios, lows, highs)
        # One very wide interval must not flatten the curve.
        margin = max(max(ratios) - min(ratios), 0.1) * 0.2
        bottom, top = min(ratios) - margin, max(ratios) + 2 * margin
        axes.set(xlim=(-0.5, len(points) - 0.5), ylim=(bottom, top))
        indexes = {id(point.record): index for index, point in enumerate(points)}
        lines = (
            ("other machine", GREY, ":", [indexes[id(r)] for r in tracking.machine_changes(curve)]),
            ("new packages", AMBER, "--", list(map(place, curve.of_kind("packages")))),
            ("confirmed loss", RED, "-", list(map(place, curve.losses))),
        )
        for label, colour, style, places in lines:
            if places and (colour == RED or len(places) <= _MOST_MARKS):
                x = [each - 0.5 for each in places[-_MOST_MARKS:]]
                axes.vlines(x, bottom, top, color=colour, ls=style, lw=1, label=label)
        for label, colour, marker, kind in (
            ("new anchor", GREY, "^", "anchor"),
            ("not measured", RED, "x", "failure"),
        ):
            if events := curve.of_kind(kind)[-_MOST_MARKS:]:
                x = [
                    max(-0.3, place(each) - 0.5 if kind == "failure" else place(each))
                    for each in events
                ]
                y = [bottom + margin / 3] * len(x)
                axes.plot(x, y, marker, c=colour, ms=5, label=label, clip_on=False)
        for row, loss in enumerate(sorted(curve.losses, key=place)[-_MOST_TITLES:]):
            _title(axes, loss, place(loss) / len(points), row)
        labels = [f"{tracking.day(p.record)}\n{p.commit.hash[:7]}" for p in points]
        charts.label_ticks(axes, list(enumerate(labels)), 7)
        axes.yaxis.set_major_formatter(charts.as_change)
        return charts.as_svg(axes)


def _stretch(
    axes: Any, span: range, ratios: Sequence[float], lows: Sequence[float], highs: Sequence[float]
) -> None:
    few = span[:: len(ratios) // _MOST_IN_A_BAND + 1]
    band = [lows[n] for n in few], [highs[n] for n in few]
    axes.fill_between(few, *band, color=BLUE, alpha=0.15, lw=0, label="95% interval")
    marker = "o" if len(ratios) <= charts.MARKED_POINTS or len(span) == 1 else None
    line = charts.thin(span, ratios[span.start : span.stop])
    axes.plot(*line, c=BLUE, marker=marker, label="against the first anchor; up is better")


def _title(axes: Any, loss: Record, across: float, row: int) -> None:
    what = "new packages" if loss.kind == "packages" else "over several commits"
    what = one_line(loss.culprit.subject, _TITLE_LENGTH) if loss.culprit else what
    axes.text(
        across + (0.006 if across < 0.65 else -0.006),
        0.97 - 0.07 * row,
        f"{change(loss.ratio.ratio if loss.ratio else None)} {what}",
        c=RED,
        ha="left" if across < 0.65 else "right",
        va="top",
        transform=axes.transAxes,
        parse_math=False,
        bbox={"facecolor": "white", "linewidth": 0, "pad": 1},
    )
