"""Real `tfbench ab` runs: ten of identical code, and three with a planted 20% slowdown.

Most of a trial is TensorFlow's import, on one core, so two comparisons run at a time, each pinned
to a core of its own. That takes about 20 minutes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue

# The same work per layer, so 20 layers run at 80% of the speed of 16.
MODEL = """
import os

import keras

def build_model():
    layers = [keras.layers.Dense(256, "relu") for _ in range(int(os.environ["LAYERS"]))]
    return keras.Sequential([keras.Input((256,)), *layers])
"""
LAYERS = {"identical": 16, "planted": 20}
TARGETS = {"identical": "0 slower, 0 faster", "planted": "all slower"}
SETTINGS = {
    "device": "cpu",
    "workload": "forward",
    "batch_size": 512,
    "steps": 60,
    "warmup_steps": 5,
    "intra_op_threads": 1,
    "inter_op_threads": 1,
}


def run_ab(kind, budget, cores):
    core = cores.get()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core})  # this thread, and the processes that it starts
    command = [sys.executable, "-m", "tfbench_core", "ab", "bench.py", "--json"]
    command += [f"--budget={budget}", "--env=LAYERS=16", f"--b-env=LAYERS={LAYERS[kind]}"]
    command += [f"--set={key}={value}" for key, value in SETTINGS.items()]
    try:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "bench.py").write_text(MODEL)
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=budget + 600
            )
    finally:
        cores.put(core)
    if done.returncode not in (0, 1, 4) or not done.stdout:
        sys.exit(done.stderr)
    (row,) = json.loads(done.stdout)
    interval = f"{row['low']:.3f} to {row['high']:.3f}" if row["low"] else "no interval"
    numbers = f"{row['new_trials']:>2} pairs  {row['ratio']:.3f} ({interval})"
    print(f"{kind:<10} {numbers}  {row['verdict']}", flush=True)
    return row["verdict"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--identical", type=int, default=10, help="comparisons of the same code")
    parser.add_argument("--planted", type=int, default=3, help="comparisons with the slowdown")
    parser.add_argument("--budget", type=float, default=200, help="seconds for each identical one")
    parser.add_argument("--planted-budget", type=float, default=400, help="and for each planted")
    parser.add_argument("--jobs", type=int, default=2, help="comparisons at a time")
    args = parser.parse_args()

    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(args.jobs)
    cores = Queue()
    for core in sorted(allowed)[: args.jobs]:
        cores.put(core)
    kinds = ["planted"] * args.planted + ["identical"] * args.identical
    budgets = {"identical": args.budget, "planted": args.planted_budget}
    with ThreadPoolExecutor(cores.qsize()) as pool:
        verdicts = list(pool.map(lambda kind: run_ab(kind, budgets[kind], cores), kinds))

    print(f"\n{'code':<10} {'target':<20} verdicts")
    for kind, target in TARGETS.items():
        counts = Counter(v for k, v in zip(kinds, verdicts, strict=True) if k == kind)
        print(f"{kind:<10} {target:<20} {', '.join(f'{n} {v}' for v, n in counts.most_common())}")


if __name__ == "__main__":
    main()
