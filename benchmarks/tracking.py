"""`track` on simulated histories, on a real replay, and on a long history.

`tracking.py simulate`, `tracking.py replay` or `tracking.py long`.
"""

from __future__ import annotations

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from side_by_side import HERE, TFBENCH, output, seconds, tfbench

sys.path.insert(0, str(HERE.parent / "tests"))
from verdicts import burner

from nights import Nights
from tfbench_core.experiments.track import storage, tracker
from tfbench_core.experiments.track.night import Night

NIGHTS, BEGINS = 100, 40
BENCH = """\
import keras

def build_model():
    hidden = [keras.layers.Dense(256, activation="relu") for _ in range({})]
    model = keras.Sequential([keras.Input((256,)), *hidden])
    model.compile("adam", "mse")
    return model
"""


def first_alarm(nights: Nights, last: int) -> int | None:
    return next((night for night in range(last) if nights.run(night).change), None)


def simulate(histories: int) -> None:
    seeds = range(histories)
    steady = [Nights(lambda night: 1.0, seed) for seed in seeds]
    alarms = sum(first_alarm(each, NIGHTS) is not None for each in steady)
    pairs = statistics.fmean(each.pairs_run for each in steady) / NIGHTS
    print(f"False alarms: {alarms} of {histories} (target 1%), at {pairs:.1f} pairs a night")
    step = [Nights(lambda night: 0.97 if night >= BEGINS else 1.0, 1000 + seed) for seed in seeds]
    found = sum((first_alarm(each, BEGINS + 3) or 0) >= BEGINS for each in step)
    print(f"A 3% step within three nights: {found} of {histories} (target 95%)")
    creep = [Nights(lambda night: 0.997 ** max(0, night - BEGINS), 2000 + seed) for seed in seeds]
    totals = [1 - each.speed(first_alarm(each, NIGHTS) or NIGHTS) for each in creep]
    print(
        f"A creep, before it totals 5%: {sum(0 < each < 0.05 for each in totals)} of {histories}; "
        f"median {statistics.median(totals):.1%}, at most {max(totals):.1%}"
    )
    for why, night in (("is broken", 30), ("is far behind", 200)):
        errors = []
        for seed in seeds:
            nights = Nights(lambda night: 1.1 if night > 10 else 1.0, 3000 + seed)
            for each in range(30):
                nights.run(each)
            nights.broken = {0} if night == 30 else set()
            nights.run(night)
            (move,) = (record for record in nights.records if record.kind == "anchor")
            errors.append(abs(move.ratio.ratio / 1.1 - 1))
        within = sum(each < 0.01 for each in errors)
        print(f"The anchor {why}: {within} of {histories} within 1%, at most {max(errors):.1%}")


def replay(every: int) -> None:
    """One more layer in 12 is about 8%. Each night has `every` new commits."""
    git = "git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"
    output(*git, "init")
    slower, commits, named = random.randrange(5, 26), [], []
    for number in range(30):
        Path("bench.py").write_text(f"{BENCH.format(12 if number >= slower else 11)}# {number}\n")
        output(*git, "add", "bench.py")
        output(*git, "commit", f"--message=Change {number}")
        commits.append(output(*git, "rev-parse", "HEAD").strip())
    with burner():
        for number in sorted({*range(0, 30, every), 29}):
            began = time.perf_counter()
            found = tfbench("track", "bench.py", "--history=git:speed", f"--at={commits[number]}")
            named += [found["change"]["commit"]] if found["change"] else []
            took = time.perf_counter() - began
            print(
                number,
                found["outcome"],
                found["ratio"],
                found["change"],
                f"{took:.0f} s",
                flush=True,
            )
    print(f"Commit {slower} is slower. Only it was named: {named == [commits[slower]]}")


def long_history() -> None:
    nights = Nights(lambda night: 1.0)
    for night in range(100):
        nights.run(night)
    measured = [each for each in nights.records if each.kind == "measurement"][1:]
    Path("history/train.track").mkdir(parents=True)
    for number in range(10_000):
        record = measured[number % len(measured)]
        name, content = record.file()
        Path("history/train.track", f"{number}-{name}").write_bytes(content)
    output("git", "init")
    output("git", "--work-tree=history", "add", "--all")
    identity = "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"
    commit = output(
        "git", *identity, "commit-tree", "-m", "All", output("git", "write-tree").strip()
    )
    output("git", "branch", "speed", commit.strip())
    for where in ("history", "git:speed"):
        began, kept = time.perf_counter(), storage.at(where, Path.cwd())
        kept.require_writable()
        (records,) = storage.load(kept, print).values()

        def save(record, kept=kept):
            name, content = record.file()
            kept.add(f"train.track/{name}", content)

        tracker.run(Night(nights, replace(records[0], commit=measured[-1].commit), records, save))
        own = time.perf_counter() - began
        report = seconds(TFBENCH, "report", where, "--output=report.html")
        print(f"{where}: track's own work {own:.1f} s, the report {report:.1f} s (target 5 each)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["simulate", "replay", "long"])
    parser.add_argument("--histories", type=int, default=200)
    parser.add_argument("--every", type=int, default=1, help="commits a night, for the replay")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as project:
        os.chdir(project)
        if given.part == "simulate":
            simulate(given.histories)
        elif given.part == "replay":
            replay(given.every)
        else:
            long_history()
