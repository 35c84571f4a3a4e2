"""Read from the source what a job may change once training has begun.

A check run ends too early to see a schedule act, so any code that could run then counts.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from tfbench_core.contract.training_calls import FUNCTIONS, name_of
from tfbench_core.scripts.check import source
from tfbench_core.scripts.check.source import Function
from tfbench_core.scripts.job.instrumentation import probes
from tfbench_core.scripts.job.source_patterns import nodes_in

_CONSTRUCTORS = "__init__", "__post_init__", "build"
_WRITES_A_FILE = re.compile(
    r"(np|numpy)\.save\w*|.*\.(savetxt|to_(csv|json|parquet|pickle)|tofile|im(write|save)|"
    r"write_(text|bytes|file)|TFRecordWriter)|os\.(replace|rename)|shutil\.(copy\w*|move)"
)
_WRITING_MODE = re.compile(r"[wax][bt+]*|r[bt]?\+b?")


@dataclass
class LaterChanges:
    names: set[str] = field(default_factory=set)
    """Variables and attributes that may get another value, or whose value may change in place."""
    attributes: set[str] = field(default_factory=set)
    """Those of them that are set on another object than `self`, which may be a layer."""
    writes_files: bool = False


def of_the_project() -> LaterChanges:
    return _find(tuple(source.project().values()))


@cache
def _find(modules: tuple[ast.Module, ...]) -> LaterChanges:
    found, in_place = LaterChanges(), set[str]()
    functions = [node for node in source.walk(modules) if isinstance(node, Function)]
    bodies = [each.body for each in (*modules, *functions) if isinstance(each.body, list)]
    in_training = {node for body in bodies for node in _while_training(body)}
    found.names |= {
        node.id
        for node in in_training
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)
    }
    places = [(node, set[str]()) for node in in_training]
    harmless = {*_CONSTRUCTORS, *_only_called_to_set_up(modules, in_training)}
    for function in functions:  # Any other than these may be a callback.
        if getattr(function, "name", "") not in harmless:
            own = _new_objects(function)
            places += ((node, own) for node in ast.walk(function))
    for node, own in places:
        if isinstance(node, ast.Global | ast.Nonlocal):
            found.names.update(node.names)
        elif attribute := _attribute_set(node):
            found.names.add(attribute)
            if name_of(getattr(node, "value", node)) != "self":
                found.attributes.add(attribute)
        elif (target := source.mutated(node) or _updated(node)) and source.root(target) not in own:
            in_place.add(source.last_name(target))
        found.writes_files |= _writes_a_file(node)
    aliases = _aliases(modules)
    while more := {each for name in in_place for each in aliases[name]} - in_place:
        in_place |= more
    found.names |= in_place
    return found


def _while_training(block: list[ast.stmt]) -> Iterator[ast.AST]:
    training = [index for index, each in enumerate(block) if probes.training.count(each)]
    if not training:
        return
    first, *later = block[training[0] : training[-1] + 1]
    if isinstance(first, ast.If | ast.With | ast.Try) and not later:
        yield from _while_training([*first.body, *getattr(first, "orelse", ())])
    else:
        yield from nodes_in([first, *later])


def _only_called_to_set_up(modules: tuple[ast.Module, ...], in_training: set[ast.AST]) -> set[str]:
    """Return the names whose every use is a call by the main code, outside training."""
    statements = [each for module in modules for each in module.body]
    mains = [each for each in statements if getattr(each, "name", "") == "main"]
    statements += [each for main in mains for each in getattr(main, "body", ())]
    nodes = nodes_in(statements)
    called = {n.func for n in nodes if isinstance(n, ast.Call) and n not in in_training}
    called -= {*source.walk(each for each in source.walk(modules) if isinstance(each, ast.Lambda))}
    used_otherwise = {name_of(node) for node in source.walk(modules) if node not in called}
    return set(map(name_of, called)) - used_otherwise - {""}


def _new_objects(function: Function) -> set[str]:
    """Return a function's variables that never stand for an object from outside it."""
    aliases = {name for name, _ in _bindings(function)}
    return source.assigned([function]) - source.assigned([function.args]) - aliases


def _attribute_set(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and name_of(node.func) == "setattr" and len(node.args) > 1:
        return str(node.args[1].value) if isinstance(node.args[1], ast.Constant) else None
    is_set = isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
    return name_of(node) if is_set else None


def _updated(node: ast.AST) -> ast.expr | None:
    """`weights *= 2` changes an array in place."""
    return node.target if isinstance(node, ast.AugAssign) else None


def _writes_a_file(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
    values = (getattr(each, "value", None) for each in arguments)
    has_a_mode = any(isinstance(each, str) and _WRITING_MODE.fullmatch(each) for each in values)
    is_opened = name_of(node.func) in ("open", "GFile", "File", "memmap") and has_a_mode
    return is_opened or bool(_WRITES_A_FILE.fullmatch(ast.unparse(node.func)))


def _bindings(scope: ast.AST) -> Iterator[tuple[str, str]]:
    """Yield each name that is made to stand for an existing object, with that one's name."""
    for node in ast.walk(scope):
        if isinstance(node, ast.For):
            targets, parts = [node.target], list(ast.walk(node.iter))
        elif isinstance(node, ast.Assign):
            targets, parts = node.targets, getattr(node.value, "elts", [node.value])
        else:
            continue
        names = [source.last_name(part) for part in parts]
        for target in (each for one in targets for each in getattr(one, "elts", [one])):
            if not isinstance(target, ast.Subscript):
                yield from ((name_of(target), name) for name in names if name)


def _aliases(modules: tuple[ast.Module, ...]) -> dict[str, set[str]]:
    """Map each name to those whose objects it may stand for, through assignments and calls."""
    found, callees = defaultdict(set), defaultdict(list)
    for node in source.walk(modules):
        if isinstance(node, FUNCTIONS):
            callees[node.name].append(node)
        elif isinstance(node, ast.ClassDef):
            methods = (each for each in node.body if isinstance(each, FUNCTIONS))
            callees[node.name] += [each for each in methods if each.name == "__init__"]
    for module in modules:
        for name, other in _bindings(module):
            found[name].add(other)
    for call in (node for node in source.walk(modules) if isinstance(node, ast.Call)):
        for function in callees[name_of(call.func)]:
            for parameter, value in source.arguments(call, function):
                found[parameter].add(source.last_name(value))
    return found
