"""What `tune --patch` makes of slow scripts, by their own clocks: `patches.py [NAME ...]`.

Each script of slow_scripts/ runs in full under plain Python three ways: as it is, tuned by hand,
and with tfbench's patch. The times are of the whole process. `well_tuned` should get no patch.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
from PIL import Image
from side_by_side import HERE, output, seconds, tfbench

SCRIPTS = HERE / "slow_scripts"
BY_HAND = tomllib.loads((SCRIPTS / "by_hand.toml").read_text())


def make_data(folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(1000):
        (place := folder / "photos" / str(number % 4)).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(256, size=(40, 40, 3), dtype="uint8")
        Image.fromarray(pixels).resize((320, 320)).save(place / f"{number}.jpg")
    words = ([f"Word{each}," for each in random.integers(3000, size=40)] for _ in range(10_000))
    lines = (f"{number % 2} {' '.join(each)}<br>\n" for number, each in enumerate(words))
    (folder / "lines.txt").write_text("".join(lines))
    np.savetxt(folder / "table.csv", random.random((30_000, 21)), "%.4f", ",", header="columns")


def compare(name: str) -> tuple[float, float]:
    """Return the patched script's speed over the hand-tuned one's, and over the original's."""
    script, by_hand = Path(f"{name}.py"), Path(f"{name}_by_hand.py")
    script.write_text(text := (SCRIPTS / script).read_text())
    for old, new in BY_HAND.get(name, ()):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    by_hand.write_text(text)
    began = time.perf_counter()
    found = tfbench("tune", script, "--patch", f"{name}.diff")
    took = time.perf_counter() - began
    before, tuned = (seconds(sys.executable, each) for each in (script, by_hand))
    if found["patch"]:
        output("git", "apply", f"{name}.diff")
    patched = seconds(sys.executable, script)
    print(f"{name}: {before:.1f} s, by hand {tuned:.1f} s, patched {patched:.1f} s")
    print(f"  tune took {took:.0f} s, and said {found['ratio']:.2f}; it is {before / patched:.2f}")
    print(f"  its times of the job: {found['job_time']}")
    for each in found["tried"][1:]:
        print(f"  {each.get('change')}: {each['outcome']}, {each['ratio'] or 0:.2f}")
    print(*(f"  {each}\n" for each in (*found["advice"], *found["notes"])), sep="", flush=True)
    return tuned / patched, before / patched


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BY_HAND))
    names = parser.parse_args().names
    with tempfile.TemporaryDirectory() as project:
        os.chdir(project)
        make_data(Path(project))
        to_hand, to_before = zip(*map(compare, names), strict=True)
    near = sum(each >= 0.9 for each in to_hand)
    print(f"{near} of {len(names)} reach 0.9 of the hand-tuned speed (target 10 of 12)")
    print(f"Geometric mean of the gains: {statistics.geometric_mean(to_before):.2f} (target 2.5)")
