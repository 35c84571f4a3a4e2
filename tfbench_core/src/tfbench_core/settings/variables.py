"""The one table of the environment variables that tfbench reads."""

from __future__ import annotations

import os

VARIABLES = {
    "TFBENCH_DATA_DIR": "The default of `--data-dir`",
    "TFBENCH_EXACT": "`1` is `--exact`",
    "TFBENCH_PYTHON": "The default of `--python`",
    "TFBENCH_ISOLATION": "The default of `--isolation`",
    "TFBENCH_FORK": "`0` starts every trial [fresh](comparing.md#starting-a-pair)",
    "TFBENCH_PRIVATE_GB": "The limit on a trial's [private files](isolation.md); 20 by default",
    "TFBENCH_STALL_TIMEOUT": "The default of `--stall-timeout`",
    "TFBENCH_DISABLE_PLUGINS": "Plugins to leave out, separated by commas",
    "BENCHMARK_TPU": "The default of `--tpu`",
    "CUDA_VISIBLE_DEVICES": "The GPUs that may be used",
    "TF_CONFIG": "This host's place in a [cluster](hardware.md#several-workers)",
    "SLURM_STEP_NUM_TASKS": "Above 1, the cluster is read from the Slurm step's variables",
}


def read(name: str) -> str | None:
    """The value, or None when it is unset or empty."""
    assert name in VARIABLES, name
    return os.environ.get(name) or None
