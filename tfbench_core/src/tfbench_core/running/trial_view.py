"""Set up a trial's private view of the files, and afterwards keep the caches that it built."""

from __future__ import annotations

import json
import os
import shlex
import time
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tfbench_core.contract.protocol import Request
from tfbench_core.isolation import downloads
from tfbench_core.isolation.layout import Layout
from tfbench_core.isolation.reuse import Written
from tfbench_core.isolation.views import View
from tfbench_core.planning.plan import Plan
from tfbench_core.running import path_locks
from tfbench_core.running.launch import Launch

_FAILURES_A_CACHE_MAY_CAUSE = ("error", "crashed")


@contextmanager
def opened(launch: Launch, env: Mapping[str, str], events: Path) -> Iterator[View]:
    """Yield the view for one worker, which must have exited when the block ends."""
    plan, request, caches = launch.plan, launch.request, launch.plan.options.caches
    cwd = str(plan.options.cwd or Path.cwd())
    is_one_process = plan.scenario.workers == 1 and not plan.place
    hidden = sorted(caches.hidden | set(launch.without or ()))
    key = _cache_key(plan, hidden)
    entry = plan.entry
    project = [str(entry.code.folder), *entry.python_path, cwd] if entry.code else [cwd]
    layout = Layout(
        cwd=cwd,
        project=project if plan.runs_users_code else [],
        writable=[*map(str, path_locks.written(plan).values()), *downloads.compiled_kernels(env)],
        own=[os.path.dirname(request.folder), str(events), *filter(None, [request.handover])],
        hidden=hidden,
        copied=dict(plan.options.edited),
        linked=caches.supply(key) if is_one_process else {},
        offline=launch.without is not None,
        shares_memory=not is_one_process,
    )
    words = [
        *shlex.split(_arguments(plan)),
        *plan.options.env.values(),
        *env.get("PYTHONPATH", "").split(os.pathsep),
        *filter(None, [plan.data_dir, plan.options.python]),
    ]
    with plan.protection.view(layout, words) as view:
        began = time.time()
        yield view
        if is_one_process and view.way != "none":
            _update_caches(launch, view, key, began, env)


def as_seen_in(view: View, request: Request, launch: Launch) -> Request:
    """Return the request with each path translated into the worker's view."""

    def translated(path: str | None) -> str | None:
        return path and view.path(path)

    code, plan, scenario = request.code, request.plan, request.scenario
    owner = code.owner
    if owner.arguments:
        keys = ("path", "root_data_dir") & owner.arguments.keys()
        paths = {key: translated(owner.arguments[key]) for key in keys}
        owner = replace(owner, arguments=owner.arguments | paths)
    if words := shlex.split(_arguments(launch.plan)):
        arguments = shlex.join(map(view.argument, words, ["", *words]))
        scenario = replace(scenario, options={**scenario.options, "args": arguments})
    return replace(
        request,
        code=replace(
            code, owner=owner, path=translated(code.path), model_file=translated(code.model_file)
        ),
        plan=replace(
            plan, data_path=translated(plan.data_path), data_dir=translated(plan.data_dir)
        ),
        scenario=scenario,
        folder=view.own_path(request.folder),
        handover=request.handover and view.own_path(request.handover),
        project=list(map(view.path, view.layout.project)),
        missing=[path for path in launch.without or () if not view.is_private(path)],
    )


def _arguments(plan: Plan) -> str:
    return str(plan.scenario.options.get("args") or "") if plan.entry.is_script else ""


def _cache_key(plan: Plan, hidden: list[str]) -> Hashable:
    """Return a key of all that may affect preprocessing. A script sees few of the settings."""
    s, options = plan.scenario, plan.options
    settings = [s.options, s.precision, s.backend] if plan.entry.is_script else s.settings
    facts = (plan.entry.owner.arguments, settings, dict(options.env), options.python, plan.data_dir)
    return plan.id, options.checkout, *hidden, json.dumps(facts, sort_keys=True, default=str)


def _update_caches(
    launch: Launch, view: View, key: Hashable, began: float, env: Mapping[str, str]
) -> None:
    outcome, caches = launch.outcome, launch.plan.options.caches

    def real(path: str) -> str:
        return os.path.realpath(view.real(path))

    written = outcome.set_up and Written(view, outcome.set_up, began)
    if view.layout.linked and outcome.status in _FAILURES_A_CACHE_MAY_CAUSE:
        caches.give_up(key)
        outcome.must_repeat = True
    elif view.layout.linked and written:
        outcome.must_repeat |= not caches.confirm(key, written)
        # A real job would not find these files, so they are not part of the run's identity.
        inputs = outcome.environment.get("inputs", {})
        for name in [n for n in inputs if real(f"{view.layout.cwd}/{n}") in view.layout.linked]:
            del inputs[name]
    if not (written and outcome.set_up):
        return
    outcome.built = list(written.finished)
    if launch.plan.options.checkout is None and launch.without is None:
        downloads.add(written, outcome.set_up.downloads, downloads.folders(env), view.real)
    caches.keep(key, written, outcome.set_up, view, real)
