"""Decide, before any work, exactly what a run will do."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tfbench_core.catalog.entries import Entry
from tfbench_core.catalog.installed import Catalog
from tfbench_core.contract.errors import BenchmarkError, UsageError
from tfbench_core.contract.protocol import PluginRef
from tfbench_core.contract.runtime import Runtime
from tfbench_core.contract.scenario import DEFAULT_STEPS, Scenario
from tfbench_core.contract.setting import Kind
from tfbench_core.contract.turns import Pace
from tfbench_core.isolation.protection import Protection
from tfbench_core.planning import backend_choice, cluster, machine, scaling
from tfbench_core.planning.options import RunOptions
from tfbench_core.results import checkpoints
from tfbench_core.results.redaction import Redactor
from tfbench_core.settings import backends, latency, overrides, rules
from tfbench_core.settings.spelling import differences
from tfbench_core.settings.table import ENDS, assign
from tfbench_core.settings.workloads import workload_of

# A script's default length is in seconds, since its step could take a millisecond or a minute.
_SCRIPT_PACE = Pace(seconds=4.0, most=30.0, patience=35.0)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A scenario as asked for and as it will run. With a `refusal`, it will be skipped."""

    entry: Entry
    options: RunOptions
    requested: Scenario
    scenario: Scenario
    overridden: tuple[str, ...] = ()
    scaled: dict[str, list[Any]] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    refusal: str | None = None
    needs_data: bool = False
    warnings: tuple[str, ...] = ()
    named: tuple[PluginRef, ...] = ()
    data_owner: PluginRef | None = None
    runtime: Runtime | None = None
    runtime_owner: PluginRef | None = None
    data_path: str | None = None
    data_dir: str | None = None
    inputs: list[str] = field(default_factory=list)
    gpus: tuple[str, ...] = ()
    takes_any_gpu: bool = False
    """Whether the worker is to use a GPU in place of the CPU, if it finds one."""
    place: cluster.Cluster | None = None
    fixes_backend: bool = False

    @property
    def id(self) -> str:
        return self.options.name or self.entry.id

    @property
    def plugins(self) -> list[PluginRef]:
        """Every plugin that takes part in a trial."""
        refs = self.entry.owner, self.data_owner, self.runtime_owner, *self.named
        return [ref for ref in refs if ref]

    @property
    def pace(self) -> Pace | None:
        s = self.scenario
        fixed = any(key in {*self.overridden, *self.scaled} for key in ENDS)
        cannot = workload_of(s).scores or s.workers > 1 or s.warmup_steps in (0, 1)
        pace = self.options.pace or (_SCRIPT_PACE if self.entry.is_script else None)
        return None if fixed or cannot or s.seconds or self.options.quick else pace

    @property
    def open_ended(self) -> bool:
        s = self.scenario
        default = s.steps == DEFAULT_STEPS and "steps" not in {*self.overridden, *self.scaled}
        return default and s.workers == 1 and not (workload_of(s).scores or self.options.quick)

    @property
    def runs_users_code(self) -> bool:
        """Whether it runs the user's Python. In a comparison of revisions, even a plugin counts."""
        code = self.entry.source
        is_python = code is not None and code.path.suffix.lower() in (".py", ".ipynb")
        return (self.entry.is_users and is_python) or self.options.names_files

    @property
    def protection(self) -> Protection:
        """The isolation with `auto` resolved. Raises UsageError if no method works here."""
        asked = self.options.protection
        if asked.way == "auto" and not self.runs_users_code:
            return replace(asked, way="none")
        return asked.chosen(str(self.entry.code.folder) if self.entry.code else os.getcwd())

    @property
    def redactor(self) -> Redactor:
        return Redactor(self.options.env, self.requested.options)

    @property
    def availability(self) -> str:
        if self.refusal:
            return "needs data" if self.needs_data else "cannot run"
        return "scaled down" if self.scaled else "full"


def kinds(catalog: Catalog, entry: Entry) -> dict[str, Kind]:
    """Every setting that `--set` takes for this entry."""
    return overrides.kinds_for(entry.scenario, entry.family, catalog.datasets, catalog.runtimes)


