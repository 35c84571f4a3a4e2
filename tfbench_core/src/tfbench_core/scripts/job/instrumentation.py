"""Rewrite a script so that it reports its loops, its periodic work and the end of its training.

    for x in enumerate(data): ...   with T.loop(N):
                                        for x in T.each(enumerate(T.source(data))): ...
    while step < last: ...          with T.loop(N):
                                        while step < last and T.again(): T.bounded(step, last); ...
    if step % 100 == 0: ...         if T.remainder(N, step, 100, 0) == 0: ...
    if epoch >= 50: ...             if T.at_threshold(N, epoch, 50) or epoch >= 50:
                                        with T.branch(N): ...
    model.fit(x); model.save(path)  model.fit(x); T.training_is_over(); model.save(path)

T is `__tfbench__`, a `Probes`. Lines keep their numbers.
"""

from __future__ import annotations

import ast
import builtins
import copy
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from types import CodeType, FrameType
from typing import Any, TypeVar

from tfbench_core.contract.training_calls import FUNCTIONS, TrainingCalls, name_of, running_nodes
from tfbench_core.scripts.job import loops, source_patterns
from tfbench_core.scripts.job.later_work import LaterWork
from tfbench_core.scripts.job.loops import Loop, Site
from tfbench_core.scripts.job.periodic import Periodic

_READS_BYTECODE = re.compile(r"jit|vectorize|numba")
_KEEP_THE_LENGTH = {"enumerate", "zip", "reversed", "iter", "tqdm", "track", "as_numpy_iterator"}
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_LOOPS = ast.For | ast.While
_MAIN_THREAD = threading.main_thread().ident

Node = TypeVar("Node", bound=ast.stmt | ast.expr)


class Probes:
    """What the rewritten code calls. In any other thread than the main one, it changes nothing."""

    def __init__(self) -> None:
        self.training = TrainingCalls()
        self.sites: list[Site] = []
        self.followed: dict[str, set[int]] = defaultdict(set)
        """For each file, the lines after which their function goes on to train."""
        self.training_is_over: Callable[[], None] = lambda: None
        self.periodic: Periodic | None = None
        self.later_work: LaterWork | None = None

    def loop(self, site: int) -> AbstractContextManager[None]:
        return Loop(self.sites[site]) if _is_main_thread() else nullcontext()

    def source(self, iterable: Any) -> Any:
        if _is_main_thread():
            loops.running[-1].sources.append(iterable)
        return iterable

    def each(self, iterable: Iterable[Any]) -> Iterable[Any]:
        return loops.running[-1].each(iterable) if _is_main_thread() else iterable

    def again(self) -> bool:
        return not _is_main_thread() or loops.running[-1].again()

    def bounded(self, *arguments: Any) -> None:
        if _is_main_thread():
            loops.running[-1].bounded(*arguments)

    def remainder(self, site: int, counter: Any, divisor: Any, wanted: Any) -> Any:
        if self.periodic and _is_main_thread():
            return self.periodic.remainder(site, counter, divisor, wanted)
        return counter % divisor

    def is_due(self, *arguments: Any) -> bool:
        return bool(self.periodic and _is_main_thread() and self.periodic.is_due(*arguments))

    def at_threshold(self, site: int, *arguments: Any) -> bool:
        later = self.later_work
        return bool(
            later and _is_main_thread() and later.at_threshold(self.sites[site], *arguments)
        )

    def by_the_clock(self, site: int, period: Any) -> bool:
        later = self.later_work
        return bool(later and _is_main_thread() and later.by_the_clock(self.sites[site], period))

    def branch(self, site: int) -> AbstractContextManager[None]:
        later = self.later_work
        return later.running(self.sites[site]) if later and _is_main_thread() else nullcontext()

    def training_follows(self) -> bool:
        """Whether the source shows more training after this point, loops aside."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_lineno not in self.followed.get(frame.f_code.co_filename, ()):
            frame = frame.f_back
        return frame is not None


probes = vars(builtins)["__tfbench__"] = Probes()


def _is_main_thread() -> bool:
    return threading.get_ident() == _MAIN_THREAD


def compiled(
    source: str | bytes, filename: str, *, training_follows: bool = False, flags: int = 0
) -> CodeType:
    """`training_follows` is for a notebook's cell, if a later one trains."""
    tree = ast.parse(source, filename)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    _mark_training(tree.body, filename, training_follows)
    for function in filter(_may_be_rewritten, functions):
        _mark_training(function.body, filename, False)
    tree = ast.fix_missing_locations(_Instrumenter(filename).visit(tree))
    code: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return code


def _mark_training(
    block: list[ast.stmt], file: str, follows: bool, *, may_end: bool = False, loop: bool = False
) -> None:
    """Note the lines that training follows, and add a probe where none can follow any more."""
    count = probes.training.count
    counts = list(map(count, block))
    for index, statement in enumerate(block):
        later, inner = follows or any(counts[index + 1 :]), _blocks(statement)
        if isinstance(statement, FUNCTIONS | ast.ClassDef):
            continue
        if later or (counts[index] and not inner and _trains_again(statement)):
            last = inner[0][0].lineno - 1 if inner else statement.end_lineno or 0
            probes.followed[file].update([statement.lineno, *range(statement.lineno, last + 1)])
        tail = [*statement.orelse, *statement.finalbody] if isinstance(statement, ast.Try) else []
        in_loop = loop or isinstance(statement, _LOOPS)
        for each in inner:
            goes_on = later or (each is inner[0] and any(map(count, tail)))
            _mark_training(each, file, goes_on, may_end=bool(counts[index]), loop=in_loop)
    end = max((index + 1 for index, count in enumerate(counts) if count), default=0)
    if (end or may_end) and end < len(block) and not (follows or loop):
        block.insert(end, _statement("training_is_over", at=block[end]))


