"""Options and arguments that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, get_args

import click

from tfbench_core.analysis.verdicts import THRESHOLD, Method
from tfbench_core.catalog.installed import Catalog
from tfbench_core.catalog.sources.invocation import Invocation
from tfbench_core.cli import output
from tfbench_core.cli.main import SCRIPT_ARGS
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.result import HEADLINE
from tfbench_core.contract.setting import parse_number
from tfbench_core.isolation.protection import WAYS
from tfbench_core.planning.options import (
    DEFAULT_OUTPUT,
    PEER_TIMEOUT,
    STALL_TIMEOUT,
    RunOptions,
    interpreter,
    parse_seconds,
)
from tfbench_core.settings.overrides import split_pairs
from tfbench_core.settings.table import KINDS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def seconds(value: Any) -> float:
    """The type of an option. The help shows this function's name as its placeholder."""
    try:
        return parse_seconds(value)
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


def fraction(value: Any) -> float:
    with suppress(ValueError):
        if 0 <= (share := parse_number(str(value))) < 1:
            return share
    raise click.BadParameter(f"{value!r} is not a share below 100%, such as 5% or 0.05.")


def open_catalog() -> Catalog:
    """The catalogue, after a warning for each plugin that is broken."""
    catalog = Catalog()
    output.warn(*catalog.warnings)
    return catalog


def options_from(**flags: Any) -> RunOptions:
    """A flag that was not given is left to RunOptions, which reads the TFBENCH_ variables."""
    return RunOptions(**{name: value for name, value in flags.items() if value})


def invocation_for_listing(isolation: str | None) -> Invocation:
    options = RunOptions()
    return replace(options, isolation=isolation or options.isolation).invocation()


def complete_selector(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    catalog = Catalog()
    names = [entry.id for entry in catalog.entries] if ":" in typed else list(catalog.families)
    files = [str(file) for ending in ("py", "ipynb") for file in Path().glob(f"*.{ending}")]
    return [name for name in (*names, *files) if name.startswith(typed)]


def _complete_setting(ctx: click.Context, param: click.Parameter, typed: str) -> list[str]:
    key, equals, _ = typed.partition("=")
    if equals and key in KINDS:
        values = ("true", "false") if KINDS[key].type is bool else KINDS[key].choices
        return [pair for value in values if (pair := f"{key}={value}").startswith(typed)]
    return [f"{key}=" for key in KINDS if key.startswith(typed)]


def budget_option(default: float, purpose: str = "Stop adding pairs at this time.") -> Decorator:
    shown = f"{default / 3600:g}h" if default >= 3600 else f"{default / 60:g}m"
    return click.option(
        "--budget", type=seconds, default=default, help=f"{purpose}  [default: {shown}]"
    )


selector_argument = click.argument("selector", shell_complete=complete_selector)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
data_dir_option = click.option(
    "--data-dir", metavar="DIR", help="The dataset's folder or its parent [TFBENCH_DATA_DIR]."
)
tpu_option = click.option(
    "--tpu", metavar="NAME", help="A TPU name, local or grpc://... [BENCHMARK_TPU]."
)
python_option = click.option(
    "--python", metavar="PATH", help="The worker's interpreter [TFBENCH_PYTHON]."
)
isolation_option = click.option(
    "--isolation",
    type=click.Choice(WAYS),
    help="How your files are protected from your code [TFBENCH_ISOLATION].  [default: auto]",
)
method_option = click.option(
    "--method",
    type=click.Choice(get_args(Method)),
    help="Short turns, or whole trials.  [default: turns where they can work]",
)
metric_option = click.option(
    "--metric",
    default=HEADLINE,
    show_default=True,
    metavar="NAME",
    help="What to judge, such as step_time_p50 or peak_host_memory.",
)
threshold_option = click.option(
    "--threshold",
    type=fraction,
    default=THRESHOLD,
    help=f"The smallest change that matters.  [default: {THRESHOLD:.0%}]",
)

_RUN_OPTIONS: list[Decorator] = [
    click.option(
        "--set",
        multiple=True,
        metavar="KEY=VALUE",
        shell_complete=_complete_setting,
        help="Override a setting; `tfbench show` lists them.",
    ),
    click.option("--env", multiple=True, metavar="KEY=VALUE", help="A variable for the worker."),
    click.option("--script", is_flag=True, help="Run a file as a script, even with build_model."),
    isolation_option,
    click.option(
        "--allow-write",
        multiple=True,
        metavar="PATH",
        help="A place that trials may really change.",
    ),
    click.option("--quick", is_flag=True, help="Shrink to a smoke run."),
    click.option("--exact", is_flag=True, help="Refuse to scale down [TFBENCH_EXACT]."),
    data_dir_option,
    click.option(
        "--inputs", multiple=True, metavar="FILE.npz", help="One real request, for its latency."
    ),
    click.option(
        "--output",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help=f"Where results go.  [default: {DEFAULT_OUTPUT}]",
    ),
    click.option("--name", metavar="NAME", help="The series' name, in place of the scenario's."),
    click.option("--machine", metavar="LABEL", help="What reports call this machine."),
    click.option("--timeout", type=seconds, help="End a trial that takes longer."),
    click.option(
        "--stall-timeout",
        type=seconds,
        help=f"End a trial that makes no progress for this long.  [default: {STALL_TIMEOUT:g}]",
    ),
    click.option(
        "--peer-timeout",
        type=seconds,
        help=f"How long workers wait for each other.  [default: {PEER_TIMEOUT:g}]",
    ),
    tpu_option,
    python_option,
]


def run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags of every command that runs scenarios, and pass them as `options`.

    The command's own `--trials`, `--resume` and `--profile` end up there too.
    """

    @functools.wraps(command)
    def wrapper(**given: Any) -> Any:
        values = {each.name: given.pop(each.name, None) for each in fields(RunOptions)}
        values["args"] = click.get_current_context().meta.get(SCRIPT_ARGS)
        values["set"] = split_pairs(values["set"])
        values["env"] = split_pairs(values["env"], "--env")
        values["python"] = values["python"] and interpreter(values["python"])
        return command(options=options_from(**values), **given)

    decorated: Callable[..., Any] = wrapper
    for add in reversed(_RUN_OPTIONS):
        decorated = add(decorated)
    return decorated
