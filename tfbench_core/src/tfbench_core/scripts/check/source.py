"""Find places in the user's source from running frames, and read what its statements change."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType

from tfbench_core.contract.check import Site
from tfbench_core.contract.training_calls import name_of
from tfbench_core.worker import failures

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_DEBUGGING_OP = re.compile(r"check_numerics|\bAssert$|\bassert_\w+$(?<!cardinality)|\w\.print$")
_BEFORE_STEPS = {"evaluate": 5, "predict": 3}  # how many parameters come before `steps`
_MUTATING_METHODS = {
    *("append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear"),
    *("update", "add", "discard", "setdefault", "sort", "reverse", "fill", "put", "seek"),
}


def is_editable(file: str) -> bool:
    return file.endswith(".py") and failures.is_in_the_project(file)


def users_frames() -> list[FrameType]:
    """Return the running frames of the user's own files, innermost first."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    return [frame for frame in frames if is_editable(frame.f_code.co_filename)]


def current_site() -> Site | None:
    """Return the call that the user's code is making."""
    return next(map(site_of, users_frames()), None)


def site_of(frame: FrameType) -> Site | None:
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return Site(frame.f_code.co_filename, line, column) if line and column else None


@cache
def tree(file: str) -> ast.Module:
    return ast.parse(Path(file).read_bytes(), file)


def functions(code: CodeType) -> list[Function]:
    """Return the source of a function. Several lambdas on a line cannot be told apart."""
    return [
        node
        for node in ast.walk(tree(code.co_filename))
        if isinstance(node, Function)
        and getattr(node, "name", "<lambda>") == code.co_name
        and _first_line(node) == code.co_firstlineno
    ]


def _first_line(function: Function) -> int:
    return min(each.lineno for each in (function, *getattr(function, "decorator_list", ())))


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (each for node in nodes for each in ast.walk(node))


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that this code binds, its functions' parameters included."""
    found = set()
    for node in walk(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.arg):
            found.add(node.arg)
    return found


def root(node: ast.AST) -> str:
    """Return `a` for `a.b[0].c`, and "" where the expression does not begin with a name."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def mutated(node: ast.AST) -> ast.expr | None:
    """Return what this node changes in place, such as `a.b` for `a.b[0] = 1` or `a.b.pop()`."""
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return node
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATING_METHODS:
            return node.func.value
        if name_of(node.func) in ("shuffle", "next", "setattr", "copyto") and node.args:
            return node.args[0]
    return None


def project() -> dict[str, ast.Module]:
    """Return the source of all of the user's modules that have been imported."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    return {file: tree(file) for file in files if isinstance(file, str) and is_editable(file)}


def last_name(node: ast.AST) -> str:
    """Return `b` for `a.b[0]`."""
    while isinstance(node, ast.Subscript):
        node = node.value
    return name_of(node)


def calls() -> Iterator[ast.Call]:
    return (node for node in walk(project().values()) if isinstance(node, ast.Call))


def arguments(
    call: ast.Call, function: ast.FunctionDef | ast.AsyncFunctionDef
) -> Iterator[tuple[str, ast.expr]]:
    """Yield each argument of a call to this function, with the name of its parameter."""
    parameters = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
    yield from zip(parameters, call.args, strict=False)
    yield from ((keyword.arg or "", keyword.value) for keyword in call.keywords)


def has_debugging_ops() -> bool:
    return any(_DEBUGGING_OP.search(ast.unparse(call.func)) for call in calls())


def counts_other_steps() -> bool:
    return any(
        len(call.args) > _BEFORE_STEPS[name] or {"steps", None} & {k.arg for k in call.keywords}
        for call in calls()
        if (name := name_of(call.func)) in _BEFORE_STEPS
    )
