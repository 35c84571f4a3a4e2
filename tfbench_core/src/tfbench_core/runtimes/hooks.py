"""The plugin `runtimes`. The parent loads it, so each runtime imports its package when called."""

from __future__ import annotations

from tfbench_core.contract.errors import how_to_add
from tfbench_core.contract.hooks import hookimpl
from tfbench_core.contract.runtime import Runtime
from tfbench_core.runtimes import litert, onnx, tensorflow

_KERAS_SETTINGS = ("backend", "xla", "eager", "inter_op_threads", "onednn", "tf32", "data_format")
_TO_EXPORT = "To export a model, add the extra tensorflow too."


@hookimpl
def register_runtimes() -> list[Runtime]:
    return [
        Runtime(name="keras", load=tensorflow.trace, settings=_KERAS_SETTINGS),
        Runtime(
            name="saved_model",
            export=tensorflow.export,
            load=tensorflow.load,
            signatures=tensorflow.signatures,
            settings=("onednn",),
            needs=("tensorflow",),
            how_to_install=f"Run {how_to_add('tensorflow')}.",
        ),
        Runtime(
            name="litert",
            export=litert.export,
            load=litert.load,
            signatures=litert.signatures,
            suffix=".tflite",
            quantize=("int8",),
            needs=("ai_edge_litert.interpreter",),
            export_needs=("tensorflow",),
            how_to_install=f"Run {how_to_add('litert')}. {_TO_EXPORT}",
        ),
        Runtime(
            name="onnx",
            export=onnx.export,
            load=onnx.load,
            suffix=".onnx",
            quantize=("int8",),
            needs=("onnxruntime",),
            export_needs=("tf2onnx", "tensorflow"),
            # Its telemetry threads would share the cores that are being timed.
            variables={"ORT_DISABLE_TELEMETRY": "1"},
            how_to_install=f"Run {how_to_add('onnx onnxruntime')}. {_TO_EXPORT}",
        ),
    ]
