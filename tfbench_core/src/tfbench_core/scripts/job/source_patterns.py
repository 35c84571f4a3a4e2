"""Recognise the usual ways in which a training loop is bounded, left, or given a schedule."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable
from dataclasses import dataclass

from tfbench_core.contract.training_calls import FUNCTIONS, TrainingCalls, name_of, running_nodes

_PLAIN_CALLS = {*vars(builtins), *dir(str), *dir(list), *dir(dict), *dir(set)} - {"update", "next"}
_PLAIN_MODULES = {"np", "numpy", "math", "random", "os", "re", "cv2", "json", "time"}
_COLLECTS = {"append", "extend", "add", "write", "concat", "concatenate", "vstack", "hstack"}
_GOES_ON_BELOW: dict[type, int] = {ast.Lt: 0, ast.LtE: 1}
_STOPS_FROM: dict[type, int] = {ast.GtE: 0, ast.Eq: 0, ast.Gt: 1}
_CHANGES_FROM: dict[type, int] = _GOES_ON_BELOW | _STOPS_FROM
_COUNTER = re.compile(r"epoch|step|iter|^e$|^i$")
_CHANGES_THE_MODEL = re.compile(r"^(trainable|compile)$|freeze")
_IS_HEAVY = re.compile(r"^(eval|valid|predict|save|sleep)|^(test|val)(_|$)")
_ENDS = re.compile(r"stop|exit|quit|kill")
_CLOCKS = "time", "monotonic", "perf_counter"


@dataclass(frozen=True)
class Bound:
    """A loop stops when `sides[0]` reaches `sides[1] + more`. `index` is the test's statement."""

    sides: list[ast.expr]
    more: int
    index: int
    is_first: bool


@dataclass(frozen=True)
class Threshold:
    """A test changes its outcome when `sides[0]` reaches `sides[1] + more`."""

    sides: list[ast.expr]
    more: int
    is_once: bool
    may_force: bool


def nodes_in(block: Iterable[ast.stmt]) -> list[ast.AST]:
    """Return the nodes of these statements, except the bodies of functions and classes."""
    return [node for statement in block for node in running_nodes(statement)]


def is_plain_call(function: ast.expr) -> bool:
    """A loop that makes only such calls cannot train or validate, so it can be left as it is."""
    root = function
    while isinstance(root, ast.Attribute):
        root = root.value
    is_of_a_module = root is not function and name_of(root) in _PLAIN_MODULES
    return is_of_a_module or name_of(function) in _PLAIN_CALLS


def is_simple(node: ast.AST) -> bool:
    """Whether it can be evaluated once more with no effect."""
    kinds = ast.Name | ast.Attribute | ast.Constant | ast.BinOp | ast.Subscript | ast.operator
    return all(
        isinstance(each, kinds | ast.expr_context)
        or (isinstance(each, ast.Call) and name_of(each.func) in ("int", "numpy"))
        for each in ast.walk(node)
    )


def collects(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript):
        return isinstance(node.ctx, ast.Store)
    return isinstance(node, ast.Call) and name_of(node.func) in _COLLECTS


def exits(node: ast.AST) -> int:
    """Count the ways in which a statement leaves the loop that it is in."""
    if isinstance(node, ast.For | ast.While):
        return sum(isinstance(each, ast.Return) for each in running_nodes(node))
    children = () if isinstance(node, FUNCTIONS | ast.ClassDef) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Break | ast.Return) + sum(map(exits, children))


def bound(loop: ast.For | ast.While) -> Bound | None:
    """Find a `while step < last`, or else an `if step >= last: break`."""
    tests = [(loop.test, _GOES_ON_BELOW, 0)] if isinstance(loop, ast.While) else []
    tests += [
        (line.test, _STOPS_FROM, index)
        for index, line in enumerate(loop.body)
        if isinstance(line, ast.If) and isinstance(line.body[-1], ast.Break | ast.Return)
    ]
    for test, offsets, index in tests:
        if (sides := _sides(test, *offsets)) and _only_counts_up(sides[0], loop):
            assert isinstance(test, ast.Compare)
            return Bound(sides, offsets[type(test.ops[0])], index, offsets is _GOES_ON_BELOW)
    return None


def _sides(test: ast.expr, *operators: type) -> list[ast.expr] | None:
    if not (
        isinstance(test, ast.Compare) and len(test.ops) == 1 and type(test.ops[0]) in operators
    ):
        return None
    sides = [test.left, test.comparators[0]]
    return sides if all(map(is_simple, sides)) else None


