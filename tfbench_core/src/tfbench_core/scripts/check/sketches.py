"""Reduce batches to a few numbers for each example, which differ if the examples do."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbench_core.contract.check import Sketch

_MOST_EXAMPLES = 1024


def of_batches(batches: Sequence[Any]) -> list[Sketch]:
    """Return a sketch for each tensor of a batch."""
    columns = zip(*map(tf.nest.flatten, batches), strict=True)
    return [_sketch(column) for column in columns if column[0] is not None]


def _sketch(tensors: Sequence[Any]) -> Sketch:
    arrays = [np.atleast_1d(_dense(tensor).numpy()) for tensor in tensors]
    rows = [_numbers(row) for array in arrays for row in array][:_MOST_EXAMPLES]
    weights = np.random.default_rng(0).standard_normal(max(map(len, rows), default=0))
    return Sketch(
        form=f"{tensors[0].dtype.name} {arrays[0].shape[1:]}",
        rows=[len(array) for array in arrays],
        projections=[float(row @ weights[: len(row)]) for row in rows],
        norms=[float(np.linalg.norm(row)) for row in rows],
    )


def _dense(tensor: Any) -> Any:
    if isinstance(tensor, tf.SparseTensor):
        return tf.sparse.to_dense(tf.sparse.reorder(tensor))
    return tensor.to_tensor() if isinstance(tensor, tf.RaggedTensor) else tensor


def _numbers(example: Any) -> Any:
    flat = np.ravel(np.asarray(example, object) if isinstance(example, bytes) else example)
    if flat.dtype == object:
        return np.array([zlib.crc32(each) for each in flat], np.float64)
    real = np.concatenate([flat.real, flat.imag]) if flat.dtype.kind == "c" else flat
    return np.nan_to_num(real.astype(np.float64), nan=0.5, posinf=1e30, neginf=-1e30)


def size_in_bytes(element: Any) -> int:
    arrays = (np.asarray(each) for each in tf.nest.flatten(element, expand_composites=True))
    return sum(
        sum(map(len, array.flat)) if array.dtype == object else array.nbytes for array in arrays
    )
