"""tfbench from a notebook, a script or a test. docs/python.md has examples."""

from __future__ import annotations

import json
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypedDict, Unpack, get_args

from tfbench_core.analysis import compare as verdicts
from tfbench_core.analysis import losses
from tfbench_core.analysis.verdicts import THRESHOLD, Comparison, Method
from tfbench_core.catalog.installed import Catalog
from tfbench_core.catalog.selectors import select
from tfbench_core.contract.errors import UsageError
from tfbench_core.contract.result import HEADLINE, Result
from tfbench_core.contract.scenario import Scenario
from tfbench_core.experiments import diagnose as diagnosing
from tfbench_core.experiments import latency as serving
from tfbench_core.experiments import sweep as sweeping
from tfbench_core.experiments.ab import run as comparing
from tfbench_core.experiments.bisect import search as bisecting
from tfbench_core.experiments.setup import Setup, opened
from tfbench_core.experiments.track import run as tracking
from tfbench_core.experiments.track.night import PAIRS
from tfbench_core.experiments.tune import run as tuning
from tfbench_core.planning.options import DEFAULT_OUTPUT, RunOptions, interpreter, way_to_isolate
from tfbench_core.planning.plan import make_plan
from tfbench_core.results import store
from tfbench_core.results.text import printable
from tfbench_core.running import runner
from tfbench_core.running.observer import Observer

__all__ = ["Comparison"]

PathLike = str | os.PathLike[str]
Results = Result | PathLike | Iterable[Result | PathLike]


class RunKeywords(TypedDict, total=False):
    """The flags that every command which runs scenarios has."""

    set: Mapping[str, Any] | None
    env: Mapping[str, str] | None
    script: bool
    args: Sequence[str]
    quick: bool
    exact: bool
    data_dir: PathLike | None
    output: PathLike
    timeout: float | None
    stall_timeout: float | None
    python: PathLike | None
    tpu: str | None
    isolation: str | None
    allow_write: Sequence[PathLike]
    inputs: PathLike | Sequence[PathLike]
    name: str | None
    machine: str | None


