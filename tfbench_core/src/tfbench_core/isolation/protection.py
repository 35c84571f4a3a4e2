"""Choose a way of isolation that works on this machine, and build a view with it."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tfbench_core.contract.errors import BenchmarkError, UsageError
from tfbench_core.isolation import overlay, scratch
from tfbench_core.isolation.layout import Layout, ancestors, is_within, outermost
from tfbench_core.isolation.views import Checkout, CopyView, MirrorView, OverlayView, View

WAYS = ("auto", "overlay", "copy", "none")
DEFAULT_LIMIT = 20 * 10**9
_VIEWS = {"overlay": OverlayView, "copy": CopyView}
_TRY_SECONDS = 30
_FILE_ENDINGS = (
    *(".txt", ".log", ".csv", ".tsv", ".json", ".jsonl", ".yaml", ".db", ".sqlite", ".pkl"),
    *(".npy", ".npz", ".h5", ".keras", ".png"),
)
# It must see its own changes, and the parent then checks that the real folder has none.
_PROBE = 'rm old && mkdir new && echo >new/file && mv new/file old && { rm -f "$0/old"; true; }'


@dataclass(frozen=True, kw_only=True)
class Protection:
    """`limit` is in bytes, for the private files of one process."""

    way: str = "auto"
    allow_write: tuple[str, ...] = ()
    limit: int = DEFAULT_LIMIT
    checkout: Checkout | None = None

    def chosen(self, project: str) -> Protection:
        """Return a copy with a way that works here. Raise UsageError where there is none."""
        if self.way == "none":
            return self
        problems = {}
        project = self.checkout.origin if self.checkout else project
        for way in _preferred(project) if self.way == "auto" else [self.way]:
            if (problem := _problem(way, tempfile.gettempdir())) is None:
                return replace(self, way=way)
            problems[way] = problem
        causes = "; ".join(f"{way}: {problem}" for way, problem in problems.items())
        other = "" if self.way == "auto" else "Try --isolation auto. "
        raise UsageError(
            f"tfbench cannot protect your files on this machine ({causes}). It needs Linux 5.13 or "
            f"later, with user namespaces or Landlock, or macOS. {other}To let the code change "
            "your real files, add --isolation none."
        )

    @contextmanager
    def view(self, layout: Layout, words: Iterable[str] = ()) -> Iterator[View]:
        """The layout's paths may be of the checkout, and need not be real.

        `words` are the process's arguments and variables, of which some may name a path.
        """
        checkout = self.checkout
        shows_other_code = bool(checkout or layout.copied)

        def real(paths: Iterable[str]) -> list[str]:
            resolved = map(os.path.realpath, paths)
            return list(dict.fromkeys(map(checkout.to_origin, resolved) if checkout else resolved))

        (cwd,) = real([layout.cwd])
        named = real(os.path.join(cwd, each) for each in (*layout.named, *_paths_among(words, cwd)))
        with ExitStack() as stack:
            allowed = real(self.allow_write)
            writable = outermost([*allowed, *real(layout.writable)])
            for path in writable if self.way != "none" or shows_other_code else ():
                _create(path, stack, is_file=path in allowed and path.endswith(_FILE_ENDINGS))
            layout = replace(
                layout,
                cwd=cwd,
                project=real([*layout.project, *filter(None, map(_repository, layout.project))]),
                named=[*named, *real([os.path.expanduser("~"), tempfile.gettempdir(), "/var/tmp"])],
                writable=writable,
                own=list(map(os.path.realpath, layout.own)),
            )
            if checkout:
                layout = _with_checkout(layout, checkout, kept=[cwd, *named, *writable])
            kind = _VIEWS.get(self.way, MirrorView if shows_other_code else View)
            yield stack.enter_context(kind(layout, checkout, self.limit))


def _with_checkout(layout: Layout, checkout: Checkout, kept: Sequence[str]) -> Layout:
    """What the user has named is there for every revision, whether or not git tracks it."""
    inside = [path for path in kept if is_within(path, checkout.origin)]
    untracked = [path for path in inside if not os.path.lexists(checkout.to_root(path))]
    hidden = [
        path
        for path in checkout.hidden
        if not any(is_within(each, path) for each in inside)
        and not any(is_within(path, each) for each in untracked)
    ]
    copied = {path: checkout.to_root(path) for path in checkout.changed}
    return replace(layout, hidden=[*layout.hidden, *hidden], copied=copied | layout.copied)


def _paths_among(words: Iterable[str], cwd: str) -> Iterator[str]:
    for word in words:
        path = word if word.startswith("/") else word.rpartition("=")[2]
        if path.startswith("/") or (path and os.path.exists(os.path.join(cwd, path))):
            yield path


def _repository(folder: str) -> str | None:
    upwards = reversed([*ancestors(folder), folder])
    return next((each for each in upwards if os.path.exists(f"{each}/.git")), None)


def _create(path: str, stack: ExitStack, *, is_file: bool) -> None:
    """Create a path so that it can be made writable. It is removed again if it stays empty."""
    try:
        for each in (*ancestors(path), path):
            if not os.path.lexists(each):
                if is_file and each == path:
                    Path(each).touch()
                else:
                    Path(each).mkdir(exist_ok=True)
                stack.callback(_remove_if_empty, Path(each))
    except OSError as error:
        raise BenchmarkError(
            f"Cannot create {path}: {error.strerror}. Choose another path."
        ) from None


def _remove_if_empty(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir():
            path.rmdir()
        elif not path.stat().st_size:
            path.unlink()


def _preferred(project: str) -> list[str]:
    """An ordinary user's overlay cannot change what others own, nor rename a mount's neighbours."""
    if sys.platform != "linux":
        return ["copy"]
    status, root = os.stat(project), _repository(project) or project
    is_ours = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
    holds_a_mount = any(each != root and is_within(each, root) for each in overlay.mount_points())
    suits = os.geteuid() == 0 or (is_ours and not holds_a_mount)
    return ["overlay", "copy"] if suits else ["copy", "overlay"]


@cache
def _problem(way: str, temporary: str) -> str | None:
    """Try a way on files of our own. The answer depends on the `temporary` folder's disk."""
    if way == "overlay" and sys.platform != "linux":
        return "it needs Linux"
    try:
        with scratch.Scratch() as folder:
            (project := folder / "project").mkdir()
            (project / "old").write_text("real")
            layout = Layout(cwd=str(project), project=[str(project)])
            with _VIEWS[way](layout, None, DEFAULT_LIMIT) as view:
                silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
                command = ["/bin/sh", "-c", _PROBE, str(project)]
                process = view.start(command, {"PATH": os.defpath}, (), **silent)
                try:
                    code = process.wait(_TRY_SECONDS)
                finally:
                    process.kill()
            if [(each.name, each.read_text()) for each in project.iterdir()] != [("old", "real")]:
                return "a test changed the real files"
            return "a test could not change its own files" if code else None
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
