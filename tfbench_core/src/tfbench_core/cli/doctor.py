"""`tfbench doctor`"""

from __future__ import annotations

import platform
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from importlib.metadata import version
from typing import Any

import click

from tfbench_core.catalog.installed import Catalog
from tfbench_core.cli import output, tables
from tfbench_core.cli.options import (
    data_dir_option,
    json_option,
    options_from,
    python_option,
    tpu_option,
)
from tfbench_core.cli.progress import Display
from tfbench_core.contract import limits
from tfbench_core.contract.errors import BenchmarkError, UsageError
from tfbench_core.experiments.verify import run
from tfbench_core.planning import machine, requirements
from tfbench_core.planning.options import RunOptions, interpreter
from tfbench_core.planning.plan import make_plan
from tfbench_core.results import exits
from tfbench_core.settings import backends


@click.command("doctor")
@click.option(
    "--verify",
    is_flag=True,
    help="Also check the switches, turns and isolation here. It takes a few minutes.",
)
@tpu_option
@python_option
@data_dir_option
@json_option
def command(
    verify: bool, tpu: str | None, python: str | None, data_dir: str | None, as_json: bool
) -> None:
    """Check the back ends, devices, plugins and data: what can run here?"""
    from tfbench_core.planning import environment

    options = options_from(data_dir=data_dir, tpu=tpu, python=python and interpreter(python))
    catalog = Catalog()
    problems = list(catalog.warnings)
    probed: dict[str, Any] = {"tensorflow": None, "keras": None, "gpus": None}
    host = machine.Machine()
    try:
        probed = machine.probe(options.python, (), backends.DEFAULT)
        host = machine.inspect({}, options.python)
    except BenchmarkError as error:
        problems.append(str(error))
    others = _other_backends(options.python)
    if other := next(filter(others.get, others), None):
        probed["keras"] = probed["keras"] or machine.probe(options.python, (), other)["keras"]
    counts, missing = _survey(catalog, options, host)
    found = {
        "tfbench": version("tfbench-core"),
        "os": platform.platform(),
        "python": platform.python_version(),
        **probed,
        **others,
        "driver_gpus": list(machine.driver().gpus),
        "driver": machine.driver().version,
        "tpu": options.tpu,
        **environment.cpu(),
        "memory_limit": limits.memory_limit(),
        "plugins": [plugin.name for plugin in catalog.plugins.working()],
        "scenarios": counts,
    }
    problems += filter(None, [backends.untested(probed["tensorflow"])])
    problems += requirements.problems(options.python)
    installed = [name for name in backends.BACKENDS if found[name]]
    hosts = {name: machine.inspect({}, options.python, backend=name) for name in installed}
    problems += filter(None, (each.warning for each in hosts.values()))
    rows = run.verify(catalog, options, hosts, Display()) if verify else []
    if as_json:
        checks = {"checks": rows} if verify else {}
        output.print_json({**found, "missing": missing, "problems": problems, **checks})
    else:
        scenarios = ", ".join(f"{count} {how}" for how, count in counts.items())
        tables.print_pairs("this machine", {**found, "scenarios": scenarios})
        for line in () if verify else missing:
            output.say(f"Some scenarios are skipped: {line}")
        output.warn(*problems)
        _print_checks(rows)
    failed = not installed or any(row.status == "FAIL" for row in rows)
    sys.exit(exits.FAILED if failed else exits.FINE)


def _other_backends(python: str | None) -> dict[str, str | None]:
    """The version of each that loads."""
    found: dict[str, str | None] = dict.fromkeys(list(backends.BACKENDS)[1:])
    for name in found:
        with suppress(BenchmarkError):
            found[name] = machine.probe(python, (), name)[name]
    return found


def _print_checks(rows: Sequence[run.CheckOutcome]) -> None:
    if rows:
        output.say()
        output.print_table(("check", "result", "seen"), [astuple(row) for row in rows])
        counts = Counter(row.status for row in rows)
        output.say(
            f"\n{counts['pass']} passed, {counts['FAIL']} failed, {counts['skipped']} skipped."
        )


def _survey(
    catalog: Catalog, options: RunOptions, host: machine.Machine
) -> tuple[dict[str, int], list[str]]:
    """How many scenarios run in each way, and the reasons why some do not."""
    counts: Counter[str] = Counter()
    reasons = []
    for entry in catalog.entries:
        try:
            plan = make_plan(catalog, entry, options, host)
            counts[plan.availability] += 1
            reasons.append(plan.refusal if plan.needs_data else None)
        except UsageError as error:
            counts["cannot run"] += 1
            reasons.append(str(error))
    return dict(counts), [reason for reason in dict.fromkeys(reasons) if reason]