class Data(dict[str, Any]):
    """A JSON object whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def list_scenarios(*selectors: PathLike, isolation: str | None = None) -> list[Scenario]:
    """The scenarios that the selectors name, or all that are installed."""
    invocation = _options({"isolation": isolation}).invocation()
    with _session() as (catalog, _):
        names = [os.fspath(each) for each in selectors]
        entries = select(catalog, names, invocation) if names else catalog.entries
        return [entry.scenario for entry in entries]


def run(
    *selectors: PathLike | Scenario,
    trials: int = 1,
    resume: bool = False,
    **shared: Unpack[RunKeywords],
) -> list[Result]:
    """Run scenarios as `tfbench run` does, each trial in a fresh process, and save the results.

    Bad input raises UsageError before any work. A run that fails raises nothing: see its `status`.
    """
    if not selectors:
        raise UsageError('Name what to run, such as run("bench.py"). See list_scenarios().')
    options = _options(shared, trials=trials, resume=resume)
    with _session() as (catalog, observer):
        names = [_selector(catalog, each) for each in selectors]
        entries = select(catalog, names, options.invocation())
        options.require_one_series(entries)
        plans = [make_plan(catalog, entry, options) for entry in entries]
        return runner.run_jobs(runner.make_jobs(plans, catalog.plugins, observer), observer)


def _selector(catalog: Catalog, given: object) -> str:
    if isinstance(given, str | os.PathLike):
        return str(os.fspath(given))
    if not isinstance(given, Scenario):
        raise UsageError(
            f"A selector is text, a path or a listed Scenario, not {type(given).__name__}. A model "
            "must be in a file, since each trial is a fresh process; or see measure_performance."
        )
    if not any(entry.scenario == given for entry in catalog.entries):
        raise UsageError(
            f"{given.id} is not an installed scenario as it was listed. Pass its selector, such "
            'as "bench.py:name", and change settings with set={...}.'
        )
    return given.id


def load(*paths: PathLike) -> list[Result]:
    """The stored results in these files and folders, oldest first."""
    loaded = store.load(paths or [DEFAULT_OUTPUT])
    _warn(loaded.problems)
    return loaded


def compare(
    base: Results, new: Results, *, metric: str = HEADLINE, threshold: float = THRESHOLD
) -> list[Comparison]:
    """A verdict for each scenario, as from `tfbench compare`. A side is results, or paths."""
    _check(threshold=threshold)
    old, now = _side(base), _side(new)
    _warn(verdicts.warnings(old, now))
    return verdicts.compare(old, now, metric=metric, threshold=threshold)


def _side(given: Results) -> store.Loaded:
    loaded = store.load([given] if isinstance(given, Result | str | os.PathLike) else given)
    if not loaded:
        raise UsageError("A side of the comparison is empty. Give it results, or their paths.")
    return loaded


def ab(
    selector: PathLike | Scenario,
    *,
    a: Mapping[str, Any] | None = None,
    b: Mapping[str, Any] | None = None,
    a_env: Mapping[str, str] | None = None,
    b_env: Mapping[str, str] | None = None,
    a_python: PathLike | None = None,
    b_python: PathLike | None = None,
    base: str | None = None,
    allow_new: bool = False,
    budget: float | None = None,
    trials: int | None = None,
    metric: str = HEADLINE,
    threshold: float = THRESHOLD,
    method: Method | None = None,
    explain: bool = False,
    **shared: Unpack[RunKeywords],
) -> list[Data]:
    """Is B slower than A? A row for each scenario, as from `tfbench ab --json`."""
    _check(threshold=threshold, budget=budget, method=method, trials=trials)
    options = _options(shared)
    sides = [
        options.varied(_mapping(set), _variables(env), None if python is None else str(python))
        for set, env, python in ((a, a_env, a_python), (b, b_env, b_python))
    ]
    with _experiment(selector, options) as setup:
        compared = comparing.ab(
            setup,
            sides,
            base=base,
            allow_new=allow_new,
            budget=budget,
            pairs=trials,
            metric=metric,
            threshold=threshold,
            method=method,
            explain=explain,
        )
    return [_data(each.row) for each in compared]


def bisect(
    selector: PathLike | Scenario,
    *,
    good: str,
    bad: str = "HEAD",
    budget: float = bisecting.BUDGET,
    resume: bool = False,
    metric: str = HEADLINE,
    threshold: float = THRESHOLD,
    method: Method | None = None,
    **shared: Unpack[RunKeywords],
) -> Data:
    """Find the first slower commit, as `tfbench bisect --json` does."""
    _check(threshold=threshold, budget=budget, method=method)
    with _experiment(selector, _options(shared, resume=resume)) as setup:
        found = bisecting.bisect(
            setup,
            good=good,
            bad=bad,
            budget=budget,
            metric=metric,
            threshold=threshold,
            method=method,
        )
    return _data(found)


def track(
    selector: PathLike | Scenario,
    *,
    history: PathLike,
    at: str | None = None,
    accept: bool = False,
    old_python: PathLike | None = None,
    budget: float = tracking.BUDGET,
    trials: int = PAIRS,
    metric: str = HEADLINE,
    threshold: float = losses.THRESHOLD,
    method: Method | None = None,
    **shared: Unpack[RunKeywords],
) -> Data:
    """Add a commit to a history, and look for a loss, as `tfbench track --json` does."""
    _check(threshold=threshold, budget=budget, method=method)
    _require_count("trials", trials, 2)
    with _experiment(selector, _options(shared)) as setup:
        found = tracking.track(
            setup,
            history=os.fspath(history),
            at=at,
            accept=accept,
            old_python=None if old_python is None else interpreter(os.fspath(old_python)),
            budget=budget,
            pairs=trials,
            metric=metric,
            threshold=threshold,
            method=method,
        )
    return _data(found)


def sweep(
    selector: PathLike | Scenario,
    vary: Mapping[str, Sequence[Any]],
    *,
    trials: int = sweeping.TRIALS,
    resume: bool = False,
    **shared: Unpack[RunKeywords],
) -> Data:
    """Rank a grid such as `{"xla": [False, True]}`, as `tfbench sweep --json` does."""
    if not _mapping(vary) or not all(isinstance(v, list | tuple | range) for v in vary.values()):
        raise UsageError('`vary` gives each setting a list, such as {"xla": [False, True]}.')
    with _experiment(selector, _options(shared, trials=trials, resume=resume)) as setup:
        found, _ = sweeping.sweep(setup, list(vary.items()))
    return _data(found)


def tune(
    selector: PathLike | Scenario,
    *,
    budget: float = tuning.BUDGET,
    patch: PathLike | None = None,
    search_batch_size: bool = False,
    search_precision: bool = False,
    search_backend: bool = False,
    search_workload: bool = False,
    **shared: Unpack[RunKeywords],
) -> Data:
    """Find a faster patch or faster settings, as `tfbench tune --json` does."""
    _check(budget=budget)
    with _experiment(selector, _options(shared)) as setup:
        found = tuning.tune(
            setup,
            budget=budget,
            patch=None if patch is None else Path(patch),
            search_batch_size=search_batch_size,
            search_precision=search_precision,
            search_backend=search_backend,
            search_workload=search_workload,
        )
    return _data(found)


def diagnose(
    selector: PathLike | Scenario,
    *,
    profile: bool = True,
    budget: float = diagnosing.BUDGET,
    **shared: Unpack[RunKeywords],
) -> Data:
    """Say where the time goes, as `tfbench diagnose --json` does."""
    _check(budget=budget)
    with _experiment(selector, _options(shared, profile=profile)) as setup:
        return _data(diagnosing.diagnose(setup, budget=budget))


def latency(
    selector: PathLike | Scenario,
    *other_files: PathLike,
    runtime: str | Sequence[str] = (),
    quantize: str | None = None,
    rate: float | None = None,
    max_error: float | None = None,
    min_agreement: float | None = None,
    trials: int | None = None,
    **shared: Unpack[RunKeywords],
) -> Data:
    """Rank a model's runtimes by the time of a request, as `tfbench latency --json` does."""
    _check(trials=trials)
    with _experiment(selector, _options(shared)) as setup:
        found, _ = serving.latency(
            setup,
            other_files=[os.fspath(each) for each in other_files],
            runtimes=runtime.split(",") if isinstance(runtime, str) else runtime or (),
            trials=trials,
            quantize=quantize,
            request_rate=rate,
            max_error=max_error,
            min_agreement=min_agreement,
        )
    return _data(found)


