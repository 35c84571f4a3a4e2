"""Write edited files as a diff that `git apply` takes, without ever replacing a user's file."""

from __future__ import annotations

import difflib
import io
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfbench_core.contract.errors import BenchmarkError, UsageError
from tfbench_core.experiments.tune.sources import Sources
from tfbench_core.results.atomic import write_atomically

_FIRST_LINE = b"Made by tfbench tune. Apply it with git apply.\n"


def diff(sources: Sources, edited: Mapping[str, bytes]) -> bytes:
    return _FIRST_LINE + b"".join(
        line for file, text in sorted(edited.items()) for line in _of_file(sources, file, text)
    )


def _of_file(sources: Sources, file: str, text: bytes) -> Iterator[bytes]:
    old, new = (_quoted(os.fsencode(f"{side}/{sources.name(file)}")) for side in "ab")
    before, after = (io.BytesIO(each).readlines() for each in (sources.text(file) or b"", text))
    yield b"diff --git %s %s\n" % (old, new)
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, old, new):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _quoted(name: bytes) -> bytes:
    special = {byte for byte in name if byte <= ord(" ") or byte in b'"\\'}
    escaped = b"".join(b"\\%03o" % byte if byte in special else bytes([byte]) for byte in name)
    return b'"%s"' % escaped if special else name


def require_writable(path: Path) -> None:
    """Only an earlier patch of `tune`'s, or an empty file, is ever replaced."""
    if not os.access(path.parent, os.W_OK) or not path.parent.is_dir():
        raise UsageError(f"--patch cannot write into {path.parent}. Choose a folder that exists.")
    if os.path.lexists(path) and not _is_ours(path):
        raise UsageError(f"{path} exists, and is no patch from tfbench. Give --patch another name.")


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(len(_FIRST_LINE)) in (b"", _FIRST_LINE)


def write(path: Path, patch: bytes) -> None:
    require_writable(path)
    try:
        write_atomically(path, patch)
    except OSError as error:
        raise BenchmarkError(f"Cannot write {path}: {error.strerror}.") from None


def command(path: Path, root: Path) -> str:
    """Return the command that applies a patch, whose paths start at `root`, from this folder."""
    there = [] if root == Path.cwd().resolve() else ["-C", os.path.relpath(root)]
    name = os.path.relpath(path.resolve(), root) if there else str(path)
    return shlex.join(["git", *there, "apply", os.path.join(".", name) if name[0] == "-" else name])
