"""The HTML report's charts, as inline SVG. No text from a result is ever parsed as a formula."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from tfbench_core.analysis.answers import Bisection
from tfbench_core.analysis.trend import Trend
from tfbench_core.contract.result import Result, Trial
from tfbench_core.results import display, latencies
from tfbench_core.results.text import printable

BLUE, AMBER, RED, GREEN, GREY = "#2563eb", "#c2620a", "#dc2626", "#15803d", "#64748b"
WASH = "#fdeaa8"
_PERCENTILES = {50: GREY, 90: AMBER, 99: RED}
_HISTOGRAM_HEIGHT = 0.8
_MOST_TRIALS = 10
_MOST_POINTS = 300
MARKED_POINTS = 60
_LARGEST = 1e15  # beyond any measurement, and far from where an axis overflows
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.edgecolor": "#cbd5e1",
    "axes.labelcolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8edf3",
    "xtick.color": "#cbd5e1",
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": GREY,
    "ytick.major.size": 0,
    "lines.linewidth": 1.5,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.labelcolor": GREY,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.2,
    "legend.borderaxespad": 0.2,
}
# The page sets the font, and needs neither the file's preamble nor the ids of its groups.
_NEEDLESS = re.compile(
    r'\A.*?(?=<svg)|<style.*?</style>| xmlns(:xlink)?="[^"]*"|(?<=<g) id="[^"]*"'
    r"|font-family:[^;\"]*;?|(?<=>)\s+(?=<)",
    re.DOTALL,
)


def step_time(result: Result, key: str) -> str | None:
    """Seconds per step of each trial. `key` keeps the ids of one page's charts apart."""
    lines = [line for trial in result.trials[:_MOST_TRIALS] if (line := _steps(trial))[0]]
    if not lines:
        return None
    with drawing(key, "step") as axes:
        alpha = 1 if len(lines) == 1 else 0.6
        # A warm-up that is found automatically differs between trials, so each line shows its own.
        for edges, times, early in lines:
            parts = (
                ([0, *edges[:early]], times[:early], AMBER, "warm-up, not in the score"),
                ([0, *edges][early:], times[early:], BLUE, "timed"),
            )
            for ends, part, colour, label in parts:
                if part:
                    x, y = thin(ends, [part[0], *part])
                    axes.plot(x, y, drawstyle="steps-pre", c=colour, alpha=alpha, label=label)
            if early:
                axes.axvspan(0, edges[early - 1], color=WASH, alpha=1 / len(lines), lw=0, zorder=0)
        # A first step that traces would flatten the timed part, so it may leave the chart.
        slowest = max(max(times) for _, times, _ in lines)
        room = 2 * max((t for _, times, early in lines for t in times[early:]), default=slowest)
        axes.set_ylim(0, min(1.15 * slowest, room))
        if slowest > room:
            note = f"up to {display.quantity(slowest, 's')}"
            axes.text(0.04, 0.92, note, c=AMBER, transform=axes.transAxes)
        axes.margins(x=0)
        axes.yaxis.set_major_formatter(lambda y, _: display.quantity(y, "s"))
        return as_svg(axes)


def _steps(trial: Trial) -> tuple[list[int], list[float], int]:
    """Where each window ends, its time per step, and how many are warm-up."""
    early, timed = (
        [w for w in windows if 0 < w.steps < _LARGEST and 1 / _LARGEST < w.seconds < _LARGEST]
        for windows in (trial.warmup_windows, trial.windows)
    )
    edges = list(accumulate(window.steps for window in (*early, *timed)))
    times = [window.seconds / window.steps for window in (*early, *timed)]
    return edges, times, len(early)


def accuracy(result: Result, key: str) -> str | None:
    """Accuracy at each evaluation, with the gate."""
    curves = [
        (label, colour, points)
        for label, colour in (("top-1", BLUE), ("top-5", GREEN))
        for trial in result.trials[:_MOST_TRIALS]
        if (points := _curve(trial, f"accuracy_{label.replace('-', '_')}"))
    ]
    if not curves:
        return None
    with drawing(key, "step") as axes:
        for label, colour, points in curves:
            marker = "o" if len(points) <= MARKED_POINTS else None
            axes.plot(*zip(*points, strict=True), c=colour, marker=marker, label=label)
        for bound in result.bounds.get("accuracy_top_1", ()):
            if bound is not None and 0 <= bound <= 1:
                axes.axhline(bound, c=RED, lw=1, ls=(0, (4, 3)), label="top-1 gate")
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.04)
        axes.yaxis.set_major_formatter(lambda y, _: f"{y:.0%}")
        return as_svg(axes)


def _curve(trial: Trial, metric: str) -> list[tuple[float, float]]:
    pairs = ((each.get("step"), each.get(metric)) for each in trial.evaluations)
    return [
        (step, value)
        for step, value in pairs
        if step is not None and value is not None and 0 <= step < _LARGEST and 0 <= value <= 1
    ]


