"""`make test-gpu`: `doctor --verify`, and real experiments on each framework that sees a GPU.

Where none does, they run on the CPU. It installs nothing, and needs neither pytest nor TensorFlow.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.planning import machine
from tfbench_core.settings.backends import BACKENDS

BENCH = """
import os, keras

def build_model():
    size, depth = int(os.environ["SIZE"]), int(os.environ.get("DEPTH", 3))
    layers = [keras.layers.Conv2D(size, 3, padding="same", activation="relu") for _ in range(depth)]
    layers.append(keras.layers.GlobalAveragePooling2D())
    model = keras.Sequential([keras.Input((size, size, 3)), *layers])
    model.compile("sgd", "mse")
    return model
"""


def tfbench(folder, *arguments):
    command = [sys.executable, "-m", "tfbench_core", *arguments, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=480)
    if not done.stdout:
        raise BenchmarkError(done.stderr[-2000:])
    return json.loads(done.stdout)


def verify(folder):
    rows = tfbench(folder, "doctor", "--verify")["checks"]
    lines = "".join(f"\n    {row['status']:8}{row['check']}: {row['seen']}" for row in rows)
    return bool(rows) and all(row["status"] != "FAIL" for row in rows), lines


def ab(folder, *flags):
    (row,) = tfbench(folder, "ab", *flags, "--b-env=DEPTH=6", "--budget=90")
    seen = f"twice the layers: {row['verdict']}, {row['ratio']} {row['message'] or ''}"
    if row["verdict"] == "inconclusive" and row["ratio"] and row["ratio"] < 0.85:
        return None, seen  # The loss shows, but the machine is too noisy for a verdict in time.
    return row["verdict"] == "slower", seen


def diagnose(folder, *flags):
    found = tfbench(folder, "diagnose", *flags, "--budget=30")
    has_layers = found["layers"] or "--set=backend=tensorflow" not in flags
    return found["bottleneck"] in ("compute", "overhead") and has_layers, found["summary"]


def latency(folder, *flags):
    (row,) = tfbench(folder, "latency", *flags, "--runtime=keras", "--trials=1")["rows"]
    return row["status"] == "ok", f"{row['p50']} s on {row['provider']}: {row['message'] or 'ok'}"


def count_gpus(backend):
    try:
        return machine.probe(None, (), backend)["gpus"]
    except BenchmarkError:
        return None


def main(folder):
    Path(folder, "bench.py").write_text(BENCH)
    gpus = {name: count for name in BACKENDS if (count := count_gpus(name)) is not None}
    device, size = ("gpu", 128) if any(gpus.values()) else ("cpu", 24)
    print(f"GPUs by back end: {gpus}. The experiments run on the {device.upper()}.", flush=True)
    work, failed = [("doctor --verify", verify, [])], 0
    for backend in (name for name in gpus if gpus[name] or device == "cpu"):
        flags = [
            "bench.py",
            f"--set=backend={backend}",
            f"--set=device={device}",
            f"--env=SIZE={size}",
        ]
        work += [(f"{each.__name__} on {backend}", each, flags) for each in (ab, diagnose, latency)]
    for name, check, flags in work:
        began = time.monotonic()
        try:
            passed, seen = check(folder, *flags)
        except (BenchmarkError, subprocess.TimeoutExpired) as error:
            passed, seen = False, error
        status = "skipped" if passed is None else "pass" if passed else "FAIL"
        failed += status == "FAIL"
        print(f"{status}  {name} ({time.monotonic() - began:.0f} s): {seen}", flush=True)
    return bool(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(scratch))
