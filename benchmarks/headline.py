"""The scaled-down headline run: its time and memory, and proof that its switches acted."""

from __future__ import annotations

import json
import tempfile
import time
from pathlib import Path

from side_by_side import TFBENCH, output

with tempfile.TemporaryDirectory() as folder:
    started = time.perf_counter()
    command = ("run", "resnet50:xla_8_gpu_fp16_tweaked", "--profile", "--output", folder)
    print(output(TFBENCH, *command))
    seconds = time.perf_counter() - started
    result = json.loads(next(Path(folder).glob("*/result.json")).read_text())
    profile = next(Path(folder).glob("**/*.xplane.pb")).read_bytes()

metrics = {name: metric["value"] for name, metric in result["metrics"].items()}
print(f"status {result['status']}, {metrics['exp_per_second']:.3g} examples/s")
print(f"{metrics['wall_time']:.0f} s (target about 180); {seconds:.0f} s with the profile")
print(f"{metrics['peak_host_memory'] / 1e9:.2f} GB (target under 5)")
print(f"phases {result['trials'][0]['phases']}")
print({key: result["settings"][key] for key in ("strategy", "devices", "precision", "loss_scale")})
print(f"XLA in the profile: {b'CpuExecutable::Execute' in profile}")