def trend(followed: Trend, threshold: float, key: str) -> str | None:
    """Each run against the reference, with its own interval."""
    points = list(enumerate(followed.points, 1))
    scored = [(x, p.ratio) for x, p in points if p.ratio is not None and p.ratio < _LARGEST]
    if not scored:
        return None
    with drawing(key, "") as axes:
        axes.axhline(1, c=GREY, lw=1, label="baseline" if followed.pinned else "first run")
        axes.axhline(1 - threshold, c=RED, lw=1, ls=(0, (4, 3)), label="threshold")
        x, y = thin(*zip(*scored, strict=True))
        few = len(points) <= MARKED_POINTS
        axes.plot(x, y, c=BLUE, marker="o" if few or len(x) == 1 else None)
        # The limits are fixed first, so that one wide interval cannot flatten the line.
        low, high = min(*y, 1 - threshold), max(*y, 1)
        margin = max(high - low, 0.02) * 0.2
        axes.set_ylim(low - margin, high + margin)
        if few and (spans := [(x, p.low, p.high) for x, p in points if p.low and p.high]):
            axes.vlines(*zip(*spans, strict=True), color=BLUE, alpha=0.3, lw=2.5)
        if failed := [x for x, point in points if not point.run.measured]:
            failed = failed[:: len(failed) // _MOST_POINTS + 1]
            axes.plot(failed, [low - margin / 2] * len(failed), "x", c=RED, ms=5, label="no score")
        axes.set_xlim(0.5, len(points) + 0.5)
        label_ticks(axes, [(x, point.run.started[:10]) for x, point in points], 4)
        axes.yaxis.set_major_formatter(as_change)
        return as_svg(axes)


def commits(found: Bisection, key: str) -> str | None:
    """Each commit that ran against the good end, with those in question shaded."""
    line = [(p.position, p) for p in found.probes if p.position is not None]
    scored = [(x, probe.ratio) for x, probe in line if probe.ratio and probe.ratio < _LARGEST]
    if len(scored) < 2:
        return None
    with drawing(key, "commits after the good one") as axes:
        axes.axhline(1, c=GREY, lw=1)
        x, y = zip(*scored, strict=True)
        axes.plot(x, y, c=BLUE, marker="o", label="measured")
        margin = max(max(y) - min(y), 0.1) * 0.2
        axes.set_ylim(min(y) - margin, max(y) + margin)
        if blamed := [at for at, probe in line if probe.commit in found.candidates]:
            start = max((at for at in x if at < blamed[0]), default=0)
            label = "the slowdown" if found.commit else "candidates"
            axes.axvspan(start, blamed[-1], color=RED, alpha=0.12, lw=0, label=label)
        if broken := [at for at, probe in line if probe.ratio is None]:
            level = [min(y) - margin / 2] * len(broken)
            axes.plot(broken, level, "x", c=GREY, ms=5, label="does not run")
        axes.yaxis.set_major_formatter(as_change)
        return as_svg(axes)


def requests(runs: Sequence[tuple[str, Result]], key: str) -> str | None:
    """A latency histogram for each named run. Heights are square roots, so that the tail shows."""
    drawn = [(n, r, bins) for n, r in runs if r.measured and (bins := latencies.of(r))]
    if not drawn:
        return None
    with drawing(key, "time of a request") as axes:
        if len(runs) > 1:
            height = 0.9 + 0.42 * len(drawn)
            axes.figure.set_size_inches(9.6, height)
            axes.set_position((0.13, 0.5 / height, 0.85, 1 - 0.8 / height))
        for level, (_, result, bins) in enumerate(reversed(drawn)):
            tallest = max(count for _, count in bins)
            x = [side for edge, _ in bins for side in (edge / latencies.GROWTH, edge) for _ in "ab"]
            tops = (max(0.04, _HISTOGRAM_HEIGHT * (count / tallest) ** 0.5) for _, count in bins)
            y = [level + part for top in tops for part in (0, top, top, 0)]
            axes.fill_between(x, level, y, color=BLUE, alpha=0.7, lw=0, label="requests")
            for percent, colour in _PERCENTILES.items():
                at = result.value(latencies.metric(percent))
                if at and bins[0][0] / 2 < at < 2 * bins[-1][0]:
                    ends = level - 0.1, level + _HISTOGRAM_HEIGHT
                    axes.plot((at, at), ends, c=colour, lw=1.2, label=f"p{percent}")
        names = [printable(name)[:16] for name, _, _ in reversed(drawn)]
        axes.set_yticks(range(len(drawn)), names, parse_math=False, va="bottom")
        axes.set_ylim(-0.15, len(drawn))
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 1000 * low else (1, 2, 5)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(lambda x, _: display.quantity(x, "s"))
        return as_svg(axes)


def label_ticks(axes: Any, labels: Sequence[tuple[int, str]], most: int) -> None:
    """Show a few of these labels, evenly spaced from the first to the last."""
    picked = dict(labels[n * (len(labels) - 1) // (most - 1)] for n in range(most))
    axes.set_xticks(list(picked), list(map(printable, picked.values())), parse_math=False)


def as_change(ratio: float, _: int) -> str:
    return f"{share:+g}%" if (share := round((ratio - 1) * 100, 6)) else "0%"


def thin(x: Sequence[Any], y: Sequence[float]) -> tuple[list[Any], list[float]]:
    """Fewer points that keep both ends, and the peak and the dip of each stretch."""
    size = 2 * len(y) // _MOST_POINTS + 1
    kept = {0, len(y) - 1}
    for start in range(0, len(y), size):
        stretch = range(start, min(start + size, len(y)))
        kept |= {min(stretch, key=y.__getitem__), max(stretch, key=y.__getitem__)}
    return [x[i] for i in sorted(kept)], [y[i] for i in sorted(kept)]


@contextmanager
def drawing(key: str, across: str) -> Iterator[Any]:
    with matplotlib.style.context(["default", {**_STYLE, "svg.hashsalt": key}]):
        # Fixed margins, because fitting them draws the figure twice.
        axes = Figure(figsize=(4.8, 2.3)).add_axes((0.135, 0.19, 0.78, 0.68), xlabel=across)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5], min_n_ticks=1))
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:,.0f}")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5]))
        yield axes


def as_svg(axes: Any) -> str:
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    axes.legend(once.values(), once, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(once))
    out = io.StringIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.savefig(out, format="svg", transparent=True, metadata=unsigned)
    return _NEEDLESS.sub("", out.getvalue())
