"""The variables of a worker or a fork server, and the reaper that ends all who inherit them."""

from __future__ import annotations

import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from tfbench_core.catalog.sources import importable
from tfbench_core.contract.forking import MARK
from tfbench_core.planning.plan import Plan
from tfbench_core.running import reaper
from tfbench_core.settings import backends

END_SECONDS = 30


def command(plan: Plan, request: int, last: str) -> list[str]:
    """Return the command of a worker that reads its request from this descriptor."""
    python = plan.options.python or sys.executable
    return [python, "-P", "-m", "tfbench_core.worker", f"/dev/fd/{request}", last]


def variables(plan: Plan) -> AbstractContextManager[dict[str, str]]:
    packages = {ref.package for ref in plan.plugins}
    if plan.scenario.backend != backends.DEFAULT:  # only TensorFlow installs wrapt itself
        packages.add("wrapt")
    given = {**plan.options.env, "PYTHONUNBUFFERED": "1"}
    return importable.environment(given, plan.options.python, packages)


@contextmanager
def reaping(env: dict[str, str]) -> Iterator[Callable[[int], object]]:
    """Mark `env`, and kill all that inherit it when the block ends, or when this process does.

    It yields a function that takes the id of a process group, which is then killed too.
    """
    mark = secrets.token_hex(16)
    env[MARK] = f"{env.get(MARK, '')} {mark}".strip()
    process = subprocess.Popen(
        [sys.executable, "-P", reaper.__file__, MARK, mark],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )
    groups = process.stdin
    assert groups is not None
    try:
        yield lambda group: groups.write(b"%d\n" % group)
    finally:
        with suppress(subprocess.TimeoutExpired, OSError):
            process.communicate(timeout=END_SECONDS)
