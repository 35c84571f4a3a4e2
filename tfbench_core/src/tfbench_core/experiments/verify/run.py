"""Run each check's trial through the ordinary engine, and judge it."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from tfbench_core.catalog.entries import entries_of
from tfbench_core.catalog.installed import Catalog
from tfbench_core.contract.errors import BenchmarkError, UsageError
from tfbench_core.contract.family import Family
from tfbench_core.contract.protocol import PluginRef
from tfbench_core.contract.scenario import Scenario
from tfbench_core.experiments.verify.checks import Check, Observed, Settings, Unverifiable, checks
from tfbench_core.experiments.verify.comparisons import Comparisons, Outcome
from tfbench_core.isolation.scratch import Scratch
from tfbench_core.planning.machine import Machine
from tfbench_core.planning.options import RunOptions
from tfbench_core.planning.plan import make_plan
from tfbench_core.running import forks, runner
from tfbench_core.running.observer import Observer
from tfbench_core.running.rounds import Rounds
from tfbench_core.settings.backends import BACKENDS, DEFAULT

_TIMEOUT = 300.0
_SCENARIO = Scenario(name="tiny", workload="train", steps=12, options={"targets": 1.0})
_FAMILY = Family(name="verify", scenarios=[_SCENARIO], workloads=["clock"])
(_ENTRY,) = entries_of(_FAMILY, PluginRef("verify", "tfbench_core.workloads.verification"))


@dataclass(frozen=True)
class CheckOutcome:
    check: str
    status: Literal["pass", "FAIL", "skipped"]
    seen: str


def verify(
    catalog: Catalog, options: RunOptions, hosts: Mapping[str, Machine], observer: Observer
) -> list[CheckOutcome]:
    """`hosts` has the machine as each installed back end sees it."""
    options = replace(options, exact=False, profile=True, count_flops=None, timeout=_TIMEOUT)
    rows = []
    for backend, host in hosts.items():
        with forks.available(observer.note), Scratch() as folder:
            found = _switches(catalog, options, host) if backend == DEFAULT else {}
            device = "gpu" if host.gpus else "cpu"
            own = Comparisons(catalog, options, folder, backend, device).checks()
            found |= {f"{name}, on {BACKENDS[backend].title}": each for name, each in own.items()}
            rows += [_judged(name, check, observer) for name, check in found.items()]
    return rows


def _judged(name: str, check: Callable[[], Outcome], observer: Observer) -> CheckOutcome:
    try:
        passed, seen = check()
    except Unverifiable as why:
        return CheckOutcome(name, "skipped", str(why))
    except BenchmarkError as error:
        passed, seen = False, str(error)
    observer.note(f"{name}: {'pass' if passed else 'FAIL'}")
    return CheckOutcome(name, "pass" if passed else "FAIL", seen)


def _switches(
    catalog: Catalog, options: RunOptions, host: Machine
) -> dict[str, Callable[[], Outcome]]:
    """Return the checks of TensorFlow's settings, by name."""
    device = "tpu" if options.tpu else "gpu" if host.gpus else "cpu"
    done: dict[str, Observed] = {}

    def trials(settings: Settings) -> Observed:
        with tempfile.TemporaryDirectory() as folder:
            given = replace(options, set={"device": device, **settings}, output=Path(folder))
            try:
                plan = make_plan(catalog, _ENTRY, given, host)
            except UsageError as error:
                raise Unverifiable(
                    str(error).removeprefix(f"{_ENTRY.id}: ").partition(". ")[0]
                ) from None
            if plan.needs:
                raise Unverifiable(plan.needs[0])
            if (key := repr(plan.scenario)) not in done:
                (job,) = runner.make_jobs([plan], catalog.plugins, Observer())
                try:
                    Rounds([plan]).run([job])
                finally:
                    job.release()
                files = job.trace.rglob("*.xplane.pb") if job.trace else ()
                result = job.so_far()
                result = replace(result, message=job.explanation or result.message)
                done[key] = Observed(result, b"".join(map(Path.read_bytes, files)))
        result = done[key].result
        if not result.measured:
            raise BenchmarkError(f"{result.status}: {(result.message or '').splitlines()[0]}")
        return done[key]

    def judge(check: Check) -> Outcome:
        return check.judge(trials(check.settings), trials)

    return {check.name: partial(judge, check) for check in checks(device, len(host.gpus))}