def _only_counts_up(counter: ast.expr, loop: ast.For | ast.While) -> bool:
    """As opposed to the patience of early stopping, which is set back or kept elsewhere."""
    names, nodes = set(map(name_of, ast.walk(counter))) - {""}, list(ast.walk(loop))
    set_back = {name_of(t) for each in nodes if isinstance(each, ast.Assign) for t in each.targets}
    rising = {name_of(each.target) for each in nodes if isinstance(each, ast.AugAssign)}
    rising |= set(map(name_of, ast.walk(loop.target))) if isinstance(loop, ast.For) else set()
    rising |= {name for name in names if "step" in name or "iter" in name}
    return bool(names & rising) and not names & set_back - {"self"}


def schedule(branch: ast.If) -> list[ast.expr] | None:
    """Return the counter, the first value and the period of a branch that is taken regularly.

    The forms are `step >= due` with `due += period`, `step - last >= period` with `last = step`,
    and `step in range(first, end, period)`.
    """
    test = branch.test
    if isinstance(test, ast.Compare) and type(test.ops[0]) is ast.In:
        values = test.comparators[0]
        if not (isinstance(values, ast.Call) and name_of(values.func) == "range"):
            return None
        found = [test.left, *values.args[::2]]
        return found if len(found) == 3 and all(map(is_simple, found)) else None
    if not (sides := _sides(test, ast.GtE, ast.Gt)):
        return None
    counter, limit = sides
    for line in branch.body:
        match line, counter:
            case ast.AugAssign(due, ast.Add(), period), _ if _is_same(due, limit):
                return [counter, limit, period] if is_simple(period) else None
            case ast.Assign([target], value), ast.BinOp(step, ast.Sub(), last):
                if _is_same(target, last) and _is_same(value, step):
                    return [step, last, limit]
    return None


def threshold(branch: ast.If, training: TrainingCalls) -> Threshold | None:
    """Find a test such as `epoch >= 50` whose branch does work, or changes the training."""
    sides = _sides(branch.test, *_CHANGES_FROM)
    if not (sides and any(_COUNTER.search(name_of(each)) for each in ast.walk(sides[0]))):
        return None
    assert isinstance(branch.test, ast.Compare)
    lines, operator = [*branch.body, *branch.orelse], type(branch.test.ops[0])
    nodes = nodes_in(lines)
    called = [name_of(node.func) for node in nodes if isinstance(node, ast.Call)]
    stored = [name_of(node) for node in nodes if isinstance(getattr(node, "ctx", 0), ast.Store)]
    changes = any(map(_CHANGES_THE_MODEL.search, called + stored))
    is_heavy = any(map(training.count, lines)) or any(map(_IS_HEAVY.search, called))
    may_force = operator in _STOPS_FROM and not changes and _may_run_early(branch, training)
    recurs = is_heavy and operator is not ast.Eq and not exits(branch)
    if not (changes or recurs or may_force):
        return None
    return Threshold(sides, _CHANGES_FROM[operator], operator is ast.Eq, may_force)


def period_by_the_clock(branch: ast.If, training: TrainingCalls) -> ast.expr | None:
    """Find `if time.time() - last > period:`, whose branch sets `last` again."""
    match branch.test:
        case ast.Compare(
            ast.BinOp(ast.Call(clock, []), ast.Sub(), last), [ast.Gt() | ast.GtE()], [period]
        ) if name_of(clock) in _CLOCKS and is_simple(period) and _may_run_early(branch, training):
            targets = (t for line in branch.body for t in getattr(line, "targets", ()))
            return period if any(_is_same(target, last) for target in targets) else None
    return None


def _may_run_early(branch: ast.If, training: TrainingCalls) -> bool:
    """Whether a branch only adds work, which can be timed by itself, and never ends a loop."""
    nodes = nodes_in(branch.body)
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    works = any(name_of(each) == "sleep" or not is_plain_call(each) for each in calls)
    leaves = ast.Break | ast.Continue | ast.Return | ast.Raise
    ends = any(isinstance(node, leaves) or _ENDS.search(name_of(node)) for node in nodes)
    is_nested = any(isinstance(node, ast.If) for node in nodes)
    return works and not (ends or is_nested or branch.orelse or training.count(branch))


def _is_same(one: ast.expr, other: ast.expr) -> bool:
    return ast.unparse(one) == ast.unparse(other)
