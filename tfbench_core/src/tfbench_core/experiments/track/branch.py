"""A history on a git branch. It is written with git's plumbing, so no index or file is touched."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments.revisions import git
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.results.names import SERIES_ENDING

_MOST_ATTEMPTS = 50
_AUTHOR = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "tfbench"), ("EMAIL", "tfbench@localhost"))
}


class Branch:
    """It is the union of the local branch and of `origin`'s, as far as that has been fetched.

    Each new commit descends from both, so that after a fetch, a push never conflicts.
    """

    def __init__(self, origin: Path, name: str) -> None:
        self._origin, self._name = origin, name
        self._local, self._remote = f"refs/heads/{name}", f"refs/remotes/origin/{name}"
        try:
            is_valid = git.run(origin, "check-ref-format", "--branch", name) == name
        except git.GitError:
            is_valid = False
        if not is_valid:
            raise UsageError(f"git:{name} does not name a branch. Try git:speed.")

    def files(self, series: str | None) -> Iterator[tuple[str, bytes]]:
        blobs = {
            name: entry.split()[2]
            for name, entry in self._entries(self._tips()).items()
            if name.endswith(".json") and series in (None, os.path.dirname(name))
        }
        asked = "".join(f"{blob}\n" for blob in blobs.values()).encode()
        answer = io.BytesIO(git.output(self._origin, "cat-file", "--batch", given=asked))
        for name in blobs:
            size = int(answer.readline().split()[2])
            yield name, answer.read(size + 1)

    def require_writable(self) -> None:
        worktrees = git.run(self._origin, "worktree", "list", "--porcelain")
        if f"branch {self._local}" in worktrees.split("\n"):
            raise UsageError(
                f"The branch {self._name} is checked out, and tfbench will not change it. Keep the "
                "history on a branch of its own, such as git:speed."
            )
        self._entries(self._tips())  # This refuses a branch that holds other files.
        branches = git.run(self._origin, "for-each-ref", "--format=%(refname)", "refs/heads")
        for ref in branches.split():
            if ref.startswith(f"{self._local}/") or self._local.startswith(f"{ref}/"):
                raise UsageError(
                    f"git cannot have {self._local} beside {ref}. Choose another name."
                )

    def add(self, name: str, content: bytes) -> None:
        blob = git.run(self._origin, "hash-object", "-w", "--stdin", given=content)
        self.commit({name: f"100644 blob {blob}"}, f"Add {name}")

    def commit(self, new: Mapping[str, str], message: str) -> None:
        """Move the local branch to a commit that has every known file, and these entries."""
        for attempts_left in reversed(range(_MOST_ATTEMPTS)):
            tips = self._tips()
            entries = {**self._entries(tips), **new}
            with Scratch() as folder:
                index = {"GIT_INDEX_FILE": str(folder / "index")}
                lines = os.fsencode("".join(f"{e}\t{name}\0" for name, e in entries.items()))
                adding = "update-index", "--no-split-index", "-z", "--index-info"
                git.run(self._origin, *adding, given=lines, variables=index)
                tree = git.run(self._origin, "write-tree", variables=index)
            newest = (
                git.run(self._origin, "merge-base", "--independent", *tips.values()) if tips else ""
            )
            parents = [word for each in newest.split() for word in ("-p", each)]
            making = "commit-tree", "--no-gpg-sign", *parents, "-m", message, tree
            commit = git.run(self._origin, *making, variables=_AUTHOR)
            try:  # It fails if another writer has moved the branch meanwhile.
                git.run(self._origin, "update-ref", self._local, commit, tips.get(self._local, ""))
            except git.GitError:
                if not attempts_left:
                    raise
            else:
                return

    def _tips(self) -> dict[str, str]:
        refs = self._local, self._remote
        listed = git.run(self._origin, "for-each-ref", "--format=%(refname) %(objectname)", *refs)
        return {ref: tip for ref, tip in map(str.split, listed.splitlines()) if ref in refs}

    def _entries(self, tips: Mapping[str, str]) -> dict[str, str]:
        """Return each file's mode, type and hash. Raises UsageError for a branch of other files."""
        listed = (git.records(self._origin, "ls-tree", "-r", tip) for tip in tips.values())
        lines = (line.partition("\t") for each in listed for line in each)
        found = {name: entry for entry, _, name in lines}
        for name in found:
            if not (os.path.dirname(name).endswith(SERIES_ENDING) or name.startswith("README")):
                raise UsageError(
                    f"The branch {self._name} holds {name}, so it is no history of tfbench's. "
                    "Name a branch of its own, such as git:speed."
                )
        return found
