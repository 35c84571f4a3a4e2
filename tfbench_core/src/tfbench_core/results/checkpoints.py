"""Find and read checkpoint folders without TensorFlow, for both the parent and the worker.

Format 1 is a folder `step-N` with `state.json` and `variables.npz`. It is renamed into place once
it is written, so a folder with such a name is complete.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from tfbench_core.contract.errors import UsageError

FORMAT = 1
SAFETENSORS = ".safetensors"
STATE_FILE = "state.json"
VARIABLES_FILE = "variables.npz"
DEFAULT_FOLDER = "checkpoints"


def name_for(step: int) -> str:
    return f"step-{step:09d}"


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def listed(folder: Path) -> list[Path]:
    """The checkpoints in a folder, oldest first."""
    return sorted(folder.glob("step-" + "[0-9]" * 9))


def read_state(checkpoint: Path) -> dict[str, Any]:
    """Return a checkpoint's state. Raises FileNotFoundError if it was deleted in the meantime."""
    try:
        state = dict(json.loads((checkpoint / STATE_FILE).read_bytes()))
        newer = state["format"] > FORMAT
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{checkpoint} is damaged ({error!r}). Move it away.") from None
    if newer:
        raise UsageError(f"{checkpoint} has format {state['format']}. Upgrade tfbench to read it.")
    return state


def find_weights(name: str, data_dir: str | None) -> Path | None:
    """The file, TensorFlow checkpoint prefix or tfbench checkpoint that `init_from` names."""
    places = [Path(os.path.expanduser(name)), *([Path(data_dir, name)] if data_dir else [])]
    for place in (each.absolute() for each in places):
        if (place / STATE_FILE).is_file():
            return place
        if own := listed(place):
            return own[-1]
        if (place / "checkpoint").is_file():  # TensorFlow's index of its latest checkpoint
            return place
        candidates = [
            place,
            *(Path(f"{place}{end}") for end in (".weights.h5", ".keras", ".index", SAFETENSORS)),
        ]
        inside = [f for end in ("weights.h5", "keras", "index") for f in place.glob(f"*.{end}")]
        inside = inside or list(place.glob(f"*{SAFETENSORS}"))
        for file in candidates + (inside if len(inside) == 1 else []):
            if file.is_file():
                return file.with_suffix("") if file.suffix == ".index" else file
    return None
