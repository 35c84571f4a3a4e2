"""The changes to a script's `fit`, to its own loop and to its process that `tune` may try."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping
from typing import Any

from tfbench_core.analysis import step_rate
from tfbench_core.contract.check import VALIDATION_GROWTH, Check, Fit, Site
from tfbench_core.experiments.tune.change import Change
from tfbench_core.experiments.tune.edits import SetArgument, SetAttribute, Trace
from tfbench_core.experiments.tune.sources import Sources

_MOST_STEPS_PER_CALL = 32  # More would gain little, and leave the progress bar standing.
_WORKERS = 8
_XLA_DROPS = "XLA would leave out the code's assertions or tf.print"


def propose(
    check: Check, sources: Sources, settings: Mapping[str, Any], step: float
) -> list[Change]:
    """`settings` were in effect for a trial whose steps took `step` seconds."""
    own = settings["steps_per_call"]
    per_call = own if own > 1 else _steps_per_call(check, step)
    found = [*tracing(check, sources, settings), *_compiling(check, sources, settings, per_call)]
    for site in dict.fromkeys(fit.site for fit in check.fits):
        if site and (call := sources.call(site)) and sources.called(site) == "fit":
            # One line may make several calls, and an edit to it must suit them all.
            first, *others = (
                list(_of_a_call(fit, site, call, check, sources.place(site), per_call))
                for fit in check.fits
                if fit.site == site
            )
            found += [change for change in first if all(change in each for each in others)]
    return [each for each in found if not (own > 1 and "steps_per_call" in each.excludes)]


def _steps_per_call(check: Check, step: float) -> int:
    """Keras runs whole calls, even past a given number of steps, so the count must divide that."""
    most = min(_MOST_STEPS_PER_CALL, step_rate.steps_per_call(step))
    given = math.gcd(*(steps for fit in check.fits for steps in fit.given_steps))
    lengths = math.gcd(*(each.length or 0 for each in check.pipelines if each.role == "train"))
    counts = [count for count in range(most, 0, -1) if given % count == 0]
    return next((n for n in counts if lengths % n == 0 and 2 * n >= counts[0]), counts[0])


def tracing(check: Check, sources: Sources, settings: Mapping[str, Any]) -> Iterator[Change]:
    steps = [step for step in check.steps if sources.text(step.file)]
    eager, traced = [step for step in steps if not step.is_traced], None
    where = ", ".join(f"{sources.name(step.file)}:{step.first_line}" for step in eager or steps)
    if eager:
        why = next(filter(None, (step.behaviour.why_not_repeatable for step in eager)), None)
        traced = Change(
            title="Put the step into a tf.function",
            where=where,
            part="eager",
            saves=0.8,
            edits=tuple(map(Trace, eager)),
            obstacle=why and f"the step {why}, and a tf.function runs its Python code only once",
        )
        yield traced
    if steps and not settings["xla"] and settings["devices"] == 1:
        yield Change(
            title="Compile the step with XLA",
            where=where,
            part="model",
            saves=0.2,
            edits=tuple(Trace(step, by_xla=True) for step in steps),
            settings={} if eager else {"xla": True},
            obstacle=_XLA_DROPS if check.has_debugging_ops else None,
            needs=traced,
        )


def _compiling(
    check: Check, sources: Sources, settings: Mapping[str, Any], count: int
) -> Iterator[Change]:
    named = (fit.compile_site for fit in check.fits)
    sites = list(dict.fromkeys(s for s in named if s and sources.called(s) == "compile"))
    if not sites or settings["devices"] > 1:
        return
    where = ", ".join(map(sources.place, sites))

    def setting(name: str, value: Any) -> tuple[SetArgument, ...]:
        return tuple(SetArgument(site, name, str(value)) for site in sites)

    if settings["eager"]:
        why = "tfbench cannot tell why the script asks for run_eagerly"
        yield Change(title="Drop run_eagerly", where=where, part="eager", saves=0.8, obstacle=why)
        return
    xla = not settings["xla"]
    yield Change(
        title=f"Set jit_compile={xla}",
        where=where,
        part="model",
        saves=0.2,
        edits=setting("jit_compile", xla),
        settings={"xla": xla},
        obstacle=_XLA_DROPS if xla and check.has_debugging_ops else None,
    )
    if count > settings["steps_per_call"] == 1:
        obstacle = None
        if any(fit.has_batch_callbacks for fit in check.fits):
            obstacle = "a callback acts on every batch, and would miss most"
        elif check.counts_other_steps:
            obstacle = "evaluate or predict is given a number of steps, and would run past it"
        yield Change(
            title=f"Set steps_per_execution={count}",
            where=where,
            part="dispatch",
            saves=0.9,
            edits=setting("steps_per_execution", count),
            settings={"steps_per_call": count},
            obstacle=obstacle,
        )


def _of_a_call(
    fit: Fit, site: Site, call: ast.Call, check: Check, where: str, per_call: int
) -> Iterator[Change]:
    keywords = {each.arg: each.value for each in call.keywords}
    if fit.validation_batch and (fit.validates_on_arrays or "validation_data" in keywords):
        size = VALIDATION_GROWTH * fit.validation_batch
        edit = SetArgument(site, "validation_data", f"{{old}}.rebatch({size})")
        if fit.validates_on_arrays:
            edit = SetArgument(site, "validation_batch_size", str(size))
        title = "Validate in larger batches"
        yield Change(title=title, where=where, part="validation", saves=0.6, edits=(edit,))
    first = call.args[0] if call.args else keywords["x"] if [*keywords][:1] == ["x"] else None
    is_named = isinstance(first, ast.Name | ast.Attribute)  # So it can be written a second time.
    if fit.py_dataset and first and (is_named or isinstance(first, ast.Call)):
        made_at = Site(site.file, first.end_lineno or 0, first.end_col_offset or 0)
        kind, at = (SetAttribute, site) if is_named else (SetArgument, made_at)
        yield Change(
            title=f"Give the PyDataset {_WORKERS} workers",
            where=where,
            part="input",
            saves=0.6,
            edits=(kind(at, "workers", str(_WORKERS)),),
            obstacle=fit.py_dataset.state and f"its __getitem__ {fit.py_dataset.state}",
        )
    pipeline = None if fit.pipeline is None else check.pipelines[fit.pipeline]
    if is_named and pipeline and pipeline.length and not fit.given_steps and len(call.args) < 2:
        # With one iterator, the input is not made anew after the callbacks of an epoch's end.
        stages = (stage.behaviour for stage in pipeline.stages)
        why = next(filter(None, (each.state or each.changing for each in stages)), None)
        yield Change(
            title="Keep one iterator for all epochs",
            where=where,
            part="stalls",
            saves=1.0,
            edits=(
                SetArgument(site, "x", "{old}.repeat()", 0),
                SetArgument(site, "steps_per_epoch", "len({0})"),
            ),
            obstacle=why and f"the input {why}",
            excludes=("steps_per_call",) if pipeline.length % per_call else (),
        )


def of_the_process(settings: Mapping[str, Any], cores: int) -> Iterator[Change]:
    """These are tried as settings, and become lines of the script only for the confirmation."""
    title = "Use one thread between ops"
    yield Change(title=title, part="model", saves=0.06, settings={"inter_op_threads": 1})
    if settings["device"] != "cpu":
        return
    if settings["allocator"] != "pool":
        yield Change(
            title="Keep freed memory", part="faults", saves=1.0, settings={"allocator": "pool"}
        )
    onednn = not settings["onednn"]
    title = f"Switch oneDNN {'on' if onednn else 'off'}"
    yield Change(
        title=title, part="model", saves=0.3 if onednn else 0.05, settings={"onednn": onednn}
    )
    if cores > 1:
        title = "Use half of the cores within an op"
        yield Change(
            title=title, part="model", saves=0.05, settings={"intra_op_threads": cores // 2}
        )
