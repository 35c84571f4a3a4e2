"""Tell from the user's source whether it can do without a file that is missing.

Code that tests whether a file exists can, unless it then gives up. So can a `try` whose handler
goes on. Such a file may be a cache. One that the code simply needs is data.
"""

from __future__ import annotations

import ast
import linecache
import re
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import NamedTuple

from tfbench_core.worker import failures

Stack = tuple[tuple[str, int], ...]
"""The files and lines of the user's frames, innermost first."""

# In a comprehension, isfile and isdir only sort the entries of a folder.
_TESTS_EXISTENCE = re.compile(r"\bl?exists\b|^(?!.*\bfor\b).*\b(is_?file|is_?dir)\b")
_CATCHES_A_MISSING_FILE = {
    *("FileNotFoundError", "OSError", "IOError", "NotFoundError", "OpError", "ValueError"),
    *("Exception", "BaseException"),
}
_BUILDS_NOTHING = {
    *("makedirs", "mkdir", "rmtree", "remove", "unlink", "rmdir"),
    *("print", "info", "debug", "warn", "warning", "error", "print_exc", "exception"),
}


class _Guards(NamedTuple):
    """Lines of one file."""

    tests: set[int]
    """They decide a branch."""
    checks: set[int]
    """They test a condition, but only to give up or to tidy up."""
    tried: set[int]
    """They have a fallback."""


def users_stack() -> Stack:
    return tuple(_users_frames())


@cache
def is_guarded(stack: Stack) -> bool:
    """Whether the code can do without a file that it looks at from these lines."""
    if any(line in _guards(file).tried for file, line in stack):
        return True
    for file, line in stack:
        if line in _guards(file).tests:
            return True
        if line in _guards(file).checks:
            return False
        if not linecache.getline(file, line).lstrip().startswith("return"):
            break  # A helper such as `is_cached()` only looks, and its caller decides.
    return any(_TESTS_EXISTENCE.search(linecache.getline(*frame)) for frame in stack[:1])


def has_a_fallback(file: str) -> bool:
    return bool(_guards(file).tried)


def _users_frames() -> Iterator[tuple[str, int]]:
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        if _is_in_the_project(frame.f_code.co_filename):
            yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back


_is_in_the_project = cache(failures.is_in_the_project)


@cache
def _guards(file: str) -> _Guards:
    found = _Guards(set(), set(), set())
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return found
    tested: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.IfExp) or (isinstance(node, ast.If) and _is_a_choice(node)):
            found.tests.update(_lines(node.test))
            tested |= _names(node.test) - {""}
        elif isinstance(node, ast.If | ast.Assert):
            found.checks.update(_lines(node.test))
        elif _has_a_fallback(node):
            body = (each for each in getattr(node, "body", ()) if not _imports(each))
            found.tried.update(line for each in body for line in _lines(each))
    for node in ast.walk(tree):
        # `shards = glob(...)` is a test too, if `if not shards:` follows.
        if isinstance(node, ast.Assign) and tested & {_last_name(each) for each in node.targets}:
            found.tests.update(_lines(node))
    return found


def _is_a_choice(node: ast.If) -> bool:
    """A test is no choice if a branch gives up, or if neither does more than tidy up."""
    branches = node.body, node.orelse
    if any(map(_gives_up, branches)):
        return False
    return any(_called(each) not in _BUILDS_NOTHING for branch in branches for each in branch)


def _has_a_fallback(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return any(_called(ast.Expr(item.context_expr)) == "suppress" for item in node.items)
    return isinstance(node, ast.Try) and any(
        not _gives_up(handler.body)
        and (handler.type is None or _names(handler.type) & _CATCHES_A_MISSING_FILE)
        for handler in node.handlers
    )


def _gives_up(branch: list[ast.stmt]) -> bool:
    return any(isinstance(each, ast.Raise) or _called(each) in ("exit", "quit") for each in branch)


def _called(statement: ast.stmt) -> str | None:
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        return _last_name(call.func)
    return None


def _names(node: ast.AST) -> set[str]:
    return set(map(_last_name, ast.walk(node)))


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", "") or getattr(node, "id", "")


def _imports(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _lines(node: ast.expr | ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)
