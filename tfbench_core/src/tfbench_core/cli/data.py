"""`tfbench data`"""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich import filesize, progress

from tfbench_core.cli import output
from tfbench_core.cli.options import fraction, json_option
from tfbench_core.contract.errors import UsageError
from tfbench_core.results.text import listed

if TYPE_CHECKING:
    from tfbench_core.imagenet.records.writer import Split

_SECONDS_BETWEEN_LINES = 10
_MOST_CLASSES = 20


@click.group("data")
def command() -> None:
    """Make ImageNet-format TFRecords."""


def _local(ctx: click.Context, param: click.Parameter, value: str) -> Path:
    if "://" in value:
        raise UsageError(f"{value} is not a local folder. Work locally, then copy the records.")
    return Path(os.path.expanduser(value))


@command.command()
@click.argument("folder", metavar="DIR", callback=_local)
@click.option(
    "--train", type=click.IntRange(1), default=512, show_default=True, help="Training images."
)
@click.option(
    "--validation", type=click.IntRange(0), default=100, show_default=True, help="Held-out images."
)
@click.option(
    "--classes", type=click.IntRange(1), default=10, show_default=True, help="Different labels."
)
@json_option
def sample(folder: Path, train: int, validation: int, classes: int, as_json: bool) -> None:
    """Generate JPEG records of ImageNet-like size in DIR."""
    from tfbench_core.imagenet.records import sample

    with _progress(train + validation) as advance:
        splits = sample.write(
            folder, train=train, validation=validation, classes=classes, advance=advance
        )
    _summarise(folder, splits, classes, as_json)


@command.command()
@click.argument("source", metavar="FOLDER", callback=_local)
@click.argument("folder", metavar="DIR", callback=_local)
@click.option(
    "--holdout",
    type=fraction,
    help="Share of the images kept for validation, if FOLDER has no val/.  [default: 10%]",
)
@click.option(
    "--flat", is_flag=True, help="FOLDER's own folders are the classes, whatever they hold."
)
@json_option
def convert(source: Path, folder: Path, holdout: float | None, flat: bool, as_json: bool) -> None:
    """Write the images in FOLDER as records in DIR.

    FOLDER holds a folder per class, with or without train/ and val/ above them.
    """
    from tfbench_core.imagenet.records import convert, photos, writer

    writer.check_destination(folder)
    skipped: list[dict[str, str]] = []

    def skip(path: str, reason: str) -> None:
        skipped.append({"path": photos.printable(path), "reason": reason})
        output.warn(f"Skipped {photos.printable(path)}: {reason}.")

    found = photos.scan(source, skip, flat=flat)
    print_line = output.note if as_json else output.say
    print_line(f"Classes: {listed(found.classes, _MOST_CLASSES)}")
    with _progress(len(found.photos)) as advance:
        splits, notes = convert.write(found, folder, holdout=holdout, skip=skip, advance=advance)
    for note in notes:
        output.note(note)
    if skipped:
        output.note(f"Skipped in all: {len(skipped):,}, each named above.")
    _summarise(
        folder,
        splits,
        len(found.classes),
        as_json,
        class_names=found.classes,
        skipped=skipped,
        notes=notes,
    )


@contextmanager
def _progress(total: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a line now and then elsewhere."""
    if output.err.is_interactive:
        columns = (
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("images, left"),
            progress.TimeRemainingColumn(),
        )
        with progress.Progress(*columns, console=output.err, transient=True) as bar:
            task = bar.add_task("", total=total)
            yield lambda: bar.advance(task)
        return
    done, shown = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, shown
        done += 1
        if time.monotonic() - shown >= _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            output.note(f"{done}/{total} images")

    yield advance


def _summarise(
    folder: Path, splits: Mapping[str, Split], classes: int, as_json: bool, **more: Any
) -> None:
    if as_json:
        counts = {name: asdict(split) for name, split in splits.items()}
        output.print_json({"path": str(folder.absolute()), "classes": classes, **counts, **more})
        return
    output.say(f"Wrote {classes} {'class' if classes == 1 else 'classes'} to {folder}")
    output.print_table(
        ["Split", "Images", "Shards", "Size"],
        [
            [name, f"{split.examples:,}", str(split.shards), filesize.decimal(split.bytes)]
            for name, split in splits.items()
        ],
        right=["Images", "Shards", "Size"],
    )
    output.say(f"Use them with --data-dir {shlex.quote(str(folder))}")
