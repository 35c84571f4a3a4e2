"""Where the code of a scenario is, and a digest that changes when it or its imports are edited."""

from __future__ import annotations

import ast
import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from tfbench_core.contract.protocol import PluginRef
from tfbench_core.isolation.layout import is_installed

_MOST_FILES = 2000


@dataclass(frozen=True)
class Code:
    """`path` is a file, or a plugin's top package. `digest` rereads it on each call."""

    path: Path
    digest: Callable[[], str] = field(compare=False)
    installed: bool = False

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent


def of_plugin(plugin: PluginRef) -> Code | None:
    """Return where a plugin's code is, or None if it has no file, as for one made in memory."""
    try:
        found = location(plugin.package)
    except (ImportError, ValueError):
        return None
    return installed_at(found) if found else None


def location(module: str) -> Path | None:
    """Return a top-level package's folder or a module's file, without importing it."""
    spec = find_spec(module)
    found = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]))
    return Path(found) if found else None


def installed_at(path: Path) -> Code:
    return Code(path, partial(_digest_of_package, path), installed=True)


def _digest_of_package(path: Path) -> str:
    """Return a digest of a plugin's modules, and of sibling imports outside site-packages."""
    modules = sorted(islice(path.rglob("*.py"), _MOST_FILES)) if path.is_dir() else [path]
    siblings = [] if is_installed(path.parent.name) else [str(path.parent)]
    return digest_with_imports(modules, siblings)


def digest_with_imports(files: Sequence[Path], python_path: Sequence[str]) -> str:
    """Return a digest of these files and of all that they import from `python_path`."""
    pending = list(files)
    contents: dict[Path, bytes] = {}
    while pending and len(contents) < _MOST_FILES:
        file = pending.pop()
        if file in contents:
            continue
        try:
            contents[file] = file.read_bytes()
            with warnings.catch_warnings(action="ignore"):
                pending += imported(ast.parse(contents[file]), file, python_path)
        except (OSError, SyntaxError, ValueError):  # the worker reports it, if it matters
            continue
    return hashlib.sha256(b"\0".join(contents.values())).hexdigest()


def imported(tree: ast.AST, file: Path, python_path: Sequence[str]) -> Iterator[Path]:
    for node in ast.walk(tree):
        roots = list(map(Path, python_path))
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
            roots = list(file.parents[node.level - 1 : node.level]) if node.level else roots
        else:
            continue
        for place in roots:
            for name in names:
                yield from _module_files(place, [part for part in name.split(".") if part])


def _module_files(place: Path, parts: Sequence[str]) -> Iterator[Path]:
    for part in parts:
        place /= part
        yield from (f for f in (Path(f"{place}.py"), place / "__init__.py") if f.is_file())
