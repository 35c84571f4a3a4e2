"""A Keras model as a function of named arrays, with requests for it and its own answers."""

from __future__ import annotations

import random
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, count, islice
from typing import Any

import keras
import numpy as np

from tfbench_core.backends.keras import building, models, synthetic
from tfbench_core.backends.keras.fit_arguments import NO_BATCHES
from tfbench_core.backends.keras.protocols import KerasRun
from tfbench_core.contract.errors import BenchmarkError, Diverged
from tfbench_core.contract.events import Alive
from tfbench_core.worker import finite
from tfbench_core.workloads.latency import given_inputs, outputs
from tfbench_core.workloads.latency.outputs import Arrays, Sample

_CHECKED, _CHECKED_FOR_A_SHARE, _CALIBRATED = 16, 256, 128  # examples
_LOOKED_AT = 1000  # requests, where their shapes may vary
_TIMED_BYTES, _TIMED_BYTES_IF_VARIED = 4 * 2**20, 64 * 2**20
_MOST_BYTES = 256 * 2**20
_MOST_SECONDS = 15.0
_SYNTHETIC = (
    "int8 was calibrated and checked on synthetic data, so its ranges, error and agreement say "
    "little of real requests. Give --inputs, or define make_dataset(context), before you ship it."
)
_RANDOM = (
    "The model answers one request differently each time, being random or stateful, so the "
    "outputs were not checked against Keras's."
)


