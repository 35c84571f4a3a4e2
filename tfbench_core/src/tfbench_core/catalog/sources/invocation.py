"""The options, besides the selector, that say how the user's code is found and called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfbench_core.isolation.protection import Protection


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """The worker's interpreter and variables, a script's arguments, and PerfZero's flags."""

    python: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    script: bool = False
    args: Sequence[str] = ()
    signature: str | None = None
    """The one signature of an exported model that is wanted."""
    protection: Protection = field(default_factory=Protection)
    python_path: Sequence[str] = ()
    root_data_dir: str | None = None
    constructor_args: str | None = None
    only_constructor_args: bool = False
