"""Find the statements that make up a custom loop's step, and what tracing them would lose."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np
import tensorflow as tf

from tfbench_core.backends.keras import models
from tfbench_core.contract.check import Behaviour, Step
from tfbench_core.contract.training_calls import FUNCTIONS, name_of
from tfbench_core.scripts.check import later_changes, source
from tfbench_core.scripts.check.python_code import PythonCode
from tfbench_core.scripts.job.instrumentation import probes
from tfbench_core.worker import patching

_JUMPS = ast.Return | ast.Break | ast.Continue | ast.Yield | ast.YieldFrom | ast.Await
_DATA = np.ndarray | np.generic | int | float | str | bytes
_MAY_SWAP = "may be given another `{}` later"
_LOOPS = ast.For | ast.While
_TO_PYTHON = "numpy", "item", "tolist", "float", "int", "bool"


class Steps:
    def __init__(self) -> None:
        self._taped_at: dict[FrameType, int] = {}
        """The line of each of the user's frames when the step's first tape opened."""
        self._found: dict[tuple[str, int], list[tuple[Step, PythonCode]]] = {}
        """For each step, the pieces of code that could be traced, best first."""
        self._traced: dict[Any, Step] = {}
        self._calling: Any = None

    def watch(self) -> None:
        patching.wrap(type(tf.function(patching.nothing)), "__call__", self._call)

    def _call(self, original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly():
            self._calling = function
        return original(function, *args, **kwargs)

    def traced_step_ran(self) -> None:
        code = getattr(self._calling.python_function, "__code__", None)
        if code and code not in self._traced and source.is_editable(code.co_filename):
            for node in source.functions(code):
                self._traced[code] = Step(
                    file=code.co_filename,
                    first_line=node.lineno,
                    last_line=node.end_lineno or 0,
                    is_function=True,
                    is_traced=True,
                )

    def tape_opens(self) -> None:
        self._taped_at = self._taped_at or {f: f.f_lineno for f in source.users_frames()}

    def updated(self, layers: Iterable[Any]) -> None:
        """An eager update has run, of a step that called these layers."""
        taped_at, self._taped_at = self._taped_at, {}
        frame = next((each for each in source.users_frames() if each in taped_at), None)
        if frame is None:
            return
        file, tape_line = frame.f_code.co_filename, taped_at[frame]
        known = (
            candidates[-1][0]
            for (each, _), candidates in self._found.items()
            if each == file and candidates
        )
        if (file, tape_line) in self._found or any(
            step.first_line <= tape_line <= step.last_line for step in known
        ):
            return
        self._found[file, tape_line] = candidates = list(_candidates(frame, tape_line))
        for _, code in candidates:
            for layer in (inner for each in layers for inner in models.layers(each)):
                code.add_callable(layer)
            code.remember()

    def describe(self) -> list[Step]:
        found = list(self._traced.values())
        for candidates in filter(None, self._found.values()):
            for _, code in candidates:
                code.compare(has_run_alone=False)
            steps = [replace(s, behaviour=s.behaviour | code.behaviour) for s, code in candidates]
            found.append(next((s for s in steps if not s.behaviour.why_not_repeatable), steps[-1]))
        return found


def _candidates(frame: FrameType, tape_line: int) -> Iterator[tuple[Step, PythonCode]]:
    """Yield the whole function if it is no more than a step, and then its central statements."""
    file, namespace = frame.f_code.co_filename, frame.f_globals | frame.f_locals
    function = next(iter(source.functions(frame.f_code)), None)
    scope = function or source.tree(file)
    if isinstance(scope, ast.Lambda):
        return
    block, loops = _block_with(scope.body, tape_line, frame.f_lineno)
    first = next(index for index, each in enumerate(block) if _has(each, tape_line))
    last = max(
        index
        for index, each in enumerate(block)
        if _has(each, frame.f_lineno) or probes.training.count(each)
    )
    if isinstance(function, FUNCTIONS) and not loops:
        calls = {ast.unparse(n.func) for n in ast.walk(function) if isinstance(n, ast.Call)}
        if not any(call.rpartition(".")[2] in _TO_PYTHON for call in calls):
            code, given = PythonCode(for_tracing=True), source.assigned([function.args])
            code.add_statements(function.body, namespace, given)
            why = _other_objects_in_calls(function, _objects(given, namespace))
            step = Step(
                file=file,
                first_line=function.lineno,
                last_line=function.end_lineno or 0,
                is_function=True,
                behaviour=Behaviour(changing=why),
            )
            yield step, code
    # At a module's top level, the new function sees the other variables as they are.
    local = {*frame.f_locals} if function else source.assigned(loops)
    statements = block[first : last + 1]
    arguments, code = _read_first(statements, local), PythonCode(for_tracing=True)
    code.add_statements(statements, namespace, arguments)
    inside = set(source.walk(statements))
    read_elsewhere = {node.id for node in _loads([scope]) if node not in inside}
    named = {node.id for node in inside if isinstance(node, ast.Name)}
    rebound = named & source.assigned(statements)
    carried = rebound & {*_read_first(statements, rebound)}
    why = f"assigns to `{min(carried)}` for the next step" if carried - {*arguments} else None
    why = why or ("leaves its loop" if any(isinstance(node, _JUMPS) for node in inside) else None)
    swapped = _objects(arguments, namespace) & later_changes.of_the_project().names
    if isinstance(function, FUNCTIONS):
        why = why or _other_objects_in_calls(function, _objects(arguments, namespace))
    step = Step(
        file=file,
        first_line=statements[0].lineno,
        last_line=statements[-1].end_lineno or 0,
        is_function=False,
        arguments=arguments,
        results=sorted(rebound & (read_elsewhere | carried) - _tapes(statements)),
        behaviour=Behaviour(
            state=why, changing=_MAY_SWAP.format(min(swapped)) if swapped else None
        ),
    )
    yield step, code


def _objects(names: Iterable[str], namespace: Mapping[str, Any]) -> set[str]:
    """Return the names of more than data, such as a model or an optimizer.

    A tf.function that is given another of those traces again, and may then create no variables.
    """
    return {
        name
        for name in names
        if not all(
            leaf is None or tf.is_tensor(leaf) or isinstance(leaf, _DATA)
            for leaf in tf.nest.flatten(namespace.get(name))
        )
    }


def _other_objects_in_calls(
    function: ast.FunctionDef | ast.AsyncFunctionDef, objects: set[str]
) -> str | None:
    passed: dict[str, list[ast.expr]] = defaultdict(list)
    for call in (each for each in source.calls() if name_of(each.func) == function.name):
        for name, value in source.arguments(call, function):
            passed[name].append(value)
    changing = later_changes.of_the_project().names
    for name in sorted(objects & passed.keys()):
        first = passed[name][0]
        is_fixed = isinstance(first, ast.Name | ast.Attribute) and name_of(first) not in changing
        if not is_fixed or len(set(map(ast.dump, passed[name]))) > 1:
            return _MAY_SWAP.format(name)
    return None


def _has(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _block_with(body: list[ast.stmt], *lines: int) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """Return the innermost block that holds all these lines, and the loops around it."""
    for statement in body:
        for name in ("body", "orelse", "finalbody"):
            inner = getattr(statement, name, [])
            if all(any(_has(each, line) for each in inner) for line in lines):
                block, loops = _block_with(inner, *lines)
                return block, [statement, *loops] if isinstance(statement, _LOOPS) else loops
    return body, []


def _loads(nodes: Iterable[ast.AST]) -> Iterator[ast.Name]:
    for node in source.walk(nodes):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            yield node.target


def _read_first(block: list[ast.stmt], names: set[str]) -> list[str]:
    """Return those of the names that the block may read before it has assigned them."""
    found: list[str] = []
    left = set(names)

    def visit(statement: ast.stmt) -> None:
        parts: Sequence[ast.AST] = (
            statement.items if isinstance(statement, ast.With) else [statement]
        )
        targets = [n.target for n in source.walk(parts) if isinstance(n, ast.comprehension)]
        in_order = sorted(_loads(parts), key=lambda node: (node.lineno, node.col_offset))
        found.extend(n.id for n in in_order if n.id in left - source.assigned(targets))
        if isinstance(statement, ast.With | ast.Assign | ast.AnnAssign):
            left.difference_update(source.assigned(parts))
        for each in statement.body if isinstance(statement, ast.With) else ():
            visit(each)

    for statement in block:
        visit(statement)
    return list(dict.fromkeys(found))


def _tapes(statements: list[ast.stmt]) -> set[str]:
    items = (node for node in source.walk(statements) if isinstance(node, ast.withitem))
    return source.assigned(item.optional_vars for item in items if item.optional_vars)
