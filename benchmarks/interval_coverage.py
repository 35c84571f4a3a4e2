"""How often the interval at which `ab` stops holds the true ratio, on simulated machines.

A pair's ratio has noise of 1.6%, which its windows show, and luck of its own, which they do not.
"""

from __future__ import annotations

import math
import random
import statistics as standard

from tfbench_core.analysis import scatter, sequential, statistics
from tfbench_core.analysis.verdicts import THRESHOLD

NOISE, PARTS, MOST_PAIRS = 0.016, 10, 64


def last_interval(draw: random.Random, luck: float, speed: float) -> statistics.Estimate:
    ratios, noises = [], []
    while True:
        parts = [draw.gauss(0, NOISE * math.sqrt(PARTS)) for _ in range(PARTS)]
        ratios.append(speed * math.exp(standard.fmean(parts) + draw.gauss(0, luck)))
        noises.append(sum((each - sum(parts) / PARTS) ** 2 for each in parts) / (PARTS - 1) / PARTS)
        if sequential.is_look(pairs := len(ratios), early=True):
            confidence = 1 - sequential.alpha_at(pairs, early=True)
            expected = scatter.expected(standard.fmean(noises))
            found = statistics.paired([1.0] * pairs, ratios, confidence, expected)
            verdict = statistics.verdict(found.ratio, found.low, found.high, THRESHOLD)
            is_settled = sequential.settles(pairs, verdict, found.ratio, THRESHOLD, early=True)
            if is_settled or pairs >= MOST_PAIRS:
                return found


def share_held(luck: float, speed: float, runs: int) -> float:
    draw = random.Random(0)
    intervals = (last_interval(draw, luck, speed) for _ in range(runs))
    return sum(each.low <= speed <= each.high for each in intervals) / runs


if __name__ == "__main__":
    for luck in (0, 0.01, 0.02, 0.03, 0.05, 0.1):
        held = (f"{share_held(luck, speed, 4000):.1%} at {speed}" for speed in (1, 0.95, 0.9))
        print(f"Luck of {luck:.0%}: {', '.join(held)}")
