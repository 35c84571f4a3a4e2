"""The kinds of edit that `tune` makes in the user's code."""

from __future__ import annotations

from dataclasses import dataclass

from tfbench_core.contract.check import Site, Step

TF = "{tf}"
"""In an edit's code, this stands for the file's name for TensorFlow."""


@dataclass(frozen=True)
class SetArgument:
    """Set a call's argument. `position` is where it is if it was given with no keyword.

    In `code`, {old} is the argument's old value, and {0} that of the call's first.
    """

    site: Site
    name: str
    code: str
    position: int | None = None


@dataclass(frozen=True)
class Append:
    """Call a method on a call's result. At one site, those of a lower `rank` come first."""

    site: Site
    code: str
    rank: int = 0


@dataclass(frozen=True)
class Move:
    """Take a call out of its chain, with what is appended to it, and put it `after` another."""

    site: Site
    after: Site
    rank: int = 1


@dataclass(frozen=True)
class SetAttribute:
    """Before the statement of a call, set an attribute of the call's first argument."""

    site: Site
    name: str
    code: str


@dataclass(frozen=True)
class Trace:
    """Put a step into a tf.function."""

    step: Step
    by_xla: bool = False


@dataclass(frozen=True)
class Prelude:
    """Lines for the top of a script. They come after TensorFlow's import if they use it."""

    file: str
    lines: tuple[str, ...]


Edit = SetArgument | Append | Move | SetAttribute | Trace | Prelude


def file_of(edit: Edit) -> str:
    if isinstance(edit, Prelude):
        return edit.file
    return edit.step.file if isinstance(edit, Trace) else edit.site.file
