"""List what the user's file defines by importing it in a separate process."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from tfbench_core.catalog.sources import importable
from tfbench_core.catalog.sources.invocation import Invocation
from tfbench_core.catalog.sources.syntax import ParsedFile
from tfbench_core.contract.errors import UsageError
from tfbench_core.isolation import trackers
from tfbench_core.isolation.layout import Layout
from tfbench_core.isolation.processes import Process
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.results.logs import Log
from tfbench_core.results.quoting import QuotingError, quote
from tfbench_core.results.redaction import Redactor

TIMEOUT_SECONDS = 300.0


def ask(source: ParsedFile, invocation: Invocation, question: str, **details: Any) -> Any:
    """Return what the function named `question` in `loaders.listing` returns for this file."""
    redact = Redactor(invocation.env)
    protection = invocation.protection.chosen(str(source.path.parent))
    with ExitStack() as stack:
        env = stack.enter_context(importable.environment(invocation.env, invocation.python))
        folder = stack.enter_context(Scratch())
        layout = Layout(cwd=os.getcwd(), project=[*source.python_path], own=[str(folder)])
        words = [*invocation.env.values(), *env.get("PYTHONPATH", "").split(os.pathsep)]
        view = stack.enter_context(protection.view(layout, [*words, invocation.python or ""]))
        log = stack.enter_context(closing(Log(folder / "log", redact)))
        exchange, own = Path(folder, "exchange.json"), view.own_path(str(folder))
        found = source.arguments | {"path": view.path(str(source.path))}
        asked = {"question": question, "source": found, "details": details}
        exchange.write_text(json.dumps(asked), encoding="utf-8")
        env = importable.with_folders(env, map(view.path, source.python_path))
        python = invocation.python or sys.executable
        process = view.start(
            [python, "-P", "-m", "tfbench_core.loaders.listing", f"{own}/{exchange.name}"],
            trackers.switched_off(env, invocation.env, own),
            (),
            stdin=subprocess.DEVNULL,
            stdout=log.descriptor,
            stderr=log.descriptor,
        )
        code = _wait(process, source)
        reply = json.loads(exchange.read_text(encoding="utf-8"))
        if "answer" in reply:
            return reply["answer"]
        problem = reply.get("problem") or f"it ended with code {code}.{quote(f' {log.tail()}')}"
        problem = redact.text(view.real(problem)).strip()
        if refused := view.refused(problem):
            problem = f"It may not change {refused[0]}. Move that work into a function. {problem}"
    raise QuotingError(f"Cannot list {source.path}: {problem}")


def _wait(process: Process, source: ParsedFile) -> int:
    try:
        return process.wait(TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise UsageError(
            f"Importing {source.path} took over {TIMEOUT_SECONDS:g} s. Move its work into "
            'functions, or under `if __name__ == "__main__":`.'
        ) from None
    finally:
        with suppress(OSError):  # also kill any process that the file started
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
