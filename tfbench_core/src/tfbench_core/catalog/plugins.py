"""Find plugins and call them in the parent, where a broken one causes only a warning."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.metadata import Distribution, entry_points
from typing import Any, TypeVar

import pluggy

from tfbench_core.contract.errors import BenchmarkError, UsageError, did_you_mean
from tfbench_core.contract.hooks import new_manager, register
from tfbench_core.contract.protocol import PluginRef
from tfbench_core.contract.result import Result
from tfbench_core.settings import variables

GROUP = "tfbench"
DISABLE_VARIABLE = "TFBENCH_DISABLE_PLUGINS"
_OURS = {f"tfbench-{name}" for name in ("core", "resnet", "mobilenet", "revnet", "micro")}

T = TypeVar("T")


@dataclass
class Plugin:
    """An installed plugin. `state` is `ok`, `disabled` or `broken`."""

    ref: PluginRef
    distribution: str | None = None
    version: str | None = None
    state: str = "ok"
    hooks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    report_failed: bool = False
    manager: pluggy.PluginManager = field(default_factory=new_manager, repr=False)

    @property
    def name(self) -> str:
        return self.ref.name

    def complain(self, problem: str) -> str:
        """Note a problem, and return the warning that names the plugin and the fix."""
        self.problems.append(problem)
        removal = f"`pip uninstall {self.distribution}`, or " if self.distribution else ""
        return (
            f"Plugin {self.name!r} {problem}. Fix it (see `tfbench plugins check {self.name}`), "
            f"{removal}set {DISABLE_VARIABLE}={self.name}."
        )


class Plugins:
    """All installed plugins, or `only` these. Each has its own manager, to keep failures apart."""

    def __init__(self, only: Iterable[Plugin] | None = None) -> None:
        self.all: list[Plugin] = list(only or ())
        self.warnings: list[str] = []
        if only is None:
            self._discover()

    def _discover(self) -> None:
        disabled = set((variables.read(DISABLE_VARIABLE) or "").replace(",", " ").split())
        # Our own come first, so that a third party cannot take over a released scenario id.
        points = sorted(entry_points(group=GROUP), key=lambda p: (not _is_ours(p.dist), p.name))
        for point in points:
            plugin = Plugin(PluginRef(point.name, point.value))
            if point.dist is not None:
                plugin.distribution, plugin.version = point.dist.name, point.dist.version
            self.all.append(plugin)
            if disabled & {plugin.name, plugin.distribution, point.module.partition(".")[0]}:
                plugin.state = "disabled"
                continue
            with self._guard(plugin, "failed to load"):
                plugin.hooks = register(plugin.manager, plugin.ref.load(), plugin.name)

    @contextmanager
    def _guard(self, plugin: Plugin, failure: str) -> Iterator[None]:
        try:
            with redirect_stdout(sys.stderr), _without_tensorflow():
                yield
        except (Exception, SystemExit) as error:
            plugin.state = "broken"
            self.warnings.append(plugin.complain(f"{failure}: {_explain(error)}"))

    def collect(self, hook: str, kind: type[T]) -> Iterator[tuple[Plugin, T]]:
        """Yield what each plugin's `register_*` hook returns, with the plugin."""
        for plugin in self.working(hook):
            offered: list[T] = []
            with self._guard(plugin, f"failed in {hook}"):
                answers = getattr(plugin.manager.hook, hook)()
                items = [i for a in answers for i in ([a] if isinstance(a, kind) else a)]
                if not all(isinstance(item, kind) for item in items):
                    raise BenchmarkError(f"it must return a list of {kind.__name__} objects")
                offered = items
            yield from ((plugin, item) for item in offered)

    def report(self, result: Result) -> list[str]:
        """Pass a result to every `report` hook, and return a warning for each first failure."""
        warnings = []
        for plugin in self.working("report"):
            try:
                with redirect_stdout(sys.stderr):
                    plugin.manager.hook.report(result=deepcopy(result))
            except (Exception, SystemExit) as error:
                if not plugin.report_failed:
                    plugin.report_failed = True
                    warnings.append(plugin.complain(f"failed in report: {_explain(error)}"))
        return warnings

    def working(self, hook: str | None = None) -> list[Plugin]:
        return [p for p in self.all if p.state == "ok" and (hook is None or hook in p.hooks)]

    def named(self, name: str) -> Plugin:
        working = {plugin.name: plugin for plugin in self.working()}
        if name not in working:
            raise UsageError(
                f"No working plugin is named {name!r}.{did_you_mean(name, working)} "
                "`tfbench plugins` lists them."
            )
        return working[name]


def _is_ours(dist: Distribution | None) -> bool:
    return dist is not None and dist.name in _OURS


def _explain(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it called exit({error.code!r})"
    text = " ".join(str(error).split()).rstrip(".")
    ours = isinstance(error, BenchmarkError | _TensorFlowImported)
    return text if ours else f"{type(error).__name__}: {text}"


class _TensorFlowImported(ImportError):
    pass


class _TensorFlowBlocker:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name in ("tensorflow", "keras", "tf_keras"):
            raise _TensorFlowImported(
                f"it imports {name} while being listed, which would cost every command seconds. "
                "Move the TensorFlow import inside build_model or make_dataset"
            )


@contextmanager
def _without_tensorflow() -> Iterator[None]:
    finder = _TensorFlowBlocker()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
