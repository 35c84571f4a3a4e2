"""Run a script or a notebook as `__main__`, with tfbench's patches in place."""

from __future__ import annotations

import builtins
import getpass
import shlex
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.events import EventWriter
from tfbench_core.contract.protocol import Request
from tfbench_core.contract.training_calls import TrainingCalls
from tfbench_core.scripts import import_hooks, notebook, seeding
from tfbench_core.scripts.job import instrumentation
from tfbench_core.scripts.job.sampler import Sampler
from tfbench_core.scripts.session import Session
from tfbench_core.settings.backends import BACKENDS
from tfbench_core.worker import backend, failures


class Script:
    """A script or a notebook. With `as_module`, it runs as under `python -m`."""

    def __init__(
        self, path: str, module: str, digest: str, training: dict[str, Any], as_module: bool = False
    ) -> None:
        self._path, self._module, self._as_module = Path(path), module, as_module
        instrumentation.probes.training = TrainingCalls(
            frozenset(training["functions"]), frozenset(training["not_keras"])
        )

    def run(self, request: Request, events: EventWriter) -> NoReturn:
        """TensorFlow is imported only when the script does that, so that its variables act."""
        main, package = ModuleType("__main__"), self._module.rpartition(".")[0]
        vars(main).update(__file__=str(self._path), __package__=package or None)
        self._workers_main = sys.modules["__main__"]  # The reference keeps that module alive.
        sys.modules["__main__"] = main
        sys.argv[:] = [str(self._path), *shlex.split(request.scenario.options["args"] or "")]
        book = (
            notebook.Notebook(self._path, main) if self._path.suffix.lower() == ".ipynb" else None
        )
        session = Session(request, events, book.skipped if book else lambda: ())
        try:
            if request.flags.seeds:
                seeding.seed_everything(request.scenario.seed)
            self._prepare(session, _checking(session) if request.flags.checks else _timing(session))
            if self._as_module:
                main.__spec__ = find_spec(self._module)  # which imports its packages first
            if book:
                book.run()
            else:
                exec(instrumentation.compiled(self._path.read_bytes(), str(self._path)), vars(main))
            session.script_ended(None)
        except SystemExit as stop:
            session.script_ended(stop)
        except BaseException as error:
            with session.ending_on_error():
                backend.require_chosen(session.request)
            session.fail(error)

    def _prepare(self, session: Session, install: Callable[[], None]) -> None:
        def before() -> None:
            session.inputs.pause()
            with session.ending_on_error():
                backend.require_chosen(session.request)
            backend.choose(session.request)  # --set beats a line at the top of the script.

        def after() -> None:
            with session.ending_on_error():
                install()
            session.inputs.resume()

        def ask(*_: Any, **__: Any) -> NoReturn:
            place = failures.users_frames(session.stack())
            session.fail(
                BenchmarkError(
                    f"{self._path.name} waits for input, and a trial has no keyboard. Take the "
                    f"answer from an argument, and give that after `--`.{place}"
                )
            )

        import_hooks.around_frameworks(before, after)
        import_hooks.instrument_users_modules()
        import_hooks.suppress_plot_windows()
        builtins.input = getpass.getpass = ask
        sys.breakpointhook = ask


def _timing(session: Session) -> Callable[[], None]:
    """Start the job's clock, and return what patches a framework once it has been imported."""
    sampler = Sampler(session)

    def install() -> None:
        with sampler.clock.aside():
            name = BACKENDS[session.request.scenario.backend].scripts
            import_module(f"tfbench_core.scripts.{name}").install(sampler)

    return install


def _checking(session: Session) -> Callable[[], None]:
    return lambda: import_module("tfbench_core.scripts.check.run").install(session)
