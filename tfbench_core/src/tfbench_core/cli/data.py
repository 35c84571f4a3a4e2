"""`tfbench data`"""

import click


@click.group("data")
def command() -> None:
    """Make ImageNet-format TFRecords."""
