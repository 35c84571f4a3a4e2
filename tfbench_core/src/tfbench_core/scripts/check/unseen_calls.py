"""Tell whether a function that builds a pipeline is also called after a check run has ended."""

from __future__ import annotations

import ast
from collections.abc import Collection

from tfbench_core.contract.check import LaterUse, Site
from tfbench_core.contract.training_calls import name_of
from tfbench_core.scripts.check import source

_DATA_ARGUMENTS = 2  # as in make_dataset(images, labels)


def of(functions: Collection[str], reached: Collection[Site | None]) -> LaterUse | None:
    """`reached` are the calls during which any dataset was made."""
    seen, unseen, others = list[ast.Call](), list[ast.Call](), set[ast.AST]()
    for file, module in source.project().items():
        for node in ast.walk(module):
            if isinstance(node, ast.Call) and name_of(node.func) in functions:
                site = Site(file, node.end_lineno or 0, node.end_col_offset or 0)
                (seen if site in reached else unseen).append(node)
            elif name_of(node) in functions and isinstance(getattr(node, "ctx", None), ast.Load):
                others.add(node)
    if others - {call.func for call in (*seen, *unseen)}:  # It is handed on, as a value.
        return "unknown"
    if not unseen:
        return None
    return "other data" if set(map(_options, unseen)) <= set(map(_options, seen)) else "unknown"


def _options(call: ast.Call) -> tuple[str, ...]:
    """Describe a call without its leading arguments, unless those are flags or numbers."""
    options = [
        "" if index < _DATA_ARGUMENTS and not _is_an_option(value) else ast.unparse(value)
        for index, value in enumerate(call.args)
    ]
    return name_of(call.func), *options, *sorted(map(ast.unparse, call.keywords))


def _is_an_option(value: ast.expr) -> bool:
    return isinstance(value, ast.Constant) and not isinstance(value.value, str)
