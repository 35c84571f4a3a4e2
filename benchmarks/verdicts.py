"""Count the answers of real runs: `verdicts.py [PART ...]`.

Comparisons alternate between a small conv net and an MLP, with default flags but for a
`--budget` that ends a comparison once it has missed its time. `--before` names the program
of an older installation, which then runs the same work in alternation.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from side_by_side import HERE, TFBENCH, before_option, tfbench

STACKS, SLOW_INPUT = (HERE / "models" / name for name in ("stacks.py", "slow_input.py"))
BOTH = (f"{STACKS}:conv", f"{STACKS}:mlp")
BOUND_BY = {str(SLOW_INPUT): "input", f"{STACKS}:conv": "compute", f"{STACKS}:tiny": "overhead"}
PLANTED, COSTLY = (str(HERE / "models" / name) for name in ("planted.py", "costly_start.py"))
LOSSES = {
    "steps": "steps",
    "input": "steps",
    "validation": "validation",
    "callback": "callbacks",
    "setup": "set-up",
    "second": "steps",
    "faults": "callbacks",
}
BURNER = """
import random, time
while True:
    until = time.monotonic() + random.uniform(0.1, 2)
    while time.monotonic() < until:
        pass
    time.sleep(random.uniform(0.1, 2))
"""


@dataclass(frozen=True)
class Part:
    target: str
    count: int
    selectors: tuple[str, ...] = BOTH
    flags: tuple[str, ...] = ()
    command: str = "ab"
    noisy: bool = False
    blamed: str | None = None


def layers(a: int, b: int) -> tuple[str, ...]:
    return f"--a-env=LAYERS={a}", f"--b-env=LAYERS={b}"


PARTS = {
    "identical": Part("19 of 20 no_slower, in 0.45 of the time before", 20),
    "slower": Part("19 of 20 slower, in 0.45 of the time before", 20, flags=layers(7, 8)),
    "subtle": Part(
        "8 of 10 slower, each in 180 s",
        10,
        flags=(*layers(40, 41), "--threshold=1%", "--budget=3m"),
    ),
    "noisy": Part(
        "no false alarm, 8 of 10 decided in 180 s", 10, flags=("--budget=3m",), noisy=True
    ),
    "costly_same": Part("all no_slower, in 0.5 of the time before", 5, (COSTLY,)),
    "costly_slower": Part(
        "all slower, in 0.5 of the time before", 5, (COSTLY,), ("--b-env=LOSS=0.15",)
    ),
    "latency": Part("0.5 of the time before", 4, command="latency"),
    "input": Part("a ratio within 0.03 of 0.80", 1, (str(SLOW_INPUT),), ("--b-env=NAP=0.025",)),
    "diagnose": Part(
        "15 of 15 right, in 0.5 of the time before",
        15,
        tuple(BOUND_BY),
        command="diagnose",
        noisy=True,
    ),
    "same_job": Part("19 of 20 no_slower, none slower", 20, (PLANTED,)),
    **{
        f"loss_in_{name}": Part(
            f"slower, in {part}", 3, (PLANTED,), (f"--b-env=LOSS={name}",), blamed=part
        )
        for name, part in LOSSES.items()
    },
}


@contextmanager
def burner() -> Iterator[None]:
    """A process that takes one core in bursts."""
    with subprocess.Popen([sys.executable, "-c", BURNER]) as process:
        try:
            yield
        finally:
            process.kill()


def answer(part: Part, selector: str, program: str) -> tuple[str, str]:
    found = tfbench(part.command, selector, *part.flags, program=program)
    if part.command == "latency":
        return "ranked", " ".join(f"{row['runtime']} x{row['trials']}" for row in found["rows"])
    if part.command == "diagnose":
        right = found["bottleneck"] == BOUND_BY[selector]
        return "right" if right else "wrong", f"{found['bottleneck']} {found['share_intervals']}"
    (row,) = found
    figures = f"{row['ratio']:.3f} ({row['low']:.3f} to {row['high']:.3f})"
    if part.blamed and f"The change is in {part.blamed} (" not in (row["message"] or ""):
        return f"{row['verdict']}, but not in {part.blamed}", f"{figures}, {row['message']}"
    return row["verdict"], f"{figures}, {row['new_trials']} pairs"


def count(name: str, part: Part, runs: int, before: str | None, every: int) -> None:
    programs = {"now": TFBENCH, "before": before}
    answers: dict[str, Counter[str]] = defaultdict(Counter)
    times: dict[str, list[float]] = defaultdict(list)
    with burner() if part.noisy else nullcontext():
        for index in range(runs):
            selector = part.selectors[index % len(part.selectors)]
            for when in ["now", "before"] if before and index % every == 0 else ["now"]:
                began = time.perf_counter()
                verdict, detail = answer(part, selector, programs[when] or "")
                times[when].append(took := time.perf_counter() - began)
                answers[when][verdict] += 1
                label = selector.rpartition("/")[2]
                print(f"  {name} {label}, {when}: {verdict}, {detail}, {took:.0f} s", flush=True)
    medians = {when: statistics.median(each) for when, each in times.items()}
    for when, median in medians.items():
        spread = f"median {median:.0f} s, longest {max(times[when]):.0f} s"
        print(f"{name}, {when}: {dict(answers[when])}; {spread}")
    ratio = f"{medians['now'] / medians['before']:.2f} of the time before; " if before else ""
    print(f"{name}: {ratio}target {part.target}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--count", type=int, help="runs of each part, in place of the target's")
    before_option(parser)
    given = parser.parse_args()
    for each in given.parts:
        count(each, PARTS[each], given.count or PARTS[each].count, given.before, given.every)
