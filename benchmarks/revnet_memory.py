"""What reversible gradients save, and what they cost: RevNet-110 against a gradient tape.

Each method trains at two batch sizes, in fresh processes. The difference of the two peaks is the
memory that grows with the batch, free of TensorFlow itself, the graph and the weights.
"""

import argparse
import json
import subprocess
import sys
import tempfile

TARGET = 0.5


def train(family, gradients, batch, settings):
    """Peak bytes (the accelerator's, if there is one) and seconds per step."""
    pairs = [f"gradients={gradients}", f"batch_size={batch}", "steps=4", "warmup_steps=1"]
    command = [sys.executable, "-m", "tfbench_core", "run", f"{family}:train_synthetic"]
    command += [f"--set={pair}" for pair in (*pairs, "log_steps=1", *settings)]
    with tempfile.TemporaryDirectory() as folder:
        command += ["--exact", "--json", "--output", folder]
        done = subprocess.run(command, capture_output=True, text=True, timeout=1800)
    if done.returncode:
        sys.exit(f"gradients={gradients} failed at batch {batch}:\n{done.stderr}")
    (result,) = json.loads(done.stdout)
    metrics = {name: metric["value"] for name, metric in result["metrics"].items()}
    peak = metrics.get("peak_device_memory") or metrics["peak_host_memory"]
    return peak, batch / metrics["exp_per_second"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--smoke", action="store_true", help="a tiny run, whose figures are noise")
    arguments = parser.parse_args()
    family, small, large = ("revnet38", 1, 2) if arguments.smoke else ("revnet110", 16, 80)

    # Mirrored order, so that a drift in the machine's speed favours neither method.
    order = [("reversible", small), ("tape", small), ("tape", large), ("reversible", large)]
    peaks, seconds = {}, {}
    for run in order:
        peaks[run], seconds[run] = train(family, *run, arguments.set)

    print(f"{family:<12}{f'MiB at {small}':>12}{f'MiB at {large}':>12}", end="")
    print(f"{'MiB/example':>13}{f's/step at {large}':>14}")
    growth = {}
    for method in ("reversible", "tape"):
        low, high = (peaks[method, batch] / 2**20 for batch in (small, large))
        growth[method] = (high - low) / (large - small)
        print(f"{method:<12}{low:>12.0f}{high:>12.0f}", end="")
        print(f"{growth[method]:>13.2f}{seconds[method, large]:>14.2f}")
    print(f"time per step: {seconds['reversible', large] / seconds['tape', large]:.2f} x a tape's")
    if min(growth.values()) <= 0:
        print("memory per example: unknown, as a peak did not grow with the batch")
        return 0 if arguments.smoke else 1
    ratio = growth["reversible"] / growth["tape"]
    print(f"memory per example: {ratio:.2f} x a tape's (target: at most {TARGET})")
    return 0 if arguments.smoke or ratio <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
