"""Find a trial's runtime, and put its failures into words."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

from tfbench_core.contract.errors import BenchmarkError, CannotServe, NotInstalled
from tfbench_core.contract.hooks import new_manager
from tfbench_core.contract.protocol import Request
from tfbench_core.contract.runtime import Runtime
from tfbench_core.results.quoting import in_full, quote, shortened
from tfbench_core.worker import backend, failures

_MOST_CHARACTERS = 600


def runtime(request: Request) -> Runtime:
    assert request.code.runtime_owner
    manager = new_manager()
    manager.register(request.code.runtime_owner.load())
    (answer,) = manager.hook.register_runtimes()
    offered: Sequence[Runtime] = [answer] if isinstance(answer, Runtime) else answer
    return next(each for each in offered if each.name == request.scenario.runtime)


def require(runtime: Runtime, modules: Sequence[str], *, load: bool = True) -> None:
    """Fail if a package is missing. Without `load`, it is looked for but not imported."""
    for module in modules:
        package = module.partition(".")[0]
        try:
            why = "" if (import_module(module) if load else find_spec(package)) else "is missing"
        except ImportError as error:
            why = "is missing" if error.name == package else f"cannot be imported ({quote(error)})"
        if why:
            raise NotInstalled(
                f"{runtime.name} is not installed: {package} {why} in {sys.executable}. "
                f"{runtime.how_to_install}".strip()
            )


@contextmanager
def failing_as(what: str, fix: str = "") -> Iterator[None]:
    """Shorten a converter's error, which runs to pages. Its traceback is in the log."""
    try:
        yield
    except Exception as error:
        failed = backend.explain(error)
        if failed.status != "error":
            raise
        cause = " ".join(failed.message.replace(in_full(failures.frames(error)), "").split())
        cause = shortened(cause, _MOST_CHARACTERS)
        fix = "" if isinstance(error, BenchmarkError) else fix
        raise CannotServe(f"{what}. {cause.rstrip('.')}. {fix}".strip()) from error
