"""`tfbench install`"""

from __future__ import annotations

import click

from tfbench_core.cli import output
from tfbench_core.cli.options import options_from, python_option
from tfbench_core.planning import installing
from tfbench_core.planning.options import interpreter


@click.command("install")
@click.argument("extras", nargs=-1, required=True, metavar="EXTRA...")
@python_option
def command(extras: tuple[str, ...], python: str | None) -> None:
    """Add extras, such as jax or litert, without changing your framework."""
    options = options_from(python=None if python is None else interpreter(python))
    try:
        sentences = installing.install(extras, options.python)
    except KeyboardInterrupt:
        output.warn("A package may be half installed. Run the same command again to finish.")
        raise
    for sentence in sentences:
        output.say(sentence)