def measure_performance(
    model_fn: Callable[[], Any],
    x: Any = None,
    y: Any = None,
    epochs: int = 2,
    batch_size: int = 32,
    run_iters: int = 4,
    optimizer: Any = None,
    loss: Any = None,
    metrics: Any = None,
    verbose: int = 0,
    num_gpus: int = 0,
    distribution_strategy: str = "off",
) -> tuple[list[dict[str, Any]], float, dict[str, Any]]:
    """Keras's old benchmark helper. It runs in this process, and saves nothing.

    Each of `run_iters` rounds builds and compiles a model, fits one epoch to warm up, and times
    `epochs` more. Returns `(metrics, wall_time, extras)`, as `report_benchmark` takes them.
    """
    for name, value in (("x", x), ("optimizer", optimizer), ("loss", loss)):
        if value is None:
            raise UsageError(f"measure_performance needs `{name}`, which is missing.")
    _require_count("num_gpus", num_gpus, 0)
    for name, value in (("epochs", epochs), ("batch_size", batch_size), ("run_iters", run_iters)):
        _require_count(name, value, 1)
    # By name, since this is the one call for which TensorFlow may enter the caller's process.
    rounds = import_module("tfbench_core.workloads.measure_performance")
    means: dict[str, float] = rounds.measure(
        model_fn,
        rounds.Placement(distribution_strategy, num_gpus),
        recipe={"optimizer": optimizer, "loss": loss, "metrics": metrics},
        data={"x": x, "y": y, "batch_size": batch_size, "verbose": verbose},
        epochs=epochs,
        count=run_iters,
    )
    wall_time = means.pop("wall_time")
    named = [{"name": name, "value": value} for name, value in {**means, "epochs": epochs}.items()]
    return named, wall_time, {"distribution_strategy": distribution_strategy, "num_gpus": num_gpus}


