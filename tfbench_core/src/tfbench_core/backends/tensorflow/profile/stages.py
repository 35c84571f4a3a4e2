"""Attribute the input's time to pipeline stages: work summed over threads, without waiting."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tfbench_core.backends.keras import fit_arguments
from tfbench_core.backends.tensorflow import private
from tfbench_core.backends.tensorflow.profile.stage_annotations import Function, number_of, tags
from tfbench_core.backends.tensorflow.profile.trace import SECOND, Calls, Event, Trace, own_times
from tfbench_core.contract.profile import StageTime
from tfbench_core.worker.callables import describe, fingerprint

_ITERATOR, _EXECUTOR, _WAIT = "Iterator::", "ExecutorState::Process", "wait"
# These wait for other threads, or for a function whose ops count.
_WAITING_ITERATORS = re.compile(
    r"Root|Model|Prefetch|\w*(Parallel|Map|Filter|Interleave|Generator|Scan|GroupBy|While)\w*"
)
_INTERNAL_STAGES = ("Options", "Variant", "V1Adapter", "Name", "NormalizeStructure", "Restructured")
_API_NAMES = {"TensorSlice": "from_tensor_slices", "Tensor": "from_tensors", "TFRecord": "TFRecord"}
_INNER_ITERATOR, _INNER = re.compile(r"(FlatMap|Interleave\w*)\[\d+\](?=::)"), "Inner"
_OWNERS = re.compile("FlatMap|Interleave")
_READERS = "TFRecord", "TextLine", "FixedLengthRecord", "Csv"
_WORTH_A_ROW = 0.01


@dataclass(frozen=True, eq=False)
class _Stage:
    row: StageTime
    kind: str
    """TensorFlow's name for the kind of stage."""
    functions: list[int]
    is_inner: bool = False
    """Whether the function of a flat_map or an interleave makes this stage."""


def listed(source: Any) -> list[StageTime]:
    """Return the stages without times. `source` is a dataset, or any other input to Keras."""
    return [replace(stage.row, position=n) for n, stage in enumerate(_pipeline(source))]


def read(trace: Trace, calls: Calls, steps: int, source: Any) -> list[StageTime]:
    pipeline, times = _pipeline(source), _work(trace, calls)
    total = times.total()
    if not isinstance(source, tf.data.Dataset):  # its stages are Keras's own
        spent = [(pipeline[0].row, total)]
    else:
        by_stage = _by_stage(pipeline, times)
        spent = [
            (stage.row, by_stage[index] + sum(times.pop(n, 0) for n in stage.functions))
            for index, stage in enumerate(pipeline)
        ]
        if times.total() > _WORTH_A_ROW * total:
            spent.append((StageTime(name="not attributed", kind="other"), times.total()))
    total = sum(time for _, time in spent) or 1
    return [
        replace(row, share=time / total, seconds=time / SECOND / steps, position=position)
        for position, (row, time) in enumerate(spent)
    ]


def _work(trace: Trace, calls: Calls) -> Counter[int | str]:
    """Return the time spent, keyed by a function's number or an iterator's path."""
    times = Counter[int | str]()
    for thread in (thread for thread in trace.threads if not thread.on_device):
        unclaimed = 0
        for start, end, label in own_times(thread.events, _label):
            time = calls.until(end) - calls.until(start)
            if label == _EXECUTOR:  # the executor's overhead is charged to the next op
                unclaimed += time
                continue
            if isinstance(label, int):
                time += unclaimed
            if label != _WAIT:
                times[label] += time
            unclaimed = 0
    return times


def _label(event: Event, around: int | str | None) -> int | str | None:
    if event.name.startswith(_ITERATOR):
        path = re.sub(r"\[\d+\]", "", _INNER_ITERATOR.sub(_INNER, event.name))
        return _WAIT if _WAITING_ITERATORS.fullmatch(path.rpartition("::")[2]) else path
    if event.name == _EXECUTOR:
        return _EXECUTOR
    if not event.type or (isinstance(around, int) and not event.name):
        return None
    number = number_of(event.name)
    return _WAIT if number is None else number


