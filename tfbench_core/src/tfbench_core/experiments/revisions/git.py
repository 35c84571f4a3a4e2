"""Run git without its hooks, and ask it about a repository."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tfbench_core.contract.errors import UsageError

GIT_TIMEOUT = 600
# Inside a git hook these point at the user's own index and tree, which must stay as they are.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


class GitError(UsageError):
    pass


def run(folder: Path, *arguments: str, **more: Any) -> str:
    return os.fsdecode(output(folder, *arguments, **more)).rstrip("\n")


def records(folder: Path, command: str, *arguments: str) -> list[str]:
    """Run a command that lists things with `-z`, so that a file's name may hold any character."""
    return run(folder, command, "-z", *arguments).split("\0")[:-1]


def output(
    folder: Path, *arguments: str, given: bytes = b"", variables: Mapping[str, str] | None = None
) -> bytes:
    env = {key: value for key, value in os.environ.items() if key not in _REDIRECTIONS}
    quiet = ["--no-optional-locks", "-c", f"core.hooksPath={os.devnull}"]
    try:
        answer = subprocess.run(
            ["git", *quiet, "-C", str(folder), *arguments],
            env={**env, **(variables or {}), "LC_ALL": "C"},
            input=given,
            capture_output=True,
            timeout=GIT_TIMEOUT,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UsageError(f"Another revision needs git, which did not run: {error}.") from None
    if answer.returncode:
        name = next(each for each in arguments if not each.startswith("-"))
        raise GitError(f"git {name} failed: {os.fsdecode(answer.stderr).strip()}")
    return answer.stdout


def repository(folder: Path) -> Path | None:
    """The root of the git working tree that holds `folder`.

    For a submodule, that is the project that the user is working in.
    """
    try:
        root = Path(run(folder, "rev-parse", "--show-toplevel")).resolve()
        outer = run(root, "rev-parse", "--show-superproject-working-tree")
        return repository(Path(outer)) if outer and not Path.cwd().is_relative_to(root) else root
    except GitError as error:
        if "not a git repository" in str(error):
            return None
        raise


def commit(origin: Path, revision: str, flag: str) -> str:
    """The full hash of what the user gave as `flag`."""
    try:
        return run(origin, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except GitError:
        raise UsageError(
            f"{flag} {revision} names no commit in {origin}. In a shallow clone, fetch it first."
        ) from None


def subject(origin: Path, commit: str) -> str:
    return run(origin, "log", "-1", "--no-show-signature", "--format=%s", commit, "--")


def changed_files(origin: Path, old: str, new: str) -> list[str]:
    return records(origin, "diff-tree", "-r", "--name-only", old, new, "--")


def has(origin: Path, commit: str, file: Path) -> bool:
    """Of a file in a submodule, it knows only that the submodule was there."""
    listed = records(origin, "ls-tree", "-r", "--name-only", commit)
    name = file.relative_to(origin)
    return not {str(name), *map(str, name.parents)}.isdisjoint(listed)


def is_as_at(origin: Path, commit: str, file: Path) -> bool:
    with suppress(GitError):  # it is in a submodule
        old = run(origin, "rev-parse", f"{commit}:{file.relative_to(origin)}")
        return old == run(origin, "hash-object", "--", str(file))
    return False


def is_edited(origin: Path) -> bool:
    """Unlike `git diff`, this never writes to the index."""
    return bool(run(origin, "status", "--porcelain", "--untracked-files=no"))


def is_shallow(origin: Path) -> bool:
    return run(origin, "rev-parse", "--is-shallow-repository") == "true"


def between(origin: Path, old: str, new: str) -> list[str]:
    """What `new` has and `old` lacks, oldest first."""
    return run(origin, "rev-list", "--reverse", "--topo-order", f"{old}..{new}", "--").split()


def line(origin: Path, old: str, new: str) -> list[str]:
    """From `old` to `new`, each a parent of the next, and the first parent where that leads there.

    Empty if `old` is no ancestor of `new`.
    """
    listed = run(origin, "rev-list", "--parents", "--ancestry-path", f"{old}..{new}", "--")
    parents = {own: others for own, *others in map(str.split, listed.splitlines())}
    if new not in parents:
        return []
    found = [new]
    while found[-1] != old:
        own = parents[found[-1]]
        found.append(next(each for each in own if each in parents or each == old))
    return found[::-1]


def branches(origin: Path, merge: str, parent: str) -> list[list[str]]:
    """The line of each branch that `merge` brought to `parent`, from where it left."""
    found = []
    for other in run(origin, "rev-parse", f"{merge}^@").split():
        with suppress(GitError):  # they have no commit in common
            found.append(line(origin, run(origin, "merge-base", parent, other), other))
    return [each for each in found if each]
