"""Standard streams that a reader may leave early, as in `tfbench list | head`."""

from __future__ import annotations

import io
import sys
from typing import Any


class _Forgiving(io.FileIO):
    """Drops what nobody reads, so that the command goes on to its own exit code."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def install() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        try:
            raw = _Forgiving(stream.fileno(), "w", closefd=False)
        except (AttributeError, OSError):  # closed, or not a file
            continue
        text = io.TextIOWrapper(
            io.BufferedWriter(raw), stream.encoding, errors="replace", line_buffering=True
        )
        setattr(sys, name, text)
