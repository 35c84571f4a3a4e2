"""`tfbench plugins`"""

from __future__ import annotations

from typing import Any

import click

from tfbench_core.catalog import Catalog
from tfbench_core.cli import output
from tfbench_core.cli.options import json_option, open_catalog


@click.group("plugins", invoke_without_command=True)
@json_option
@click.pass_context
def command(ctx: click.Context, as_json: bool) -> None:
    """List the installed plugins and their errors."""
    if ctx.invoked_subcommand:
        return
    found = describe(open_catalog())
    if as_json:
        output.print_json(found)
        return
    rows = [
        (p["name"], p["version"] or "", p["state"], "\n".join(p["problems"] or p["families"]))
        for p in found
    ]
    output.print_table(("plugin", "version", "state", "families or problems"), rows)


def describe(catalog: Catalog) -> list[dict[str, Any]]:
    return [
        {
            "name": plugin.name,
            "distribution": plugin.distribution,
            "version": plugin.version,
            "state": plugin.state,
            "hooks": plugin.hooks,
            "families": [n for n, e in catalog.families.items() if e[0].owner is plugin.ref],
            "problems": plugin.problems,
        }
        for plugin in catalog.plugins.all
    ]
