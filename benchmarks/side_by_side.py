"""What the benchmarks share: running tfbench, alternating two things, and printing the ratio."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

TFBENCH = str(Path(sys.executable).with_name("tfbench"))
HERE = Path(__file__).parent
VERDICTS = (0, 1, 4)


def output(
    *command: object, env: Mapping[str, str] | None = None, fine: Sequence[int] = (0,)
) -> str:
    done = subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, timeout=1800
    )
    if done.returncode not in fine:
        sys.exit(f"{command} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def seconds(*command: object) -> float:
    started = time.perf_counter()
    output(*command)
    return time.perf_counter() - started


def tfbench(*arguments: object, program: str = TFBENCH, **variables: str) -> Any:
    """A command's JSON, with the live display drawing as it would on a terminal."""
    env = {**os.environ, "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", **variables}
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(
            output(program, *arguments, "--output", folder, "--json", env=env, fine=VERDICTS)
        )


def sets(settings: Mapping[str, object]) -> list[str]:
    return [f"--set={key}={value}" for key, value in settings.items()]


def alternate(sides: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each side's values. The order is reversed on every other round, which cancels a drift."""
    values: dict[str, list[float]] = {name: [] for name in sides}
    for index in range(rounds):
        for name in list(sides)[:: -1 if index % 2 else 1]:
            values[name].append(sides[name]())
    return values


def report(work: str, target: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    mean = statistics.geometric_mean
    print(
        f"{work}: {mean(ratios):.3f} (target {target}; {len(ratios)} rounds from "
        f"{min(ratios):.3f} to {max(ratios):.3f}; {mean(ours):.4g} against {mean(theirs):.4g})",
        flush=True,
    )


def before_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--before", metavar="PROGRAM", help="the tfbench of an older installation")
    parser.add_argument(
        "--every", type=int, default=1, help="run that only on every Nth piece of work"
    )
