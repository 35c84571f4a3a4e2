"""The user's files as `tune` found them: what a site's call is, and the files after some edits."""

from __future__ import annotations

import ast
import os
import warnings
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tfbench_core.contract.check import Site
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.training_calls import FUNCTIONS, name_of
from tfbench_core.experiments.revisions import git
from tfbench_core.experiments.tune import edits
from tfbench_core.experiments.tune.edits import Edit


class Sources:
    """Only files below `root` are edited, and a patch's paths start there."""

    def __init__(self, script: Path) -> None:
        script, here = script.resolve(), Path.cwd().resolve()
        self.script = str(script)
        outside_git = here if script.is_relative_to(here) else script.parent
        try:
            self.root = git.repository(script.parent) or outside_git
        except UsageError:  # Tuning needs no git.
            self.root = outside_git
        self._texts: dict[str, bytes | None] = {}
        self._trees: dict[str, ast.Module] = {}
        self._path_to = cache(self._find_path)

    def text(self, file: str) -> bytes | None:
        """Return None for a file that is not to be edited."""
        if (real := os.path.realpath(file)) not in self._texts:
            try:
                text = Path(real).read_bytes()
                is_inside = Path(real).is_relative_to(self.root)
                is_safe = is_inside and _rewriting().keeps_unchanged(text)
                with warnings.catch_warnings(action="ignore"):
                    self._trees[real] = ast.parse(text)
            except (OSError, SyntaxError, ValueError):
                is_safe = False
            self._texts[real] = text if is_safe else None
        return self._texts[real]

    def name(self, file: str) -> str:
        return os.path.relpath(os.path.realpath(file), self.root)

    def edited(self, changes: Sequence[Edit]) -> dict[str, bytes]:
        by_file: dict[str, list[Edit]] = {}
        for edit in changes:
            by_file.setdefault(os.path.realpath(edits.file_of(edit)), []).append(edit)
        return {
            file: _rewriting().apply(self.text(file) or b"", own) for file, own in by_file.items()
        }

    def _find_path(self, site: Site | None) -> list[ast.AST]:
        """Return the nodes from the module down to a site's call, or none."""
        if site is None or self.text(site.file) is None:
            return []
        pending: list[list[ast.AST]] = [[self._trees[os.path.realpath(site.file)]]]
        while pending:
            node = (path := pending.pop())[-1]
            end = getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)
            if isinstance(node, ast.Call) and end == (site.line, site.column):
                return path
            pending += ([*path, child] for child in ast.iter_child_nodes(node))
        return []

    def call(self, site: Site | None) -> ast.Call | None:
        found = self._path_to(site)[-1:]
        return found[0] if found and isinstance(found[0], ast.Call) else None

    def called(self, site: Site | None) -> str:
        """Return the name of the function or method that a site calls, or ""."""
        call = self.call(site)
        return name_of(call.func) if call else ""

    def place(self, site: Site) -> str:
        call = self.call(site)
        return f"{self.name(site.file)}:{call.func.end_lineno if call else site.line}"

    def is_one_chain(self, first: Site, last: Site) -> bool:
        """Whether no other code can get at a dataset between these two calls.

        Only then may calls between them change places. The lines after training never run here,
        so only the source can tell.
        """
        paths = self._path_to(first), self._path_to(last)
        if not all(paths) or paths[0][0] is not paths[1][0]:
            return False
        shared = sum(one is other for one, other in zip(*paths, strict=False))
        if shared == len(paths[1]):
            return _is_a_chain(paths[0][shared - 1 :])
        block: list[ast.AST] = getattr(paths[0][shared - 1], "body", [])
        start, end = paths[0][shared], paths[1][shared]
        if not (isinstance(block, list) and start in block and end in block):
            return False
        is_plain = isinstance(end, ast.Assign | ast.Return) and _is_a_chain(paths[0][shared + 1 :])
        if not (is_plain and isinstance(start, ast.Assign) and len(start.targets) == 1):
            return False
        name = ast.unparse(start.targets[0])
        between = block[block.index(start) + 1 : block.index(end)]
        scope = next(n for n in reversed(paths[0]) if isinstance(n, FUNCTIONS | ast.Module))
        is_local = isinstance(start.targets[0], ast.Name)
        later = [
            node for node in _reads(scope, name) if node.lineno > getattr(end, "end_lineno", 0)
        ]
        inner = (
            n for n in ast.walk(scope) if isinstance(n, FUNCTIONS | ast.Lambda) and n is not scope
        )
        later += [node for function in inner for node in _reads(function, name)]
        return all(_only_extends(each, name) for each in between) and (
            _only_extends(end, name) or (is_local and len(_reads(end, name)) == 1 and not later)
        )


def _rewriting() -> ModuleType:
    """LibCST takes half a second to import, which the help and the Python API need not pay."""
    return import_module("tfbench_core.experiments.tune.rewriting")


def _is_a_chain(path: list[ast.AST]) -> bool:
    return all(isinstance(node, ast.Call | ast.Attribute) for node in path)


def _reads(node: ast.AST, name: str) -> list[ast.expr]:
    found = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    return [each for each in found if isinstance(each.ctx, ast.Load) and ast.unparse(each) == name]


def _only_extends(statement: ast.AST, name: str) -> bool:
    """Whether all that it does with a variable is `name = name.method(...)`."""
    if isinstance(statement, ast.If) and not _reads(statement.test, name):
        return all(_only_extends(each, name) for each in (*statement.body, *statement.orelse))
    targets = list(map(ast.unparse, getattr(statement, "targets", ())))
    return targets == [name] or not _reads(statement, name)
