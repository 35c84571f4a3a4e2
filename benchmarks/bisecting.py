"""Count how often `bisect` names one planted slowdown among 32 commits: `bisecting.py [--count N]`.

The slowdown is one more layer in a stack of four. Every other commit changes a comment.
"""

from __future__ import annotations

import argparse
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

from side_by_side import HERE, TFBENCH, before_option, output, report, tfbench

COMMITS, LAYERS = 32, 4
MODELS = (HERE / "models" / "stacks.py").read_text()
IDENTITY = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"


def history(folder: Path, culprit: int) -> list[str]:
    output("git", "init", "--quiet", folder)
    for number in range(COMMITS + 1):
        code = MODELS.replace('"LAYERS", 10', f'"LAYERS", {LAYERS + (number >= culprit)}')
        (folder / "stacks.py").write_text(f"{code}# {number}\n")
        output("git", "-C", folder, "add", ".")
        output("git", "-C", folder, *IDENTITY, "commit", "--no-gpg-sign", f"--message={number}")
    return output("git", "-C", folder, "rev-list", "--reverse", "HEAD").split()


def hunt(model: str, culprit: int, program: str) -> tuple[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        commits = history(Path(folder), culprit)
        began = time.perf_counter()
        found = tfbench(
            "bisect", f"{folder}/stacks.py:{model}", "--good", commits[0], program=program
        )
        took = time.perf_counter() - began
    answer = {commits[culprit]: "named", None: found["outcome"]}.get(found["commit"], "innocent")
    pairs = sum(probe["pairs"] for probe in found["probes"]) // 2
    figures = f"ratio {found['ratio']:.3f}, {pairs} pairs, {took:.0f} s"
    print(f"  {model}, commit {culprit}: {answer}, {figures}", flush=True)
    return answer, took


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10)
    before_option(parser)
    given, runs, both = parser.parse_args(), [], []
    for index in range(given.count):
        work = ("conv", "mlp")[index % 2], random.randint(1, COMMITS)
        runs.append(hunt(*work, TFBENCH))
        if given.before and index % given.every == 0:
            both.append((runs[-1][1], hunt(*work, given.before)[1]))
    if both:
        report("Time to that before", "<= 0.5", *zip(*both, strict=True))
    answers, times = Counter(answer for answer, _ in runs), [took for _, took in runs]
    print(
        f"{dict(answers)}; {min(times):.0f} to {max(times):.0f} s "
        "(target 9 of 10 named, each within 480 s, and no innocent)"
    )
