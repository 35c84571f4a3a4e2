"""How a revision differs from the working tree, so that a view can show it in the tree's place.

What git ignores counts as data, and stays visible. Ignored code and saved models do not, since they
may have been built from today's source, and nor does any other file that the revision lacks.
"""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from tfbench_core.experiments.revisions.worktree import Worktree
from tfbench_core.isolation.layout import ancestors, is_environment, is_installed, outermost
from tfbench_core.isolation.views import Checkout

_CODE_OR_MODEL = re.compile(r".*\.(pyd?|so(\.\d+)*|dylib|keras|h5|pb|onnx|tflite)", re.I)
_FILES_LOOKED_AT = 5000


def of(tree: Worktree) -> Checkout:
    origin, root = str(tree.origin), str(tree.root)
    old = set(_files(root))
    changed = [f"{origin}/{name}" for name in old if _differs(f"{root}/{name}", f"{origin}/{name}")]
    ignored = [f"{origin}/{name}" for name in tree.ignored()]
    today = (name.rstrip("/") for name in (*tree.tracked(), *tree.untracked()))
    # A folder that the revision lacks goes whole, unless it holds something that stays.
    staying = {
        folder for path in ignored if "__pycache__" not in path for folder in ancestors(path)
    }
    hidden = set(_new((name for name in today if name not in old), origin, root, staying))
    hidden |= {file for path in outermost(ignored) for file in _code_and_models(path)}
    hidden |= {f"{os.path.dirname(path)}/__pycache__" for path in changed if path.endswith(".py")}
    present = (path for path in outermost(hidden) if os.path.lexists(path))
    return Checkout(origin, root, tuple(sorted(changed)), tuple(present))


def _files(root: str) -> Iterator[str]:
    """From the root. A link to a folder counts as a file."""
    for folder, subfolders, names in os.walk(root):
        links = [name for name in subfolders if os.path.islink(f"{folder}/{name}")]
        subfolders[:] = [name for name in subfolders if name != ".git"]
        paths = (f"{folder}/{name}" for name in (*names, *links) if name != ".git")
        yield from (path[len(root) + 1 :] for path in paths)


def _differs(old: str, today: str) -> bool:
    if os.path.islink(old) or os.path.islink(today):
        both = os.path.islink(old) and os.path.islink(today)
        return not both or os.readlink(old) != os.readlink(today)
    return not (os.path.isfile(today) and filecmp.cmp(old, today, shallow=False))


def _new(names: Iterable[str], origin: str, root: str, staying: set[str]) -> Iterator[str]:
    """For each file that the revision lacks, the outermost part of its path that can go."""
    is_an_environment, is_old = cache(is_environment), cache(os.path.lexists)
    for name in names:
        parts = [*ancestors(f"/{name}"), f"/{name}"]
        # The worker itself may be running from a virtual environment that git does not ignore.
        if not any(is_an_environment(origin + part) for part in parts[:-1]):
            new = (origin + part for part in parts if not is_old(root + part))
            yield from islice((path for path in new if path not in staying), 1)


def _code_and_models(path: str) -> Iterator[str]:
    def walk() -> Iterator[str]:
        yield path
        for folder, subfolders, names in os.walk(path):
            if is_environment(folder) or is_installed(Path(folder).name):
                subfolders.clear()
            else:
                yield from (f"{folder}/{name}" for name in names)

    return filter(_CODE_OR_MODEL.fullmatch, islice(walk(), _FILES_LOOKED_AT))
