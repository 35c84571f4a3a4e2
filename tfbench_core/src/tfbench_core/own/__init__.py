"""Selectors that name the user's own code instead of a registered scenario."""

from __future__ import annotations

from tfbench_core.catalog import Entry


def resolve(selector: str) -> list[Entry]:
    """The entries for a selector, or [] when it names nothing of the user's."""
    return []
