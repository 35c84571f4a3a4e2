"""What tfbench says of a script's job, against the job's own clock: `scripts.py [NAME ...]`.

Each script gets enough epochs to run for over a minute, and runs once under `tfbench run` and once
under plain Python. For its own clock it gets three lines that print the time, and nothing is
patched. Its own rate leaves out the first step's tracing, as tfbench measured that. With `--twice`
the script runs a second time, to show how far it differs from itself.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from side_by_side import HERE, output, tfbench

EXAMPLES, OWN = HERE.parent / "examples" / "scripts", HERE / "models"
SECONDS = 60
# The examples in an epoch of each call. Every script is written for 100 epochs.
JOBS = {
    EXAMPLES / "convnet.py": 4096,
    EXAMPLES / "train.py": 20_480,
    EXAMPLES / "augmented.py": 1024,
    EXAMPLES / "reviews.py": 3200,
    EXAMPLES / "features.py": 25_600,
    EXAMPLES / "gan.py": 2048,
    EXAMPLES / "vae.py": 12_800,
    EXAMPLES / "regression.py": 8000,
    EXAMPLES / "tape_loop.py": 4096,
    EXAMPLES / "forecast.ipynb": 6400,
    OWN / "two_phases.py": 2 * 2048,
    OWN / "heavy_validation.py": 2048,
}
CLOCK = "print('\\nCLOCK', __import__('time').perf_counter())"
TRAINS = re.compile(r"^( *)(?=(history = )?\w+\.fit\(|train\(\d|for epoch in range\(\d)", re.M)


def with_epochs(text: str, epochs: int) -> str:
    text = re.sub(r"(epochs=|default=|range\(|train\()100\b", rf"\g<1>{epochs}", text)
    return text.replace("patience=50", f"patience={epochs}")


def own_clock(script: Path) -> tuple[float, float]:
    """Return the seconds of the whole script, and those from its first training call on."""
    source = script.read_text()
    if script.suffix == ".ipynb":
        cells = (c["source"] for c in json.loads(source)["cells"] if c["cell_type"] == "code")
        lines = [line.rstrip() for cell in cells for line in cell if line[0] not in "!%"]
        source = "\n".join(lines[: max(n for n, line in enumerate(lines) if ".fit(" in line) + 1])
    source = TRAINS.sub(lambda found: f"{found[1]}{CLOCK}\n{found[1]}", source, count=1)
    Path("plain.py").write_text(f"{CLOCK}\n{source}\n{CLOCK}\n")
    printed = output(sys.executable, "plain.py", env={**os.environ, "MPLBACKEND": "Agg"})
    began, trains, ended = map(float, re.findall(r"CLOCK (\S+)", printed))
    return ended - began, ended - trains


def measure(original: Path, examples: int, twice: bool) -> tuple[float, float, bool]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        script = Path(original.name)
        script.write_text(original.read_text())
        (brief,) = tfbench("run", script, "--set=seconds=0.5")
        job = brief["trials"][0]["job"]
        epochs = round(100 * SECONDS / (job["parts"]["steps"] + job["parts"]["validation"]))
        script.write_text(with_epochs(original.read_text(), epochs))
        (result,) = tfbench("run", script)
        metrics = result["metrics"]
        job, rate = metrics["job_time"], metrics["exp_per_second"]["value"]
        tracing, (whole, training) = metrics["first_step_time"]["value"], own_clock(script)
        own_rate, scatter = examples * epochs / (training - tracing), ""
        if twice:
            again = own_clock(script)[1]
            scatter = f" (its own second run {(training - tracing) / (again - tracing):.3f})"
    stalls = result["trials"][0]["job"]["iterator_stalls"]
    print(
        f"{original.name}: job_time {job['value']:.0f} s ({job['low']:.0f} to {job['high']:.0f}) "
        f"against {whole:.0f} s, {job['value'] / whole:.3f}; rate {rate / own_rate:.3f}{scatter}; "
        f"took {metrics['wall_time']['value']:.0f} s; {stalls or 0:.0f} s of stalls",
        flush=True,
    )
    return job["value"] / whole, rate / own_rate, job["low"] <= whole <= job["high"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[path.name for path in JOBS])
    parser.add_argument("--twice", action="store_true")
    given = parser.parse_args()
    times, rates, covered = zip(
        *(measure(path, n, given.twice) for path, n in JOBS.items() if path.name in given.names),
        strict=True,
    )
    within = [sum(abs(ratio - 1) <= limit for ratio in times) for limit in (0.1, 0.2)]
    print(f"job_time: {within[0]} within 10%, {within[1]} within 20% (target 10 and 12 of 12)")
    print(f"The interval held the true time for {sum(covered)} of {len(covered)}")
    print(f"Rates: {sum(abs(ratio - 1) <= 0.05 for ratio in rates)} within 5%")