class Sampling:
    """`serve` takes the inputs in the order of `signature`, and gives the outputs by name."""

    def __init__(self, context: KerasRun) -> None:
        self._context, s = context, context.scenario
        self._spec = context.spec()
        self.model = self._spec.model
        self._flag, self._outputs = models.training_flag(self.model, False), list[str]()
        wanted = _CHECKED_FOR_A_SHARE if s.quantize or s.min_agreement else _CHECKED
        self._least = -(-outputs.least_for(s.min_agreement) // s.batch_size)
        checked, calibrated = (max(2, -(-n // s.batch_size)) for n in (wanted, _CALIBRATED))
        checked, calibrated = max(checked, self._least), calibrated * bool(s.quantize)
        self._given = self._read(context.request.plan.inputs)
        found, labels = self._requests(max(checked + calibrated, _LOOKED_AT * self._may_vary()))
        self._structure = keras.tree.map_structure(lambda _: 0, found[0])
        self.signature = self._signature(found)
        requests = [self._named(each) for each in found]
        self._labels = dict(zip(map(_mark, requests), labels, strict=True))
        self._timed = _timed(requests[:_LOOKED_AT], are_given=bool(self._given))
        # The examples that set the ranges would flatter them, so others are checked.
        distinct = list({_mark(each): each for each in requests}.values())[: checked + calibrated]
        cut = len(distinct) - -(-len(distinct) * calibrated // (checked + calibrated))
        self._checked, self.calibration = distinct[: max(cut, 1)], distinct[cut:] or distinct[:1]
        if s.quantize and not self._given and context.backend.feeds.made_up:
            context.warn(_SYNTHETIC)

    def _read(self, paths: Sequence[str]) -> list[tuple[Any, Any]]:
        """Return the batches of `--inputs` as the model takes them, each with its labels."""
        if not paths:
            return []
        if not (symbols := getattr(self.model, "inputs", None)):
            raise BenchmarkError(
                "--inputs needs a model that declares its inputs. Build it from keras.Input, or "
                "define make_dataset(context)."
            )
        structure = getattr(self.model, "input", symbols[0])  # A Sequential has none.
        names = _names(structure, [each.name for each in symbols], "input")
        dtypes = (
            "float32" if "float16" in building.dtype(s) else building.dtype(s) for s in symbols
        )
        declared = {n: (s.shape, t) for n, s, t in zip(names, symbols, dtypes, strict=True)}
        self._context.in_effect("data", "custom")
        return [
            (keras.tree.pack_sequence_as(structure, list(each.inputs.values())), each.labels)
            for each in given_inputs.read(paths, declared)
        ]

    def _may_vary(self) -> bool:
        if self._given:
            return True
        self._context.backend.feeds.dataset("train")
        declared = keras.tree.flatten(building.inputs(self._spec))
        has_a_graph = bool(getattr(self.model, "inputs", None))
        is_open = not has_a_graph or any(None in each.shape[1:] for each in declared)
        return is_open and not self._context.backend.feeds.made_up

    def packed(self, inputs: Iterable[Any]) -> Any:
        return keras.tree.pack_sequence_as(self._structure, list(inputs))

    def serve(self, *inputs: Any) -> dict[str, Any]:
        outputs = self.model(self.packed(inputs), **self._flag)
        if not self._outputs:
            names = _names(outputs, getattr(self.model, "output_names", None), "output")
            taken = {each.name for each in self.signature}
            self._outputs = [f"{name}_output" if name in taken else name for name in names]
        return dict(zip(self._outputs, map(_portable, keras.tree.flatten(outputs)), strict=True))

    def samples(self) -> list[Sample]:
        """Return the requests to check, and then those to time, which no gate changes."""
        return [*self._answered(), *(Sample(each, None) for each in self._timed)]

    def _answered(self) -> list[Sample]:
        """Add Keras's own outputs, computed op by op, to as many as the time allows."""
        first, again = (self._answer(self._checked[0]) for _ in range(2))
        if not all(_same(first[name], again[name]) for name in first):
            self._context.warn(_RANDOM)
            return []
        found, began = list[Sample](), time.perf_counter()
        for request in self._checked:
            answer = self._answer(request) if found else first
            found.append(Sample(request, answer, self._labels[_mark(request)]))
            if time.perf_counter() - began > _MOST_SECONDS and len(found) >= self._least:
                break
        return found

    def _answer(self, request: Arrays) -> Arrays:
        answer = self.serve(*map(keras.ops.convert_to_tensor, request.values()))
        self._context.recorder.emit(Alive())
        arrays = {
            name: np.asarray(keras.ops.convert_to_numpy(tensor)) for name, tensor in answer.items()
        }
        if not finite.all_finite(arrays.values()):
            raise Diverged(
                "Keras's own outputs are not finite. There is no score. Check the data and the "
                "model."
            )
        return arrays

    def _requests(self, wanted: int) -> tuple[list[Any], list[Any]]:
        """Return the requests, and the labels of each, if it has any."""
        context = self._context
        found, labels, size, began = [], [], 0, time.perf_counter()
        is_whole = self._given and "batch_size" not in context.request.overridden
        for x, y in islice(self._given if is_whole else self._cut(self._batches()), wanted):
            found.append(x)
            labels.append(y)
            size += sum(each.nbytes for each in keras.tree.flatten(x))
            if len(found) > 1 and (
                size > _MOST_BYTES or time.perf_counter() - began > _MOST_SECONDS
            ):
                break
        if not found:
            raise BenchmarkError(NO_BATCHES)
        sizes = [_examples(x) for x in found]
        if None in sizes:  # as for a graph's nodes and edges: the dataset's batch is the request
            context.in_effect(
                "batch_size", context.backend.feeds.batch_size() or context.batch_size
            )
            return found, labels
        if is_whole and len(set(sizes)) > 1:
            raise BenchmarkError(
                "The files of --inputs hold batches of different sizes. Add --set batch_size=1 to "
                "cut them into single examples."
            )
        largest = max(filter(None, sizes))
        asked = "batch_size" in context.request.overridden
        (context.recorder.read_back if asked else context.in_effect)("batch_size", largest)
        full = [index for index, size in enumerate(sizes) if size == largest]
        return [found[index] for index in full], [labels[index] for index in full]

    def _batches(self) -> Iterator[tuple[Any, Any]]:
        context, feeds = self._context, self._context.backend.feeds
        if self._given:
            return iter(self._given)
        dataset = feeds.dataset("train")
        if feeds.is_ours:  # which is one batch, over and over
            chance = np.random.default_rng(context.scenario.seed)
            s, recorder = context.scenario, context.recorder
            xs = (synthetic.features(self._spec, s, recorder, "float32", chance) for _ in count())
            return ((keras.tree.map_structure(_array, x), None) for x in xs)
        return (
            (keras.tree.map_structure(_array, x), None if feeds.made_up else _labels(y))
            for x, y, _ in map(keras.utils.unpack_x_y_sample_weight, dataset)
        )

    def _cut(self, batches: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
        """Cut the dataset's batches into requests, since it may have a batch size of its own."""
        size = building.fixed_batch(self.model) or self._context.scenario.batch_size
        for x, y in batches:
            if (examples := _examples(x)) is None or examples <= size:
                yield x, y
                continue
            for start in range(0, examples - size + 1, size):
                part = slice(start, start + size)
                labels = y[part] if np.shape(y)[:1] == (examples,) else None
                yield keras.tree.map_structure(lambda a, part=part: a[part].copy(), x), labels

    def _signature(self, requests: Sequence[Any]) -> list[building.InputSpec]:
        """The model's own dtypes and open sizes where it knows them, and else the data's."""
        columns = list(zip(*map(keras.tree.flatten, requests), strict=True))
        declared = keras.tree.flatten(building.inputs(self._spec))
        # By position only: a dict's order need not be that of the model's inputs.
        is_dict = isinstance(requests[0], Mapping) and len(columns) > 1
        symbols = getattr(self.model, "inputs", None) or ()
        names = _names(requests[0], [each.name for each in symbols], "input")
        if is_dict:
            by_name = {
                each.name: building.InputSpec(each.shape, building.dtype(each)) for each in symbols
            }
            declared = [by_name.get(name) for name in names]
        if len(declared) != len(columns):
            declared = [None] * len(columns)
        fixed = building.fixed_batch(self.model)
        batched = _examples(requests[0]) is not None and not fixed
        specs = []
        for name, arrays, own in zip(names, columns, declared, strict=True):
            sides = zip(*(each.shape for each in arrays), strict=True)
            shape = [side[0] if len(set(side)) == 1 else None for side in sides]
            dtype = "string" if arrays[0].dtype.kind in "OSU" else arrays[0].dtype.name
            if own is not None and len(own.shape) == len(shape):
                shape = [a and b for a, b in zip(own.shape, shape, strict=True)]
            dtype = own.dtype if own is not None and symbols else dtype
            if "float" in dtype and not (dtype == "float64" and symbols):
                dtype = "float32"
            shape[:1] = [None] if batched else [fixed] if fixed else shape[:1]
            specs.append(building.InputSpec(tuple(shape), dtype, name))
        return specs

    def _named(self, x: Any) -> Arrays:
        return {
            str(spec.name): array.astype(spec.dtype.replace("string", "object"), copy=False)
            for spec, array in zip(self.signature, keras.tree.flatten(x), strict=True)
        }


def _timed(requests: list[Arrays], *, are_given: bool) -> list[Arrays]:
    """Return the requests to time. Where shapes vary there are many, in a random order."""
    vary = (
        are_given or len({tuple(array.shape for array in each.values()) for each in requests}) > 1
    )
    chosen = random.Random(0).sample(requests, len(requests)) if vary else requests[:_CHECKED]
    most = _TIMED_BYTES_IF_VARIED if vary else _TIMED_BYTES
    sizes = accumulate(sum(array.nbytes for array in each.values()) for each in chosen)
    return chosen[: max(1, sum(size <= most for size in sizes))]


def _mark(request: Arrays) -> tuple[Any, ...]:
    return tuple(
        (a.shape, repr(a.tolist()) if a.dtype == object else zlib.crc32(a.tobytes()))
        for a in request.values()
    )


def _names(structure: Any, own: Sequence[str] | None, kind: str) -> list[str]:
    """Name the leaves in order: by a dict's keys, by the model's own names, or by number."""
    leaves = len(keras.tree.flatten(structure))
    given = sorted(structure) if isinstance(structure, Mapping) else own or ()
    names = [re.sub(r"\W", "_", str(name), flags=re.ASCII) for name in given]
    usable = len(set(names)) == len(names) == leaves and all(n[:1].isalpha() for n in names)
    return names if usable else [f"{kind}_{index}" for index in range(leaves)]


def _examples(x: Any) -> int | None:
    sizes = {each.shape[0] if each.ndim else None for each in keras.tree.flatten(x)}
    return sizes.pop() if len(sizes) == 1 else None


def _array(tensor: Any) -> Any:
    if not hasattr(tensor, "__array__"):
        raise BenchmarkError(
            f"A request is made of arrays, and this dataset has a {type(tensor).__name__}. Pad it, "
            "as with padded_batch."
        )
    return np.asarray(tensor)


def _labels(y: Any) -> Any:
    """Only one array with a number or a row for each example can hold classes."""
    return np.asarray(y) if hasattr(y, "__array__") and len(y.shape) in (1, 2) else None


def _portable(tensor: Any) -> Any:
    is_half = building.dtype(tensor) in ("float16", "bfloat16")
    return keras.ops.cast(tensor, "float32") if is_half else tensor


def _same(one: Any, other: Any) -> bool:
    if one.dtype.kind != "f" or one.shape != other.shape:
        return np.array_equal(one, other)
    # A GPU may add in another order each time.
    size = np.abs(one[np.isfinite(one)]).max(initial=0)
    return bool(np.allclose(one, other, rtol=0, atol=1e-5 * size))
