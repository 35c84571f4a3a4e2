"""Find out whether the user's Python code is random, keeps state, or reads something that changes.

The source shows what rare branches may do. A digest of the objects that the code can reach shows
what it really did to them, under whatever name.
"""

from __future__ import annotations

import ast
import inspect
import io
import pickle
import random
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tfbench_core.contract.check import Behaviour
from tfbench_core.contract.training_calls import name_of
from tfbench_core.scripts.check import later_changes, source

_RANDOM_CALL = re.compile(
    r"rand|rng|shuffle|choice|permut|urandom|uuid|\.(sample|rvs|now|today)$|"
    r"\b(time|perf_counter|monotonic)(_ns)?$",
    re.IGNORECASE,
)
_SIDE_EFFECT = re.compile(
    r"print|(im)?write\w*|(im)?save\w*|dump|to_(csv|json|parquet|pickle)|debug|info|warn(ing)?|"
    r"log_\w+|add_(scalar|image)s?|set_(description|postfix)|send|seed|set_state|read(line|into)?"
)
_GENERATORS = random.Random, np.random.Generator, np.random.RandomState
_FRAMEWORKS = "tensorflow", "keras", "tf_keras"
_KEPT_IN_VARIABLES = {"learning_rate", "lr"}
_LARGEST_DIGEST = 2**26
_MISSING = object()