def _trains_again(statement: ast.stmt) -> bool:
    """Whether one simple statement may train several times."""
    repeated = (node for node in running_nodes(statement) if isinstance(node, _COMPREHENSIONS))
    return probes.training.count(statement) > 1 or any(map(probes.training.count, repeated))


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    owners = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    found = (getattr(each, name, []) for each in owners for name in ("body", "orelse", "finalbody"))
    return [block for block in found if block]


def _may_be_rewritten(function: ast.FunctionDef) -> bool:
    compiles = any(_READS_BYTECODE.search(ast.unparse(each)) for each in function.decorator_list)
    # A generator's loop ends whenever its last reference goes.
    nodes = source_patterns.nodes_in(function.body)
    return not (compiles or any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes))


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, filename: str) -> None:
        self._filename = filename

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return self.generic_visit(node) if _may_be_rewritten(node) else node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return node

    def visit_For(self, node: ast.For | ast.While) -> ast.AST:
        nodes = source_patterns.nodes_in(node.body)
        calls = [each.func for each in nodes if isinstance(each, ast.Call)]
        trains = bool(probes.training.count(node))
        if all(map(source_patterns.is_plain_call, calls)) and not trains:
            return self.generic_visit(node)
        if bound := source_patterns.bound(node):
            facts = *copy.deepcopy(bound.sides), *map(ast.Constant, (bound.more, bound.is_first))
            node.body.insert(bound.index, _statement("bounded", *facts, at=bound.sides[0]))
        exits = sum(map(source_patterns.exits, node.body))
        exits_at_the_bound = 1 if bound and not bound.is_first else 0
        site = self._site(
            node,
            trains=trains,
            may_break=exits > exits_at_the_bound,
            collects=any(map(source_patterns.collects, nodes)),
        )
        self.generic_visit(node)
        if isinstance(node, ast.For):
            node.iter = _call("each", _with_sources(node.iter), at=node.iter)
        else:
            node.test = ast.BoolOp(ast.And(), [node.test, _call("again", at=node.test)])
        context = ast.withitem(_call("loop", site, at=node))
        return _located(ast.With([context], [node]), node)

    visit_While = visit_For

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        is_equality = len(node.ops) == 1 and isinstance(node.ops[0], ast.Eq | ast.NotEq)
        if is_equality and source_patterns.is_simple(node.comparators[0]):
            node.left = self._remainder(node.left, node.comparators[0])
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not):
            node.operand = self._remainder(node.operand, ast.Constant(0))
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        threshold = copy.deepcopy(source_patterns.threshold(node, probes.training))
        period = copy.deepcopy(source_patterns.period_by_the_clock(node, probes.training))
        self.generic_visit(node)
        if schedule := source_patterns.schedule(node):
            is_due = _call("is_due", self._site(node), *copy.deepcopy(schedule), at=node.test)
            node.test = ast.BoolOp(ast.Or(), [is_due, node.test])
        elif threshold:
            facts = map(ast.Constant, (threshold.more, threshold.is_once, threshold.may_force))
            self._report_branch(node, "at_threshold", *threshold.sides, *facts)
        elif period:
            self._report_branch(node, "by_the_clock", period)
        node.test = self._remainder(node.test, ast.Constant(0))
        return node

    def _report_branch(self, node: ast.If, probe: str, *arguments: ast.expr) -> None:
        site = self._site(node)
        node.test = ast.BoolOp(ast.Or(), [_call(probe, site, *arguments, at=node.test), node.test])
        context = ast.withitem(_call("branch", copy.copy(site), at=node))
        node.body = [_located(ast.With([context], node.body), node)]

    def _remainder(self, node: ast.expr, wanted: ast.expr) -> ast.expr:
        if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)):
            return node
        arguments = self._site(node), node.left, node.right, copy.deepcopy(wanted)
        return _call("remainder", *arguments, at=node)

    def _site(self, node: ast.stmt | ast.expr, **facts: bool) -> ast.Constant:
        probes.sites.append(Site(self._filename, node.lineno, **facts))
        return ast.Constant(len(probes.sites) - 1)


def _with_sources(node: ast.expr) -> ast.expr:
    if not (isinstance(node, ast.Call) and name_of(node.func) in _KEEP_THE_LENGTH):
        return node if isinstance(node, ast.Starred) else _call("source", node, at=node)
    if isinstance(node.func, ast.Attribute) and not (node.args or node.keywords):
        node.func.value = _with_sources(node.func.value)
    many = len(node.args) if name_of(node.func) == "zip" else 1
    node.args[:many] = map(_with_sources, node.args[:many])
    return node


def _call(name: str, *arguments: ast.expr, at: ast.stmt | ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name("__tfbench__", ast.Load()), name, ast.Load())
    return _located(ast.Call(function, list(arguments), []), at)


def _statement(name: str, *arguments: ast.expr, at: ast.stmt | ast.expr) -> ast.stmt:
    return _located(ast.Expr(_call(name, *arguments, at=at)), at)


def _located(node: Node, at: ast.stmt | ast.expr) -> Node:
    """Put a new node on the first line of another, so that tracebacks and `followed` agree."""
    node.lineno = node.end_lineno = at.lineno
    node.col_offset = node.end_col_offset = at.col_offset
    return node
