"""ONNX Runtime, with files from tf2onnx."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tfbench_core.contract import limits
from tfbench_core.contract.errors import BenchmarkError
from tfbench_core.contract.runtime import LoadedModel

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_DTYPES = {"float": "float32", "double": "float64", "string": "object"}


def export(
    function: Any,
    signature: Sequence[Any],
    path: Path,
    quantize: str | None,
    calibration: Sequence[Any],
) -> None:
    import tf2onnx

    model, _ = tf2onnx.convert.from_function(function, input_signature=signature)
    if quantize:
        _quantize(model, path, calibration)
    else:
        path.write_bytes(model.SerializeToString())


def _quantize(model: Any, path: Path, calibration: Sequence[Any]) -> None:
    import onnx
    from onnxruntime import quantization

    requests = iter(calibration)
    reader = SimpleNamespace(get_next=lambda: next(requests, None))
    # Unsigned activations have the quick kernels on x86. Without VNNI those saturate, unless the
    # weights keep to 7 bits, and the file may be shipped to any CPU.
    quantization.quantize_static(
        model,
        path,
        reader,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    if not any(node.op_type == "DequantizeLinear" for node in onnx.load(path).graph.node):
        raise BenchmarkError("The converter found nothing to quantise.")


def load(path: Path, threads: int | None, device: str) -> LoadedModel:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Its default counts all of the host's cores, even in a container that allows fewer.
    options.intra_op_num_threads = threads or limits.cores()
    has_cuda = device != "cpu" and _CUDA in onnxruntime.get_available_providers()
    if has_cuda and hasattr(onnxruntime, "preload_dlls"):  # It finds the libraries from pip.
        onnxruntime.preload_dlls()
    providers = [_CUDA, _CPU] if has_cuda else [_CPU]
    session = onnxruntime.InferenceSession(path, options, providers=providers)
    provider, names = session.get_providers()[0], [each.name for each in session.get_outputs()]
    return LoadedModel(
        run=lambda x: dict(zip(names, session.run(names, x), strict=False)),
        threads=options.intra_op_num_threads,
        provider=provider,
        device="cpu" if provider == _CPU else "gpu",
        version=onnxruntime.__version__,
        inputs={each.name: _shape_and_dtype(each) for each in session.get_inputs()},
    )


def _shape_and_dtype(argument: Any) -> tuple[list[int | None], str]:
    kind = argument.type.removeprefix("tensor(").removesuffix(")")
    shape = [size if isinstance(size, int) and size >= 0 else None for size in argument.shape]
    return shape, _DTYPES.get(kind, kind)