class PythonCode:
    """With `for_tracing`, the code is to run in a tf.function, which keeps TensorFlow's effects."""

    def __init__(self, *, for_tracing: bool = False) -> None:
        self._for_tracing, self._found = for_tracing, Behaviour()
        self._reached: dict[str, Any] = {}
        self._seen: dict[Any, Any] = {}
        self._names: set[str] = set()
        self._digests: dict[str, int] = {}

    @property
    def is_known(self) -> bool:
        """Whether it has been given any code."""
        return bool(self._seen)

    @property
    def behaviour(self) -> Behaviour:
        self._digest()  # It also finds the functions and generators that those objects hold.
        later = later_changes.of_the_project()
        # A graph holds the attributes of every layer as they were when it was traced.
        of_layers = later.attributes - _KEPT_IN_VARIABLES if self._for_tracing else set()
        name = min(self._names & later.names | of_layers, default=None)
        return self._found | Behaviour(changing=name and f"uses `{name}`, which may change")

    def remember(self) -> None:
        """Note the state of all that the code can reach."""
        self._digests = self._digest()

    def compare(self, *, has_run_alone: bool) -> None:
        """Note any change since `remember`. It is the code's own doing if nothing else has run."""
        before, self._digests = self._digests, self._digest()
        if name := next((k for k in before if before[k] != self._digests.get(k)), None):
            self._found |= (
                Behaviour(state=f"changes `{name}`")
                if has_run_alone
                else Behaviour(changing=f"uses `{name}`, which changes")
            )

    def add_callable(self, given: Any) -> None:
        if isinstance(given, partial):
            name = f"the arguments of a partial ({len(self._reached)})"
            self._reached[name] = given.args, given.keywords
            self.add_callable(given.func)
        elif isinstance(given, MethodType):
            self._add_function(given.__func__, given.__self__)
        elif inner := getattr(given, "python_function", getattr(given, "__wrapped__", None)):
            self.add_callable(inner)
        elif isinstance(given, FunctionType):
            self._add_function(given, None)
        else:
            self._reach(getattr(given, "__name__", type(given).__name__), given)

    def add_statements(
        self, nodes: Sequence[ast.AST], namespace: Mapping[str, Any], given: Collection[str]
    ) -> None:
        """`given` are the names that get new values from outside for each run of the code."""
        self._examine(nodes, namespace, own=source.assigned(nodes) - {*given}, given=given)

    def _add_function(self, function: Any, owner: Any) -> None:
        function = inspect.unwrap(getattr(function, "python_function", function))
        if not callable(function) or not self._is_new(function, owner):
            return
        if not (isinstance(function, FunctionType) and _is_users(function)):
            name = f"{getattr(function, '__module__', '')}.{getattr(function, '__name__', '')}"
            self._found |= Behaviour(is_random=self._is_random(name, function))
            if owner is not None:
                self._reach(type(owner).__name__, owner)
            return
        namespace = dict(function.__globals__)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # The variable has no value yet.
                namespace[name] = cell.cell_contents
        parameters = inspect.signature(function).parameters
        bound = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        bound |= {} if owner is None else dict(zip(parameters, [owner], strict=False))
        if not (nodes := source.functions(function.__code__)):
            self._found |= Behaviour(state=f"calls `{function.__name__}`, whose source is missing")
        # A map's arguments are new in each call, but a step's may be lists that it adds to.
        given = parameters.keys() - bound.keys() if self._for_tracing else set()
        own = source.assigned(nodes) - bound.keys() - given
        self._examine(nodes, namespace | bound, own=own, given=given)

    def _examine(
        self,
        nodes: Sequence[ast.AST],
        namespace: Mapping[str, Any],
        *,
        own: Collection[str],
        given: Collection[str],
    ) -> None:
        def value_of(name: str) -> Any:
            return _MISSING if name in own else namespace.get(name, _MISSING)

        inner = {node.value for node in source.walk(nodes) if isinstance(node, ast.Attribute)}
        for node in source.walk(nodes):
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._found |= Behaviour(state=f"assigns to `{node.names[0]}`")
            elif (target := source.mutated(node)) and (name := source.root(target)):
                is_library = isinstance(value_of(name), ModuleType) and isinstance(node, ast.Call)
                if not (name in own or is_library):
                    self._found |= Behaviour(state=f"changes `{ast.unparse(target)}`")
            if isinstance(node, ast.Attribute):  # Its owner may be an argument, such as a config.
                owner = value_of(source.root(node))
                self._names.update(() if _is_the_frameworks(owner) else [node.attr])
            if isinstance(node, ast.Call):
                self._examine_call(node, value_of(name := source.root(node.func)), name in own)
            elif isinstance(node, ast.Name | ast.Attribute) and node not in inner:
                path = ast.unparse(node).split(".")
                if all(map(str.isidentifier, path)):
                    self._follow(path, value_of(path[0]), is_given=path[0] in given)

    def _examine_call(self, call: ast.Call, owner: Any, is_own: bool) -> None:
        text, name = ast.unparse(call.func), name_of(call.func)
        self._found |= Behaviour(is_random=self._is_random(text, owner))
        has_effect = _SIDE_EFFECT.fullmatch(name) or (
            self._for_tracing and name in ("sleep", "log")
        )
        is_reading_anew = name.startswith("read") and (
            is_own or owner is _MISSING or isinstance(owner, ModuleType)
        )
        if has_effect and not (is_reading_anew or _is_the_frameworks(owner)):
            self._found |= Behaviour(state=f"calls `{text}`, which has side effects")

    def _is_random(self, text: str, owner: Any) -> bool:
        is_traced_too = self._for_tracing and _is_the_frameworks(owner)
        return bool(_RANDOM_CALL.search(text)) and not is_traced_too

    def _follow(self, path: list[str], value: Any, *, is_given: bool) -> None:
        """Follow `a.b.c` through the user's modules and objects, to a value of another kind."""
        if value is _MISSING:
            return
        depth = 1
        while depth < len(path) and _is_users(value):
            if isinstance(found := inspect.getattr_static(value, path[depth], None), property):
                self._add_function(found.fget, value)
                return
            value, depth = getattr(value, path[depth], None), depth + 1
        if not isinstance(value, ModuleType) or _is_users(value):
            self._names.update(name for name in path[is_given:depth] if name != "self")
        if isinstance(value, FunctionType | MethodType | partial):
            self.add_callable(value)
        elif not is_given or callable(value):
            self._reach(".".join(path[:depth]), value)

    def _reach(self, name: str, value: Any) -> None:
        if self._is_new(value, name):
            self._reached[name if name not in self._reached else f"{name} "] = value

    def _is_new(self, value: Any, context: Any) -> bool:
        key = id(value), context if isinstance(context, str) else id(context)
        is_new, self._seen[key] = key not in self._seen, (value, context)
        return is_new

    def _digest(self) -> dict[str, int]:
        found: dict[str, int] = {}
        while pending := [name for name in self._reached if name not in found]:
            for name in pending:
                pickler = pickle.Pickler(stream := io.BytesIO())
                pickler.persistent_id = self._stand_in  # type: ignore[method-assign]
                try:
                    pickler.dump(self._reached[name])
                except Exception:  # An object's own code may refuse in any way.
                    self._found |= Behaviour(state=f"uses `{name}`, whose state cannot be seen")
                found[name] = zlib.crc32(stream.getbuffer())
        return {name.strip(): digest for name, digest in found.items()}

    def _stand_in(self, value: Any) -> str | None:
        """Return a short text for what is not to be pickled, and examine the code that it has."""
        if type(value) in (str, int, float, bytes, tuple, list, dict):
            return None
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            every = 1 + value.nbytes // _LARGEST_DIGEST
            return f"{value.shape} {zlib.crc32(np.atleast_1d(value)[::every].tobytes())}"
        if isinstance(value, _GENERATORS):
            self._found |= Behaviour(is_random=True)
        elif isinstance(value, FunctionType | MethodType):
            self.add_callable(value)
        elif isinstance(value, type):
            for member in vars(value).values() if _is_users(value) else ():
                self._add_function(getattr(member, "__func__", member), None)
        elif inspect.isbuiltin(value):
            owner = getattr(value, "__self__", None)
            self._found |= Behaviour(is_random=isinstance(owner, _GENERATORS))
        elif not (isinstance(value, ModuleType) or self._examine_object(value)):
            return None
        return "code"

    def _examine_object(self, value: Any) -> bool:
        """Return whether it is one of TensorFlow's or Keras's, whose state is in variables."""
        for name in ("__call__", "call", "update_state", "__iter__", "__next__"):
            method = getattr(type(value), name, None)
            if isinstance(method, FunctionType) and _is_users(method):
                self._add_function(method, value)
        if inner := getattr(value, "__dict__", {}).get("__wrapped__"):
            self.add_callable(inner)
            return True
        is_frameworks = any(map(_is_the_frameworks, type(value).__mro__))
        if is_frameworks and not self._for_tracing and hasattr(value, "trainable"):
            self._found |= Behaviour(changing="uses a variable or a layer")
        if is_frameworks:
            for each in (getattr(value, "__dict__", {}).get(name) for name in ("function", "fn")):
                if callable(each):  # as in a Lambda layer, or a loss that wraps a function
                    self.add_callable(each)
        self._found |= Behaviour(is_random=self._is_random(type(value).__name__, value))
        return is_frameworks


def _is_the_frameworks(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(module or type(value).__module__).partition(".")[0] in _FRAMEWORKS


def _is_users(value: Any) -> bool:
    """Whether it is a module, a class or a function of the user's, or an object of such a class."""
    has_a_file = isinstance(value, ModuleType | type | FunctionType)
    with suppress(TypeError, OSError):
        return source.is_editable(inspect.getfile(value if has_a_file else type(value)))
    return False
