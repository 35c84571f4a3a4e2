"""An inference runtime, as a plugin offers it. docs/plugins.md has an example."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfbench_core.contract.arguments import accepted, required
from tfbench_core.contract.errors import BenchmarkError

DEFAULT_SIGNATURES = ("serve", "serving_default")
"""Keras exports one function under both names."""


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    """`run` answers one request: NumPy arrays by name in, and finished NumPy arrays by name out.

    `threads`, `provider` and `device` are those in use. `inputs` gives each input's shape, with
    None for an open size, and its dtype. It is needed only to time a file as it is.
    """

    run: Callable[[Mapping[str, Any]], Mapping[str, Any]]
    threads: int | None = None
    provider: str | None = None
    device: str = "cpu"
    version: str | None = None
    inputs: Mapping[str, tuple[Sequence[int | None], Any]] | None = None


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A format and what runs it. Like hooks, `export` and `load` declare only what they need.

    `export` writes `path`, which ends in `suffix`. It may ask for `model`, `function` (a
    tf.function from the inputs in order to the outputs by name), `signature` (named TensorSpecs),
    `saved_model` (a folder), `quantize` and `calibration` (requests).

    `load` runs in a fresh process, and may ask for `path`, `threads`, `device` and
    `signature_name`. With no `export` it runs beside the model, and may ask for what `export` may,
    `xla` and `eager`.

    `signatures` lists those of a file, so that each can be timed. It runs while scenarios are
    selected, so it must be quick, and import no framework.

    `needs` and `export_needs` are the modules that the two import, and `variables` are set before
    that. `settings` names those of tfbench's that act on this runtime, beyond those for all.
    """

    name: str
    load: Callable[..., LoadedModel]
    export: Callable[..., object] | None = None
    suffix: str = ""
    signatures: Callable[[Path], Sequence[str]] | None = None
    quantize: Sequence[str] = ()
    settings: Sequence[str] = ()
    needs: Sequence[str] = ()
    export_needs: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    how_to_install: str = ""


def call(function: Callable[..., Any], offers: Mapping[str, Callable[[], Any]]) -> Any:
    """Call a runtime's function. Only the `offers` that it declares are computed."""
    if unknown := [name for name in required(function, variadic=False) if name not in offers]:
        raise BenchmarkError(
            f"The runtime's function asks for {unknown[0]!r}. It may ask for {', '.join(offers)}."
        )
    return function(**{name: offers[name]() for name in accepted(function, offers)})


def chosen_signature(offered: Sequence[str], wanted: str | None) -> str:
    """Return the signature to time, among one or more."""
    usual = next(
        (n for n in DEFAULT_SIGNATURES if n in offered), offered[0] if len(offered) == 1 else None
    )
    if (name := wanted or usual) and name in offered:
        return name
    raise BenchmarkError(
        f"Its signatures are {', '.join(offered) or 'none'}. Choose one with --set signature=NAME."
    )
