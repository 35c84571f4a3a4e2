"""Numbers as people read them, for the terminal and for reports."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from tfbench_core.contract.result import Metric
from tfbench_core.settings.spelling import spell

_DURATIONS = ("d", 24, "h", 3600), ("h", 60, "min", 60), ("min", 60, "s", 1)
_BARS = "▁▂▃▄▅▆▇█"


def number(value: float) -> str:
    """Three significant digits, or the whole number with thousands separators."""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".")


def quantity(value: float | None, unit: str | None) -> str:
    if value is None:
        return "unknown"
    if unit == "bytes" and 0 < value < 2**20:
        return f"{number(value / 2**10)} KiB"
    if unit == "bytes":
        return f"{number(value / 2**30)} GiB" if value >= 2**30 else f"{number(value / 2**20)} MiB"
    if unit == "s" and 0 < value < 0.9995:
        return f"{number(value * 1e3)} ms" if value >= 1e-3 else f"{number(value * 1e6)} us"
    if unit == "fraction":
        return f"{value:.2%}"
    if unit in ("FLOP", "FLOP/s") and value >= 1000:
        power = min(int(math.log10(value)) // 3, 5)
        return f"{number(value / 1000**power)} {' kMGTP'[power]}{unit}"
    return number(value) if unit in (None, "count") else f"{number(value)} {unit}"


def duration(seconds: float) -> str:
    """Such as "3 h 10 min", with no more digits than a projection deserves."""
    if seconds < 10:
        return f"{seconds:.1f} s" if seconds >= 0.1 else quantity(float(f"{seconds:.2g}"), "s")
    for large, size, small, unit in _DURATIONS:
        if (count := round(seconds / unit)) >= size:
            first, rest = divmod(count, size)
            if first >= 10:
                first, rest = round(count / size), 0
            return f"{first:,} {large}" + (f" {rest} {small}" if rest else "")
    return f"{seconds:.0f} s"


def as_budget(seconds: float) -> str:
    """A value for --budget that has room for a fifth more than these seconds."""
    return f"{math.ceil(1.2 * seconds / 60)}m"


def optional(value: float | None, unit: str | None = None) -> str:
    """Like `quantity`, but empty for zero and for no value, as suits a table's cell."""
    return quantity(value, unit) if value else ""


def fact(key: str, value: Any) -> str:
    """A setting, or an entry of a result's environment."""
    is_size = key in ("memory", "memory_limit") and isinstance(value, int)
    return quantity(value, "bytes") if is_size else spell(value)


def interval(metric: Metric) -> str:
    """The 95% interval, or "" when there is none. It names its unit only if that has multiples."""
    if metric.low is None or metric.high is None:
        return ""
    unit = metric.unit if metric.unit in ("s", "bytes", "fraction", "FLOP", "FLOP/s") else None
    return f"{quantity(metric.low, unit)} to {quantity(metric.high, unit)}"


def with_interval(metric: Metric) -> str:
    value, ends = quantity(metric.value, metric.unit), interval(metric)
    return f"{value} ({ends})" if ends else value


def sparkline(values: Sequence[float], width: int = 24) -> str:
    """Bars on a scale that starts at zero, so that small noise looks small."""
    if not values or max(values) <= 0:
        return ""
    count = min(width, len(values))
    edges = [len(values) * i // count for i in range(count + 1)]
    means = [fmean(values[edges[i] : edges[i + 1]]) for i in range(count)]
    return "".join(_BARS[max(0, round(mean / max(means) * (len(_BARS) - 1)))] for mean in means)
