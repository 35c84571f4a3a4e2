"""Forked workers against fresh ones: `forks.py [ratios|starts ...]`."""

from __future__ import annotations

import argparse
import time

from side_by_side import HERE, tfbench

STACKS = HERE / "models" / "stacks.py"
CHANGES = {
    "conv": ("--a-env=LAYERS=7", "--b-env=LAYERS=8"),
    "mlp": ("--a-env=LAYERS=7", "--b-env=LAYERS=8"),
    "tiny": ("--b=workload=train",),
}
STARTS = 1000


def ratios(pairs: int) -> None:
    for model, flags in CHANGES.items():
        command = "ab", f"{STACKS}:{model}", *flags, "--set=allocator=pool", f"--trials={pairs}"
        forked, fresh = (tfbench(*command, TFBENCH_FORK=fork)[0] for fork in "10")
        figures = (f"{r['ratio']:.3f} ({r['low']:.3f} to {r['high']:.3f})" for r in (forked, fresh))
        agreement = f"{forked['ratio'] / fresh['ratio']:.3f} (target 0.99 to 1.01)"
        print(f"{model}: forked {' against fresh '.join(figures)}: {agreement}", flush=True)


def starts(_: int) -> None:
    """Each worker builds a model and trains it for three steps. One that hung would time out."""
    began, brief = time.perf_counter(), ("--set=steps=3", "--set=warmup_steps=1", "--timeout=60")
    done = 0
    for _ in range(STARTS // 200):
        (row,) = tfbench("ab", f"{STACKS}:tiny", *brief, "--set=allocator=pool", "--trials=100")
        done += row["base_trials"] + row["new_trials"]
    print(f"{done} of {STARTS} forks finished, in {time.perf_counter() - began:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["ratios", "starts"])
    parser.add_argument("--pairs", type=int, default=24)
    given = parser.parse_args()
    for part in given.parts:
        {"ratios": ratios, "starts": starts}[part](given.pairs)