def _options(shared: RunKeywords, **own: Any) -> RunOptions:
    """What is not given is left to RunOptions, which also reads the TFBENCH_ variables."""
    if unknown := sorted(shared.keys() - RunKeywords.__annotations__.keys()):
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    given: dict[str, Any] = {**shared, **own}
    _check(**given)
    if not isinstance(args := given.get("args") or (), list | tuple):
        raise UsageError('A script\'s arguments are a list, such as args=["--batch-size", "64"].')
    if not isinstance(allowed := given.get("allow_write") or (), list | tuple):
        raise UsageError('allow_write is a list of paths, such as allow_write=["logs"].')
    inputs = given.get("inputs") or ()
    given |= {
        "inputs": tuple(map(os.fspath, inputs if isinstance(inputs, list | tuple) else [inputs])),
        "isolation": given.get("isolation") and way_to_isolate(given["isolation"]),
        "allow_write": tuple(map(os.fspath, allowed)),
        "args": tuple(map(str, args)),
        "set": _mapping(given.get("set")),
        "env": _variables(given.get("env")),
        "data_dir": given.get("data_dir") and os.fspath(given["data_dir"]),
        "python": given.get("python") and interpreter(os.fspath(given["python"])),
        "output": Path(given.get("output", DEFAULT_OUTPUT)),
    }
    return RunOptions(**{key: value for key, value in given.items() if value})


def _mapping(given: object) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise UsageError('Settings and variables are mappings, such as set={"xla": True}.')
    return given or {}


def _variables(given: object) -> dict[str, str]:
    return {key: str(value) for key, value in _mapping(given).items()}


def _check(**given: Any) -> None:
    """Refuse the values that the command line's own types would have refused."""
    for name in ("budget", "timeout", "stall_timeout"):
        value = given.get(name)
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise UsageError(f"{name} is in seconds, and must be above zero, not {value!r}.")
    if (method := given.get("method")) not in (None, *get_args(Method)):
        raise UsageError(f"method is 'turns' or 'trials', not {method!r}.")
    threshold = given.get("threshold", THRESHOLD)
    if not (isinstance(threshold, int | float) and 0 <= threshold < 1):
        raise UsageError(f"threshold is a share below 1, such as 0.05, not {threshold!r}.")
    if given.get("trials") is not None:
        _require_count("trials", given["trials"], 1)


def _require_count(name: str, value: Any, least: int) -> None:
    if not hasattr(value, "__index__") or value < least:
        raise UsageError(f"`{name}` must be a whole number from {least} up, not {value!r}.")


def _data(answer: object) -> Data:
    data: Data = json.loads(store.to_json(answer), object_hook=Data)
    return data


class _Warnings(Observer):
    """Collects the warnings that the command line would print."""

    def __init__(self) -> None:
        self.texts: list[str] = []

    def finished(self, result: Result, folder: Path | None) -> None:
        self.texts += [f"{result.id}: {warning}" for warning in result.warnings]

    def warning(self, text: str) -> None:
        self.texts.append(text)


@contextmanager
def _session(stacklevel: int = 5) -> Iterator[tuple[Catalog, Observer]]:
    """Warnings are given at the end, so that a filter that raises them cuts no run short."""
    catalog, observer = Catalog(), _Warnings()
    _warn(catalog.warnings, stacklevel)
    try:
        yield catalog, observer
    finally:
        _warn(dict.fromkeys(observer.texts), stacklevel)


@contextmanager
def _experiment(selector: PathLike | Scenario, options: RunOptions) -> Iterator[Setup]:
    with (
        _session(stacklevel=7) as (catalog, observer),
        opened(catalog, _selector(catalog, selector), options, observer) as setup,
    ):
        yield setup


def _warn(texts: Iterable[str], stacklevel: int = 3) -> None:
    for text in texts:
        warnings.warn(printable(text), stacklevel=stacklevel)
