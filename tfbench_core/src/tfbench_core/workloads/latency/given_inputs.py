"""Read the requests of `--inputs`, and hold them against what the model takes."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.workloads.latency.outputs import Arrays, Sample

Declared = Mapping[str, tuple[Sequence[int | None], Any]]
"""Each input's shape, with None for an open size, and its dtype."""

_LABELS, _UNNAMED = "labels", "arr_0"
_KINDS = {"f": "f", "i": "iu", "u": "iu", "b": "b", "O": "SU", "c": "c"}


def dtype_of(declared: Any) -> np.dtype[Any]:
    """Text, and whatever else NumPy has no type for, is `object`."""
    try:
        found: np.dtype[Any] = np.dtype(declared)
    except TypeError:
        return np.dtype(object)
    return np.dtype(object) if found.kind in "SU" else found


def describe(declared: Declared) -> str:
    def one(shape: Sequence[int | None], dtype: Any) -> str:
        kind = "text" if dtype_of(dtype).kind == "O" else dtype_of(dtype).name
        return f"{kind} [{', '.join('any' if size is None else str(size) for size in shape)}]"

    return "; ".join(f"{name}: {one(*each)}" for name, each in declared.items())


def read(paths: Sequence[str], declared: Declared) -> list[Sample]:
    """Return a request for each file, with its arrays in the model's order and types."""
    return [_request(Path(path), declared) for path in paths]


def _request(path: Path, declared: Declared) -> Sample:
    try:
        with np.load(path, allow_pickle=False) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error):
        raise BenchmarkError(
            f"{path.name} is damaged, or holds Python objects, which are never read. Save arrays "
            "of numbers or text with numpy.savez(file, **arrays)."
        ) from None
    labels = None if _LABELS in declared else arrays.pop(_LABELS, None)
    if len(declared) == 1 and list(arrays) == [_UNNAMED]:
        arrays = dict.fromkeys(declared, arrays[_UNNAMED])
    try:
        if arrays.keys() != declared.keys():
            raise ValueError(f"its arrays are named {', '.join(arrays) or 'nothing'}")
        inputs = {name: _fitted(name, arrays[name], *each) for name, each in declared.items()}
    except ValueError as error:
        raise BenchmarkError(
            f"{path.name} does not fit the model: {error}. The model takes {describe(declared)}. "
            "Save just those, with those types and axes."
        ) from None
    if inputs and not any(array.size for array in inputs.values()):
        raise BenchmarkError(f"The arrays in {path.name} are empty. Save a real request.")
    if labels is not None and len(np.atleast_1d(labels)) != (count := examples(inputs, declared)):
        raise BenchmarkError(f"{path.name} has {count} examples, but not that many labels.")
    return Sample(inputs, None, labels)


def _fitted(name: str, array: Any, shape: Sequence[int | None], dtype: Any) -> Any:
    """NumPy's defaults are 64 bits wide, so another width will do if the values survive it."""
    wanted = dtype_of(dtype)
    if array.ndim != len(shape) or any(
        n not in (None, size) for n, size in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} has the shape {list(array.shape)}")
    if array.dtype.kind not in _KINDS.get(wanted.kind, ""):
        raise ValueError(f"{name} is {array.dtype.name}")
    with np.errstate(all="ignore"):
        converted = np.asarray(array, wanted, order="C")
    is_whole = wanted.kind not in "iu" or np.array_equal(converted, array)
    if not is_whole or (wanted.kind == "f" and (np.isinf(converted) > np.isinf(array)).any()):
        raise ValueError(f"{name} has values that {wanted.name} cannot hold")
    return converted


def examples(request: Arrays, declared: Declared) -> int:
    """Return the size of the first axis, if the inputs agree on it, or else 1."""
    batched = [name for name, (shape, _) in declared.items() if shape and shape[0] is None]
    names = batched or [name for name, (shape, _) in declared.items() if shape]
    sizes = {len(request[name]) for name in names}
    return max(1, sizes.pop()) if len(sizes) == 1 else 1
