"""Find and read weights in the safetensors format, on disk or on the Hugging Face Hub."""

from __future__ import annotations

import json
import re
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from tfbench_core.contract.errors import BenchmarkError, NotInstalled, how_to_add
from tfbench_core.contract.model import ImagePreprocessing
from tfbench_core.results import checkpoints
from tfbench_core.results.quoting import quote

_HUB = "hf://"
_WEIGHTS, _CONFIG = "model.safetensors", "config.json"


def _package(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise NotInstalled(
            f"These weights need the package {name.partition('.')[0]}. Run {how_to_add('hub')}."
        ) from None


@cache
def find(name: str, data_dir: str | None) -> Path | None:
    """Return the `.safetensors` file that `init_from` names, or None if it names another kind."""
    if name.startswith(_HUB):
        return _download(name)
    found = None if "://" in name else checkpoints.find_weights(name, data_dir)
    return found if found and found.suffix == checkpoints.SAFETENSORS else None


def _download(name: str) -> Path:
    if not (parts := re.fullmatch(rf"{_HUB}([\w.-]+/[\w.-]+)(?:@([^@]+))?", name)):
        raise BenchmarkError(f"init_from={name} names no model. Write {_HUB}OWNER/MODEL.")
    hub, errors = _package("huggingface_hub"), _package("huggingface_hub.errors")
    try:
        weights = hub.hf_hub_download(parts[1], _WEIGHTS, revision=parts[2])
        try:
            hub.hf_hub_download(parts[1], _CONFIG, revision=parts[2])
        except errors.EntryNotFoundError as error:
            if isinstance(error, errors.LocalEntryNotFoundError):  # It may exist, out of reach.
                raise
    except Exception as error:
        raise BenchmarkError(
            f"The files of {name} could not be downloaded ({type(error).__name__}). Check the name "
            f"and the network, and that it has a {_WEIGHTS}. {quote(str(error)[:300])}"
        ) from error
    return Path(weights)


def tensors(file: Path) -> dict[str, Any]:
    safetensors = _package("safetensors.numpy")
    try:
        return dict(safetensors.load_file(file))
    except Exception as error:
        raise BenchmarkError(
            f"{file.name} is cut short, or is not in the safetensors format. Copy it again. "
            f"{quote(error)}"
        ) from error


def preprocessing(name: str, data_dir: str | None) -> ImagePreprocessing | None:
    """Read timm's `config.json` beside the weights. Without one, assume torchvision's recipe."""
    if not (file := find(name, data_dir)):
        return _of_a_checkpoint(name, data_dir)
    usual, config = ImagePreprocessing(antialias=True), file.with_name(_CONFIG)
    try:
        found = json.loads(config.read_bytes()).get("pretrained_cfg", {}) if config.exists() else {}
        return ImagePreprocessing(
            eval_crop=min(1.0, float(found.get("crop_pct", usual.eval_crop))),
            resize=found.get("interpolation", usual.resize),
            mean=[255 * float(each) for each in found.get("mean", ())] or usual.mean,
            std=[255 * float(each) for each in found.get("std", ())] or usual.std,
            antialias=True,
        )
    except (OSError, ValueError, TypeError, AttributeError):
        raise BenchmarkError(f"{config} is damaged. Copy it again, or remove it.") from None


def _of_a_checkpoint(name: str, data_dir: str | None) -> ImagePreprocessing | None:
    """A model that was fine-tuned from such weights keeps their conventions."""
    folder = None if "://" in name else checkpoints.find_weights(name, data_dir)
    if not (folder and (folder / checkpoints.STATE_FILE).is_file()):
        return None
    first = checkpoints.read_state(folder)["settings"].get("init_from")
    if first and first.endswith(checkpoints.SAFETENSORS) and not find(first, data_dir):
        raise BenchmarkError(
            f"{name} was trained from {first}, which says how it expects its images. Put that "
            "file back."
        )
    return preprocessing(first, data_dir) if first and first != name else None