def make_plan(
    catalog: Catalog, entry: Entry, options: RunOptions, host: machine.Machine | None = None
) -> Plan:
    """Validate the options against one scenario, and scale it to the machine."""
    if options.quick and options.exact:
        raise UsageError("--quick scales a run down, which --exact (TFBENCH_EXACT) forbids.")
    valid = kinds(catalog, entry)
    given = latency.with_runtime(entry.scenario, overrides.parse(options.set, valid))
    own = _canonical(entry, valid)
    runtime_name = overrides.apply(own, given).runtime
    runtime, runtime_owner = catalog.runtimes.get(runtime_name or "", (None, None))
    choice = backend_choice.of(entry, given, options.env, runtime)
    requested = overrides.apply(own, {**given, **choice.changes})
    if options.keras_loops and requested.workload == "train" and "workload" not in given:
        requested = requested.replace(workload="fit")
    if options.pool and "allocator" not in given:
        requested = requested.replace(allocator="pool")
    takes_threads = "intra_op_threads" in backends.BACKENDS[requested.backend].settings
    has_its_own = runtime or requested.backend != backends.DEFAULT
    if options.threads and takes_threads and has_its_own and "intra_op_threads" not in given:
        requested = requested.replace(intra_op_threads=options.threads)
    if options.args and "args" in given:
        raise UsageError("The script has arguments both after `--` and in `args`. Use only one.")
    _check(entry, requested, given)
    if runtime:
        latency.refuse_unsupported(requested, runtime)
    unprofiled = _why_no_profile(requested, runtime) if options.profile else None
    if unprofiled:
        options = replace(options, profile=False)
    named = tuple(catalog.plugins.named(name).ref for name in requested.plugins)

    ask = machine.may_have_gpu() if options.plans_only else scaling.depends_on_gpus(requested)
    host = host or machine.inspect(options.env, options.python, ask=ask, backend=requested.backend)
    multi_worker = requested.strategy == "multi_worker_mirrored"
    env = {**os.environ, **options.env}
    place = cluster.find(env) if multi_worker else None
    gpus = place.own_gpus(host.gpus, requested.devices, env) if place else host.gpus
    hardware = scaling.Hardware(
        gpus=len(gpus),
        shared=len(gpus) < len(host.gpus),
        tpu=bool(options.tpu),
        cluster_size=len(place.addresses) if place else None,
    )
    fitted = scaling.fit(
        requested, entry.family, given, hardware, quick=options.quick, exact=options.exact
    )
    _check_length(fitted.scenario)
    data_dir = _data_dir(options)
    data_path, missing = _find_data(catalog, fitted, data_dir)
    missing = missing or _missing_weights(requested, given, data_dir)
    if _scaled(requested, fitted.scenario):
        fitted.change(**{key: None for key in ("top_1_min", "top_1_max") if key not in given})

    refusal = fitted.refusal or missing
    if options.exact and fitted.needs:
        refusal = f"{fitted.needs[0]}. Drop --exact to run it scaled down."
    source = catalog.datasets.get(fitted.scenario.data)
    return Plan(
        entry=entry,
        options=options,
        requested=requested,
        scenario=fitted.scenario,
        overridden=tuple(given),
        scaled=_scaled(requested, fitted.scenario),
        needs=tuple(dict.fromkeys(fitted.needs)),
        refusal=refusal,
        needs_data=missing is not None and refusal == missing,
        warnings=(
            *filter(None, [entry.ambiguity]),
            *_warnings(requested, options, host, unprofiled),
            *backend_choice.warnings(choice, requested),
        ),
        named=named,
        data_owner=source[1] if source else None,
        runtime=runtime,
        runtime_owner=runtime_owner,
        data_path=data_path,
        data_dir=data_dir,
        inputs=_inputs(entry, options, requested, given),
        gpus=gpus,
        takes_any_gpu=host.unasked and requested.device == "auto",
        place=place,
        fixes_backend=choice.fixed,
    )


def _why_no_profile(s: Scenario, runtime: Runtime | None) -> str | None:
    if runtime and runtime.export:
        return f"runtime={runtime.name}"
    return None if backends.BACKENDS[s.backend].profiles else f"backend={s.backend}"


def _warnings(
    requested: Scenario, options: RunOptions, host: machine.Machine, unprofiled: str | None
) -> Iterator[str]:
    if unprofiled:
        yield f"Profiling is not supported with {unprofiled}, so there are no times by layer."
    if host.warning and requested.device != "cpu":
        yield host.warning
    if options.tpu and requested.device != "tpu":
        yield "The TPU is not used, since this is not a TPU scenario. Add --set device=tpu."