def _by_stage(pipeline: list[_Stage], times: Counter[int | str]) -> Counter[int]:
    """Move iterators' times from `times` to stage indexes. The deepest of a kind is the first.

    Within a flat_map or an interleave, only a stage that reads files keeps its own time.
    """
    kinds = sorted({stage.kind for stage in pipeline if not stage.functions}, key=len, reverse=True)
    paths = defaultdict(list)
    found = Counter[int]()
    for path in sorted((p for p in times if isinstance(p, str)), key=lambda p: p.count("::")):
        own = path.rpartition("::")[2].replace("AndRepeat", "")
        kind = next((kind for kind in kinds if kind in own), None)
        if _INNER not in path or kind in _READERS:
            paths[kind, _INNER in path].append(path)
        elif (owner := _owner(pipeline, path)) is not None:
            found[owner] += times.pop(path)
    for (kind, is_inner), own_paths in paths.items():
        stages = enumerate(pipeline)
        places = [i for i, stage in stages if stage.kind == kind and stage.is_inner == is_inner]
        for rank, path in enumerate(own_paths if places else ()):
            found[places[max(0, len(places) - 1 - rank)]] += times.pop(path)
    return found


def _owner(pipeline: list[_Stage], path: str) -> int | None:
    """Return the index of the flat_map or interleave whose function made the iterator at `path`."""
    owners = [i for i, s in enumerate(pipeline) if _OWNERS.search(s.kind) and not s.is_inner]
    later = len(_OWNERS.findall(path.partition(_INNER)[0]))
    return owners[max(0, len(owners) - 1 - later)] if owners else None


def _pipeline(source: Any) -> list[_Stage]:
    if isinstance(source, tf.data.Dataset):
        return list(_walk(source, parallel=False, seen=set(), auto=_auto_parallel(source)))
    return [_Stage(fit_arguments.as_stage(source), "", [])]


def _walk(dataset: Any, *, parallel: bool, seen: set[Any], auto: bool = False) -> Iterator[_Stage]:
    """Yield the stages in data order. A stage within a parallel interleave is parallel too."""
    for stage in reversed(private.stages(dataset)):
        own = [tags.functions[each] for each in stage.functions if each in tags.functions]
        inner = [each for function in own for each in function.inner]
        if stage.kind in _INTERNAL_STAGES or stage.dataset in seen:
            continue
        seen.add(stage.dataset)
        is_pure_map = stage.kind == "Map" and not stage.stateful
        wide = parallel or stage.calls not in (None, 1) or (auto and is_pure_map)
        within = [found for each in inner for found in _walk(each, parallel=wide, seen=seen)]
        if own and own[0].from_generator:  # TensorFlow turns it into several stages
            numbers = [n for n, f in enumerate(tags.functions.values()) if f.given is own[0].given]
            if stage.kind == "FlatMap":
                yield _Stage(_row("from_generator", stage, own, parallel, python=True), "", numbers)
            continue
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", stage.kind.removeprefix("Parallel"))
        kind = _API_NAMES.get(stage.kind, words.lower())
        row = _row(kind, stage, own, wide, python=any("PyFunc" in op for op in stage.ops))
        row = replace(row, python=False) if inner else row
        yield _Stage(row, stage.kind, [f.number for f in own])
        # Packing a window into a tensor is the outer stage's work, and gets no row of its own.
        yield from (replace(s, is_inner=True) for s in within if s.kind not in ("Batch", "Zip"))


def _auto_parallel(dataset: Any) -> bool:
    """Whether TensorFlow parallelises the outer stateless maps by itself."""
    options = dataset.options()
    allowed = options.autotune.enabled, options.experimental_optimization.map_parallelization
    return False not in allowed


def _row(
    kind: str, stage: private.Stage, own: list[Function], parallel: bool, *, python: bool
) -> StageTime:
    function, place = describe(own[-1].given) if own else (None, None)
    return StageTime(
        name=f"{kind}({function})" if function else kind,
        kind=kind,
        function=function,
        location=place or tags.places.get(stage.dataset),
        parallel=parallel,
        python=python,
        code=fingerprint(own[-1].given) if own else "",
    )
