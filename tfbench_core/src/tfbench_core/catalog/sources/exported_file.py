"""An exported model: a SavedModel's folder, or a file with a runtime's suffix."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tfbench_core.catalog.code import Code
from tfbench_core.catalog.entries import Entry, entries_of
from tfbench_core.catalog.sources.python_file import DEFAULT
from tfbench_core.catalog.sources.table import require_file
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.family import Family
from tfbench_core.contract.protocol import PluginRef
from tfbench_core.contract.runtime import DEFAULT_SIGNATURES, Runtime
from tfbench_core.contract.scenario import Scenario
from tfbench_core.results import fingerprint
from tfbench_core.settings import latency
from tfbench_core.settings.spelling import differences, spell
from tfbench_core.settings.workloads import LATENCY

_GRAPH = "saved_model.pb"


def runtime_for(path: Path, runtimes: Sequence[Runtime]) -> Runtime | None:
    if path.name == _GRAPH or os.path.isfile(path / _GRAPH):
        return next((each for each in runtimes if each.name == "saved_model"), None)
    ending = path.suffix.lower()
    return next((each for each in runtimes if ending and each.suffix.lower() == ending), None)


def resolve(selector: str, runtimes: Sequence[Runtime], signature: str | None) -> list[Entry]:
    """Return an entry for each signature of an exported model, or [] if the selector names none."""
    given, wanted = Path(os.path.expanduser(selector)), None
    if (runtime := runtime_for(given, runtimes)) is None and ":" in selector:
        path, _, wanted = selector.rpartition(":")
        runtime = runtime_for(given := Path(os.path.expanduser(path)), runtimes)
    if runtime is None:
        return []
    require_file(file := given / _GRAPH if os.path.isfile(given / _GRAPH) else given)
    # A link to the file is kept: in a model hub's cache, its data lies beside the link.
    file = file.parent.resolve() / file.name
    model = file if runtime.suffix else file.parent
    name = given.stem if runtime.suffix else model.name
    code = Code(file, partial(_digest, file))
    code.digest()  # so that a file that cannot be read is refused here
    plain = Scenario(name=DEFAULT, workload=LATENCY, runtime=runtime.name, batch_size=1)
    family = Family(
        name=name.replace(":", "_"),
        description=f"{model.name}, as it is",
        scenarios=[
            plain.replace(name=each.replace(":", "_"), signature=each) if each else plain
            for each in _signatures(runtime, model, signature or wanted)
        ],
        check=partial(_check, plain, model.name),
    )
    owner = PluginRef(
        model.name, "tfbench_core.loaders.exported_file:ExportedFile", {"path": str(model)}
    )
    return [replace(each, model_file=str(model)) for each in entries_of(family, owner, source=code)]


def _signatures(runtime: Runtime, model: Path, wanted: str | None) -> list[str | None]:
    """Return those to time. None stands for the file's default one, or its only one."""
    offered: Sequence[str] | None = None
    with suppress(Exception):  # The worker explains a damaged file, or a missing package.
        offered = runtime.signatures(model) if runtime.signatures else []
    if wanted == DEFAULT and DEFAULT not in (offered or ()):
        return [None]
    if wanted and offered is not None and wanted not in offered:
        names = f"Its signatures are {', '.join(offered)}." if offered else "It has none."
        raise UsageError(f"{model.name} has no signature {wanted}. {names}")
    if wanted or len(offered or ()) < 2:
        return [wanted]
    return list(dict.fromkeys(None if n in DEFAULT_SIGNATURES else n for n in offered or ()))


def _digest(file: Path) -> str:
    # A SavedModel's index holds a checksum of every weight.
    index = file.parent.glob("variables/*.index") if file.name == _GRAPH else ()
    whole = hashlib.sha256()
    try:
        for each in (*fingerprint.model_files(file), *index):
            with each.open("rb") as content:
                whole.update(hashlib.file_digest(content, "sha256").digest())
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    return whole.hexdigest()


def _check(plain: Scenario, name: str, s: Scenario) -> None:
    changed = differences(plain.settings, s.settings)
    refused = {key: value for key, (_, value) in changed.items() if key not in latency.FOR_A_FILE}
    if "workload" in changed:
        refused = {"workload": s.workload}
    if refused:
        raise UsageError(
            f"{name} is exported already, and is timed as it is. For {spell(refused)}, name the "
            "Keras model or the .py file that it came from."
        )