def _canonical(entry: Entry, valid: Mapping[str, Kind]) -> Scenario:
    """Validate and normalise the plugin's own settings in the same way as the user's."""
    own = {key: value for key, value in entry.scenario.settings.items() if key != "pruning"}
    try:
        parsed = overrides.parse(overrides.unambiguous(own, entry.scenario), valid)
        return assign(entry.scenario, parsed)
    except UsageError as error:
        raise UsageError(f"{entry.id}, from plugin {entry.owner.name!r}: {error}") from None


def _check(entry: Entry, requested: Scenario, given: Mapping[str, Any]) -> None:
    # Scaling down may yet shorten a warm-up that the user did not choose.
    rules.check(requested if "warmup_steps" in given else requested.replace(warmup_steps=None))
    # Only a worker can tell what shapes a model of the user's takes.
    if given.get("image_size") and not entry.scenario.image_size and not entry.is_users:
        raise UsageError(f"{entry.id} has no image_size of its own, so that would do nothing.")
    if entry.scenario.image_size and not requested.image_size:
        raise UsageError(f"{entry.id} needs an image_size, such as {entry.scenario.image_size}.")
    if requested.signature and not entry.model_file:
        raise UsageError(f"signature is for an exported model, and {entry.id} is not one. Drop it.")
    backend_choice.check(entry, requested)
    if entry.family.check:
        entry.family.check(requested)


def _check_length(s: Scenario) -> None:
    if s.steps:
        length = Scenario(name=s.name, family=s.family, steps=s.steps, warmup_steps=s.warmup_steps)
        rules.check(length)


def _scaled(requested: Scenario, used: Scenario) -> dict[str, list[Any]]:
    changes = differences(requested.settings, used.settings)
    if requested.device == "auto":
        changes.pop("device", None)
    return changes


def _data_dir(options: RunOptions) -> str | None:
    folder = options.data_dir
    if folder is None or "://" in folder:
        return folder
    path = Path(os.path.expanduser(folder)).absolute()
    if not path.exists():
        raise UsageError(f"The data folder {folder} does not exist. Correct --data-dir.")
    return str(path)


def _inputs(entry: Entry, options: RunOptions, s: Scenario, given: Mapping[str, Any]) -> list[str]:
    if not options.inputs:
        return []
    if not s.runtime:
        raise UsageError(
            f"--inputs gives single requests, and {entry.id} is not run on those. Use `tfbench "
            "latency`, or name an exported model."
        )
    decided = ("image_size", "sequence_length", "batch_size" if entry.model_file else "data")
    if key := next((key for key in decided if key in given), None):
        raise UsageError(f"The files of --inputs decide {key}. Drop --set {key}.")
    paths = [os.path.abspath(os.path.expanduser(each)) for each in options.inputs]
    for name, path in zip(options.inputs, paths, strict=True):
        if not (os.path.isfile(path) and zipfile.is_zipfile(path)):
            problem = "is not a whole .npz file" if os.path.exists(path) else "does not exist"
            raise UsageError(f"--inputs {name} {problem}. Save one request with numpy.savez.")
    return paths


def _find_data(
    catalog: Catalog, fitted: scaling.Fit, data_dir: str | None
) -> tuple[str | None, str | None]:
    """Return the dataset's path, and the reason if the run cannot go on because it is missing."""
    name = fitted.scenario.data
    if name not in catalog.datasets:
        return data_dir, None
    source, owner = catalog.datasets[name]
    try:
        path = source.find(data_dir)
    except BenchmarkError as error:
        return None, str(error)
    except Exception as error:
        return None, f"Plugin {owner.name!r} failed while looking for {name} data: {error!r}"
    if path is not None:
        return str(path), None
    need = f"needs {name} data, found none{f' in {data_dir}' if data_dir else ''}"
    only_timed = not workload_of(fitted.scenario).scores
    if source.synthetic_fallback and only_timed and "data" not in fitted.overridden:
        fitted.lack(need, data="synthetic", cache=False)
        return None, None
    return None, f"{need}. {source.how_to_get}"


def _missing_weights(s: Scenario, given: Mapping[str, Any], data_dir: str | None) -> str | None:
    if not s.init_from or "://" in s.init_from or checkpoints.find_weights(s.init_from, data_dir):
        return None
    problem = (
        f"needs the weights init_from={s.init_from}, found none. Put {s.init_from}.weights.h5, "
        "a .keras or .safetensors file or a TensorFlow checkpoint of that name under --data-dir, "
        "give a path or hf://OWNER/MODEL, or start from random weights with --set init_from=none."
    )
    if "init_from" in given:
        raise UsageError(f"{s.id} {problem}")
    return problem
