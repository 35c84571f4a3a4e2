"""Failures that are explained in a sentence instead of a traceback."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches

OOM_FIX = "Lower batch_size, or free some memory."


class BenchmarkError(Exception):
    """A failure whose message names the cause and the fix. Raised in a hook, it ends the run."""


class UsageError(BenchmarkError, ValueError):
    """Bad input, found before any work. The command line exits with 2."""


class NotFound(UsageError):
    """The code is there, but not the scenario that was named."""


class Diverged(BenchmarkError):
    """The loss, outputs or weights stopped being finite."""


class CannotTrain(BenchmarkError):
    """The model lacks what training needs, though it may well run inference."""


class CannotServe(BenchmarkError):
    """A runtime cannot export, load or run this model, though another may."""


class NotInstalled(BenchmarkError):
    """An optional package is missing, so the run is skipped."""


def how_to_add(extras: str, python: str | None = None) -> str:
    """Return the command that adds these extras to an interpreter, or else to the running one."""
    return f"`tfbench install {extras} --python {shlex.quote(python or sys.executable)}`"


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the closest candidates, or "" when none is close."""
    close = get_close_matches(word, list(candidates), n=3, cutoff=0.6)
    return f" Did you mean {' or '.join(close)}?" if close else ""


class OutOfTime(Exception):
    """An experiment's budget has ended. The experiment catches it, and gives what it has found."""
