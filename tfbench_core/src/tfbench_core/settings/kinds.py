"""The values that each setting takes, and how people spell them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_TRUE = {"true", "yes", "on", "1"}
_FALSE = {"false", "no", "off", "0"}
_NONE = {"none", "null"}


@dataclass(frozen=True)
class Kind:
    """A set of valid values: those of `type` within the bounds, the `choices`, and maybe None."""

    type: type | None = None
    choices: Sequence[Any] = ()
    least: float | None = None
    most: float | None = None
    optional: bool = False
    synonyms: Mapping[str, Any] = field(default_factory=dict)

    def parse(self, value: Any) -> Any:
        """Return the canonical form of a typed or spelled-out value, or raise ValueError."""
        if value is None and self.optional:
            return None
        if self.type is list:
            names = value.split(",") if isinstance(value, str) else value or ()
            return tuple(n.strip() for n in names if n.strip() and n.strip().lower() not in _NONE)
        text = str(value).strip()
        word = text.lower()
        for choice in self.choices:
            if word.replace("-", "_") == str(choice).lower().replace("-", "_"):
                return choice
        if word in self.synonyms:
            return self.synonyms[word]
        if word in _NONE and self.optional:
            return None
        if self.type is bool and word in _TRUE | _FALSE:
            return word in _TRUE
        if self.type is str and text and value is not None:
            return text
        if self.type in (int, float):
            return self._number(word)
        raise ValueError(text)

    def _number(self, word: str) -> float:
        number = parse_number(word) if self.type is float else _whole(word)
        if self.least is not None and number < self.least:
            raise ValueError(word)
        if self.most is not None and number > self.most:
            raise ValueError(word)
        return number

    def __str__(self) -> str:
        parts = [str(choice) for choice in self.choices]
        if self.type in (int, float):
            bounds = f" from {self.least:g}" if self.least is not None else ""
            bounds += f" to {self.most:g}" if self.most is not None else bounds and " up"
            parts.append(("a whole number" if self.type is int else "a number") + bounds)
        elif self.type is not None:
            parts += _DESCRIPTIONS[self.type]
        parts += ["none"] * self.optional
        return " or ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


_DESCRIPTIONS: dict[type, list[str]] = {
    bool: ["true", "false"],
    str: ["text"],
    list: ["names separated by commas"],
}


def parse_number(text: str) -> float:
    """Read `0.05` or `5%`. Raises ValueError for anything that is not finite."""
    text = text.strip()
    number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not math.isfinite(number):
        raise ValueError(text)
    return number


def _whole(word: str) -> int:
    number = float(word)
    if not number.is_integer() or abs(number) > 2**53:
        raise ValueError(word)
    return int(number)


FLAG = Kind(bool)
COUNT = Kind(int, least=1)
OPTIONAL_COUNT = Kind(int, least=1, optional=True)
OPTIONAL_TEXT = Kind(str, optional=True)
ACCURACY = Kind(float, least=0, most=1, optional=True)
SPARSITY = Kind(float, least=0, most=0.999)

WORKLOADS = ("auto", "train", "fit", "evaluate", "predict", "forward", "accuracy", "input")

KINDS: dict[str, Kind] = {
    "workload": Kind(choices=WORKLOADS),
    "plugins": Kind(list),
    "seed": Kind(int, least=0, most=999_999),
    "data": Kind(str),
    "feed": Kind(choices=("dataset", "cached")),
    "cache": FLAG,
    "data_threads": OPTIONAL_COUNT,
    "batch_size": COUNT,
    "image_size": OPTIONAL_COUNT,
    "device": Kind(choices=("auto", "cpu", "gpu", "tpu")),
    "devices": COUNT,
    "workers": COUNT,
    "strategy": Kind(
        choices=("off", "one_device", "mirrored", "multi_worker_mirrored", "tpu"),
        synonyms={"none": "off", "false": "off"},
    ),
    "all_reduce": Kind(choices=("nccl", "hierarchical_copy", "ring"), optional=True),
    "precision": Kind(
        choices=("fp32", "fp16", "bf16", "amp"),
        synonyms={
            "float32": "fp32",
            "float16": "fp16",
            "mixed_float16": "fp16",
            "bfloat16": "bf16",
            "mixed_bfloat16": "bf16",
        },
    ),
    "loss_scale": Kind(int, choices=("dynamic",), least=1, optional=True, synonyms={"off": None}),
    "xla": FLAG,
    "eager": FLAG,
    "execution": Kind(choices=("sync", "async")),
    "steps_per_call": COUNT,
    "explicit_placement": FLAG,
    "gpu_private_threads": FLAG,
    "persistent_batch_norm": FLAG,
    "onednn": Kind(bool, optional=True),
    "intra_op_threads": OPTIONAL_COUNT,
    "inter_op_threads": OPTIONAL_COUNT,
    "steps": OPTIONAL_COUNT,
    "epochs": OPTIONAL_COUNT,
    "warmup_steps": Kind(int, least=0, optional=True, synonyms={"auto": None}),
    "log_steps": COUNT,
    "init_from": OPTIONAL_TEXT,
    "pruning": Kind(bool, optional=True),
    "pruning.begin_step": Kind(int, least=0),
    "pruning.end_step": COUNT,
    "pruning.initial_sparsity": SPARSITY,
    "pruning.final_sparsity": SPARSITY,
    "pruning.frequency": COUNT,
    "mode": Kind(choices=("train", "train_and_eval", "eval"), optional=True),
    "eval_every": OPTIONAL_COUNT,
    "eval_examples": OPTIONAL_COUNT,
    "eval_timeout": OPTIONAL_COUNT,
    "top_1_min": ACCURACY,
    "top_1_max": ACCURACY,
    "checkpoint_dir": OPTIONAL_TEXT,
    "checkpoint_every": OPTIONAL_COUNT,
    "keep_checkpoints": OPTIONAL_COUNT,
    "export": OPTIONAL_TEXT,
    "tensorboard": FLAG,
}


def option_kind(value: Any, declared: type | Sequence[Any] | None) -> Kind:
    """The kind of a family's own option, from its declaration or else from its value."""
    if declared is not None and not isinstance(declared, type):
        return Kind(choices=tuple(declared), optional=value is None)
    kind = declared or type(value)
    return Kind(kind if kind in (bool, int, float) else str, optional=value is None)


def spell(value: Any) -> str:
    """A value as `--set` would take it."""
    if isinstance(value, Mapping):
        return " ".join(f"{key}={spell(each)}" for key, each in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(spell, value)) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def describe_changes(changes: Mapping[str, Sequence[Any]]) -> str:
    """`{key: [before, after]}` as one line."""
    return ", ".join(f"{key} {spell(old)} -> {spell(new)}" for key, (old, new) in changes.items())


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, list[Any]]:
    """`{key: [before, after]}` for each key whose value differs."""
    pairs = {key: [before.get(key), after.get(key)] for key in {**before, **after}}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
