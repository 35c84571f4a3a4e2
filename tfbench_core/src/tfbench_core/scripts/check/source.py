"""Find places in the user's source from running frames, and the names that training changes."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType

from tfbench_core.contract.check import Site
from tfbench_core.contract.training_calls import FUNCTIONS, name_of, running_nodes
from tfbench_core.scripts.job.instrumentation import probes
from tfbench_core.worker import failures

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
MUTATING_METHODS = {
    *("append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear"),
    *("update", "add", "discard", "setdefault", "sort", "reverse", "fill", "put", "seek"),
}
_CONSTRUCTORS = "__init__", "__post_init__", "build"


def is_editable(file: str) -> bool:
    return failures.is_users(file) and "-packages" not in file and file.endswith(".py")


def users_frames() -> list[FrameType]:
    """Return the running frames of the user's own files, innermost first."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    return [frame for frame in frames if is_editable(frame.f_code.co_filename)]


def current_site() -> Site | None:
    """Return the call that the user's code is making."""
    for frame in users_frames():
        _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        return Site(frame.f_code.co_filename, line, column) if line and column else None
    return None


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
        and first_line(node) == code.co_firstlineno
    ]


def first_line(function: Function) -> int:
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
        if isinstance(node.func, ast.Attribute) and node.func.attr in MUTATING_METHODS:
            return node.func.value
        if name_of(node.func) in ("shuffle", "next", "setattr") and node.args:
            return node.args[0]
    return None


def changing_names() -> set[str]:
    """Return the variables and attributes that may change once training has begun."""
    files = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    own = [file for file in files if isinstance(file, str) and is_editable(file)]
    return {name for file in own for name in _changing_in(file)}


@cache
def _changing_in(file: str) -> set[str]:
    module, found = tree(file), set[str]()
    scopes = [node for node in ast.walk(module) if isinstance(node, FUNCTIONS)]
    for body in (module.body, *(scope.body for scope in scopes)):
        for node in _while_training(body):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                found.add(node.id)
            elif target := mutated(node):
                found.add(_last_name(target))
    for function in (node for node in ast.walk(module) if isinstance(node, Function)):
        if getattr(function, "name", "") not in _CONSTRUCTORS:  # Any other may be a callback.
            found.update(_changed_by(function))
    return found


def _while_training(block: list[ast.stmt]) -> Iterator[ast.AST]:
    training = [index for index, each in enumerate(block) if probes.training.count(each)]
    if not training:
        return
    first, *later = block[training[0] : training[-1] + 1]
    if isinstance(first, ast.If | ast.With | ast.Try) and not later:
        yield from _while_training([*first.body, *getattr(first, "orelse", ())])
    else:
        yield from (node for each in (first, *later) for node in running_nodes(each))


def _changed_by(function: Function) -> Iterator[str]:
    own, freezing = assigned([function]) - {"self"}, set[ast.AST]()
    for node in ast.walk(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif isinstance(node, ast.Assign) and getattr(node.value, "value", None) is False:
            freezing.update(each for each in node.targets if name_of(each) == "trainable")
        elif target := mutated(node):
            is_shared = isinstance(target, ast.Attribute) or root(target) not in own
            if is_shared and target not in freezing:
                yield _last_name(target)


def _last_name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return name_of(node)
