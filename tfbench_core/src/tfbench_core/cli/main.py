"""The `tfbench` program: finds the command, and turns failures into messages and exit codes."""

from __future__ import annotations

import io
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from tfbench_core.contract.errors import BenchmarkError, UsageError, did_you_mean
from tfbench_core.results import exits
from tfbench_core.results.text import printable

SCRIPT_ARGS = "tfbench.args"
# Each is a module here with a `command`, imported only when it is wanted.
COMMANDS = (
    "list",
    "show",
    "run",
    "compare",
    "ab",
    "bisect",
    "track",
    "sweep",
    "tune",
    "diagnose",
    "latency",
    "report",
    "data",
    "plugins",
    "doctor",
    "install",
    "completion",
)


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, COMMANDS)}")
        command: click.Command = import_module(f"tfbench_core.cli.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, command, _take_script_args(ctx, command, rest) if command else rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:
            _stop("Interrupted.", exits.INTERRUPTED)
        except click.ClickException as error:
            error.show(shown := io.StringIO())
            _stop(shown.getvalue().rstrip(), error.exit_code)
        except UsageError as error:
            _stop(f"Error: {error}", exits.USAGE)
        except (BenchmarkError, OSError) as error:
            _stop(f"Error: {error}", exits.FAILED)
        except (click.exceptions.Exit, click.Abort):
            raise
        except Exception:  # Python's own exit code, 1, would report a regression.
            _stop(
                f"{traceback.format_exc()}Error: This is a bug in tfbench. Please report it.",
                exits.FAILED,
            )


def _take_script_args(ctx: click.Context, command: click.Command, args: list[str]) -> list[str]:
    """Move what follows `FILE ... --` into `ctx.meta`. Any other `--` only ends the options.

    `-m NAME` becomes one selector, as the Python API takes it.
    """
    if not ({"--", "-m"} & {*args} and any(each.name == "script" for each in command.params)):
        return args
    from tfbench_core.catalog.sources import module, table

    at = args.index("--") if "--" in args else len(args)
    ours, modules = args[:at], []
    while module.FLAG in ours:
        place = ours.index(module.FLAG)
        modules.append(" ".join(ours[place : place + 2]))
        del ours[place : place + 2]
    if not (modules or any(map(table.split, ours))):
        return args
    ctx.meta[SCRIPT_ARGS] = tuple(args[at + 1 :])
    return [*ours, "--", *modules]


def _stop(message: str, code: int) -> None:
    with suppress(OSError):
        click.echo(printable(message.expandtabs()), err=True)
    sys.exit(code)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tfbench-core", prog_name="tfbench")
def program() -> None:
    """Benchmarks for TensorFlow and Keras, with numbers that can be trusted.

    \b
    tfbench list                   the families of scenarios
    tfbench run resnet50:1_gpu     one scenario, scaled down if it must be
    tfbench run train.py           your own training script, unchanged
    """


def _interrupt(*_: object) -> None:
    # One interruption is enough: a second must not cut short the saving of results.
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Pipe(io.FileIO):
    """Drops what nobody reads, so that the command goes on to its own exit code."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def _survive_closed_pipes() -> None:
    """A reader may leave early, as in `tfbench list | head`."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        with suppress(AttributeError, OSError):  # It is closed, or not a file.
            raw = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(raw, stream.encoding, errors="replace", line_buffering=True)
            setattr(sys, name, text)


def main() -> None:
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, _interrupt)
    _survive_closed_pipes()
    program(prog_name="tfbench")
