"""Seed a script's random numbers before it runs, so that any seed of its own still wins."""

from __future__ import annotations

import itertools
import random
from types import ModuleType
from typing import Any

import wrapt

from tfbench_core.worker import patching


def seed_everything(seed: int) -> None:
    """Seed each library when the script imports it, since it may set variables before that."""
    further_seeds = itertools.count(seed)

    def default_rng(original: Any, seed: Any = None) -> Any:
        return original(next(further_seeds) if seed is None else seed)

    def seed_numpy(module: ModuleType) -> None:
        module.seed(seed)
        patching.wrap(module, "default_rng", default_rng)

    random.seed(seed)  # Keras draws its layers' seeds from here.
    wrapt.register_post_import_hook(seed_numpy, "numpy.random")
    wrapt.register_post_import_hook(lambda tf: tf.random.set_seed(seed), "tensorflow")
    wrapt.register_post_import_hook(lambda torch: torch.manual_seed(seed), "torch")
