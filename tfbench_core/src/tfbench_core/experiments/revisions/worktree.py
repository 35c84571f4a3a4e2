"""The user's code at another git revision, in a temporary worktree."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tfbench_core.contract.errors import UsageError
from tfbench_core.experiments.revisions import git
from tfbench_core.isolation.layout import is_installed
from tfbench_core.isolation.scratch import Scratch

_LFS_POINTER = b"version https://git-lfs"
_OF_REMOTES = ("http.", "credential.", "lfs.", "url.", "core.sshcommand", "safe.")


@dataclass(frozen=True)
class Worktree:
    """`commit` of the repository at `origin`, checked out at `root`."""

    origin: Path
    root: Path
    commit: str

    def locate(self, path: Path) -> Path | None:
        """Where a path of the repository is in this worktree, whether or not it exists there."""
        path = path.resolve()
        return (
            self.root / path.relative_to(self.origin) if path.is_relative_to(self.origin) else None
        )

    def import_folders(self, python_path: str) -> list[str]:
        """This worktree's copies of the repository's folders that a worker could import from.

        Without them first on its path, old code would import today's editable packages.
        """
        # A worker starts without the first entry of this process's sys.path.
        folders = [*python_path.split(os.pathsep), *sys.path[1:], *_editable_projects()]
        old_paths = (self.locate(Path(folder)) for folder in folders if folder)
        return list(
            dict.fromkeys(str(old_path) for old_path in old_paths if old_path and old_path.is_dir())
        )

    def files(self) -> set[str]:
        """The files of either revision, and new ones that git does not ignore, from the root."""
        old = (str(path.relative_to(self.root)) for path in self.root.rglob("*"))
        old = (name for name in old if ".git" not in Path(name).parts)
        # A virtual environment may lie in the repository, and not be ignored.
        untracked = (path for path in self.untracked() if not is_installed(path))
        return {*self.tracked(), *untracked, *old}

    def tracked(self) -> list[str]:
        """Today's files that git tracks, from the root."""
        return git.records(self.origin, "ls-files", "--recurse-submodules")

    def untracked(self) -> list[str]:
        """Today's files that git neither tracks nor ignores, from the root."""
        return git.records(self.origin, "ls-files", "--others", "--exclude-standard")

    def ignored(self) -> list[str]:
        """Today's files and whole folders that git ignores, from the root."""
        flags = "--others", "--exclude-standard", "--directory", "--ignored"
        return [name.rstrip("/") for name in git.records(self.origin, "ls-files", *flags)]

    def is_unchanged(self) -> bool:
        """Whether the user's tracked files are just as they are at `commit`."""
        trees = git.run(self.origin, "rev-parse", "HEAD^{tree}", f"{self.commit}^{{tree}}")
        return not git.is_edited(self.origin) and len(set(trees.split())) == 1


@contextmanager
def checked_out(origin: Path, commit: str) -> Iterator[Worktree]:
    """A worktree of a commit, which is removed however the block ends."""
    with Scratch() as folder:
        root = folder / origin.name  # a scenario may be named after its folder
        _add(origin, commit, root)
        yield Worktree(origin, root, commit)


def _add(origin: Path, commit: str, root: Path) -> None:
    """Check out a commit, with each submodule that the user has at the commit that it pins."""
    try:
        git.run(origin, "worktree", "add", "--no-checkout", "--detach", str(root), commit)
        _detach_record(root)
    except BaseException:
        with suppress(UsageError):
            git.run(origin, "worktree", "remove", "--force", "--force", str(root))
        raise
    own = f"--git-dir={root / '.git'}", f"--work-tree={root}"
    resetting = "reset", "--quiet", "--hard", "--no-recurse-submodules"
    git.run(root, *own, *resetting, variables={"GIT_LFS_SKIP_SMUDGE": "1"})
    if large := _large_files_in_use(origin, root):
        for name in large:
            (root / name).unlink()
        names = os.fsencode("\0".join(large))
        checking_out = "checkout-index", "-u", "-z", "--stdin"
        git.run(root, *own, *checking_out, given=names, variables=_access(origin))
    for line in git.records(origin, "ls-tree", "-r", commit):
        about, _, path = line.partition("\t")
        if about.startswith("160000") and (origin / path / ".git").exists():
            pinned = about.split()[2]
            _require_commit(origin / path, pinned, path)
            _add(origin / path, pinned, root / path)


def _require_commit(submodule: Path, commit: str, name: str) -> None:
    with suppress(git.GitError):
        git.run(submodule, "cat-file", "-e", f"{commit}^{{commit}}")
        return
    flags = ["--no-tags", "--no-write-fetch-head", "--no-auto-gc"]
    if git.is_shallow(submodule):
        flags.append("--depth=1")
    try:
        git.run(
            submodule, "fetch", *flags, "origin", commit, variables={"GIT_TERMINAL_PROMPT": "0"}
        )
    except git.GitError:
        raise UsageError(f"The submodule {name} lacks commit {commit}. Fetch it.") from None


def _large_files_in_use(origin: Path, root: Path) -> list[str]:
    """Return the revision's files of Git LFS, but for those that the user has left as pointers."""
    listing = "ls-files", "--", ":(attr:filter=lfs)"
    if not (names := git.records(root, *listing)):
        return []
    today = git.records(origin, *listing)
    pointers = {name for name in today if _is_a_pointer(origin / name)}
    return [] if today and len(pointers) == len(today) else [n for n in names if n not in pointers]


def _is_a_pointer(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False


def _access(origin: Path) -> dict[str, str]:
    """Return variables with the settings for remotes, which `includeIf` may give `origin` alone."""
    listed = git.records(origin, "config", "--list")
    settings = [each.partition("\n") for each in listed if each.startswith(_OF_REMOTES)]
    found = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, has_value, value) in enumerate(settings):
        found[f"GIT_CONFIG_KEY_{number}"] = key
        found[f"GIT_CONFIG_VALUE_{number}"] = value if has_value else "true"
    return found


def _detach_record(root: Path) -> None:
    """Move git's record of the worktree into it, so that kill -9 leaves no trace in the user's."""
    record = Path(git.run(root, "rev-parse", "--absolute-git-dir"))
    (root / ".git").unlink()
    shutil.move(record, root / ".git")
    (root / ".git" / "commondir").write_bytes(os.fsencode(record.parents[1]))
    with suppress(OSError):  # the user has worktrees of their own
        record.parent.rmdir()


def _editable_projects() -> Iterator[str]:
    """Some editable installs use an import hook, and so are not on sys.path."""
    for distribution in distributions():
        with suppress(ValueError, KeyError):
            source = json.loads(distribution.read_text("direct_url.json") or "")
            if source["dir_info"]["editable"]:
                project = unquote(urlsplit(source["url"]).path)
                yield from (project, os.path.join(project, "src"))
